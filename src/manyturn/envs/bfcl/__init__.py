"""The multi-turn part of the Berkeley Function Calling Leaderboard. `suites.bfcl` reads it."""

from collections.abc import Callable
from typing import Any

from manyturn.envs.bfcl.conversation import official, unofficial
from manyturn.envs.bfcl.toolbox import bfcl_tools

TASKS: dict[str, Callable[..., Any]] = {}
PROTOCOLS: dict[str, Callable[..., Any]] = {"bfcl": official, "bfcl-unofficial": unofficial}
TOOLS: dict[str, Callable[..., Any]] = {"bfcl": bfcl_tools}
