"""Against a real server process, made with the SDK."""

import json
import os
import shlex
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

import manyturn as mt
from manyturn.envs.toolset import Toolset
from support.fakes import start_cli, write_tasks
from support.media import image, picture, words
from support.tool_play import TASK, call, calling, results, use

SERVER = '''
import asyncio, os, sys, time
from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

print(os.getpid(), file=open("pids", "a"), flush=True)
print("\\x1b[2Jnoise", file=sys.stderr)
print("not JSON", flush=True)
server, count, met = MCPServer("test"), 0, asyncio.Barrier(2)

@server.tool(name="counter.add")
def add(amount: int) -> int:
    """Add to the counter."""
    global count
    count += amount
    return count

@server.tool(annotations=ToolAnnotations(read_only_hint=True))
async def meet() -> str:
    await met.wait()
    return "met"

@server.tool()
def variable(name: str) -> str:
    return os.environ.get(name, "unset")

@server.tool()
def refuse() -> str:
    raise ToolError("no stock")

@server.tool()
def picture() -> Image:
    return Image(data=b"x", format="png")

@server.tool()
def photo() -> list:
    return ["The hall.", Image(path="hall.png")]

@server.tool()
def die() -> str:
    print("dying with", os.environ["SHOP_KEY"], file=sys.stderr, flush=True)
    os._exit(1)

@server.tool()
async def hang() -> str:
    open("hanging", "w").close()
    time.sleep(600)

server.run()
'''
SPEC = f"mcp:[{shlex.quote(sys.executable)} server.py]"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "server.py").write_text(SERVER, "utf-8")
    (pids := tmp_path / "pids").touch()
    yield tmp_path
    left = [pid for pid in map(int, pids.read_text("utf-8").split()) if psutil.pid_exists(pid)]
    for pid in left:
        os.kill(pid, signal.SIGKILL)
    assert not left


async def test_a_servers_tools_work_until_it_dies_and_it_gets_no_keys(monkeypatch, capfd):
    monkeypatch.setenv("OPENAI_API_KEY", "stand-in")
    monkeypatch.setenv("SHOP_KEY", "sesame")
    Path("hall.png").write_bytes(picture())
    episode = await use(
        f"{SPEC},env=SHOP_KEY",
        call("photo"),
        calling(call("counter_add", amount=2), call("counter_add", amount=3)),
        calling(call("meet"), call("meet")),
        calling(call("variable", name="OPENAI_API_KEY"), call("variable", name="SHOP_KEY")),
        *(call("picture"), call("refuse"), call("counter_add", amount="x"), call("die")),
    )
    _, *fine, refused, bad = results(episode)
    photo = next(message for message in episode.messages if message.role == "tool")
    assert photo.content == (image(), words("The hall."))
    assert fine == ["2", "5", "met", "met", "unset", "sesame", "[image: not shown]"]
    assert refused.startswith("Error: ") and "no stock" in refused
    assert bad.startswith("Error: ") and "amount" in bad
    offered = episode.turns[0].calls[0].request["tools"][0]["function"]
    assert offered["description"] == "Add to the counter."
    assert offered["parameters"]["required"] == ["amount"]
    assert episode.status == "error"
    assert "stopped during a call to die" in episode.ending.reason
    assert episode.ending.reason.endswith("dying with $SHOP_KEY")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("mcp:./no-such-program", "did not start .FileNotFoundError"),
        (SPEC.replace("server.py", "absent.py"), "did not start.*can't open file"),
        ("mcp:python 'server.py", "Fix its quotes"),
        (f"{SPEC},env=NOT_SET_ANYWHERE", "which is not set"),
    ],
)
async def test_a_server_that_cannot_start_is_refused(spec, words):
    with pytest.raises(mt.InputError, match=words):
        await Toolset(spec).check([TASK])


def test_the_version_follows_the_script_and_not_the_data(folder):
    versions = []
    for name in ("shop.db", "shop.db", "server.py"):
        (folder / name).write_text(str(len(versions)), "utf-8")
        versions.append(Toolset("mcp:python server.py shop.db").version(TASK))
    assert versions[0] == versions[1] != versions[2]


def test_ctrl_c_ends_a_server_that_is_stuck(folder):
    reply = {"tool_calls": [{"id": "a", "function": {"name": "hang"}}]}
    (folder / "app.py").write_text(f"def chat(messages): return {json.dumps(reply)}", "utf-8")
    arguments = "--model", "py:app.py:chat", "--protocol", "full", "--out", "run.db"
    tasks = write_tasks(folder / "tasks.jsonl", 1)
    with start_cli("eval", tasks, *arguments, "--tools", f"{SPEC},replayable=true") as process:
        while not (folder / "hanging").exists() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        errors = process.communicate()[1]
    assert process.returncode == 3
    assert "Interrupted" in errors
    assert "Traceback" not in errors and "noise" not in errors
