"""The tools of an MCP server, which gets one process for each episode."""

import asyncio
import base64
import contextlib
import logging
import os
import re
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from manyturn.core.errors import InputError, ManyturnError, describe, missing_extra
from manyturn.core.hashing import digest
from manyturn.core.media import Part, audio_part, image_part
from manyturn.core.messages import Json
from manyturn.envs.tools.toolbox import Content, Kit, Tool, ToolError, wire_name
from manyturn.envs.tools.values import as_text

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import CallToolResult

START_TIMEOUT_S = 120
MAX_TOOLS = 1000

_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh")
_SHOWN_BYTES = 300
_SILENCE = logging.NullHandler()


def mcp(command: str, /, *, env: tuple[str, ...] = (), replayable: bool = False) -> list[Kit]:
    """An MCP server, as mcp:COMMAND. Of your variables it gets PATH, HOME and those in env."""
    try:
        import mcp  # noqa: F401
    except ImportError as error:
        raise missing_extra("An MCP server", "mcp", error) from error
    # The SDK logs a traceback for each line that a server prints by mistake.
    for name in ("mcp", "client"):
        logging.getLogger(name).addHandler(_SILENCE)
    try:
        words = shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
    except ValueError as error:
        raise InputError(
            f"Cannot read the command {command!r}: {error}. Fix its quotes."
        ) from error
    if not words or re.match(r"https?://", words[0]):
        raise InputError(f"{command!r} is not a command. Write one, as in mcp:python server.py")
    for name in env:
        if name not in os.environ:
            raise InputError(
                f"env names the variable {name.partition('=')[0]}, which is not set. Export it, "
                "and give only its name: a spec is stored with the run."
            )
    passed = {name: os.environ[name] for name in env}
    # Only scripts: a data file on the command line changes as the tools work.
    scripts = [Path(word) for word in words if word.endswith(_SCRIPTS)]
    revision = digest([path.read_bytes() for path in scripts if path.is_file()])
    return [Kit(lambda task, seed: ServerTools(words, passed, replayable=replayable), revision)]


class ServerTools:
    """The connection lives in a task of its own, as the SDK must enter and leave it in one."""

    def __init__(self, words: Sequence[str], env: Mapping[str, str], *, replayable: bool) -> None:
        self.replayable = replayable
        self._words, self._env = words, env
        self._names: dict[str, str] = {}
        """The server's name for each tool, which may hold characters that providers refuse."""
        self._connection: asyncio.Task[None] | None = None
        self._client: Client | None = None
        self._log: IO[Any] | None = None

    async def open(self) -> Sequence[Tool]:
        import anyio

        self._scope = anyio.CancelScope()
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        listed: asyncio.Future[list[Tool]] = asyncio.get_running_loop().create_future()
        self._connection = asyncio.create_task(self._connect(listed))
        waited: list[asyncio.Future[Any]] = [listed, self._connection]
        await asyncio.wait(waited, timeout=START_TIMEOUT_S, return_when=asyncio.FIRST_COMPLETED)
        if listed.done():
            return listed.result()
        if not self._connection.done():
            raise self._failure(f"did not answer within {START_TIMEOUT_S} s")
        error = self._connection.exception()
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise self._failure(f"did not start ({describe(error) if error else 'it hung up'})")

    async def call(self, name: str, arguments: dict[str, Json]) -> Content:
        from mcp.shared.exceptions import MCPError
        from mcp.types import CONNECTION_CLOSED

        assert self._client is not None
        try:
            result = await self._client.call_tool(self._names[name], arguments)
        except MCPError as error:
            # A server may use the same code for errors of its own.
            if error.code == CONNECTION_CLOSED and type(error) is not MCPError:
                raise self._failure(f"stopped during a call to {name}") from error
            raise ToolError(error.message) from error
        except Exception as error:
            raise self._failure(f"broke the protocol in {name} ({describe(error)})") from error
        if result.is_error:
            raise ToolError(_text(result))
        return _content(result)

    def state(self) -> Json:
        return None

    async def close(self) -> None:
        try:
            if self._connection:
                self._scope.cancel()  # Unlike a task's `cancel`, this lets the SDK end the process.
                try:
                    await asyncio.wait([self._connection])
                except asyncio.CancelledError:
                    await asyncio.wait([self._connection])
                    raise
                # A failure matters only to a call, which has said so.
                with contextlib.suppress(Exception):
                    self._connection.result()
        finally:
            if self._log:
                self._log.close()

    async def _connect(self, listed: "asyncio.Future[list[Tool]]") -> None:
        from mcp import Client, StdioServerParameters, stdio_client

        command, *arguments = self._words
        server = StdioServerParameters(command=command, args=arguments, env=dict(self._env))
        log: Any = self._log
        with self._scope:
            async with Client(stdio_client(server, errlog=log)) as self._client:
                listed.set_result(await self._list(self._client))
                await asyncio.Event().wait()

    async def _list(self, client: "Client") -> list[Tool]:
        tools: list[Tool] = []
        cursor = None
        while len(tools) <= MAX_TOOLS:
            page = await client.list_tools(cursor=cursor)
            for each in page.tools:
                name = wire_name(each.name)
                self._names[name] = each.name
                read_only = bool(each.annotations and each.annotations.read_only_hint)
                tools += [
                    Tool(name, each.description or "", each.input_schema, read_only=read_only)
                ]
            if not (cursor := page.next_cursor):
                return tools
        raise ManyturnError(f"it lists more than {MAX_TOOLS:,} tools")

    def _failure(self, what: str) -> ManyturnError:
        assert self._log is not None
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 100 * _SHOWN_BYTES))
        said = self._log.read().decode(errors="replace")
        for name, value in self._env.items():  # Errors are stored, and these may be keys.
            said = said.replace(value, f"${name}") if value else said
        said = " ".join(said.split())[-_SHOWN_BYTES:]
        return ManyturnError(
            f"The MCP server `{shlex.join(self._words)}` {what}. Check that it runs by itself."
            + (f" Its last words: {said}" if said else "")
        )


def _content(result: "CallToolResult") -> Content:
    media = list(map(_media, result.content))
    if not any(media):
        return _text(result)
    rest = [part for part, shown in zip(result.content, media, strict=True) if not shown]
    text = _text(result.model_copy(update={"content": rest})) if rest else ""
    return (*filter(None, media), {"type": "text", "text": text})


def _media(part: Json) -> Part | None:
    if part.type not in ("image", "audio"):
        return None
    try:
        return (image_part if part.type == "image" else audio_part)(base64.b64decode(part.data))
    except ValueError:  # It is damaged, or past our limits.
        return None


def _text(result: "CallToolResult") -> str:
    """Any part that is not text is named and left out."""
    texts = [getattr(getattr(part, "resource", part), "text", None) for part in result.content]
    if not texts and result.structured_content is not None:
        return as_text(result.structured_content)
    return "\n".join(
        f"[{getattr(part, 'uri', part.type)}: not shown]" if text is None else text
        for part, text in zip(result.content, texts, strict=True)
    )
