"""Questions that take several searches of a set of documents."""

from collections.abc import Callable
from typing import Any

TASKS: dict[str, Callable[..., Any]] = {}
PROTOCOLS: dict[str, Callable[..., Any]] = {}
TOOLS: dict[str, Callable[..., Any]] = {}
