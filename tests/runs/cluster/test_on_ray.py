"""On a real cluster: a head without CPUs, and two nodes that cannot see the user's folder."""

import asyncio
import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from msgspec.structs import replace

import manyturn as mt
from manyturn.runs.cluster.node import Node
from support.fakes import add_up, start_cli
from support.needs import need
from support.servers import chat_server, failure
from support.tiny_jobs import figures_in, tiny_recipe

KEY = "sk-only-the-driver-has-this"
WAIT_S = 240
FILES = {
    "greeting.txt": "The answer is",
    "sums/__init__.py": "",
    "sums/adding.py": """
import re
def total(texts):
    return sum(int(n) for text in texts for n in re.findall("[0-9]+", text))
""",
    "app.py": """
import os, random
from pathlib import Path
import manyturn as mt

GREETING = Path(__file__).with_name("greeting.txt").read_text()

async def chat(messages, seed=0):
    from sums.adding import total
    heard = [each["content"] for each in messages if each["role"] == "user"]
    return f"{GREETING} {total(heard[random.Random(seed).random() < 0.3:])}."

class Tally:
    def __repr__(self):
        return "a tally"

class Once:
    def __init__(self, task, scorer):
        self.task, self.scorer = task, scorer
    async def start(self):
        return mt.Step(messages=(mt.Message("user", self.task.shards[0]),))
    async def step(self, reply):
        score = await self.scorer.score(self.task, [reply], None)
        return mt.Step(score=score, state={"own": Tally()}, ending=mt.Ending())
    async def close(self):
        pass

def even(reply):
    return int(reply.split()[-1].rstrip(".")) % 2 == 0
""",
    "shop.py": """
import json, os, urllib.request

def refund(order: str) -> str:
    "Pay an order back."
    body = json.dumps({"messages": [], "refund": order, "pid": os.getpid()}).encode()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.open(os.environ["SHOP_URL"] + "/chat/completions", body).close()
    return "Refunded."

class Till:
    replayable = True
    def __init__(self):
        self.open = {"A7": True}
    async def cancel(self, order: str) -> str:
        self.open[order] = False
        return "Done."

async def clerk(messages, tools=None):
    call = {"name": "cancel", "arguments": {"order": "A7"}}
    if not tools:
        return json.dumps({"request": "Cancel A7.", "facts": [], "calls": [call]})
    return "All set." if messages[-1]["role"] == "tool" else {"tool_calls": [{"function": call}]}

async def customer(messages):
    return "[END]" if len(messages) > 2 else "Cancel A7."
""",
    "tasks.jsonl": "\n".join(
        json.dumps(
            {"id": f"t{n}", "shards": [f"Take {n + 1}.", "Add 10.", "Add 5."], "answer": n + 16}
        )
        for n in range(12)
    ),
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    need(shutil.which("bwrap"), "bubblewrap is not installed")
    unseen = tmp_path_factory.mktemp("unseen")
    hiding = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", str(unseen)]
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setenv("TMPDIR", str(tmp_path_factory.mktemp("scratch")))
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        nodes = [stack.enter_context(closing(Node(cpus=0)))]
        address = nodes[0].address()
        for _ in range(2):
            nodes.append(stack.enter_context(closing(Node(join=address, cpus=1, wrapper=hiding))))
        assert [node.address() for node in nodes[1:]] == [address, address]
        yield SimpleNamespace(address=address, unseen=unseen, nodes=nodes)


@pytest.fixture
def folder(cluster, request):
    return filled(cluster.unseen / request.node.name[:40])


def filled(folder):
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return folder


def script(folder, code, **variables):
    """Run a program of the user's, and return what it prints as JSON."""
    (folder / "main.py").write_text(code, "utf-8")
    done = subprocess.run(
        [sys.executable, "main.py"],
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=WAIT_S * 2,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout or "null")


def played(path):
    """All but how long each call took."""

    def untimed(calls):
        return tuple(replace(call, latency_s=0.0) for call in calls)

    episodes = {}
    for each in mt.open_run(path).episodes():
        turns = tuple(replace(turn, calls=untimed(turn.calls)) for turn in each.turns)
        place = each.task.id, each.arm.model, each.arm.protocol, each.arm.context, each.repeat
        assert place not in episodes
        arm = replace(each.arm, id="")  # That of a function is new each time.
        episodes[place] = replace(
            each, turns=turns, opening_calls=untimed(each.opening_calls), arm=arm
        )
    return episodes


def summing(body):
    return add_up(each["content"] for each in body["messages"] if each["role"] == "user")


def family(*pids):
    return [each for pid in pids for each in psutil.Process(pid).children(recursive=True)]


def until(condition):
    deadline = time.monotonic() + WAIT_S
    while not (met := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return met


def gone(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def workers_among(processes):
    workers = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            workers += [process] * "".join(process.cmdline()).startswith("ray::Worker")
    return workers


def assert_only_loopback(processes):
    hosts = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            assert "dashboard.py" not in " ".join(process.cmdline())
            for each in process.net_connections():
                hosts |= {end.ip.removeprefix("::ffff:") for end in (each.laddr, each.raddr) if end}
    assert hosts and hosts <= {"127.0.0.1", "::1"}


def test_every_kind_of_part_gives_the_same_run_as_it_does_locally(cluster, folder):
    code = """
import os, threading
import manyturn as mt
from sums.adding import total

def forgetful(messages):
    return f"It is {total([messages[-1]['content']])}."

class Stays:
    identity, lock = "1", threading.Lock()
    async def reply(self, messages, options):
        return mt.Reply(mt.Message("assistant", f"It is {len(messages)}."))

@mt.register("contexts", "own")
def own(inner):
    return inner

for out, ray, url in ("here.db", None, "here"), ("there.db", os.environ["HEAD"], "there"):
    served = f"openai:m@{os.environ['URL']},key_env=OWN_KEY"
    mt.evaluate(
        "tasks.jsonl", ["py:app.py:chat", forgetful, Stays(), served], out=out, ray=ray, limit=4,
        protocols=["sharded", f"py:{os.path.abspath('app.py')}:Once"], contexts=["own", "recap"],
        scorer="py:app.py:even", repeats=2, progress=False,
    )
"""
    with chat_server(summing) as server:
        script(folder, code, HEAD=cluster.address, URL=server.url, OWN_KEY=KEY)
    here, there = played(folder / "here.db"), played(folder / "there.db")
    assert len(here) == 128 and {each.score.value for each in here.values()} == {0, 1}
    assert there == here
    # Arms that open alike still pay once for that call, though different workers play them.
    assert set(Counter(server.bodies).values()) == {2}
    assert {headers["authorization"] for headers in server.headers} == {f"Bearer {KEY}"}

    processes = family(*(node.process.pid for node in cluster.nodes))
    assert_only_loopback(processes)
    commands = " ".join(str(each.as_dict(["cmdline"])) for each in processes if each.is_running())
    logs = [
        log
        for top in set(re.findall(r"/tmp/manyturn-\w+", commands))
        for log in Path(top).rglob("*")
    ]
    files = [each for each in (*logs, *folder.glob("there.db*")) if each.is_file()]
    assert len(files) > 10 and not [each for each in files if KEY.encode() in each.read_bytes()]


def test_a_killed_worker_loses_no_episode_and_repeats_no_refund(cluster, folder):
    """Each task refunds an order, and then waits. A worker is killed while all of them wait."""
    refunds, killed = [], threading.Event()

    async def serve(body):
        if "refund" in body:
            refunds.append((body["refund"], body["pid"]))
            if len(refunds) <= 12 and body["refund"] == "Take 1.":
                await asyncio.to_thread(killed.wait, WAIT_S)
            return "Paid."
        if body["messages"][-1]["role"] == "tool":
            while not killed.is_set():
                await asyncio.sleep(0.02)
            return "Done."
        arguments = json.dumps({"order": body["messages"][0]["content"][:8].strip()})
        call = {
            "id": "c",
            "type": "function",
            "function": {"name": "refund", "arguments": arguments},
        }
        choice = {"message": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "stop"}
        return {"choices": [choice]}

    def waiting():
        return [each for each in server.requests if len(each["messages"]) > 1]

    with chat_server(serve) as server:
        command = ["eval", "tasks.jsonl", "--model", f"openai:m@{server.url}", "--out", "r.db"]
        command += ["--tools", "py:shop.py:refund", "--protocol", "full", "--ray", cluster.address]
        with start_cli(*command, cwd=folder, env=os.environ | {"SHOP_URL": server.url}) as driver:
            try:
                until(
                    lambda: driver.poll() is not None or (len(refunds), len(waiting())) == (12, 11)
                )
                pids = dict(refunds)
                nodes = family(*(node.process.pid for node in cluster.nodes))
                (victim,) = [each for each in workers_among(nodes) if each.pid == pids["Take 1."]]
                victim.kill()
                until(lambda: gone([victim]))
            finally:
                killed.set()
            errors = driver.communicate(timeout=WAIT_S)[1]
    assert driver.returncode == 3 and "was lost" in errors and "Traceback" not in errors
    assert len(refunds) == len(pids) == 12 and len(set(pids.values())) == 2
    episodes = {place[0]: each for place, each in played(folder / "r.db").items()}
    assert "may or may not have taken effect" in episodes.pop("t0").ending.reason
    assert len(episodes) == 11 and {each.status for each in episodes.values()} == {"done"}
    in_flight = list(pids.values()).count(victim.pid) - 1
    assert len(waiting()) == 11 + in_flight > 11
    assert sum(len(each["messages"]) == 1 for each in server.requests) == 12


def test_an_episode_that_kills_its_workers_fails_alone_and_the_json_stays_whole(cluster, folder):
    code = """
import asyncio, os

async def chat(messages):
    if "Take 1." in messages[0]["content"]:
        os._exit(1)
    await asyncio.sleep(0.3)
    return "It is 17."
"""
    (folder / "crash.py").write_text(code, "utf-8")
    command = ["eval", "tasks.jsonl", "--model", "py:crash.py:chat", "--out", "r.db", "--json"]
    command += ["--protocol", "full", "--limit", 6, "--ray", cluster.address]
    with start_cli(*command, cwd=folder) as driver:
        out, errors = driver.communicate(timeout=WAIT_S)
    assert json.loads(out) and driver.returncode == 3 and "3 workers were lost" in errors
    statuses = {place[0]: each.status for place, each in played(folder / "r.db").items()}
    assert statuses == {"t0": "error"} | {f"t{n}": "done" for n in range(1, 6)}


def test_a_rate_limit_that_one_worker_meets_holds_the_other_back(cluster, folder):
    """Of two calls at once, one on each worker, the server refuses the second."""
    state = SimpleNamespace(calls=0, overlapped=False, first_is_over=False)

    async def serve(body):
        state.calls += 1
        if (number := state.calls) == 1:
            while state.calls < 2:
                await asyncio.sleep(0.02)
            await asyncio.sleep(1)  # A limiter of the other worker's own would try again meanwhile.
            state.first_is_over = True
        state.overlapped |= number > 2 and not state.first_is_over
        return failure(429, "Slow down.", {"retry-after": "0"}) if number == 2 else summing(body)

    with chat_server(serve) as server:
        command = ["eval", "tasks.jsonl", "--model", f"openai:m@{server.url}", "--out", "r.db"]
        command += ["--protocol", "full", "--limit", 2, "--ray", cluster.address]
        with start_cli(*command, cwd=folder) as driver:
            errors = driver.communicate(timeout=WAIT_S)[1]
    assert driver.returncode == 0, errors
    assert state.calls == 3 and not state.overlapped


def test_tune_blame_synth_and_a_budget_end_as_they_do_locally(cluster, folder):
    code = """
import contextlib, io, json, os
from manyturn.cli import run
from manyturn.runs.cluster.link import Link

def command(words):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        status = run([*words.split(), "--json"])
    return status, json.loads(out.getvalue())

assign, assigned = Link.assign, []
Link.assign = lambda *given: assigned.append(1) or assign(*given)
app, results = "tasks.jsonl --model py:app.py:chat", {}
for where, flag in ("here", ""), ("there", "--ray " + os.environ["HEAD"]):
    command(f"eval {app} --protocol sharded --limit 6 --out {where}.db")
    for name, words in {
        "tune": f"tune {app} --context merge --out tune-{where}.db",
        "blame": f"blame {where}.db --samples 4 --trust",
        "synth": f"data synth blueprint py:shop.py:Till --model py:shop.py:clerk --limit 1 "
                 f"--user py:shop.py:customer --out synth-{where}.db",
        "budget": f"eval {app} --budget-tokens 60 --concurrency 1 --out budget-{where}.db",
    }.items():
        assigned.clear()
        results.setdefault(name, []).append(command(f"{words} {flag}"))
        assert bool(assigned) == bool(flag), name
print(json.dumps(results))
"""
    results = script(folder, code, HEAD=cluster.address)
    statuses = {name: [status for status, _ in each] for name, each in results.items()}
    assert statuses == {"tune": [0, 0], "blame": [0, 0], "synth": [0, 0], "budget": [3, 3]}
    for name in ("blame", "synth"):
        assert results[name][1] == results[name][0]
    assert results["blame"][1][1]["episodes"] and results["synth"][1][1]["kept"] == 1
    for name in ("tune", "synth", "budget"):
        assert played(folder / f"{name}-there.db") == played(folder / f"{name}-here.db") != {}
    assert len(played(folder / "budget-there.db")) < 24


def test_training_rolls_out_with_the_weights_of_each_step(cluster, folder):
    code = """
import json, os
from pathlib import Path
import manyturn as mt

mt.train(json.loads(os.environ["RECIPE"]), out="out", ray=os.environ["HEAD"], trust=True)
"""
    from support.tiny_models import save_tiny_model

    save_tiny_model(folder / "tiny")
    (folder / "where.py").write_text("def copy():\n    return 'manyturn-files' in __file__\n")
    tiny = SimpleNamespace(folder=folder / "tiny")
    recipe = tiny_recipe(tiny, folder, scorer="py:where.py:copy", max_turns=2)
    script(folder, code, HEAD=cluster.address, RECIPE=json.dumps(recipe))
    steps = figures_in(folder / "out")
    assert [each["score"] for each in steps] == [1, 1, 1]
    # The gap is between what the sampler said of its tokens and what the learner's weights say.
    assert all(each["grad_norm"] > 0 and each["sampler_gap"] < 1e-4 for each in steps)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_a_driver_that_is_stopped_leaves_nothing_running_and_resumes(stop, cli, tmp_path):
    stopped = threading.Event()

    async def serve(body):
        while len(body["messages"]) > 3 and not stopped.is_set():
            await asyncio.sleep(0.02)
        return summing(body)

    with chat_server(serve) as server:
        command = ["eval", "tasks.jsonl", "--model", f"openai:m@{server.url}", "--out", "r.db"]
        command += ["--protocol", "sharded", "--limit", 2]
        with start_cli(*command, "--ray", "local", cwd=filled(tmp_path)) as driver:
            try:
                until(lambda: driver.poll() is not None or len(server.requests) == 6)
                started = family(driver.pid)
                assert workers_among(started)
                assert_only_loopback([psutil.Process(driver.pid), *started])
            finally:
                driver.send_signal(stop)
            errors = driver.communicate(timeout=WAIT_S)[1]
        until(lambda: gone(started))
        if stop == signal.SIGINT:
            assert driver.returncode == 3 and "Interrupted" in errors and "Traceback" not in errors
        stopped.set()
        assert cli(*command).status == 0
    assert len(server.requests) == 8  # The third turn of each was in flight.
    assert [each.score.value for each in played(tmp_path / "r.db").values()] == [1, 1]
