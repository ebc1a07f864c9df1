"""The user's own class as a toolbox, with a fresh instance for each episode."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from copy import deepcopy
from queue import SimpleQueue
from typing import Any

from manyturn.core.errors import FatalError, ManyturnError
from manyturn.core.messages import Json
from manyturn.core.usercode import describe_user_error
from manyturn.envs.tools.functions import method_tools, methods_of, settled
from manyturn.envs.tools.toolbox import Content, Tool
from manyturn.envs.tools.values import as_content, is_its_state, state_of


class ClassTools:
    """All of an instance's sync code runs on one thread, as a connection of sqlite3 demands."""

    def __init__(self, kind: type, make: Callable[[], Any], *, replayable: bool) -> None:
        self.replayable = replayable
        self._kind, self._make = kind, make
        self._instance: Any = None
        self._state: Json = None
        self.restorable = False
        # A class with nothing but async tools may need the event loop in its constructor.
        is_async = all(inspect.iscoroutinefunction(getattr(kind, n)) for n in methods_of(kind))
        self._thread = None if is_async else _Thread()

    async def open(self) -> Sequence[Tool]:
        self._instance = await self._upkeep(self._make, "start")
        await self._snapshot()
        return method_tools(self._kind, self._instance)

    async def call(self, name: str, arguments: dict[str, Json]) -> Content:
        call = methods_of(self._kind)[name].bind(getattr(self._instance, name), arguments)
        try:
            result = await self._run(call)
            content: Content = await self._run(lambda: as_content(result))
        except Exception:
            await self._snapshot()  # It may have changed things before it failed.
            raise
        await self._snapshot()
        return content

    def state(self) -> Json:
        return self._state

    def restore(self, state: Json) -> None:
        """Go back to a state that was `restorable` when it was taken."""
        self._state = state
        vars(self._instance).clear()
        vars(self._instance).update(deepcopy(state))

    async def close(self) -> None:
        close = getattr(self._instance, "close", None)
        try:
            if close and self._thread and self._thread.is_busy:
                if inspect.iscoroutinefunction(close):
                    await close()
                else:  # Waiting behind a call that is stuck would hang the run.
                    self._thread.submit(close)
            elif close:
                await self._upkeep(close, "close")
        finally:
            if self._thread:
                self._thread.stop()

    async def _snapshot(self) -> None:
        self._state, self.restorable = await self._upkeep(
            lambda: (state_of(self._instance), is_its_state(self._instance)), "give their state"
        )

    async def _upkeep(self, work: Callable[[], Any], purpose: str) -> Any:
        """Run code that the model did not call, whose failure is therefore not the model's."""
        try:
            return await self._run(work)
        except FatalError:
            raise
        except Exception as error:
            raise ManyturnError(
                f"The tools {self._kind.__name__} failed to {purpose}: {describe_user_error(error)}"
            ) from error

    async def _run(self, work: Callable[[], Any]) -> Any:
        if self._thread is None:
            return await settled(work())
        return await settled(await asyncio.wrap_future(self._thread.submit(work)))


class _Thread:
    """Runs jobs in order. Not a pool: Python waits for those at exit, which blocks Ctrl-C."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._running: Future[Any] | None = None
        self._started = False

    @property
    def is_busy(self) -> bool:
        return self._running is not None and not self._running.done()

    def submit(self, work: Callable[[], Any]) -> Future[Any]:
        if not self._started:
            self._started = True
            threading.Thread(target=self._serve, daemon=True).start()
        future: Future[Any] = Future()
        self._jobs.put((work, future))
        return future

    def stop(self) -> None:
        self._jobs.put(None)

    def _serve(self) -> None:
        for work, future in iter(self._jobs.get, None):
            if future.set_running_or_notify_cancel():
                self._running = future
                try:
                    future.set_result(work())
                except (SystemExit, StopIteration) as error:
                    future.set_exception(RuntimeError(f"it raised {error!r}"))
                except BaseException as error:
                    future.set_exception(error)
