"""Connections, which belong to one event loop and are closed with it."""

import asyncio
import atexit
import sys
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

import aiohttp

from manyturn.models.http.limiter import SHARED, Limiter

FIRST_CONNECT_S = 3.0
_TICKS = 10


class _Connector(aiohttp.TCPConnector):
    has_connected = False

    async def connect(self, *args: Any, **kwargs: Any) -> aiohttp.connector.Connection:
        if self.has_connected:
            return await super().connect(*args, **kwargs)
        async with asyncio.timeout(None) as limit:
            watch = asyncio.create_task(self._give_up(limit))
            try:
                connection = await super().connect(*args, **kwargs)
            finally:
                watch.cancel()
        self.has_connected = True
        return connection

    async def _give_up(self, limit: asyncio.Timeout) -> None:
        """An address that nothing answers at is probably wrong, so it gets little time."""
        # In short sleeps, so that seconds in which this process was too busy to listen count once.
        for _ in range(_TICKS):
            await asyncio.sleep(FIRST_CONNECT_S / _TICKS)
        if not (self.has_connected or limit.expired()):
            limit.reschedule(0)


class Pool:
    """The connections of one owner in one loop, and the limit on their use."""

    def __init__(self, owner: object) -> None:
        allow_many_sockets()
        self.connector = _Connector(limit=0)
        self.session = aiohttp.ClientSession(
            connector=self.connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=2**16,  # The proxy holds several times this for each slow reader.
        )
        self._limiter = Limiter()
        self.lifetime = self._live((owner, asyncio.get_running_loop()))

    @property
    def limiter(self) -> Limiter:
        return SHARED.get() or self._limiter

    async def _live(
        self, key: tuple[object, asyncio.AbstractEventLoop]
    ) -> AsyncGenerator[None, None]:
        # A loop finishes its async generators as it shuts down; it offers no other such hook.
        _pools[key] = self
        try:
            yield
        finally:
            del _pools[key]
            await self.session.close()


_pools: dict[tuple[object, asyncio.AbstractEventLoop], Pool] = {}


async def open_pool(owner: object) -> Pool:
    """The owner's pool in the running loop, made on first use."""
    pool = _pools.get((owner, asyncio.get_running_loop()))
    if pool is None:
        pool = Pool(owner)
        await anext(pool.lifetime)
    return pool


async def close_pool(owner: object) -> None:
    """Close the owner's pool in the running loop, if it has one."""
    if pool := _pools.get((owner, asyncio.get_running_loop())):
        await pool.lifetime.aclose()


@atexit.register
def _close_abandoned() -> None:
    """Close the pools of loops that were run by hand and never shut down."""
    for (_, loop), pool in list(_pools.items()):
        if loop.is_closed():
            asyncio.run(pool.lifetime.aclose())
        elif not loop.is_running():
            loop.run_until_complete(pool.lifetime.aclose())


def allow_many_sockets() -> None:
    """Each call in flight holds a socket, and the usual soft limit is 256 or 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 10_240 if sys.platform == "darwin" else 65_536
        wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if 0 <= soft < wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
