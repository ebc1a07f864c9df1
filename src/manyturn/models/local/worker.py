"""Drives an engine on a thread: its own, or one that it shares with training."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakSet

from manyturn.core.errors import FatalError, ModelError, describe
from manyturn.models.local.generation import Generation, Request
from manyturn.models.local.memory import give_memory_back
from manyturn.models.local.threads import Throttle
from manyturn.models.local.torch_thread import TorchThread

if TYPE_CHECKING:
    from manyturn.models.local.engines import BatchEngine, PlainEngine


@dataclass(frozen=True, slots=True)
class Settings:
    """The options of an `hf:` spec."""

    device: str
    dtype: str
    batch: int
    cache_gb: float | None
    tiles: bool = True


class Loaded(NamedTuple):
    engine: "BatchEngine | PlainEngine"
    prepare: Callable[[Request], Generation]


class Worker:
    """Loads a model, then serves requests until it is stopped.

    Each step is a job of its own, so the other jobs of a shared thread run between two tokens.
    """

    def __init__(
        self, name: str, load: Callable[[TorchThread], Loaded], shared: TorchThread | None = None
    ) -> None:
        self._name = name
        self._thread, self._owns_thread = shared or TorchThread(), shared is None
        self._inbox: SimpleQueue[Request] = SimpleQueue()
        self._requests: WeakSet[Request] = WeakSet()
        self._refusal: tuple[type[Exception], str] | None = None
        self._lock = threading.RLock()
        self._loaded: Loaded | None = None
        self._stepping = False
        self._unloading: Future[None] | None = None
        self._thread.submit(self._guarded, self._load, load)

    def submit(self, request: Request) -> None:
        """Queue a request. It will get a last event, whatever happens."""
        with self._lock:
            if self._refusal:
                kind, reason = self._refusal
                raise kind(reason)
            self._requests.add(request)
            self._inbox.put(request)
            if not self._stepping:
                self._stepping = True
                self._thread.submit(self._guarded, self._step)

    def stop(self) -> None:
        """End every request, and wait until the model is freed."""
        with self._lock:
            self._refuse(ModelError, f"hf:{self._name} was closed before it replied.")
            self._unloading = self._unloading or self._thread.submit(self._unload)
        if self._owns_thread:
            self._thread.close()
        elif not self._thread.is_current:
            self._unloading.exception()

    def _refuse(self, kind: type[Exception], reason: str) -> None:
        with self._lock:
            self._refusal = self._refusal or (kind, reason)
            for request in list(self._requests):
                request.end(kind(reason))

    def _guarded(self, job: Callable[..., None], *args: Any) -> None:
        try:
            if not self._refusal:
                job(*args)
        except Exception as error:
            cause = describe(error).partition("\n")[0].rstrip(".")
            self._refuse(
                FatalError,
                f"Cannot run hf:{self._name} ({cause}). Check its files and the free "
                "memory, or serve it and use openai:MODEL@URL.",
            )
            self._unload()

    def _load(self, load: Callable[[TorchThread], Loaded]) -> None:
        loaded = load(self._thread)
        import torch

        self._throttle = Throttle(torch.get_num_threads(), _set_own_threads)
        self._loaded = loaded

    def _step(self) -> None:
        import torch

        assert self._loaded
        engine, prepare = self._loaded
        while not self._inbox.empty():
            if not (request := self._inbox.get()).over:
                try:
                    engine.waiting.append(prepare(request))
                except Exception as error:
                    request.end(error)
        if engine.busy:
            self._throttle.adjust()
            with torch.inference_mode():
                engine.step()
        if not engine.busy:
            self._throttle.restore()
        with self._lock:
            self._stepping = engine.busy or not self._inbox.empty()
            if self._stepping:
                self._thread.submit(self._guarded, self._step)

    def _unload(self) -> None:
        if self._loaded:
            self._loaded = None
            self._throttle.restore()
            if self._owns_thread:  # Else the thread's next job is about to reuse the memory.
                give_memory_back()


def _set_own_threads(count: int) -> None:
    """torch also makes the count the default of new threads, so another thread puts that back."""
    import torch

    with ThreadPoolExecutor(1) as other:
        default = other.submit(torch.get_num_threads).result()
        torch.set_num_threads(count)
        other.submit(torch.set_num_threads, default).result()
