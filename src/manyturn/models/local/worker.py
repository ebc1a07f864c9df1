"""The thread that owns a model. It belongs to no event loop."""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from queue import SimpleQueue
from weakref import WeakSet

from manyturn.core.errors import FatalError, ModelError, describe
from manyturn.models.local.generation import Request
from manyturn.models.local.memory import trim_heap
from manyturn.models.local.source import Source
from manyturn.models.local.threads import Throttle, spin_briefly


@dataclass(frozen=True, slots=True)
class Settings:
    """The options of an `hf:` spec."""

    device: str
    dtype: str
    batch: int
    cache_gb: float | None


class Worker:
    """Loads the model, then serves requests until it is stopped."""

    def __init__(self, source: Source, settings: Settings) -> None:
        self._source, self._settings = source, settings
        self._inbox: SimpleQueue[Request | None] = SimpleQueue()
        self._requests: WeakSet[Request] = WeakSet()
        self._refusal: tuple[type[Exception], str] | None = None
        self._lock = threading.RLock()
        self._in_torch = False
        spin_briefly()
        self._thread = threading.Thread(target=self._main, name="manyturn-hf", daemon=True)
        self._thread.start()

    def submit(self, request: Request) -> None:
        """Queue a request. It will get a last event, whatever happens."""
        with self._lock:
            if self._refusal:
                kind, reason = self._refusal
                raise kind(reason)
            self._requests.add(request)
            self._inbox.put(request)

    def stop(self) -> None:
        """End every request, and wait until the thread has left torch.

        A process that exits with a thread inside torch aborts. A download is safe to abandon.
        """
        self._refuse(ModelError, f"hf:{self._source.name} was closed before it replied.")
        self._inbox.put(None)
        if self._in_torch and threading.current_thread() is not self._thread:
            self._thread.join()

    def _refuse(self, kind: type[Exception], reason: str) -> None:
        with self._lock:
            self._refusal = self._refusal or (kind, reason)
            for request in list(self._requests):
                request.end(kind(reason))

    def _main(self) -> None:
        try:
            self._source.fetch_weights()
            self._in_torch = True
            if not self._refusal:
                self._serve()
                _give_memory_back()
        except Exception as error:
            cause = describe(error).partition("\n")[0].rstrip(".")
            self._refuse(
                FatalError,
                f"Cannot run hf:{self._source.name} ({cause}). Check its files and the free "
                "memory, or serve it and use openai:MODEL@URL.",
            )

    def _serve(self) -> None:
        import torch

        if self._refusal:
            return
        from manyturn.models.local.loading import load

        if self._refusal:
            return
        engine, prepare = load(self._source, self._settings)
        throttle = Throttle(torch.get_num_threads(), _set_own_threads)
        with torch.inference_mode():
            while not self._refusal:
                if engine.busy and self._inbox.empty():
                    throttle.adjust()
                    engine.step()
                    if not engine.busy:
                        throttle.restore()
                elif (request := self._inbox.get()) and not request.over:
                    try:
                        engine.waiting.append(prepare(request))
                    except Exception as error:
                        request.end(error)
        throttle.restore()


def _set_own_threads(count: int) -> None:
    """torch also makes the count the default of new threads, so another thread puts that back."""
    import torch

    with ThreadPoolExecutor(1) as other:
        default = other.submit(torch.get_num_threads).result()
        torch.set_num_threads(count)
        other.submit(torch.set_num_threads, default).result()


def _give_memory_back() -> None:
    """Or a program that loads and closes models in turn would grow by one model each time."""
    gc.collect()
    trim_heap()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.empty_cache()
