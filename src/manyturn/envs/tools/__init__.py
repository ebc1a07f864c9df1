"""Tools: functions, servers and faults, put around any protocol."""

from collections.abc import Callable
from typing import Any

from manyturn.envs.tools.faults import Faults
from manyturn.envs.tools.interrupt import interrupt
from manyturn.envs.tools.limits import Limits
from manyturn.envs.tools.own import py
from manyturn.envs.tools.server import mcp

TASKS: dict[str, Callable[..., Any]] = {}
PROTOCOLS: dict[str, Callable[..., Any]] = {"interrupt": interrupt}
TOOLS: dict[str, Callable[..., Any]] = {"py": py, "mcp": mcp, "limits": Limits, "faults": Faults}
