"""Work out a rule about numbers by experiment, then apply it."""

import re
from functools import cache
from itertools import combinations
from math import log2
from random import Random

from msgspec.structs import replace

from manyturn.envs.games.game import Game, Outcome, State
from manyturn.envs.games.reading import numbers, one_move, one_number
from manyturn.envs.generating import Level

NUMBERS = range(1, 100)
QUIZ_SIZE = 6

_TESTS = {"easy": 4, "medium": 8, "hard": 11}
_FORMS = {
    "easy": "one condition",
    "medium": 'two conditions joined by "and"',
    "hard": 'two conditions joined by "and" or by "or"',
}
_MISFITS = re.compile(r"(?:not|n['’]t) (?:fit|match)\W*:\W*?(?:\n?[^\w\n]*\d+,?)+")
_CLAUSE_END = re.compile(r"(\n|[;.] |,? (?=but |while |not \d))")
_DENIAL = re.compile(
    r"(?:not|n['’]t) (?:fit|match)|(?:do|does)(?: not|n['’]t)\W*$|\d\W+no\b|^not \d|[✗❌]"
)


class Experiment(State, frozen=True):
    """The rule, the numbers whose result is known, and those to be asked about at the end."""

    level: Level
    rule: str
    known: tuple[int, ...]
    quiz: tuple[int, ...]
    tests_left: int


@cache
def rules(level: Level) -> dict[str, frozenset[int]]:
    """The numbers that fit each rule. No two rules mean the same, and none is nearly constant."""
    simple = {
        **{f"multiple of {k}": {n for n in NUMBERS if n % k == 0} for k in range(2, 10)},
        **{f"above {k}": {n for n in NUMBERS if n > k} for k in range(10, 100, 10)},
        **{f"below {k}": {n for n in NUMBERS if n < k} for k in range(10, 100, 10)},
        **{f"has the digit {k}": {n for n in NUMBERS if str(k) in str(n)} for k in range(10)},
    }
    pairs = list(combinations(simple, 2))
    both = {f"{a} and {b}": simple[a] & simple[b] for a, b in pairs}
    either = {f"{a} or {b}": simple[a] | simple[b] for a, b in pairs}
    chosen = {"easy": simple, "medium": both, "hard": both | either}[level]
    names = {frozenset(fit): name for name, fit in chosen.items()}
    return {name: fit for fit, name in names.items() if 8 <= len(fit) <= len(NUMBERS) - 8}


@cache
def _rules_fitting(level: Level) -> dict[int, int]:
    """For each number, the set of rules that it fits, one bit a rule."""
    fits = rules(level).values()
    return {n: sum(1 << bit for bit, fit in enumerate(fits) if n in fit) for n in NUMBERS}


def _rules_left(state: Experiment) -> int:
    fitting, fit = _rules_fitting(state.level), rules(state.level)[state.rule]
    left = (1 << len(rules(state.level))) - 1
    for number in state.known:
        left &= fitting[number] if number in fit else ~fitting[number]
    return left


def draw(rng: Random, level: Level) -> Experiment | None:
    rule, fit = rng.choice(list(rules(level).items()))
    count = rng.randint(1, QUIZ_SIZE - 2)
    example, *inside = rng.sample(sorted(fit), 1 + count)
    outside = rng.sample([n for n in NUMBERS if n not in fit], QUIZ_SIZE - count)
    tests = _TESTS[level]
    state = Experiment(tests + 1, level, rule, (example,), tuple(sorted(inside + outside)), tests)
    return state if bits_missing(state) and _can_be_found(state) else None


def _can_be_found(state: Experiment) -> bool:
    """By always testing the number that splits the remaining rules most evenly."""
    fitting = _rules_fitting(state.level)
    for _ in range(state.tests_left):
        left = _rules_left(state)
        unevenness = {
            n: abs(2 * (left & fitting[n]).bit_count() - left.bit_count()) for n in NUMBERS
        }
        state = replace(state, known=(*state.known, min(NUMBERS, key=unevenness.__getitem__)))
    return not bits_missing(state)


def explain(state: Experiment) -> str:
    return (
        f"I have a secret rule about the numbers 1 to 99. It is {_FORMS[state.level]}. "
        'A condition is "a multiple of" a digit, "above" or "below" a multiple of ten, or '
        f'"has" a digit. {state.known[0]} fits the rule. You may test {state.tests_left} numbers, '
        "one a turn, and then I will quiz you. Reply with one number to test."
    )


def play(state: Experiment, text: str) -> Outcome[Experiment]:
    fit = rules(state.level)[state.rule]
    if not state.tests_left:
        chosen = _chosen(text, state.quiz)
        score = float(chosen == fit.intersection(state.quiz))
        return Outcome(state, valid=chosen is not None, score=score)
    state = replace(state, tests_left=state.tests_left - 1)
    quiz = f"Which of these fit: {', '.join(map(str, state.quiz))}? List only those that fit."
    ask = "Reply with one number to test." if state.tests_left else quiz
    number = one_number(text)
    if number is None or number not in NUMBERS:
        return Outcome(state, f"That is not one number from 1 to 99. {ask}", valid=False)
    state = replace(state, known=tuple(sorted({*state.known, number})))
    return Outcome(state, f"{number} {'fits' if number in fit else 'does not fit'}. {ask}")


def _chosen(text: str, quiz: tuple[int, ...]) -> frozenset[int] | None:
    def find(piece: str) -> list[frozenset[int]]:
        named = frozenset(numbers(piece.replace(",", " "))).intersection(quiz)
        return [named] if named else []

    clauses = _CLAUSE_END.split(_MISFITS.sub(" ", text))
    text = "".join(" " if _DENIAL.search(clause) else clause for clause in clauses)
    last_paragraph = next(filter(find, reversed(text.split("\n\n"))), "")
    # A list may give one number a line, which would read as several answers.
    return one_move(last_paragraph.replace("\n", " "), find) or one_move(text, find)


def bits_missing(state: Experiment) -> float:
    return log2(_rules_left(state).bit_count())


GAME = Game(
    "hidden-rule",
    "Game: work out a rule about numbers by testing some, then say which of six others fit it.",
    Experiment,
    draw,
    explain,
    play,
    bits_missing,
)
