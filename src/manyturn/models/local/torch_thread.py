"""A thread for work in torch, which leaves the event loop free. It belongs to no loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from manyturn.models.local.threads import spin_briefly

T = TypeVar("T")


class TorchThread:
    """Runs jobs in order.

    A process that exits with a thread inside torch aborts, so whatever stops a job also waits for
    it. Only a download is abandoned.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._cancelled: threading.Event | None = None
        self._closed = self._downloading = False
        self._lock = threading.RLock()
        spin_briefly()
        self._thread = threading.Thread(target=self._main, name="manyturn-hf", daemon=True)
        self._thread.start()

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def submit(self, function: Callable[..., T], *args: Any) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            if self._closed:
                future.set_exception(RuntimeError("The model's thread has been closed."))
            else:
                self._jobs.put((future, partial(function, *args)))
        return future

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        """If the caller is cancelled, the job ends at its next `check_interrupt`."""
        cancelled = threading.Event()
        job: Future[T] = self.submit(self._watched, cancelled, partial(function, *args))
        done = asyncio.wrap_future(job)
        try:
            await asyncio.wait([done])
            return done.result()
        except asyncio.CancelledError:
            cancelled.set()
            if not job.cancel() and not self._downloading:
                await asyncio.gather(done, return_exceptions=True)
            raise
        finally:
            done.cancel()

    def check_interrupt(self) -> None:
        """Raise within a job that nobody waits for any more."""
        if self._closed or (self._cancelled and self._cancelled.is_set()):
            raise asyncio.CancelledError

    def download(self, fetch: Callable[[], None]) -> None:
        """Within a job, do something slow that stays out of torch."""
        self._downloading = True
        try:
            self.check_interrupt()
            fetch()
        finally:
            self._downloading = False
        self.check_interrupt()

    def close(self) -> None:
        """Interrupt the jobs that allow it, and wait for all."""
        with self._lock:
            self._closed = True
            self._jobs.put(None)
        if not self._downloading and not self.is_current:
            self._thread.join()

    def _watched(self, cancelled: threading.Event, job: Callable[[], T]) -> T:
        self._cancelled = cancelled
        try:
            self.check_interrupt()
            return job()
        finally:
            self._cancelled = None

    def _main(self) -> None:
        while item := self._jobs.get():
            _settle(*item)
            del item  # It may hold a model.


def _settle(future: Future[T], job: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)
