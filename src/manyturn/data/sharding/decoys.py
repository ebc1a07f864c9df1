"""Things for the user to say and take back. A decoy is made only with the answer that it gives."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from random import Random

from msgspec.structs import replace

from manyturn.core.episodes import Episode
from manyturn.core.tasks import Decoy, Task
from manyturn.scorers import scorer_name
from manyturn.scorers.mentions import Words, phrase
from manyturn.scorers.numbers import parse_number, whole_number

_PLAIN_NUMBER = re.compile(
    r"(?<![\w.,/:])(?:\d{1,3}(?:,\d{3}){1,4}|\d{1,15})(?:\.\d{1,6})?(?![\w/:]|[.,]\d)", re.ASCII
)


def has_decoy(task: Task, *, replacing: bool) -> bool:
    """Whether `revise` (replacing) or `retract` can play it."""
    usable = (decoy for decoy in task.decoys if decoy.answer != task.answer)
    return any((decoy.replaces is not None) == replacing for decoy in usable)


def extra_requirement(task: Task, random: Random) -> Decoy | None:
    """An amount to add to a number, or an item to add to a list: the answer follows exactly."""
    if scorer_name(task) == "number":
        number = whole_number(str(task.answer))
        if number is None or number.written is None or number.percent:
            return None
        amount = random.randint(11, 19)
        total = number.written + amount
        decimal = f"{Decimal(total.numerator) / total.denominator:f}"
        answer = decimal if parse_number(decimal) == total else str(total)
        return Decoy(f"Whatever the result is, add {amount} to it.", answer)
    if scorer_name(task) == "set" and isinstance(task.answer, list):
        taken = set(map(str, task.answer))
        if others := _unsaid(task, [each for each in task.choices if each not in taken]):
            item = random.choice(others)
            return Decoy(f"Include {item} in your answer as well.", [*task.answer, item])
    return None


def swapped_answer(task: Task, rivals: Sequence[str], random: Random) -> Decoy | None:
    """Where one shard states the answer, that shard with another choice or rival in its place."""
    if scorer_name(task) not in ("contains", "exact", "choice") or not isinstance(task.answer, str):
        return None
    if len(task.answer) < 2 or task.answer.lower() in ("yes", "no", "true", "false"):
        return None
    stated = re.compile(rf"(?<![\w-]){re.escape(task.answer)}(?![\w-])", re.IGNORECASE)
    places = [(at, found) for at, each in enumerate(task.shards) for found in stated.finditer(each)]
    if len(places) != 1 or not (others := _unsaid(task, task.choices or rivals)):
        return None
    (at, found), other = places[0], random.choice(others)
    return Decoy(_with(found, other), other, at + 1)


def changed_number(task: Task, random: Random) -> Decoy | None:
    """A fact with one number changed. No rule can tell its answer, so that is left for a model."""
    if scorer_name(task) != "number":
        return None
    places = [
        (at, found, Decimal(found[0].replace(",", "")))
        for at, shard in enumerate(task.shards)
        for found in _PLAIN_NUMBER.finditer(shard)
    ]
    # A number that is said twice would contradict itself, and "2 apple" is no English.
    times = Counter(value for _, _, value in places)
    usable = [each for each in places if each[0] and times[each[2]] == 1 and each[2] not in (0, 1)]
    if not usable:
        return None
    at, found, value = random.choice(usable)
    is_share = found.string[found.end() :].lstrip().startswith(("%", "percent"))
    changed = value - 20 if is_share and value >= 50 else value * 2  # Twice as much still divides.
    return Decoy(_with(found, format(changed, ",f" if "," in found[0] else "f")), None, at + 1)


def as_if_true(task: Task, decoy: Decoy) -> Task:
    """The task with a decoy in the place of its shard."""
    told = (decoy.text if at == decoy.replaces else each for at, each in enumerate(task.shards, 1))
    return replace(task, shards=tuple(told), decoys=())


def agreed_answer(episodes: Sequence[Episode]) -> str | None:
    """The one number that every finished reply gave, if it is not the task's own answer."""
    said = [
        each.score.extracted
        if each.score and not each.score.passed and each.ending.kind == "terminated"
        else None
        for each in episodes
    ]
    values = {parse_number(each) if isinstance(each, str) else None for each in said}
    return str(said[0]).replace("$", "") if len(values) == 1 and None not in values else None


def _unsaid(task: Task, texts: Sequence[str]) -> list[str]:
    words = Words("\n".join(task.shards))
    return [text for text in texts if phrase(text) and not words.find([phrase(text)])]


def _with(found: re.Match[str], text: str) -> str:
    return found.string[: found.start()] + text + found.string[found.end() :]
