"""The lines that the functions of `code-repair` are made of. The splits share none."""

from collections.abc import Sequence
from typing import NamedTuple


class Stage(NamedTuple):
    """A requirement, an expression of the list `xs` that meets it, and some that do not."""

    says: str
    right: str
    wrong: tuple[str, ...]
    values: Sequence[int | str] = (0,)
    """What may stand for the letter K."""


class Stages(NamedTuple):
    """The stages for one kind of list: those that change it, and those that give the result."""

    middle: tuple[Stage, ...]
    last: tuple[Stage, ...]


def _stage(says: str, right: str, *slips: str, values: Sequence[int | str] = (0,)) -> Stage:
    """A slip is written as `old -> new`."""
    wrong = tuple(right.replace(old, new) for old, new in (slip.split(" -> ") for slip in slips))
    return Stage(says, right, wrong, values)


_FEW, _SOME, _LETTERS = range(2, 5), range(2, 10), "aeorst"

_TRAIN_NUMBERS = Stages(
    (
        _stage(
            "keep the numbers greater than K",
            "[x for x in xs if x > K]",
            "> -> >=",
            "> -> <",
            values=range(-8, 2),
        ),
        _stage(
            "multiply each number by K", "[x * K for x in xs]", "* -> +", "* -> //", values=_SOME
        ),
        _stage("drop the first K numbers", "xs[K:]", "K: -> K + 1:", "K: -> :K", values=(2, 3)),
        _stage(
            "sort the numbers from smallest to largest",
            "sorted(xs)",
            "xs -> xs, reverse=True",
            "xs -> xs, key=abs",
        ),
        _stage(
            "remove the multiples of K",
            "[x for x in xs if x % K != 0]",
            "!= -> ==",
            "% -> //",
            values=range(3, 8),
        ),
        _stage(
            "lower each number above K to K",
            "[min(x, K) for x in xs]",
            "min -> max",
            "K -> K - 1",
            values=_SOME,
        ),
        _stage(
            "replace each number by the total up to and including it",
            "[sum(xs[:i + 1]) for i in range(len(xs))]",
            "i + 1 -> i",
            ":i + 1 -> i:",
        ),
    ),
    (
        _stage("return their sum", "sum(xs)", "sum -> len", "xs -> xs[1:]"),
        _stage("return the last K of them", "xs[-K:]", "-K: -> :K", "-K: -> K:", values=_FEW),
        _stage(
            "return the largest, or 0 if there is none",
            "max(xs, default=0)",
            "max -> min",
            "=0 -> =None",
        ),
        _stage("return those at odd indexes", "xs[1::2]", "1::2 -> ::2", "1::2 -> 1:2"),
    ),
)
_TEST_NUMBERS = Stages(
    (
        _stage(
            "keep the numbers that are at most K",
            "[x for x in xs if x <= K]",
            "<= -> <",
            "<= -> >=",
            values=range(3, 12),
        ),
        _stage(
            "subtract K from each number",
            "[x - K for x in xs]",
            "x - K -> K - x",
            "- -> +",
            values=_SOME,
        ),
        _stage(
            "remove repeats, keeping the first of each",
            "list(dict.fromkeys(xs))",
            "list(dict.fromkeys(xs)) -> sorted(set(xs))",
            "list(dict.fromkeys(xs)) -> [x for x in xs if xs.count(x) == 1]",
        ),
        _stage("reverse the list", "xs[::-1]", "::-1 -> :-1", "::-1 -> :0:-1"),
        _stage(
            "make each negative number positive",
            "[abs(x) for x in xs]",
            "abs(x) -> -x",
            "abs(x) -> max(x, 0)",
        ),
        _stage(
            "move the first K numbers to the end",
            "xs[K:] + xs[:K]",
            "K -> -K",
            ":K] -> :K - 1]",
            values=_FEW,
        ),
        _stage(
            "replace the list by each number minus the one before it",
            "[b - a for a, b in zip(xs, xs[1:])]",
            "b - a -> a - b",
            "1: -> 2:",
        ),
    ),
    (
        _stage("return the sum of their squares", "sum(x ** 2 for x in xs)", "** -> *", "** -> ^"),
        _stage(
            "return the first K of them", "xs[:K]", ":K -> :K - 1", ":K -> 1:K", values=range(3, 6)
        ),
        _stage(
            "return the largest minus the smallest, or 0 if there is none",
            "max(xs) - min(xs) if xs else 0",
            "- min -> + min",
            " if xs else 0 -> ",
        ),
        _stage(
            "return each one times its index",
            "[i * x for i, x in enumerate(xs)]",
            "(xs) -> (xs, 1)",
            "* -> +",
        ),
    ),
)
_TRAIN_WORDS = Stages(
    (
        _stage(
            "keep the words of at least K letters",
            "[w for w in xs if len(w) >= K]",
            ">= -> >",
            ">= -> <=",
            values=range(3, 6),
        ),
        _stage(
            "put each word in lower case",
            "[w.lower() for w in xs]",
            "lower -> upper",
            "lower -> swapcase",
        ),
        _stage(
            "cut each word to its first K letters",
            "[w[:K] for w in xs]",
            ":K -> K:",
            ":K -> :K + 1",
            values=range(3, 6),
        ),
        _stage(
            "sort the words from shortest to longest",
            "sorted(xs, key=len)",
            ", key=len -> ",
            "len -> len, reverse=True",
        ),
        _stage(
            "remove the words that start with 'K'",
            "[w for w in xs if not w.startswith('K')]",
            "not  -> ",
            "starts -> ends",
            values="prst",
        ),
        _stage(
            "add 'K' to the end of each word",
            "[w + 'K' for w in xs]",
            "w + 'K' -> 'K' + w",
            "w + -> w[:-1] +",
            values=_LETTERS,
        ),
    ),
    (
        _stage(
            "return them joined by 'K'", "'K'.join(xs)", "'K' -> ''", "xs -> xs[:-1]", values="-+/_"
        ),
        _stage(
            "return the length of each",
            "[len(w) for w in xs]",
            "len(w) -> len(xs)",
            "len(w) -> len(w) - 1",
        ),
        _stage(
            "return the longest (the first if tied, '' if there is none)",
            "max(xs, key=len, default='')",
            "max -> min",
            "key=len,  -> ",
        ),
    ),
)
_TEST_WORDS = Stages(
    (
        _stage(
            "keep the words that contain 'K'",
            "[w for w in xs if 'K' in w]",
            "' in w -> ' not in w",
            "in w] -> in w[1:]]",
            values="aert",
        ),
        _stage(
            "spell each word backwards",
            "[w[::-1] for w in xs]",
            "::-1 -> :-1",
            "w[::-1] for w in xs -> w for w in xs[::-1]",
        ),
        _stage(
            "delete every 'K' from each word",
            "[w.replace('K', '') for w in xs]",
            "'') -> '', 1)",
            "replace('K', '') -> strip('K')",
            values=_LETTERS,
        ),
        _stage("drop the last word", "xs[:-1]", ":-1 -> 1:", ":-1 -> -1:"),
        _stage(
            "sort the words alphabetically, ignoring case",
            "sorted(xs, key=str.lower)",
            ", key=str.lower -> ",
            "lower -> lower, reverse=True",
        ),
        _stage(
            "pad each word on the left with '*' to K characters",
            "[w.rjust(K, '*') for w in xs]",
            "rjust -> ljust",
            "K -> K - 1",
            values=range(5, 8),
        ),
    ),
    (
        _stage(
            "return their first characters as one string",
            "''.join(w[:1] for w in xs)",
            ":1 -> -1:",
            ":1 -> 1:",
        ),
        _stage(
            "return the total number of characters",
            "sum(len(w) for w in xs)",
            "len(w) -> 1",
            "len(w) -> len(set(w))",
        ),
        _stage(
            "return a dict from each word to how often it occurs",
            "{w: xs.count(w) for w in xs}",
            "xs.count -> xs.index",
            "xs.count(w) -> 1",
        ),
    ),
)

STAGES = {
    "train": {"numbers": _TRAIN_NUMBERS, "words": _TRAIN_WORDS},
    "test": {"numbers": _TEST_NUMBERS, "words": _TEST_WORDS},
}
