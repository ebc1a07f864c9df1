"""The guards, tried on files, a listener and variables of the tests' own, with small loads."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest

import manyturn as mt
from manyturn.envs.catalogue import TOOLS
from manyturn.envs.tools.toolbox import ToolError
from manyturn.sandbox import process
from manyturn.sandbox.command import MAX_PROCESSES, SCRATCH_MB, Limits, SandboxError
from manyturn.sandbox.permission import confinement
from support.fakes import FakeModel
from support.needs import ROOT
from support.sandboxing import bubblewrap  # noqa: F401

pytestmark = pytest.mark.usefixtures("bubblewrap")

TASK = {"prompt": "Double it.", "answer": "assert f(2) == 4", "scorer": "code"}
DAEMON = "import subprocess; subprocess.Popen(['sleep', '60'], start_new_session={})"


@contextlib.asynccontextmanager
async def python(spec="python", seed=0):
    toolbox = TOOLS.find(spec).build(task=None, seed=seed)
    try:
        yield lambda code: toolbox.call("python", {"code": code})
    finally:
        await toolbox.close()


def alive(processes):
    found = []
    for each in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [each] * (each.is_running() and each.status() != psutil.STATUS_ZOMBIE)
    return found


def offspring():
    return set(psutil.Process().children(recursive=True))


def gone(processes):
    for _ in range(500):
        if not alive(processes):
            return True
        time.sleep(0.02)
    return False


@pytest.mark.parametrize("confined", [True, False])
async def test_only_unconfined_code_reaches_a_file_or_a_listener(confined, tmp_path, monkeypatch):
    monkeypatch.setenv("MANYTURN_TEST_SECRET", "swordfish")
    (secret := tmp_path / "secret.txt").write_text("swordfish", "utf-8")
    with confinement(confined), socket.create_server(("127.0.0.1", 0)) as listener:
        async with python() as run:
            read = await run(f"open({str(secret)!r}).read()")
            await run(f"open({str(tmp_path / 'new')!r}, 'w').close()")
            called = await run(f"import socket; socket.create_connection({listener.getsockname()})")
            variables = await run("import os; dict(os.environ)")
    assert ("swordfish" in read) is (tmp_path / "new").exists() is not confined
    assert ("ConnectionRefusedError" in called) is confined
    assert "PATH" in variables and "swordfish" not in variables


async def test_installed_packages_are_seen_and_the_project_around_them_is_not():
    async with python() as run:
        assert await run("import numpy; int(numpy.arange(4).sum())") == "6"
        assert await run(f"import os; os.path.exists({str(ROOT / 'README.md')!r})") == "False"
        assert "ModuleNotFoundError" in await run("import manyturn.envs")
        mounts = "[os.statvfs(p).f_flag & os.ST_RDONLY for p in ('/', '/dev', numpy.__path__[0])]"
        assert await run(mounts) == "[1, 1, 1]"


async def test_memory_processes_disk_and_output_are_bounded():
    spawn = f"""
import subprocess
children = []
try:
    while len(children) < {2 * MAX_PROCESSES}:
        children.append(subprocess.Popen(['sleep', '60']))
except BlockingIOError:
    print(len(children))
"""
    fill = f"""
import os
try:
    for name in range({SCRATCH_MB // 8 + 1}):
        with open(str(name), 'wb') as file:
            file.write(bytes(8 << 20))
finally:
    os.remove('0')
"""
    async with python("python:memory_mb=128") as run:
        assert "MemoryError" in await run("bytearray(200 << 20)")
        assert MAX_PROCESSES // 2 < int(await run(spawn)) < MAX_PROCESSES
        assert "No space left" in await run(fill)
        flood = await run("print('x' * 100_000)")
    assert len(flood) < 4100 and "96,001 more bytes" in flood


async def test_the_interpreter_keeps_its_state_and_shares_none():
    async with python(seed=1) as run, python(seed=1) as other:
        assert await run("x = 20; open('note', 'w').write('hi'); None") == "(no output)"
        assert await run("print(open('note').read())\nx + 1") == "hi\n21"
        assert (await run("print('a')\n1 / 0")).startswith("a\nTraceback")
        assert "SystemExit" in await run("exit()")
        assert await run("print('\\x1b[2J', x)") == r"\x1b[2J 20"
        assert "NameError" in await other("x")
        assert "FileNotFoundError" in await other("open('note')")
        chance = "import random; random.random(), list({'a', 'b', 'c', 'd'})"
        assert await run(chance) == await other(chance)


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("while True: pass", "ran out of time"),
        ("import time; time.sleep(60)", "ran out of time"),
        ("import os; os._exit(0)", "ended the interpreter"),
    ],
)
async def test_after_a_stop_the_model_is_told_and_gets_a_fresh_interpreter(code, told):
    async with python("python:timeout_s=0.2") as run:
        await run("x = 1")
        with pytest.raises(ToolError, match=f"{told}.*afresh"):
            await run(code)
        assert await run("'x' in dir()") == "False"


@pytest.mark.parametrize("confined", [True, False])
async def test_nothing_outlives_a_cancelled_episode(confined):
    before, started = offspring(), asyncio.Event()

    async def episode():
        async with python() as run:
            await run(DAEMON.format(confined))
            started.set()
            await run("import time; time.sleep(60)")

    with confinement(confined):
        playing = asyncio.create_task(episode())
    await started.wait()
    running = offspring() - before
    assert "sleep" in [each.name() for each in running]
    playing.cancel()
    await asyncio.wait([playing])
    assert not alive(running) if confined else gone(running)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_the_parent(ending):
    script = f"""
import asyncio, signal
from manyturn.sandbox.process import Limits, sandboxed
async def main():
    async with sandboxed("interpreter", Limits()) as sandbox:
        await sandbox.send(0)
        await sandbox.send(dict(code={DAEMON.format(True)!r}, seconds=5, max_bytes=99))
        print(await sandbox.receive(), flush=True)
        await asyncio.sleep(60)
signal.signal(signal.SIGINT, signal.default_int_handler)
asyncio.run(main())
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with psutil.Popen([sys.executable, "-c", script], **pipes) as parent:
        parent.stdout.readline()
        running = parent.children(recursive=True)
        names = [each.name() for each in running]
        parent.send_signal(ending)
    assert "sleep" in names
    assert gone(running)


async def test_no_more_run_at_once_than_there_are_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    inside, counts = set(), []

    async def work():
        async with process.sandboxed("interpreter", Limits()) as sandbox:
            inside.add(sandbox)
            await asyncio.sleep(0.05)
            counts.append(len(inside))
            inside.remove(sandbox)

    await asyncio.gather(*(work() for _ in range(5)))
    assert max(counts) <= 2


async def test_a_stalled_loop_is_not_charged_to_the_code():
    async with python("python:timeout_s=0.3") as run:
        await run("import time")
        asyncio.get_running_loop().call_later(0.01, time.sleep, 1)
        assert await run("time.sleep(1.1); 7") == "7"


async def test_a_sandbox_that_is_killed_from_outside_is_an_error():
    before = offspring()
    async with python() as run:
        await run("1")
        for each in offspring() - before:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill() if "bwrap" in each.name() else None
        with pytest.raises(SandboxError):
            await run("import time; time.sleep(60)")


@pytest.mark.parametrize("stand_in", [None, "echo 'bwrap: no namespaces here' >&2; exit 1"])
def test_without_a_sandbox_nothing_is_spent_unless_the_caller_says(stand_in, tmp_path, monkeypatch):
    for name in ("bwrap", "setpriv") if stand_in else ():
        (tmp_path / name).write_text(f"#!/bin/sh\n{stand_in}\n", "utf-8")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    model = FakeModel("def f(x): return 2 * x")
    settings = {"model": model, "protocols": ["full"], "out": tmp_path / "r.db", "progress": False}
    cause = "no namespaces here" if stand_in else "bwrap is not installed"
    with pytest.raises(mt.InputError, match=f"{cause}.*apt install bubblewrap.*--no-sandbox"):
        mt.evaluate([TASK], **settings)
    with pytest.raises(mt.InputError, match=cause):
        mt.evaluate([{"prompt": "Add.", "answer": "2"}], tools="python", **settings)
    assert not model.requests
    (episode,) = mt.evaluate([TASK], sandbox=False, **settings).episodes()
    assert episode.score.passed


@pytest.mark.parametrize("tools", [None, "python"])
def test_a_sandbox_that_fails_during_a_run_is_never_a_zero(tools, tmp_path, monkeypatch):
    def reply(messages):
        monkeypatch.setattr(process, "confined_command", lambda *_: ["/bin/false"])
        if tools and len(messages) == 1:
            return mt.Message(
                "assistant", tool_calls=(mt.ToolCall("1", "python", '{"code": "1"}'),)
            )
        return "def f(x): return 2 * x"

    task = {"prompt": "Add.", "answer": "2"} if tools else TASK
    settings = {"protocols": ["full"], "out": tmp_path / "r.db", "progress": False}
    (episode,) = mt.evaluate([task], model=FakeModel(reply), tools=tools, **settings).episodes()
    assert episode.status == "error" and "sandbox" in episode.ending.reason
