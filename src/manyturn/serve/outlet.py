"""The response to one client, written no faster than the client reads."""

import asyncio
import contextlib
import socket
import sys
from collections.abc import Mapping

from aiohttp import web

STALLED_S = 120.0

_STREAM_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",  # Or nginx holds events back.
}
_SMALL_BYTES = 2**14
_UNSENT_BYTES = 2**17
# Conda's Python lacks the name, so Linux's number stands in. Elsewhere the option is refused.
_NOTSENT_LOWAT = getattr(socket, "TCP_NOTSENT_LOWAT", 25 if sys.platform == "linux" else -1)


class ClientLeftError(Exception):
    """The client has gone, or has stopped reading."""


class Outlet:
    """Sends one whole body, or one stream."""

    def __init__(self, request: web.BaseRequest) -> None:
        self.response: web.StreamResponse | None = None
        """Set once the status has been decided."""
        self.left = False
        self._request = request

    async def send(self, status: int, body: bytes, headers: Mapping[str, str]) -> None:
        """Send a whole body, which is JSON unless the headers say otherwise."""
        headers = {"content-type": "application/json", **headers}
        self.response = web.Response(status=status, body=body, headers=headers)
        await self.stream(body, last=True)

    def begin_stream(self, headers: Mapping[str, str]) -> None:
        self.response = web.StreamResponse(headers={**headers, **_STREAM_HEADERS})
        # All that is passed on is also kept, and the system would take megabytes for a slow reader.
        with contextlib.suppress(AttributeError, OSError):  # Windows, or a client that has gone.
            connection: socket.socket = self._request.get_extra_info("socket")
            connection.setsockopt(socket.IPPROTO_TCP, _NOTSENT_LOWAT, _UNSENT_BYTES)

    async def stream(self, data: bytes, *, last: bool = False) -> None:
        response, transport = self.response, self._request.transport
        assert response is not None
        # A write can only block once the system's buffer is full, so most need no timer.
        timer = None
        if transport and transport.get_write_buffer_size() + len(data) > _SMALL_BYTES:
            timer = asyncio.get_running_loop().call_later(STALLED_S, transport.abort)
        try:
            if not response.prepared:
                await response.prepare(self._request)
            if not last:
                await response.write(data)
            else:
                await response.write_eof(b"" if isinstance(response, web.Response) else data)
        except ConnectionError as error:
            self.left = True
            raise ClientLeftError from error
        finally:
            if timer:
                timer.cancel()
