"""The tasks of τ²-bench, played with the user's own tools. `suites.tau2` reads them."""

from collections.abc import Callable
from typing import Any

from manyturn.envs.tau2.conversation import tau2

TASKS: dict[str, Callable[..., Any]] = {}
PROTOCOLS: dict[str, Callable[..., Any]] = {"tau2": tau2}
TOOLS: dict[str, Callable[..., Any]] = {}
