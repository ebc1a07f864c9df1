"""A board of coloured discs, each with a code in tiny print. It is drawn anew for each view."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple, TypeAlias

from manyturn.core.media import Part
from manyturn.core.pixels import need_pillow, part_of
from manyturn.core.tasks import Task
from manyturn.envs.generating import Level, Split
from manyturn.tasks.families.scenes import COLOURS, SIDE, canvas, font

Box: TypeAlias = tuple[float, float, float, float]
"""Left, top, right and bottom, in percent of the whole picture."""

WHOLE: Box = (0, 0, 100, 100)
BOARD = "discs"
"""The key in a task's `meta` of its discs."""
LEAST_LEGIBLE_PX = 8
"""Smaller print is drawn as a grey bar, so it gives nothing away however well it is examined."""

_LEVELS = {"easy": (2, 1.0), "medium": (4, 0.5), "hard": (6, 0.2)}  # Discs, and size of print.
_SYSTEM = "You can look closer at the picture with the tools zoom and crop."


class Disc(NamedTuple):
    """Its place and the size of its print are in percent of the picture's side."""

    colour: str
    x: float
    y: float
    size: float
    code: str


def draw_question(rng: Random, level: Level, split: Split) -> Task:
    need_pillow("The environment zoom")
    count, size = _LEVELS[level]
    cells = rng.sample([(x, y) for x in (17, 50, 83) for y in (17, 50, 83)], count)
    discs = [
        Disc(colour, x + rng.randint(-9, 9), y + rng.randint(-9, 9), size, str(code))
        for colour, (x, y), code in zip(
            rng.sample(list(COLOURS), count),
            cells,
            rng.sample(range(1000, 10_000), count),
            strict=True,
        )
    ]
    shards = (
        "Each disc in this picture has a four-digit code printed on it.",
        f"What is the code on the {discs[0].colour} disc?",
    )
    return Task(
        "",
        prompt="\n".join(shards),
        shards=shards,
        answer=discs[0].code,
        scorer="number",
        system=_SYSTEM,
        meta={BOARD: [list(disc) for disc in discs]},
        tools="zoom",
        attachments=((view(discs, WHOLE),), ()),
    )


def view(discs: Sequence[Disc], box: Box) -> Part:
    """A part of the board, with its longer side as long as the whole picture's."""
    left, top, right, bottom = box
    scale = SIDE / max(right - left, bottom - top)
    image, pen = canvas()
    for disc in discs:
        x, y, size = (disc.x - left) * scale, (disc.y - top) * scale, disc.size * scale
        pen.circle((x, y), 6 * size, COLOURS[disc.colour])
        pen.rectangle((x - 2 * size, y - size, x + 2 * size, y + size), "white")
        if size < LEAST_LEGIBLE_PX:
            pen.rectangle((x - 1.5 * size, y - size / 3, x + 1.5 * size, y + size / 3), "grey")
            continue
        for at, digit in enumerate(disc.code):
            place = x + (at - 1.5) * 0.8 * size, y
            pen.text(place, digit, "black", font(round(size)), anchor="mm")
    width, height = (max(1, round(side * scale)) for side in (right - left, bottom - top))
    return part_of(image.crop((0, 0, width, height)))
