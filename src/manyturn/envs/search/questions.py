"""Questions that follow a chain of links through a generated corpus."""

from random import Random

from manyturn.core.tasks import Task
from manyturn.envs.generating import Level, Split
from manyturn.envs.search.corpus import KINDS, RELATIONS, Corpus

SYSTEM = "Use the search tool to look up one name at a time. Then answer with one name only."


def draw_question(rng: Random, level: Level, split: Split) -> Task:
    """The shards run from the answer back to the start, so only the last gives a name to seek."""
    corpus = Corpus(seed := rng.getrandbits(48), level)
    first = rng.randrange(len(KINDS) - corpus.shape.hops)
    last, thing = first + corpus.shape.hops, rng.randrange(corpus.shape.things)
    needed: list[str] = []
    forwards, backwards = [], []
    for kind in range(first, last):
        link, name = rng.randrange(corpus.shape.links), corpus.names[kind][thing]
        relation, target = RELATIONS[kind][link], KINDS[kind + 1]
        named = "" if needed else f"The {KINDS[kind]} {name}"
        forwards.append(f"{named or f'That {KINDS[kind]}'} {relation} a certain {target}.")
        backwards.append(f"{named or f'A certain {KINDS[kind]}'} {relation} that {target}.")
        needed.append(name)
        thing = corpus.follow(kind, thing, link)
    question = f"What is the name of the {KINDS[last]}?"
    backwards[0] += f" {question}"
    return Task(
        "",
        prompt=" ".join([*forwards, question]),
        shards=(f"I am looking for the name of a certain {KINDS[last]}.", *reversed(backwards)),
        answer=corpus.names[last][thing],
        scorer="search",
        system=SYSTEM,
        choices=tuple(sorted(corpus.names[last])),
        meta={"corpus": seed, "documents": needed},
        tools="search",
    )
