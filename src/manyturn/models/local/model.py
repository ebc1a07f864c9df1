"""The `Model` in front of the worker thread."""

import asyncio
import threading
import time
import weakref
from collections.abc import Sequence

from manyturn.core.calls import Options, Reply
from manyturn.core.messages import Message
from manyturn.models.local.generation import Event, Outcome, Request
from manyturn.models.local.source import Source
from manyturn.models.local.worker import Settings, Worker


class LocalModel:
    """A model in this process. Its weights are loaded by the first reply."""

    def __init__(self, source: Source, settings: Settings) -> None:
        self.identity = f"hf:{source.revision()}:{settings.device}:{settings.dtype}"
        self._source, self._settings = source, settings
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
            model=self._source.name,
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
                self._worker = Worker(self._source, self._settings)
                weakref.finalize(self, self._worker.stop)  # Also runs when the process exits.
            return self._worker


async def _relay(events: asyncio.Queue[Event], options: Options) -> Outcome:
    role = {"role": "assistant"}
    while not isinstance(event := await events.get(), Outcome):
        if isinstance(event, Exception):
            raise event
        if options.on_piece:
            await options.on_piece(role | event)
            role = {}
    return event
