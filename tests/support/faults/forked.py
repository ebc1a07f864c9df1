"""Commands in processes of their own, forked from one that has paid for the imports."""

import ctypes
import multiprocessing
import os
import resource
import signal
import sys
import threading
import time
from typing import NamedTuple

import psutil

from manyturn.cli import run

DEADLINE_S = 300
_CONTEXT = multiprocessing.get_context("forkserver")
_MODULES = (
    *("manyturn.cli", "manyturn.api", "manyturn.models.http.model", "manyturn.runs.logs.importing"),
    *("manyturn.analysis.render", "manyturn.analysis.report", "scipy.special", "psutil", "uvloop"),
)
TRAINING_MODULES = (
    *("manyturn.training.trainer", "manyturn.training.learning.learner", "torch._dynamo"),
    *("transformers.models.llama.modeling_llama", "transformers.models.auto.tokenization_auto"),
    *("transformers.models.auto.modeling_auto", "accelerate", "peft"),
)


def preload(*modules):
    """It counts only before the first command."""
    _CONTEXT.set_forkserver_preload([*_MODULES, *modules])


class Ended(NamedTuple):
    status: int
    out: str
    err: str
    cpu_s: float


class Forked:
    """`max_bytes` caps each file. Without `privileged`, modes of files hold for root too."""

    def __init__(self, arguments, folder, *, max_bytes=None, privileged=True, stdout=None):
        readers, writers = zip(*(_CONTEXT.Pipe(duplex=False) for _ in range(3)), strict=True)
        settings = list(map(str, arguments)), folder, max_bytes, privileged, stdout
        self._process = _CONTEXT.Process(target=_main, args=(*settings, *writers), daemon=True)
        self._process.start()
        for writer in writers:
            writer.close()
        *pipes, self._clock = readers
        self._texts = {}
        self._threads = [threading.Thread(target=self._drain, args=it) for it in enumerate(pipes)]
        for thread in self._threads:
            thread.start()
        self._started_s = self._clock.recv()

    def _drain(self, number, pipe):
        with pipe, open(pipe.fileno(), encoding="utf-8", closefd=False) as file:
            self._texts[number] = file.read()

    def signal_after(self, cpu_s, number):
        """By its own clock, which a busy machine does not stretch."""
        deadline = time.monotonic() + DEADLINE_S
        try:
            process = psutil.Process(self._process.pid)
            while sum(process.cpu_times()[:2]) - self._started_s < cpu_s:
                assert time.monotonic() < deadline
                time.sleep(0.002)
            process.send_signal(number)
        except psutil.NoSuchProcess:
            pass

    def wait(self):
        self._process.join(DEADLINE_S)
        if self._process.is_alive():
            self._process.kill()
            raise TimeoutError("The command hangs.")
        for thread in self._threads:
            thread.join()
        with self._clock:
            try:
                cpu_s = self._clock.recv() - self._started_s
            except EOFError:
                cpu_s = 0.0
        return Ended(self._process.exitcode, self._texts[0], self._texts[1], cpu_s)


def _main(arguments, folder, max_bytes, privileged, stdout, out, err, clock):
    os.chdir(folder)
    os.dup2(os.open(stdout, os.O_WRONLY | os.O_APPEND) if stdout else out.fileno(), 1)
    os.dup2(err.fileno(), 2)
    if max_bytes is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))
    if not privileged:
        version_3, nothing = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(version_3, nothing) == 0
    signal.signal(signal.SIGINT, signal.default_int_handler)
    clock.send(time.process_time())
    status = run(arguments)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    clock.send(time.process_time())
    sys.exit(status)
