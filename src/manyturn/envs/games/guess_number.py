"""Find a number from "higher" and "lower"."""

from math import log2
from random import Random

from msgspec.structs import replace

from manyturn.envs.games.game import Game, Outcome, State
from manyturn.envs.games.reading import one_number
from manyturn.envs.generating import Level

# Candidates, turns, and the highest start. A range that moves gives small games many instances.
_LEVELS = {"easy": (16, 6, 84), "medium": (100, 8, 900), "hard": (1000, 10, 9000)}


class Range(State, frozen=True):
    """The secret, and the bounds that the hints so far put on it."""

    low: int
    high: int
    secret: int


def draw(rng: Random, level: Level) -> Range:
    size, turns, highest_start = _LEVELS[level]
    low = rng.randint(1, highest_start)
    return Range(turns, low, low + size - 1, low + rng.randrange(size))


def explain(state: Range) -> str:
    return (
        f"I am thinking of a number from {state.low} to {state.high}. You have {state.turns} "
        "guesses, and after each I say higher or lower. Reply with one number."
    )


def play(state: Range, text: str) -> Outcome[Range]:
    guess = one_number(text)
    if guess is None:
        return Outcome(state, "That is not one guess. Reply with one number.", valid=False)
    if guess < state.secret:
        return Outcome(replace(state, low=max(state.low, guess + 1)), "Higher. Guess again.")
    if guess > state.secret:
        return Outcome(replace(state, high=min(state.high, guess - 1)), "Lower. Guess again.")
    return Outcome(replace(state, low=guess, high=guess), score=1.0)


def bits_missing(state: Range) -> float:
    return log2(state.high - state.low + 1)


GAME = Game(
    "guess-number",
    "Game: find a number from the hints higher and lower.",
    Range,
    draw,
    explain,
    play,
    bits_missing,
)
