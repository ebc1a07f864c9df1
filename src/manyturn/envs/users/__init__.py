"""Users that a model plays."""

from collections.abc import Callable
from typing import Any

from manyturn.envs.users.protocols import converse, hidden_context

TASKS: dict[str, Callable[..., Any]] = {}
PROTOCOLS: dict[str, Callable[..., Any]] = {"hidden-context": hidden_context, "converse": converse}
TOOLS: dict[str, Callable[..., Any]] = {}
