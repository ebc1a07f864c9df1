"""What a family draws a task from: chance, and the words and wordings of one split."""

import random
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, Literal, TypeAlias, TypeVar

Level: TypeAlias = Literal["easy", "medium", "hard"]
Split: TypeAlias = Literal["test", "train"]
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Fact:
    """One thing that the user says. A solver reads its fields, and the model its `text`."""

    kind: str
    template: str
    who: str = ""
    slot: str = ""
    value: str = ""
    other: str = ""

    @property
    def text(self) -> str:
        """The fact as a sentence."""
        text = self.template.format(
            who=self.who, slot=self.slot, value=self.value, other=self.other
        )
        return text[0].upper() + text[1:]


class Draw:
    """The random choices behind one task.

    All rest on `Random.random`, the one method that Python keeps the same between versions.
    """

    def __init__(self, family: str, split: Split, level: Level, length: int, seed: int) -> None:
        self.level = level
        self.length = length
        self.split = split
        self._wordings = wordings("undo", split) | wordings(family, split)
        self._random = random.Random(seed).random
        self._unused: dict[str, list[str]] = {}

    def by_level(self, easy: T, medium: T, hard: T) -> T:
        """The argument that goes with this task's level."""
        return {"easy": easy, "medium": medium, "hard": hard}[self.level]

    def number(self, low: int, high: int) -> int:
        """A whole number from `low` to `high`, both included."""
        return low + int(self._random() * (high - low + 1))

    def pick(self, items: Sequence[T]) -> T:
        """One of the items."""
        return items[self.number(0, len(items) - 1)]

    def shuffled(self, items: Iterable[T]) -> list[T]:
        """The items in a random order."""
        return sorted(items, key=lambda _: self._random())

    def word(self, kind: str) -> str:
        """A word of this kind. None comes twice until all have been used."""
        if not self._unused.get(kind):
            self._unused[kind] = list(vocabulary(self.split)[kind])
        unused = self._unused[kind]
        return unused.pop(self.number(0, len(unused) - 1))

    def words(self, kind: str, count: int) -> list[str]:
        """Several words of this kind."""
        return [self.word(kind) for _ in range(count)]

    def phrasing(self, *roles: str) -> str:
        """A template for the first of these roles that the family has wordings for."""
        templates: list[str] = next(
            self._wordings[role] for role in roles if role in self._wordings
        )
        return self.pick(templates)

    def fact(
        self, kind: str, who: str = "", slot: str = "", value: str = "", other: str = ""
    ) -> Fact:
        """A fact in one of the phrasings of its kind, those for its slot or subject if any."""
        template = self.phrasing(f"{kind}_{slot}", f"{kind}_{who}", kind)
        return Fact(kind, template, who, slot, value, other)


@cache
def wordings(name: str, split: Split) -> dict[str, Any]:
    """One split's table of a file in `wordings/`."""
    text = (files(__package__) / "wordings" / f"{name}.toml").read_text(encoding="utf-8")
    table: dict[str, Any] = tomllib.loads(text)[split]
    return table


@cache
def vocabulary(split: Split) -> dict[str, tuple[str, ...]]:
    """The items of one split, by kind."""
    words = {
        kind: tuple(word.replace("_", " ") for word in text.split())
        for kind, text in wordings("vocabulary", split).items()
    }
    codes = range(100 if split == "test" else 101, 1000, 2)
    return words | {"code": tuple(map(str, codes))}
