"""Playing episodes on a Ray cluster.

The command's own process, the driver, still has the one runner, store and budget. Only the inside
of `Player.play` moves: a worker plays the job, and asks the driver before each call that it makes.
"""

import contextlib
from collections.abc import Iterator

from manyturn.core.errors import need_extra
from manyturn.runs.player import ELSEWHERE


@contextlib.contextmanager
def on_ray(address: str | None) -> Iterator[None]:
    """Players that are made inside play on this cluster, or with `None`, in this process.

    Nothing starts before the first episode, and all that started is stopped on the way out.
    """
    with contextlib.ExitStack() as stack:
        venue = None
        if address is not None:
            need_extra("A cluster", "ray", "ray")
            from manyturn.runs.cluster.connection import Connection
            from manyturn.runs.cluster.driver import Driver

            connection = stack.enter_context(contextlib.closing(Connection(address)))
            venue = stack.enter_context(contextlib.closing(Driver(connection))).venue
        stack.callback(ELSEWHERE.reset, ELSEWHERE.set(venue))
        yield
