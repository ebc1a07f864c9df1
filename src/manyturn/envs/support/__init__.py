"""A shop's customer service, under a written policy."""

from collections.abc import Callable
from typing import Any

TASKS: dict[str, Callable[..., Any]] = {}
PROTOCOLS: dict[str, Callable[..., Any]] = {}
TOOLS: dict[str, Callable[..., Any]] = {}
