"""Every built-in protocol, toolbox and environment, by name."""

from manyturn.core.interfaces import Env
from manyturn.core.registry import Registry
from manyturn.envs import coding, games, protocols, search, support, tools, users
from manyturn.envs.tools.toolbox import Toolbox

_AREAS = (users, tools, support, coding, search, games)

PROTOCOLS: Registry[Env] = Registry(
    "protocols",
    protocols.PROTOCOLS | {name: part for area in _AREAS for name, part in area.PROTOCOLS.items()},
    given=("task", "seed", "scorer", "user", "user_tools"),
)
TOOLS: Registry[Toolbox] = Registry(
    "tools",
    {name: part for area in _AREAS for name, part in area.TOOLS.items()},
    given=("task", "seed"),
)
ENVIRONMENTS = {name: part for area in _AREAS for name, part in area.TASKS.items()}
