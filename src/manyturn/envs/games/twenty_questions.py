"""Find one thing in a list by asking about its traits."""

from collections.abc import Mapping
from itertools import product
from math import log2
from random import Random

from msgspec.structs import replace

from manyturn.envs.games.game import Game, Outcome, State
from manyturn.envs.games.reading import one_move, words_among
from manyturn.envs.generating import Level

_TRAITS = (
    ("red", "blue", "green", "yellow"),
    ("wooden", "metal", "plastic", "glass"),
    ("striped", "spotted", "plain", "checked"),
    ("new", "old", "broken", "mended"),
    ("tiny", "small", "large", "huge"),
)
_THINGS = (
    "ball basket bell bench boat bottle bowl box brush bucket button chair clock comb cup desk "
    "doll drum fan flute fork frame hammer helmet jar jug kettle key kite ladder lamp mask pen "
    "pipe plate ring ruler shelf sled spoon stool table tray vase wagon wheel whistle"
)
# Things, kinds of trait, traits of each kind, and turns to spare.
_LEVELS = {"easy": (6, 2, 3, 3), "medium": (16, 3, 4, 2), "hard": (40, 5, 4, 0)}


class Lineup(State, frozen=True):
    """The things with their traits, the secret one, and those that the answers so far allow."""

    things: dict[str, tuple[str, ...]]
    secret: str
    possible: tuple[str, ...]


def draw(rng: Random, level: Level) -> Lineup:
    count, kinds, each, spare = _LEVELS[level]
    names = sorted(rng.sample(_THINGS.split(), count))
    traits = [rng.sample(kind, each) for kind in rng.sample(_TRAITS, kinds)]
    things = dict(zip(names, rng.sample(list(product(*traits)), count), strict=True))
    return Lineup(_questions_needed(things) + 1 + spare, things, rng.choice(names), tuple(names))


def _questions_needed(things: Mapping[str, tuple[str, ...]]) -> int:
    """At worst, by always asking what splits the rest most evenly."""
    if len(things) == 1:
        return 0
    held = sorted(trait for traits in things.values() for trait in traits)
    asked = min(dict.fromkeys(held), key=lambda trait: abs(2 * held.count(trait) - len(things)))
    halves = (
        {name: traits for name, traits in things.items() if (asked in traits) == answer}
        for answer in (True, False)
    )
    return 1 + max(map(_questions_needed, halves))


def explain(state: Lineup) -> str:
    listed = "\n".join(f"{name}: {', '.join(state.things[name])}" for name in sorted(state.things))
    turns = f"You have {state.turns} turns."
    return f"I am thinking of one of these things.\n{listed}\n{turns} {_how(state)}"


def _how(state: Lineup) -> str:
    return (
        "When you know the thing, name it. You may name only one. Until then, ask about one "
        f'trait a turn, as in "Is it {min(state.things.values())[0]}?"'
    )


def play(state: Lineup, text: str) -> Outcome[Lineup]:
    traits = [trait for kind in _TRAITS for trait in kind]
    word = one_move(text, lambda said: words_among(said, state.things) or words_among(said, traits))
    if word is None:
        return Outcome(state, f"I cannot answer that. {_how(state)}", valid=False)
    if word in state.things:
        return Outcome(state, score=float(word == state.secret))
    holds = word in state.things[state.secret]
    possible = tuple(name for name in state.possible if (word in state.things[name]) == holds)
    answer = f"Yes, it is {word}." if holds else f"No, it is not {word}."
    return Outcome(replace(state, possible=possible), answer)


def bits_missing(state: Lineup) -> float:
    return log2(len(state.possible))


GAME = Game(
    "twenty-questions",
    "Game: find one thing in a list by yes-or-no questions about its traits.",
    Lineup,
    draw,
    explain,
    play,
    bits_missing,
)
