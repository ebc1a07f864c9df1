"""The `Model` in front of the worker thread."""

import asyncio
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from functools import partial

from manyturn.core.calls import Options, Reply
from manyturn.core.messages import Message
from manyturn.models.local.generation import Event, Outcome, Request
from manyturn.models.local.source import Source
from manyturn.models.local.torch_thread import TorchThread
from manyturn.models.local.worker import Loaded, Settings, Worker


class WorkerModel:
    """A model in this process, whose calls carry `name`. The first reply starts its worker."""

    weighs_choices = True
    """It understands `CHOICES_FIELD`."""

    def __init__(self, name: str, identity: str, start: Callable[[], Worker]) -> None:
        self.identity = identity
        self._name, self._start = name, start
        self._worker: Worker | None = None
        self._lock = threading.Lock()

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        """Produce the next assistant message, in one batch with all other waiting calls."""
        started = time.perf_counter()
        loop, events = asyncio.get_running_loop(), asyncio.Queue[Event]()

        def send(event: Event) -> None:
            try:
                loop.call_soon_threadsafe(events.put_nowait, event)
            except RuntimeError:  # The loop was closed under its tasks.
                request.over = True

        request = Request(messages, options, send)
        self._started_worker().submit(request)
        try:
            outcome = await _relay(events, options)
        finally:
            request.over = True
        return Reply.of_call(
            messages,
            options,
            outcome.message,
            model=self._name,
            finish=outcome.finish,
            usage=outcome.usage,
            latency_s=time.perf_counter() - started,
            tokens=outcome.tokens,
        )

    async def close(self) -> None:
        """Free the weights and the cache. A later reply loads them again."""
        worker, self._worker = self._worker, None
        if worker:
            await asyncio.to_thread(worker.stop)

    def _started_worker(self) -> Worker:
        with self._lock:
            if self._worker is None:
                self._worker = self._start()
                weakref.finalize(self, self._worker.stop)  # Also runs when the process exits.
            return self._worker


class LocalModel(WorkerModel):
    """The model that an `hf:` spec names."""

    def __init__(self, source: Source, settings: Settings) -> None:
        identity = f"hf:{source.revision()}:{settings.device}:{settings.dtype}"
        identity += "" if settings.tiles else ":untiled"
        load = partial(_load, source, settings)
        super().__init__(source.name, identity, partial(Worker, source.name, load))
        self.source, self.settings = source, settings


def _load(source: Source, settings: Settings, thread: TorchThread) -> Loaded:
    thread.download(source.fetch_weights)
    import torch  # noqa: F401  Each import takes seconds, and Ctrl-C waits for one at most.

    thread.check_interrupt()
    from manyturn.models.local.loading import load

    thread.check_interrupt()
    return load(source, settings)


async def _relay(events: asyncio.Queue[Event], options: Options) -> Outcome:
    role = {"role": "assistant"}
    while not isinstance(event := await events.get(), Outcome):
        if isinstance(event, Exception):
            raise event
        if options.on_piece:
            await options.on_piece(role | event)
            role = {}
    return event
