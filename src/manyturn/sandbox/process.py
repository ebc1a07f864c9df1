"""Starting a program of `guest` in a sandbox, talking to it, and ending it."""

import asyncio
import compileall
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from manyturn.core.errors import InputError
from manyturn.core.messages import Json
from manyturn.core.text import printable
from manyturn.sandbox.command import (
    ENVIRONMENT,
    GUEST,
    Limits,
    SandboxError,
    confined_command,
    unconfined_command,
)
from manyturn.sandbox.permission import CONFINED

START_S = 60.0
CLOCK_FACTOR = 3
MAX_MESSAGE_BYTES = 1 << 20

_TICK_S = 0.1
_READY = b'"ready"\n'
_slots: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()


class StoppedError(Exception):
    """The program ended or was ended, through what it was given to run."""

    def __init__(self, *, timed_out: bool) -> None:
        self.timed_out = timed_out


def require_sandbox() -> None:
    """Raise `InputError` unless code can be run as the caller wants. The trial is made once."""
    if sys.platform == "win32":
        raise InputError("Running a model's code needs Linux or macOS. On Windows, use WSL 2.")
    if CONFINED.get() and (cause := _trial(os.environ.get("PATH"))):
        raise InputError(
            f"Running a model's code needs a sandbox, and none starts here ({cause}). On Linux, "
            "install bubblewrap 0.8 or later (apt install bubblewrap) and let it make user "
            "namespaces, as docs/sandbox.md shows. To run the code unconfined, with all your "
            "rights, pass --no-sandbox (in Python, sandbox=False)."
        )


@cache
def _trial(search_path: str | None) -> str:
    # As pip does on installing. The sandbox cannot keep bytecode, and would compile at each start.
    compileall.compile_dir(GUEST, quiet=2)
    try:
        return Sandbox("checks", Limits()).try_out()
    except SandboxError as error:
        return str(error)


def slot() -> asyncio.Semaphore:
    """Held while code runs, so that there is a core for each piece of it."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return _slots.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(cores))


@contextlib.asynccontextmanager
async def sandboxed(program: str, limits: Limits) -> AsyncIterator["Sandbox"]:
    """A sandbox for one piece of work."""
    async with slot():
        sandbox = Sandbox(program, limits)
        try:
            await sandbox.ready()
            yield sandbox
        finally:
            await sandbox.close()


class Sandbox:
    """A running program. It ends with `close`, or with this process however that ends."""

    def __init__(self, program: str, limits: Limits) -> None:
        self._limits, self._left_s, self._buffer = limits, START_S, b""
        confined = CONFINED.get()
        command = (confined_command if confined else unconfined_command)(program, limits)
        try:
            with contextlib.ExitStack() as held:
                folder = "/" if confined else held.enter_context(tempfile.TemporaryDirectory())
                self._socket, theirs = map(held.enter_context, socket.socketpair())
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=theirs.fileno(),
                    stderr=subprocess.PIPE,
                    cwd=folder,
                    env=ENVIRONMENT | ({} if confined else {"HOME": folder, "TMPDIR": folder}),
                    start_new_session=True,
                )
                theirs.close()
                held.enter_context(self._process)
                self._held = held.pop_all()
        except OSError as error:
            raise SandboxError(f"The sandbox could not start: {error}") from error
        self._socket.setblocking(False)

    def try_out(self) -> str:
        """Wait for the start without a loop, and end. Returns what went wrong, if anything."""
        self._socket.settimeout(START_S)
        try:
            first = self._socket.recv(1000)
            return "" if first == _READY else self._complaint() or first.decode(errors="replace")
        except OSError as error:
            return str(error)
        finally:
            self._kill()

    async def ready(self) -> None:
        """Wait until the program has started."""
        try:
            first = await self.receive()
        except StoppedError:
            first = self._complaint()
        if first != "ready":
            raise SandboxError(f"The sandbox could not start: {first}")

    async def send(self, message: Json) -> None:
        """Give the program work, and start its clock."""
        self.restart_clock()
        data = json.dumps(message).encode() + b"\n"
        with contextlib.suppress(OSError):  # If it is not listening, `receive` finds out why.
            async with asyncio.timeout(self._left_s):
                await asyncio.get_running_loop().sock_sendall(self._socket, data)

    def restart_clock(self) -> None:
        """Allow the whole time limit again."""
        self._left_s = CLOCK_FACTOR * self._limits.seconds

    async def receive(self) -> Any:
        """The next message. Raises `StoppedError` if the work ended the program or overran."""
        while b"\n" not in self._buffer:
            if self._left_s <= 0 or len(self._buffer) > MAX_MESSAGE_BYTES:
                raise StoppedError(timed_out=self._left_s <= 0)
            try:
                received = self._socket.recv(1 << 16)
            except BlockingIOError:
                await self._wait()
                continue
            except ConnectionError:
                received = b""
            if not received:
                raise await self._ending()
            self._buffer += received
        line, _, self._buffer = self._buffer.partition(b"\n")
        try:
            return json.loads(line)
        except (ValueError, RecursionError) as error:
            raise StoppedError(timed_out=False) from error

    async def close(self) -> None:
        """End every process in the sandbox, and wait until they have gone."""
        try:
            assert self._process.stdin
            self._process.stdin.close()
            await self._exit()
        finally:
            self._kill()

    async def _wait(self) -> None:
        """Time is counted in ticks, so that a stalled loop is not charged to the code."""
        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        began, timer = loop.time(), loop.call_later(_TICK_S, woken.set)
        loop.add_reader(self._socket.fileno(), woken.set)
        try:
            await woken.wait()
        finally:
            timer.cancel()
            loop.remove_reader(self._socket.fileno())
        self._left_s -= min(loop.time() - began, 2 * _TICK_S)

    async def _exit(self) -> int | None:
        for _ in range(2000):
            if self._process.poll() is not None:
                break
            await asyncio.sleep(0.001)
        return self._process.returncode

    async def _ending(self) -> Exception:
        from manyturn.sandbox.guest.boot import ENDED, OUT_OF_TIME  # It needs a Unix.

        if (status := await self._exit()) in (ENDED, OUT_OF_TIME):
            return StoppedError(timed_out=status == OUT_OF_TIME)
        return SandboxError(f"The sandbox failed: {self._complaint() or f'status {status}'}")

    def _complaint(self) -> str:
        assert self._process.stderr
        os.set_blocking(self._process.stderr.fileno(), False)
        text = (self._process.stderr.read(4000) or b"").decode(errors="replace")
        return printable(text.strip().rpartition("\n")[2])

    def _kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._held.close()
