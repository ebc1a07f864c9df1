import json
import signal
import threading
from pathlib import Path

import pytest

import manyturn as mt
from manyturn.context.library import read_library
from support.fakes import FakeModel, forgets, remembers, start_cli, sum_tasks
from support.servers import chat_server, completion, failure

LESSONS = ["Reread earlier messages.", "Keep a running total.", "Ask when unsure.", "Count twice."]


@pytest.fixture(autouse=True)
def run(tmp_path):
    """Four tasks, with the answers 3 to 6. Each passes in full and fails twice alike in shards."""
    mt.evaluate(sum_tasks(4), FakeModel(forgets), out=tmp_path / "r.db", repeats=2, progress=False)


def command(server, *flags, out="l.json"):
    return "data", "lessons", "r.db", "--model", f"openai:m@{server.url}", "--out", out, *flags


def curator(*answers):
    answers = iter(answers)
    return chat_server(lambda body: next(answers))


def prompts(server):
    return [request["messages"][0]["content"] for request in server.requests]


def test_each_failure_is_read_once_and_rejections_are_explained(cli):
    with curator(LESSONS[0], "Always reply with six.", LESSONS[0], f"UPDATE 1: {LESSONS[1]}") as s:
        first, again = cli(*command(s)), cli(*command(s, "--json"))
    assert first.status == again.status == 0
    assert first.out.splitlines() == [
        "Failures read: 4 of 4",
        "Edits: 1 inserted, 1 updated, 0 deleted",
        "Rejected: 1 for holding a task's answer, 1 for repeating a lesson",
        "Lessons in l.json: 1",
    ]
    assert "4/4 episodes" in first.err
    assert (json.loads(again.out)["lessons"], json.loads(again.out)["tokens"]) == (1, 0)
    assert read_library(Path("l.json")).lessons == (LESSONS[1],)
    for shown in ("User: I have 3 cats.", "The right answer was: 4", f"1. {LESSONS[0]}"):
        assert shown in prompts(s)[1]


def test_the_strategy_uses_the_file_and_warns_of_tasks_that_it_has_seen(cli, caplog):
    with curator(*LESSONS) as server:
        cli(*command(server))

    def heeds(messages):
        return (remembers if "Reread" in messages[0].text else forgets)(messages)

    settings = {"protocols": "sharded", "contexts": ["none", "lessons:path=l.json,top=4"]}
    run = mt.evaluate(sum_tasks(6), FakeModel(heeds), out="test.db", **settings)
    assert [arm["score"] for arm in run.report().to_dict()["arms"]] == [0, 1]
    assert "has learned from 4 of these tasks" in caplog.text


def test_a_limit_and_a_budget_stop_it_and_it_goes_on_from_there(cli):
    with curator(*LESSONS) as server:
        assert cli(*command(server, "--limit", 1, "--max-tokens", 33)).status == 0
        spent = cli(*command(server, "--budget-tokens", 1, "--json"))
        assert (spent.status, json.loads(spent.out)["unread"]) == (3, 2)
        assert "budget of 1 tokens is spent" in spent.err
        assert cli(*command(server)).status == 0
    assert 33 in server.requests[0].values()
    assert list(read_library(Path("l.json")).lessons) == LESSONS


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_it_survives_being_killed(how, cli):
    waiting = threading.Event()

    def answer(body):
        if len(server.requests) != 3:
            return LESSONS[len(read_library(Path("l.json")).lessons)]
        waiting.set()
        return [threading.Event()]

    with chat_server(answer) as server:
        process = start_cli(*command(server))
        assert waiting.wait(60)
        process.send_signal(how)
        assert "Traceback" not in process.communicate()[1]
        assert cli(*command(server)).status == 0
    assert (list(read_library(Path("l.json")).lessons), len(server.requests)) == (LESSONS, 5)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (lambda: failure(400, "Not today."), "Not today."),
        (lambda: completion("", "length"), "Raise"),
    ],
)
def test_a_failure_that_the_curator_could_not_read_is_tried_again(fault, said, cli):
    with curator(fault(), *LESSONS) as server:
        first = cli(*command(server))
        assert (first.status, "3 of 4" in first.out, said in first.err) == (3, True, True)
        assert cli(*command(server)).status == 0


def test_a_conversation_too_long_for_the_curator_is_shortened(cli):
    mt.evaluate([{"prompt": "word " * 5000, "answer": "x"}], FakeModel("y"), out="long.db")

    def answer(body):
        fits = len(body["messages"][0]["content"]) < 5000
        return LESSONS[0] if fits else failure(400, "Too long.", code="context_length_exceeded")

    with chat_server(answer) as server:
        result = cli(*["long.db" if each == "r.db" else each for each in command(server)])
    assert (result.status, len(server.requests)) == (0, 3)


@pytest.mark.parametrize("out", ["r.db", "other.json", "newer.json", "."])
def test_it_never_writes_over_what_is_not_a_library(out, cli):
    Path("other.json").write_text('{"lessons": [], "pupils": 3}', "utf-8")
    Path("newer.json").write_text('{"lessons": [], "version": 2}', "utf-8")
    before = Path(out).is_dir() or Path(out).read_bytes()
    with curator() as server:
        result = cli(*command(server, out=out))
    assert (result.status, server.requests) == (2, [])
    assert (Path(out).is_dir() or Path(out).read_bytes()) == before


def test_an_edit_made_meanwhile_is_kept(cli):
    def answer(body):
        Path("l.json").write_text('{"lessons": ["Mine."]}', "utf-8")
        return LESSONS[0]

    with chat_server(answer) as server:
        assert cli(*command(server)).status == 3
    assert read_library(Path("l.json")).lessons == ("Mine.",)


@pytest.mark.parametrize("flags", [("--limit", 0), ("--max-tokens", -1), ("--budget-tokens", 0)])
def test_bad_counts_are_refused(flags, cli):
    with curator() as server:
        assert cli(*command(server, *flags)).status == 2
    assert not Path("l.json").exists()
