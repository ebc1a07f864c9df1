"""The read-only server behind `manyturn view`."""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from manyturn.core.errors import InputError, ManyturnError
from manyturn.core.hosts import local_hosts
from manyturn.core.messages import Json
from manyturn.runs.packing import encode
from manyturn.viewer.conversation import open_conversations
from manyturn.viewer.curves import read_curves
from manyturn.viewer.document import document, policy
from manyturn.viewer.listing import read_listing
from manyturn.viewer.overview import Overviews
from manyturn.viewer.search import search
from manyturn.viewer.sources import Source, stamp

HOST = "127.0.0.1"
DEFAULT_PORT = 8801
_SPARE_PORTS = 20
_MAX_KEYS = 100
_HOSTS = local_hosts(HOST)


class Viewer:
    """Answers the page's questions. Only the names that `state` lists lead to a file."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources, overviews = sources, Overviews()
        self._readers: dict[str, Callable[[Path], Json]] = {
            "glance": overviews.glance,
            "overview": overviews.whole,
            "listing": read_listing,
        }
        self._answers: dict[tuple[object, Path], tuple[str, bytes]] = {}
        self._locks: dict[tuple[object, Path], asyncio.Lock] = defaultdict(asyncio.Lock)

    async def read_ahead(self) -> None:
        """Work out the first page while the user is still opening it. That page shows any error."""
        if not (first := self._sources[0]).is_training:
            with suppress(ManyturnError):
                for what in ("glance", "overview"):
                    await self._remembered(self._readers[what], first.path, [first.path])

    def application(self) -> web.Application:
        app = web.Application(middlewares=[_guarded])
        app.on_response_prepare.append(_add_headers)
        app.router.add_get("/", self._page)
        app.router.add_get("/api/state", self._state)
        app.router.add_get("/api/{what:glance|overview|listing|training}", self._figures)
        app.router.add_get("/api/{what:episodes|previews}", self._episodes)
        app.router.add_get("/api/search", self._search)
        return app

    async def _page(self, _: web.Request) -> web.Response:
        return web.Response(text=document(), content_type="text/html")

    async def _state(self, _: web.Request) -> web.Response:
        return _json(encode({"sources": [source.state() for source in self._sources]}))

    async def _figures(self, request: web.Request) -> web.Response:
        if (what := request.match_info["what"]) != "training":
            path = self._run(request)
            return _json(await self._remembered(self._readers[what], path, [path]))
        for source in self._sources:
            if source.is_training and source.name == request.query.get("run"):
                return _json(await self._remembered(read_curves, source.path, source.files()))
        raise InputError("No training folder of this name is being shown.")

    async def _episodes(self, request: web.Request) -> web.Response:
        path, keys = self._run(request), request.query.getall("key", [])
        if len(keys) > _MAX_KEYS:
            raise InputError(f"Ask for at most {_MAX_KEYS} episodes at once.")

        def read() -> bytes:
            with open_conversations(path) as run:
                one = run.whole if request.match_info["what"] == "episodes" else run.preview
                return encode(list(map(one, keys)))

        return _json(await asyncio.to_thread(read))

    async def _search(self, request: web.Request) -> web.Response:
        found = await asyncio.to_thread(search, self._run(request), request.query.get("q", ""))
        return _json(encode(found))

    def _run(self, request: web.Request) -> Path:
        for source in self._sources:
            if path := source.runs().get(request.query.get("run", "")):
                return path
        raise InputError("No run of this name is being shown.")

    async def _remembered(
        self, read: Callable[[Path], Json], path: Path, files: Sequence[Path]
    ) -> bytes:
        """Reads again only after a change or a failure, and never twice at once."""
        async with self._locks[read, path]:
            before, answer = self._answers.get((read, path), ("", b""))
            if (now := stamp(files)) != before:
                answer = await asyncio.to_thread(lambda: encode(read(path)))
                self._answers[read, path] = now, answer
            return answer


@asynccontextmanager
async def listening(sources: Sequence[Source], port: int | None = None) -> AsyncIterator[str]:
    """Serve while the block runs, and give the address. With no port, take the first free one."""
    if port is not None and not 0 <= port < 2**16:
        raise InputError(f"There is no port {port}. Give 1 to 65535, or 0 for any free one.")
    viewer = Viewer(sources)
    runner = web.AppRunner(viewer.application(), access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await _listen(runner, port)
        reading = asyncio.create_task(viewer.read_ahead())
        yield f"http://{HOST}:{runner.addresses[0][1]}/"
        reading.cancel()
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, port: int | None) -> None:
    ports = range(DEFAULT_PORT, DEFAULT_PORT + _SPARE_PORTS) if port is None else [port]
    for each in ports:
        try:
            return await web.TCPSite(runner, HOST, each).start()
        except OSError as error:
            if each == ports[-1]:
                cause = os.strerror(error.errno or 0).lower()
                raise InputError(
                    f"Cannot listen on port {each}: {cause}. Choose another --port."
                ) from error
    return None


@web.middleware
async def _guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
    if not _HOSTS.fullmatch(request.headers.get("Host", "")):
        return _json(encode({"error": "Open this page as localhost or 127.0.0.1."}), 403)
    if request.path != "/" and request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
        return _json(encode({"error": "Other pages may not use this server."}), 403)
    try:
        return await handler(request)
    except ManyturnError as error:
        return _json(encode({"error": str(error).encode(errors="replace").decode()}), 400)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(
        {
            "Content-Security-Policy": f"{policy(served=True)}; frame-ancestors 'none'",
            "Cache-Control": "no-store",
            "Cross-Origin-Resource-Policy": "same-origin",
            "Referrer-Policy": "no-referrer",
            "X-Content-Type-Options": "nosniff",
        }
    )


def _json(body: bytes, status: int = 200) -> web.Response:
    return web.Response(body=body, status=status, content_type="application/json")
