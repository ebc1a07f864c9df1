"""Programs and queries, tried in the sandbox."""

from collections.abc import Callable
from typing import Any

TASKS: dict[str, Callable[..., Any]] = {}
PROTOCOLS: dict[str, Callable[..., Any]] = {}
TOOLS: dict[str, Callable[..., Any]] = {}
