"""Ordinary chat, in which the last request is about something that the model itself said."""

from typing import NamedTuple

from manyturn.core.messages import Json
from manyturn.core.tasks import ScriptTurn, Task
from manyturn.tasks.families.draw import Draw
from manyturn.tasks.families.driver import task_sets

_DEFAULT_LENGTH = {"easy": 3, "medium": 6, "hard": 20}
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth")
_COUNTS = {3: "three", 5: "five", 8: "eight"}
_MOST_LISTS = 10


class _Kind(NamedTuple):
    """What an earlier turn asks for, and what the last one wants done with it."""

    setup: str
    listed: bool = False
    shorter: bool = False
    mentions: bool = False
    sources: int = 1


_KINDS = {
    "pick": _Kind("names", listed=True),
    "use": _Kind("name", mentions=True),
    "shorten": _Kind("sketch", shorter=True),
    "use-item": _Kind("names", listed=True, mentions=True),
    "shorten-item": _Kind("sketches", listed=True, shorter=True),
    "combine": _Kind("names", listed=True, mentions=True, sources=3),
}

# Kinds and styles take turns, so that even a small set has them in these shares.
_EASY = (
    *("pick explicit", "use pronoun", "shorten elliptical", "pick far"),
    *("use explicit", "pick elliptical", "shorten pronoun", "use far"),
    *("pick explicit", "use elliptical", "shorten explicit", "use far"),
)
_MEDIUM = (
    *("use-item explicit", "pick far", "shorten-item explicit", "use-item far"),
    *("use-item elliptical", "shorten-item far", "shorten-item elliptical", "shorten far"),
)
_HARD = ("combine far", "combine far", "combine far", "shorten-item far")


def _task(draw: Draw, index: int) -> Task:
    plans = draw.by_level(_EASY, _MEDIUM, _HARD)
    name, style = plans[index % len(plans)].split()
    kind = _KINDS[name]
    size = draw.by_level(3, 5, 8)
    earlier = draw.length - 1 - (draw.level == "easy" and style != "far")
    places = draw.shuffled(range(earlier - 1)) if style == "far" else [earlier - 1]
    sources = places[: kind.sources]
    # Lists about other subjects make it matter which reply is meant.
    spare = draw.shuffled(at for at in range(earlier) if at not in sources)
    others = sorted(spare[: draw.by_level(0, 1, 1) * min(len(spare) // 2, _MOST_LISTS)])

    texts: list[str] = []
    subjects: dict[int, str] = {}
    for at in range(earlier):
        if at in sources or at in others:
            subjects[at] = draw.word("subject")
            thing = f"{draw.word('trait')} {subjects[at]}"
            template = draw.phrasing(kind.setup if at in sources else "names")
            texts.append(template.format(thing=thing, count=_COUNTS[size]))
        else:
            texts.append(draw.phrasing("aside").format(goods=draw.word("goods")))

    targets: list[dict[str, int]] = []
    blanks: list[dict[str, Json]] = []
    for at in sources:
        item = draw.number(1, size)
        targets.append({"reply": at + 1} | ({"item": item} if kind.listed else {}))
        blanks.append({"subject": subjects[at], "nth": _ORDINALS[item - 1], "number": item})
    parts = " and ".join(draw.phrasing("part").format_map(each) for each in blanks)
    city = draw.word("city")
    request = draw.phrasing(f"{name}_{style}").format(**blanks[0], parts=parts, city=city)
    answer = {
        "to": targets,
        "others": [at + 1 for at in others],
        "shorter": kind.shorter,
        "mentions": [city] * kind.mentions,
    }
    last = ScriptTurn(request, {key: value for key, value in answer.items() if value}, "refers")
    return Task(
        "",
        turns=(*map(ScriptTurn, texts), last),
        meta={"kind": name, "style": style, "distance": earlier - min(sources)},
    )


generate = task_sets(
    "follow-up",
    "Have the model invent something, then ask it to pick from, use or shorten what it wrote.",
    _task,
    _DEFAULT_LENGTH,
)
