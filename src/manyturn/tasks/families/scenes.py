"""Drawn pictures, each with a question that has one exact answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from manyturn.core.media import Part
from manyturn.core.pixels import part_of
from manyturn.tasks.families.draw import Draw

SIDE = 512
COLOURS = {
    "red": (220, 30, 30),
    "green": (30, 160, 60),
    "blue": (30, 70, 220),
    "yellow": (245, 220, 20),
    "purple": (130, 40, 170),
    "orange": (250, 140, 20),
}
_SHAPES = ("circle", "square", "triangle")


@dataclass(frozen=True, slots=True)
class Scene:
    """A picture, and a stale version of it that gives another answer. Neither is drawn yet."""

    noun: str
    question: str
    """With `{name}` where the picture is named."""
    choices: Sequence[str]
    answer: str
    picture: Callable[[], Part]
    stale_answer: str
    stale_picture: Callable[[], Part]


def shapes(draw: Draw) -> Scene:
    """See cards of coloured shapes, and much later name the colour of one shape."""
    *colours, other = draw.shuffled(COLOURS)[:4]
    cells = draw.shuffled((x, y) for x in (136, 376) for y in (136, 376))
    places = [(x + draw.number(-20, 20), y + draw.number(-20, 20)) for x, y in cells]
    asked = draw.number(0, 2)
    question = draw.phrasing("ask").format(shape=_SHAPES[asked], name="{name}")
    right, stale = (
        partial(_shapes, each, places) for each in (colours, _with(colours, asked, other))
    )
    return Scene("card", question, list(COLOURS), colours[asked], right, other, stale)


def charts(draw: Draw) -> Scene:
    """See bar charts, and much later name the tallest or shortest bar of one."""
    labels, heights = draw.words("city", 4), draw.shuffled(range(60, 441, 60))[:4]
    extreme = draw.pick(("tallest", "shortest"))
    asked = heights.index(max(heights) if extreme == "tallest" else min(heights))
    other = (asked + draw.number(1, 3)) % 4
    swapped = _with(_with(heights, asked, heights[other]), other, heights[asked])
    question = draw.phrasing("ask").format(extreme=extreme, name="{name}")
    right, stale = (partial(_chart, labels, each) for each in (heights, swapped))
    return Scene("chart", question, labels, labels[asked], right, labels[other], stale)


def grids(draw: Draw) -> Scene:
    """See grids of numbers, and much later read one cell of one."""
    *numbers, other = map(str, draw.shuffled(range(10, 100))[:10])
    asked = draw.number(0, 8)
    row, column = ("top", "middle", "bottom")[asked // 3], ("left", "middle", "right")[asked % 3]
    question = draw.phrasing("ask").format(row=row, column=column, name="{name}")
    right, stale = (partial(_grid, each) for each in (numbers, _with(numbers, asked, other)))
    return Scene("grid", question, (), numbers[asked], right, other, stale)


def canvas() -> tuple[Any, Any]:
    """A white picture, and the pen that draws on it."""
    from PIL import Image, ImageDraw

    image = Image.new("RGB", (SIDE, SIDE), "white")
    return image, ImageDraw.Draw(image)


@cache
def font(size: int) -> Any:
    """The typeface that comes with pillow, so that no picture depends on the system's."""
    from PIL import ImageFont

    return ImageFont.load_default(size)


def _with(items: Sequence[Any], index: int, value: Any) -> list[Any]:
    return [*items[:index], value, *items[index + 1 :]]


def _shapes(colours: Sequence[str], places: Sequence[tuple[int, int]]) -> Part:
    image, pen = canvas()
    for shape, colour, (x, y) in zip(_SHAPES, colours, places, strict=False):
        if shape == "triangle":
            pen.polygon([(x, y - 85), (x + 90, y + 75), (x - 90, y + 75)], COLOURS[colour])
        else:
            figure = pen.ellipse if shape == "circle" else pen.rectangle
            figure((x - 80, y - 80, x + 80, y + 80), COLOURS[colour])
    return part_of(image)


def _chart(labels: Sequence[str], heights: Sequence[int]) -> Part:
    image, pen = canvas()
    for at, (label, height) in enumerate(zip(labels, heights, strict=True)):
        x = 70 + 124 * at
        pen.rectangle((x - 40, 460 - height, x + 40, 460), COLOURS["blue"])
        size = next(each for each in range(26, 0, -1) if font(each).getlength(label) <= 116)
        pen.text((x, 485), label, "black", font(size), anchor="mm")
    pen.line((8, 460, SIDE - 8, 460), "black", 2)
    return part_of(image)


def _grid(numbers: Sequence[str]) -> Part:
    image, pen = canvas()
    for at, number in enumerate(numbers):
        x, y = 16 + 160 * (at % 3), 16 + 160 * (at // 3)
        pen.rectangle((x, y, x + 160, y + 160), outline="black", width=2)
        pen.text((x + 80, y + 80), number, "black", font(72), anchor="mm")
    return part_of(image)
