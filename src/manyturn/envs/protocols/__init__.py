"""Protocols: the ways to put a task to a model. Each makes an `Env` for one episode."""

from manyturn.core.interfaces import Env
from manyturn.core.registry import Registry
from manyturn.envs.protocols.changes import retract, revise
from manyturn.envs.protocols.feedback import pushback, retry
from manyturn.envs.protocols.script import script
from manyturn.envs.protocols.shards import concat, full, recap, sharded, snowball
from manyturn.envs.protocols.topics import distract, pivot

_BUILT_IN = (
    *(full, concat, sharded, recap, snowball),
    *(revise, retract, distract, pivot, pushback, retry, script),
)

PROTOCOLS: Registry[Env] = Registry(
    "protocols",
    {protocol.__name__: protocol for protocol in _BUILT_IN},
    given=("task", "seed", "scorer"),
)
