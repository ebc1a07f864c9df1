"""Questions about print that is too small to read without looking closer."""

from collections.abc import Callable
from typing import Any

from manyturn.envs.generating import task_sets
from manyturn.envs.zoom.board import draw_question
from manyturn.envs.zoom.lens import zoom

_SUMMARY = "Read a code that the picture is too coarse to show, with the tools zoom and crop."

TASKS: dict[str, Callable[..., Any]] = {"zoom": task_sets("zoom", _SUMMARY, draw_question)}
PROTOCOLS: dict[str, Callable[..., Any]] = {}
TOOLS: dict[str, Callable[..., Any]] = {"zoom": zoom}
