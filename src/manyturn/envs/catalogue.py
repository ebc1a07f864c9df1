"""Every built-in protocol, toolbox and environment, by name."""

from typing import Any

from manyturn.core.interfaces import Env
from manyturn.core.registry import Registry
from manyturn.envs import bfcl, coding, games, protocols, search, support, tau2, tools, users, zoom

_AREAS = (users, tools, support, coding, search, games, bfcl, tau2, zoom)

PROTOCOLS: Registry[Env] = Registry(
    "protocols",
    protocols.PROTOCOLS | {name: part for area in _AREAS for name, part in area.PROTOCOLS.items()},
    given=("task", "seed", "scorer", "user", "user_tools", "desk"),
)
TOOLS: Registry[Any] = Registry(
    "tools",
    {name: part for area in _AREAS for name, part in area.TOOLS.items()},
    given=("task", "seed"),
)
"""Most make a `Toolbox`. `Toolset` knows the few that make something else."""
ENVIRONMENTS = {name: part for area in _AREAS for name, part in area.TASKS.items()}
