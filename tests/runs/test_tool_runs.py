"""Tools in a run: identity, resuming, and the command line."""

import asyncio
import json
import shlex
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

import manyturn as mt
from manyturn.envs.tools.values import is_its_state
from manyturn.runs.progress import Progress
from support.fakes import FakeModel, start_cli, sum_tasks, write_tasks
from support.needs import ROOT
from support.tool_play import call, calling, results

TOOLS = """
import os, signal
from pathlib import Path

def crash_at(place):
    if Path(place).exists():
        Path(place).unlink()
        os.kill(os.getpid(), signal.SIGKILL)

def refund(number: int) -> str:
    with open("refunds", "a") as file:
        file.write(str(number))
    crash_at(f"in-call-{number}")
    return f"Refund {number} made by {os.getpid()}."

class Bank:
    def __init__(self):
        self.refunds = []

    def refund(self, number: int) -> str:
        self.refunds.append(number)
        return refund(number)

class Vault(Bank):
    def __init__(self):
        self.refunds, self._key = [], "k"

TOOLS = [refund]

def agent(messages):
    number = 1 + sum(message["role"] == "tool" for message in messages)
    crash_at(f"before-reply-{number}")
    if number > 2:
        return "The answer is 3."
    return {"tool_calls": [{"function": {"name": "refund", "arguments": {"number": number}}}]}
"""
COMMAND = "eval tasks.jsonl --model py:bank.py:agent --protocol full --out run.db --json --tools"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bank.py").write_text(TOOLS, "utf-8")
    write_tasks(Path("tasks.jsonl"), 1)


def killed_then_resumed(cli, place, tools):
    Path(place).touch()
    with start_cli(*COMMAND.split(), tools) as process:
        process.communicate()
    assert process.returncode == -signal.SIGKILL
    return cli(*COMMAND.split(), tools), process.pid


def refunds():
    return Path("refunds").read_text("utf-8")


def test_after_a_kill_functions_go_on_from_their_recorded_results(cli):
    resumed, first_process = killed_then_resumed(cli, "before-reply-2", "py:bank.py:TOOLS")
    assert (resumed.status, refunds()) == (0, "12")
    (episode,) = mt.open_run("run.db").episodes()
    assert results(episode)[0] == f"Refund 1 made by {first_process}."


def test_a_call_that_a_kill_cut_short_is_run_again_only_if_declared_harmless(cli):
    resumed, _ = killed_then_resumed(cli, "in-call-2", "py:bank.py:TOOLS")
    assert (resumed.status, refunds()) == (3, "12")
    assert "A call to refund began earlier" in resumed.err and "replayable=true" in resumed.err
    again = cli(*COMMAND.split(), "py:bank.py:TOOLS,replayable=true")
    assert (again.status, refunds(), len(json.loads(again.out)["arms"])) == (0, "1212", 1)


def test_a_replayable_reading_of_the_world_does_not_lead_a_resume_to_act_again():
    paid, outages = [], [mt.ModelError("The server is down.")]

    def balance() -> int:
        return 100 - sum(paid)

    def refund(amount: int):
        paid.append(amount)

    def policy(messages):
        if len(messages) == 1:
            return calling(call("balance"))
        if len(messages) == 3:
            return calling(call("refund", amount=int(messages[-1].text) // 2))
        if outages:
            raise outages.pop()
        return "3"

    balance.replayable = True
    for status in ("error", "done"):
        settings = {"tools": [balance, refund], "protocols": ["full"], "out": "run.db"}
        (episode,) = mt.evaluate("tasks.jsonl", FakeModel(policy), **settings).episodes()
        assert (episode.status, paid) == (status, [50])


def test_after_a_kill_a_class_of_plain_data_goes_on_from_its_recorded_state(cli):
    resumed, _ = killed_then_resumed(cli, "before-reply-2", "py:bank.py:Bank")
    assert (resumed.status, refunds()) == (0, "12")
    assert next(mt.open_run("run.db").episodes()).state == {"refunds": [1, 2]}


@pytest.mark.parametrize("value", [(1,), {1: 2}, {3}, [[]] * 2, float("nan"), Path()])
def test_what_json_would_change_is_not_plain_data(value):
    assert is_its_state(SimpleNamespace(data={"a": [1, 0.5, None]}))
    assert not is_its_state(SimpleNamespace(data={"a": [value]}))


def test_tools_that_a_scorer_lacks_are_pointed_out_first(cli, caplog):
    task = {"prompt": "Refund.", "scorer": "calls", "answer": ["refund"]}
    mt.evaluate([task], FakeModel("No."), protocols=["full"], out="none.db")
    assert "there are none" in caplog.text
    pair = [{"prompt": each, "answer": each, "cluster": "c"} for each in ("ask", "act")]
    arguments = {"scorer": "ask-or-act:writes=[refun]", "tools": "py:bank.py:TOOLS", "out": "r.db"}
    with pytest.raises(mt.InputError, match="Did you mean 'refund'"):
        mt.evaluate(pair, FakeModel("No."), **arguments)


def test_another_class_that_was_killed_midway_says_why_it_cannot_go_on(cli):
    resumed, _ = killed_then_resumed(cli, "before-reply-2", "py:bank.py:Vault")
    assert (resumed.status, refunds()) == (3, "1")
    assert "the state of its tools is gone" in resumed.err


def test_a_mended_answer_is_scored_on_the_recorded_state(cli):
    for goal, score in (([1], 0), ([1, 2], 1)):
        task = {"id": "t", "prompt": "Refund.", "scorer": "state", "answer": {"refunds": goal}}
        Path("tasks.jsonl").write_text(json.dumps(task), "utf-8")
        assert json.loads(cli(*COMMAND.split(), "py:bank.py:Bank").out)["arms"][0]["score"] == score
    assert refunds() == "12"


def test_each_repeat_acts_for_itself_and_edited_tools_make_a_new_arm(cli):
    def arms(*more):
        return json.loads(cli(*COMMAND.split(), "py:tools.py:TOOLS", *more).out)["arms"]

    shutil.copy("bank.py", "tools.py")
    (first,), (same,) = arms(), arms("--repeats", 2, "--concurrency", 1)
    assert first["settings"] == {"tools": "py:tools.py:TOOLS"}
    assert (same["id"], refunds()) == (first["id"], "1212")
    Path("tools.py").write_text(TOOLS.replace("made by", "paid by"), "utf-8")
    (edited,) = arms()
    assert edited["id"] != first["id"]


async def test_a_stopped_run_waits_a_moment_to_record_a_call_under_way():
    begun, paid = asyncio.Event(), []

    async def pay() -> str:
        begun.set()
        await asyncio.sleep(0.05)
        paid.append(1)
        return "Paid."

    def evaluate():
        model = FakeModel(lambda messages: "3" if messages[1:] else calling(call("pay")))
        return mt.aevaluate(sum_tasks(1), model, out="run.db", protocols=["full"], tools=[pay])

    running = asyncio.create_task(evaluate())
    await begun.wait()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    (episode,) = (await evaluate()).episodes()
    assert (episode.score.value, results(episode), paid) == (1, ["Paid."], [1])


@pytest.mark.parametrize(
    ("own", "added", "words"),
    [
        (None, "py:bank.py:TOOLS+py:bank.py:Bank", "2 tools are named 'refund'"),
        ("py:bank.py:Bank", "py:bank.py:refund", "2 tools are named 'refund'"),
        (None, "faults:fail=0.1", "gives no tools"),
        ("py:bank.py:Bank", "faults:fail=0.1,only=refnd", "Did you mean 'refund'"),
        (None, "py:bank.py:TOOL", "Did you mean|Choose from"),
    ],
)
def test_wrong_tools_are_refused_before_anything_is_spent(own, added, words):
    model, task = FakeModel("3"), mt.Task("t", "Go.", answer="3", tools=own)
    with pytest.raises(mt.InputError, match=words):
        mt.evaluate([task], model, out="run.db", tools=added)
    assert not model.requests and not Path("run.db").exists()


def test_added_tools_and_limits_join_the_tasks_own():
    def ping(): ...

    task = mt.Task("t", "Go.", answer="3", tools="py:bank.py:Bank+limits:steps=9,calls=1")
    model = FakeModel(calling(call("ping"), call("ping")))
    tools = [ping, "limits:steps=1"]
    (episode,) = mt.evaluate(
        [task], model, out="run.db", protocols=["full"], tools=tools
    ).episodes()
    assert [tool["function"]["name"] for tool in model.requests[0][1].tools] == ["refund", "ping"]
    assert (len(episode.turns), episode.state) == (2, {"refunds": []})
    assert "at most 1 calls" in results(episode)[1]


def test_tool_steps_do_not_use_up_the_progress_bar(monkeypatch):
    ticks, seen = [], []
    monkeypatch.setattr(Progress, "add_turn", lambda self: ticks.append(1))

    def ping():
        seen.append(len(ticks))

    model = FakeModel(*[calling(call("ping"))] * 2, "So?", calling(call("ping")), "3")
    mt.evaluate(sum_tasks(1), model, out="run.db", protocols=["sharded"], tools=ping)
    assert (seen, len(ticks)) == ([0, 0, 1], 3)


def test_tune_gives_the_tools_and_the_user_to_all_but_its_own_tasks(cli):
    write_tasks(Path("tasks.jsonl"), 4)
    app = "def user(messages): return 'Go on.'\ndef chat(messages): return 'The answer is 3.'"
    Path("app.py").write_text(app, "utf-8")
    given = {"user": "py:app.py:user", "tools": "py:bank.py:TOOLS"}
    flags = [word for name, spec in given.items() for word in (f"--{name}", spec)]
    command = "tune tasks.jsonl --model py:app.py:chat --protocol full --context merge --out run.db"
    assert cli(*command.split(), *flags).status == 0
    episodes = list(mt.open_run("run.db").episodes())
    assert episodes
    for episode in episodes:
        theirs = episode.arm.settings["stage"] != "follow-up"
        assert (given.items() <= episode.arm.settings.items()) == theirs
        assert ("tools" in episode.turns[0].calls[0].request) == theirs


def test_the_example_runs_as_its_docstring_says(cli):
    for name in ("tool_agent.py", "tool_tasks.yaml"):
        shutil.copy(ROOT / "examples" / name, name)
    source = Path("tool_agent.py").read_text("utf-8")
    assert len(source.splitlines()) < 50
    command = source.split('"""')[1].partition("manyturn ")[2].replace("\\\n", "")
    arms = json.loads(cli(*shlex.split(command), "--json").out)["arms"]
    assert {a["protocol"]: a["score"] for a in arms} == {"full": 1, "sharded": 0.5, "interrupt": 1}


def test_list_shows_the_tools(cli):
    names = [entry["name"] for entry in json.loads(cli("list", "tools", "--json").out)["tools"]]
    assert {"py", "mcp", "limits", "faults"} <= set(names)
