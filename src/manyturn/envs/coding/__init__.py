"""Programs and queries, tried in the sandbox."""

from collections.abc import Callable
from typing import Any

from manyturn.envs.coding import attempts, interpreter, questions, repair

TASKS: dict[str, Callable[..., Any]] = {"code-repair": repair.tasks, "sql": questions.tasks}
PROTOCOLS: dict[str, Callable[..., Any]] = {"attempts": attempts.run_attempts}
TOOLS: dict[str, Callable[..., Any]] = {"python": interpreter.python}
