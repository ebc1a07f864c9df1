"""A corpus about made-up places, drawn from a seed.

Each kind of thing links only to the next kind. So no document names two things that are more
than one hop apart, and no search can skip a hop.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from manyturn.envs.generating import Level
from manyturn.envs.search.index import Passage

KINDS = ("ship", "port", "island", "guild", "library", "river")
RELATIONS = (
    ("was built at", "winters at", "is registered at"),
    ("buys timber from", "sells salt to", "runs a ferry to"),
    ("pays tolls to", "hires pilots from", "rents land to"),
    ("keeps its charter in", "borrows maps from", "sends apprentices to"),
    ("stands beside", "draws water from", "owns a mill on"),
)


@dataclass(frozen=True, slots=True)
class Shape:
    hops: int
    things: int
    """Of each kind."""
    links: int
    """From each thing."""
    rumours: int
    """Documents about each thing that give a wrong link, and say that it is wrong."""


SHAPES: dict[Level, Shape] = {
    "easy": Shape(hops=2, things=40, links=2, rumours=0),
    "medium": Shape(hops=3, things=50, links=3, rumours=1),
    "hard": Shape(hops=4, things=60, links=3, rumours=2),
}


class Corpus:
    """A thing is known by its kind and its place among the `names` of that kind."""

    def __init__(self, seed: int, level: Level) -> None:
        self.shape = SHAPES[level]
        rng, size = Random(seed), self.shape.things
        names = _names(rng, size * len(KINDS))
        self.names = [names[start : start + size] for start in range(0, len(names), size)]
        self._orders = [rng.sample(range(size), size) for _ in RELATIONS]

    def follow(self, kind: int, thing: int, link: int) -> int:
        """Where a link leads. All things are targets equally often, so none is a good guess."""
        return self._orders[kind][(thing + link) % self.shape.things]

    def passages(self) -> Iterator[Passage]:
        links = self.shape.links
        for kind, relations in enumerate(RELATIONS):
            for thing, name in enumerate(self.names[kind]):
                targets = [
                    f"the {KINDS[kind + 1]} {self.names[kind + 1][self.follow(kind, thing, link)]}"
                    for link in range(links + self.shape.rumours)
                ]
                facts = [f"It {relations[link]} {targets[link]}." for link in range(links)]
                yield Passage(name, " ".join([f"About the {KINDS[kind]} {name}.", *facts]))
                for link, target in enumerate(targets[links:], thing):
                    claim = f"the {KINDS[kind]} {name} {relations[link % links]} {target}"
                    yield Passage("Rumours", f"Some say that {claim}. That is false.")


def _names(rng: Random, count: int) -> list[str]:
    """The last letters are ones that stemming leaves alone, so no two names match each other."""
    letters = ("BDFGKLMNPRSTVZ", *("aeiou", "bdklmnrstvz") * 2, "aeiou", "kpvz")
    names: dict[str, None] = {}
    while len(names) < count:
        columns = [rng.choices(each, k=count - len(names)) for each in letters]
        names |= dict.fromkeys(map("".join, zip(*columns, strict=True)))
    return list(names)
