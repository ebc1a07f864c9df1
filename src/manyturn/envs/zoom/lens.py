"""The tools that look closer at a task's picture."""

from collections.abc import Callable
from functools import partial

import msgspec

from manyturn.core.errors import InputError
from manyturn.core.media import Part, data_of, kind_of
from manyturn.core.pixels import need_pillow, opened, part_of
from manyturn.core.tasks import Task
from manyturn.core.usercode import call_user_code
from manyturn.envs.tools.functions import MethodTools
from manyturn.envs.tools.toolbox import Toolbox, ToolError
from manyturn.envs.zoom.board import BOARD, Box, Disc, view

MAX_FACTOR = 50
_VIEW_PX = 1024


def zoom(task: Task) -> Toolbox:
    """The tools zoom and crop, which enlarge a part of the task's first image."""
    need_pillow("The tools zoom and crop")
    if task.meta.get("family") == "zoom" and BOARD in task.meta:
        return MethodTools(Lens(partial(view, msgspec.convert(task.meta[BOARD], list[Disc]))))
    attached = (*task.attachments, *(turn.attachments for turn in task.turns))
    images = [part for parts in attached for part in parts if kind_of(part) == "image"]
    if not images:
        raise InputError(f"The task {task.id!r} has no image to zoom into. Attach one.")
    return MethodTools(Lens(partial(_enlarged, images[0])))


class Lens:
    """Places are always those of the whole picture, so a call never depends on an earlier one."""

    replayable = True

    def __init__(self, show: Callable[[Box], Part]) -> None:
        self._show = show

    async def zoom(self, x: float, y: float, factor: float = 4) -> Part:
        """Enlarge the whole picture around a point.

        Args:
            x: Percent from the left edge, 0 to 100.
            y: Percent from the top edge, 0 to 100.
            factor: How many times larger, 1 to 50.
        """
        if not (0 <= x <= 100 and 0 <= y <= 100 and 1 <= factor <= MAX_FACTOR):
            raise ToolError(f"x and y must be from 0 to 100, and factor from 1 to {MAX_FACTOR}.")
        side = 100 / factor
        left, top = (min(max(each - side / 2, 0), 100 - side) for each in (x, y))
        part: Part = await call_user_code(self._show, (left, top, left + side, top + side))
        return part

    async def crop(self, left: float, top: float, right: float, bottom: float) -> Part:
        """Enlarge a rectangle. Edges are in percent of the whole picture, from its top left."""
        least = 100 / MAX_FACTOR
        if not all(
            low >= 0 and high <= 100 and high - low >= least - 1e-9
            for low, high in ((left, right), (top, bottom))
        ):
            raise ToolError(
                f"Edges must be from 0 to 100, with right at least {least:g} beyond left and "
                f"bottom at least {least:g} beyond top."
            )
        part: Part = await call_user_code(self._show, (left, top, right, bottom))
        return part


def _enlarged(part: Part, box: Box) -> Part:
    from PIL.Image import Resampling

    image = opened(data_of(part))
    sides = zip(box, image.size * 2, strict=True)
    left, top, right, bottom = (min(edge, 100) / 100 * side for edge, side in sides)
    scale = _VIEW_PX / max(right - left, bottom - top)
    width, height = (max(1, round(side * scale)) for side in (right - left, bottom - top))
    return part_of(image.resize((width, height), Resampling.LANCZOS, (left, top, right, bottom)))
