"""Protocols: the ways to put a task to a model. Each makes an `Env` for one episode."""

from collections.abc import Callable

from manyturn.core.interfaces import Env
from manyturn.envs.protocols.barge_in import barge_in
from manyturn.envs.protocols.changes import retract, revise
from manyturn.envs.protocols.feedback import pushback, retry
from manyturn.envs.protocols.in_place import in_place
from manyturn.envs.protocols.pressure import pressure
from manyturn.envs.protocols.replay import replay
from manyturn.envs.protocols.script import script
from manyturn.envs.protocols.shards import concat, full, recap, sharded, snowball
from manyturn.envs.protocols.topics import distract, pivot

_BUILT_IN = (
    *(full, concat, sharded, recap, snowball),
    *(revise, retract, distract, pivot, pushback, pressure, retry, in_place, script, replay),
    barge_in,
)

PROTOCOLS: dict[str, Callable[..., Env]] = {
    each.__name__.replace("_", "-"): each for each in _BUILT_IN
}
