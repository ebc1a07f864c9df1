"""Reading one HTTP response, whole or as events, within a limit on its size."""

import asyncio
import errno
import json
import os
import socket
from collections.abc import AsyncGenerator
from contextlib import suppress

import aiohttp
import msgspec

from manyturn.core.messages import Json
from manyturn.models.http.failures import AttemptError, Kind, classify
from manyturn.models.http.sse import EventParser, whole_events

MAX_RESPONSE_BYTES = 128 * 2**20
NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
_LAST_BYTES_S = 0.1
_TELLING_HEADERS = (
    "content-type",
    "retry-after",
    "x-should-retry",
    "request-id",
    "x-request-id",
    "x-ratelimit-",
    "anthropic-ratelimit-",
)


class Answer:
    """A response whose body is still to be read. Its methods raise `AttemptError`."""

    def __init__(self, response: aiohttp.ClientResponse, started: float) -> None:
        self.status = response.status
        self.headers = response.headers
        self.is_stream = "event-stream" in response.headers.get("content-type", "")
        self.started = started
        """When this attempt was sent, by `time.monotonic`."""
        self.said_done = False
        """Whether the stream closed with `[DONE]`."""
        self._content = response.content
        self._size = 0
        self._pending = bytearray()

    async def read(self) -> bytes:
        """The whole body."""
        chunks = []
        while chunk := await self._next_chunk():
            chunks.append(chunk)
            if self._content.at_eof():
                break
        return b"".join(chunks)

    async def read_json(self) -> dict[str, Json]:
        """The whole body, parsed."""
        return self.decode(await self.read())

    async def events(self) -> AsyncGenerator[bytes, None]:
        """The data of each event, up to the end of the stream or `[DONE]`."""
        parser, chunk = EventParser(), b"not yet at the end"
        while chunk:
            chunk = await self._next_chunk()
            for data in parser.feed(chunk) if chunk else parser.end():
                if data.strip() == b"[DONE]":
                    self.said_done = True
                    return
                if data.strip():
                    yield data

    async def next_events(self) -> bytes:
        """The next whole events, byte for byte. Empty at the end of the stream."""
        while chunk := await self._next_chunk():
            if not self._pending and chunk.endswith(b"\n\n"):
                return chunk
            self._pending += chunk
            if size := whole_events(self._pending, len(self._pending) - len(chunk)):
                whole = bytes(self._pending[:size])
                del self._pending[:size]
                return whole
        return b""

    @property
    def rest(self) -> bytes:
        """What came after the last whole event."""
        return bytes(self._pending)

    async def keep_connection(self) -> None:
        """Wait a moment for the end of the body, without which the connection is not reused."""
        if not self._content.is_eof():
            with suppress(*NETWORK_ERRORS):
                async with asyncio.timeout(_LAST_BYTES_S):
                    await self._content.wait_eof()

    def telling_headers(self) -> dict[str, str]:
        """The content type, the request's id, and what the server says of retries and limits."""
        named = ((name.lower(), value) for name, value in self.headers.items())
        return {
            name: value
            for name, value in named
            if name.startswith(_TELLING_HEADERS) and value.isascii() and value.isprintable()
        }

    def decode(self, data: bytes) -> dict[str, Json]:
        """Parse a body or an event. Some servers put an error in either, after saying 200."""
        try:
            value = decode_leniently(data)
        except (ValueError, RecursionError):
            value = None
        if not isinstance(value, dict):
            cut_short = self.is_stream or not data or data.lstrip().startswith(b"{")
            kind = Kind.PASSING if cut_short else Kind.NOT_CHAT
            raise self.failure(kind, "the answer is not a JSON object", data)
        if value.get("error") or value.get("object") == "error":
            raise self.failure(*classify(self.status, data), data)
        return value

    def failure(self, kind: Kind, reason: str, body: bytes = b"") -> AttemptError:
        """The error to raise for something wrong with this answer."""
        return AttemptError(kind, reason, self.status, body, self.telling_headers())

    async def _next_chunk(self) -> bytes:
        try:
            chunk = await self._content.readany()
        except NETWORK_ERRORS as error:
            raise network_failure(error) from None
        self._size += len(chunk)
        if self._size > MAX_RESPONSE_BYTES:
            limit = f"{MAX_RESPONSE_BYTES / 2**20:g} MiB"
            raise self.failure(Kind.REFUSED, f"the answer is over {limit}; lower max_tokens")
        return chunk


def network_failure(error: Exception) -> AttemptError:
    """Say what happened in our own words, since aiohttp's may quote headers or a proxy's login."""
    if isinstance(error, TimeoutError):
        return AttemptError(Kind.TIMEOUT, "the answer took too long")
    if isinstance(error, aiohttp.ClientSSLError):
        return AttemptError(Kind.UNREACHABLE, f"TLS failed ({error.__cause__})")
    if isinstance(error, aiohttp.ClientConnectorError):
        if error.errno in (errno.EMFILE, errno.ENFILE):
            return AttemptError(Kind.BUSY, "this process may open no more files; raise `ulimit -n`")
        if isinstance(error.os_error, socket.gaierror):
            return AttemptError(Kind.UNREACHABLE, f"the name {error.host} does not resolve")
        cause = os.strerror(error.errno).lower() if error.errno else "no connection"
        return AttemptError(Kind.UNREACHABLE, f"{cause} at {error.host}:{error.port}")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return AttemptError(Kind.UNREACHABLE, f"the proxy answered {error.status}")
    if isinstance(error, aiohttp.InvalidURL):
        return AttemptError(Kind.UNREACHABLE, "its URL, or its proxy's, is not valid")
    if isinstance(error, aiohttp.ClientResponseError):
        return AttemptError(Kind.NOT_CHAT, "the answer is not HTTP")
    return AttemptError(Kind.PASSING, f"the connection broke ({type(error).__name__})")


def decode_leniently(data: bytes) -> Json:
    """Parse JSON as programs really write it. Raises `ValueError` or `RecursionError`."""
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError):
        # A token cap can cut a character in half, and Python servers write -Infinity.
        value = json.loads(data.decode("utf-8-sig", "replace"))
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
