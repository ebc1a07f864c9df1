"""Starting the proxy, and stopping it without cutting anyone off."""

import asyncio
import logging
import os
import signal
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlsplit

from aiohttp import web

from manyturn.context import build_chain
from manyturn.context.guarding.verdicts import OUTCOMES, Verdict
from manyturn.context.resources import Resources
from manyturn.core.calls import Options
from manyturn.core.errors import InputError
from manyturn.core.messages import Message
from manyturn.core.specs import parse_spec
from manyturn.models import close_model, load_model
from manyturn.models.http.model import HttpModel
from manyturn.models.http.pool import allow_many_sockets
from manyturn.serve.access import access_for
from manyturn.serve.exchange import current
from manyturn.serve.metrics import Metrics
from manyturn.serve.proxy import Proxy
from manyturn.serve.recorder import Recording, open_recorder
from manyturn.serve.upstream import Counted, Upstream

log = logging.getLogger("manyturn")

DRAIN_S = 600.0
_POLL_S = 0.02


@dataclass(frozen=True, slots=True)
class Server:
    """A proxy that is listening."""

    url: str
    proxy: Proxy
    site: web.TCPSite

    async def drain(self, give_up: Callable[[], bool] = lambda: False) -> int:
        """Take no more requests, and wait for those in flight. Returns how many are left."""
        self.proxy.draining = True
        await self.site.stop()
        deadline = time.monotonic() + DRAIN_S
        while self.proxy.metrics.in_flight and time.monotonic() < deadline and not give_up():
            await asyncio.sleep(_POLL_S)
        return self.proxy.metrics.in_flight


@asynccontextmanager
async def listening(
    model_spec: str,
    context_spec: str,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    allow_no_key: bool = False,
    recording: Recording | None = None,
) -> AsyncIterator[Server]:
    """Serve while the block runs. Whatever is wrong with the settings is raised before that."""
    if not 0 <= port < 2**16:
        raise InputError(f"There is no port {port}. Give 1 to 65535, or 0 for any free one.")
    access, metrics, spec = (
        access_for(host, allow_no_key=allow_no_key),
        Metrics(),
        parse_spec(model_spec),
    )
    async with AsyncExitStack() as stack:
        model = load_model(model_spec)
        stack.push_async_callback(close_model, model)
        upstream, noted = Upstream(model), partial(_note_verdict, metrics)
        resources = Resources(wrap=lambda other, _: Counted(other), on_verdict=noted)
        stack.push_async_callback(resources.close)
        strategy = build_chain(upstream, context_spec, resources)
        if resources.guards:  # An alert on a rate misses the first event of a new series.
            metrics.verdicts.update(dict.fromkeys(OUTCOMES, 0))
        if getattr(model, "keeps_session", False):
            log.warning(
                "Requests share no session, so each gets a new instance of the app's class."
            )
        recorder = None
        if recording:
            recorder = stack.enter_context(
                open_recorder(recording, model_spec, context_spec, metrics)
            )
        if spec.name == "hf":  # Loads the weights, so that an open port means a model that works.
            await model.reply([Message("user", "Hi")], Options(max_tokens=1))
        name = model.name if isinstance(model, HttpModel) else spec.target or spec.name
        proxy = Proxy(name, upstream, strategy, access, metrics, recorder, resources.guards)
        runner = web.AppRunner(
            proxy.application(), access_log=None, handler_cancellation=True, shutdown_timeout=0.1
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        site = await _listen(runner, host, port)
        address, port = runner.addresses[0][:2]
        if isinstance(model, HttpModel):
            _refuse_own_address(model.transport.endpoint.url, address, port)
        yield Server(f"http://{f'[{address}]' if ':' in address else address}:{port}", proxy, site)


async def serve_until_signal(
    starting: AbstractAsyncContextManager[Server],
    on_start: Callable[[str], None],
    on_stop: Callable[[int], None],
) -> int:
    """SIGTERM or Ctrl-C drains, and a second one stops. Returns how many requests were cut off."""
    loop, signals = asyncio.get_running_loop(), asyncio.Queue[int]()
    async with starting as server:
        before = {
            number: signal.signal(
                number, lambda got, _: loop.call_soon_threadsafe(signals.put_nowait, got)
            )
            for number in (signal.SIGTERM, signal.SIGINT)
        }
        try:
            on_start(server.url)
            await signals.get()
            on_stop(server.proxy.metrics.in_flight)
            return await server.drain(give_up=lambda: not signals.empty())
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def _note_verdict(metrics: Metrics, verdict: Verdict) -> None:
    metrics.verdicts[verdict.outcome] += 1
    if verdict.error:
        metrics.warn("guard", f"The guard failed: {verdict.error}")
    if exchange := current.get():
        exchange.verdicts.append(verdict)


def _refuse_own_address(model_url: str, address: str, port: int) -> None:
    """A base-URL variable that was meant for the app would have the proxy call itself for ever."""
    url = urlsplit(model_url)
    loopback = {"localhost", "127.0.0.1", "::1"}
    own = {address, *loopback} if address in {"0.0.0.0", "::", *loopback} else {address}
    if url.port == port and url.hostname in own:
        raise InputError(
            f"The model's address, {url.netloc}, is this proxy's own. Choose another --port, "
            "or set OPENAI_BASE_URL or ANTHROPIC_BASE_URL for your app only."
        )


async def _listen(runner: web.AppRunner, host: str, port: int) -> web.TCPSite:
    allow_many_sockets()
    site = web.TCPSite(runner, host, port, backlog=4096)
    try:
        await site.start()
    except OSError as error:
        cause = os.strerror(error.errno).lower() if error.errno else "it is not of this machine"
        raise InputError(
            f"Cannot listen on {host}, port {port}: {cause}. Choose another --host or --port."
        ) from error
    return site
