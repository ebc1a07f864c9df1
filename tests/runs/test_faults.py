"""Failures of servers and processes, and what the user is told of them."""

import asyncio
import json
import signal
import threading
import time
from collections import Counter

import pytest

import manyturn as mt
from support.fakes import FakeModel, add_up, start_cli, sum_tasks, write_tasks
from support.servers import chat_server, closed_port, completion, failure


def right(body):
    return add_up(message["content"] for message in body["messages"] if message["role"] == "user")


def eval_on(cli, tmp_path, url, count, *flags):
    tasks = write_tasks(tmp_path / "t.jsonl", count)
    return cli("eval", tasks, "--model", f"openai:m@{url},retries=1", "--out", "r.db", *flags)


def test_errors_are_not_zeros_and_the_score_says_how_few_were_scored(cli, tmp_path):
    down = True

    def handler(body):
        broken = down and "2 cats" not in body["messages"][0]["content"]
        return failure(500, "boom", {"retry-after": "0"}) if broken else right(body)

    with chat_server(handler) as server:
        result = eval_on(cli, tmp_path, server.url, 4, "--protocol", "full")
        assert result.status == 3
        assert "1 of 4 scored" in result.text and "boom" in result.text
        (arm,) = json.loads(cli("report", "r.db", "--json").out)["arms"]
        assert (arm["score"], arm["episodes"], arm["errors"]) == (1, 1, 3)
        down, before = False, len(server.requests)
        assert eval_on(cli, tmp_path, server.url, 4, "--protocol", "full").status == 0
        assert len(server.requests) == before + 3


def test_with_nothing_scored_there_is_no_number(cli, tmp_path):
    with chat_server(lambda body: failure(500, "boom", {"retry-after": "0"})) as server:
        result = eval_on(cli, tmp_path, server.url, 2, "--json")
    report = json.loads(result.out)
    assert {(arm["score"], arm["interval"], arm["prompt_tokens"]) for arm in report["arms"]} == {
        (None, None, None)
    }
    assert (result.status, cli("report", "r.db").status, report["contrasts"]) == (3, 3, [])


def test_overflow_is_an_outcome_that_keeps_earlier_turns_and_is_not_retried(cli, tmp_path):
    def handler(body):
        too_long = len(body["messages"]) >= 5
        return failure(400, "too long", code="context_length_exceeded") if too_long else "ok"

    with chat_server(handler) as server:
        result = eval_on(cli, tmp_path, server.url, 1, "--protocol", "sharded", "--json")
    (arm,) = json.loads(result.out)["arms"]
    assert (result.status, len(server.requests)) == (0, 3)
    assert (arm["score"], arm["errors"], arm["endings"]) == (0, 0, {"context_overflow": 1})
    assert [len(episode.turns) for episode in mt.open_run(tmp_path / "r.db").episodes()] == [2]


def test_reasoning_that_uses_up_the_cap_shows_as_truncation(cli, tmp_path):
    with chat_server(
        lambda body: completion({"content": None, "reasoning": "3"}, "length")
    ) as server:
        result = eval_on(cli, tmp_path, server.url, 1)
    assert result.status == 0
    assert "cut off" in result.text and "100%" in result.text and "--max-tokens" in result.text
    for arm in json.loads(cli("report", "r.db", "--json").out)["arms"]:
        assert (arm["score"], arm["endings"], arm["truncated_replies"]) == (0, {"max_tokens": 1}, 1)


@pytest.mark.parametrize("cuts", [True, False])
def test_a_server_that_cuts_prompts_silently_is_pointed_out(cli, tmp_path, cuts):
    def handler(body):
        size = min(len(body["messages"]), 3 if cuts else 9)
        return completion("3", usage={"prompt_tokens": 10 * size, "completion_tokens": 1})

    with chat_server(handler) as server:
        result = eval_on(cli, tmp_path, server.url, 2)
    assert ("silently" in result.err, "silently" in result.text) == (cuts, cuts)


def test_a_wrong_key_stops_the_run_and_is_stored_nowhere(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-very-secret-key")
    with chat_server(lambda body: failure(401, "bad key sk-very-secret-key")) as server:
        result = eval_on(cli, tmp_path, f"{server.url},key_env=MY_KEY", 500)
    assert (result.status, len(server.requests) <= 32) == (3, True)
    assert "MY_KEY" in result.err
    assert "very-secret" not in result.out + result.err + (tmp_path / "r.db").read_text("latin-1")


def test_a_wrong_address_stops_the_run(cli, tmp_path):
    port = closed_port()
    result = eval_on(cli, tmp_path, f"http://127.0.0.1:{port}/v1", 500)
    assert (result.status, result.out) == (3, "")
    assert "Stopped" in result.err and str(port) in result.err


def test_a_run_in_which_everything_fails_gives_up(tmp_path):
    model = FakeModel(mt.ModelError("down"))
    with pytest.raises(mt.FatalError, match=r"in a row.*down"):
        mt.evaluate(sum_tasks(1000), model, out=tmp_path / "r.db")
    assert len(model.requests) < 200


def test_a_budget_buys_whole_episodes_and_the_next_command_goes_on(cli, tmp_path):
    with chat_server(right) as server:
        result = eval_on(cli, tmp_path, server.url, 100, "--budget-tokens", 3000, "--json")
        arms = json.loads(result.out)["arms"]
        spent = sum(len(json.dumps(body["messages"])) // 4 + 5 for body in server.requests)
        assert (result.status, "budget" in result.err) == (3, True)
        assert 2900 <= spent <= 3100
        assert sum(arm["prompt_tokens"] + arm["completion_tokens"] for arm in arms) > 0.9 * spent
        assert eval_on(cli, tmp_path, server.url, 100).status == 0
        assert len(server.requests) == 100 * 4


def test_two_thousand_conversations_run_at_once(tmp_path):
    everyone = asyncio.Barrier(2000)

    async def handler(body):
        await asyncio.wait_for(everyone.wait(), 60)
        return right(body)

    with chat_server(handler) as server:
        spec = f"openai:m@{server.url},retries=0"
        run = mt.evaluate(
            sum_tasks(2000), spec, protocols=["full"], concurrency=2000, out=tmp_path / "r.db"
        )
    (arm,) = run.report().to_dict()["arms"]
    assert (arm["episodes"], arm["score"]) == (2000, 1)


def test_a_killed_torn_and_interrupted_run_ends_with_each_episode_once(tmp_path):
    tasks, out = write_tasks(tmp_path / "t.jsonl", 30), tmp_path / "r.db"
    allowed, stalled = 0, threading.Semaphore(0)

    async def handler(body):
        if len(server.requests) > allowed:
            stalled.release()
            await asyncio.sleep(60)
        return right(body)

    def run_until_stalled(requests):
        nonlocal allowed
        allowed = requests
        process = start_cli(*command)
        assert all(stalled.acquire(timeout=60) for _ in range(4))
        return process

    with chat_server(handler) as server:
        command = [
            "eval",
            tasks,
            "--model",
            f"openai:m@{server.url}",
            "--out",
            out,
            "--concurrency",
            4,
        ]
        process = run_until_stalled(30)
        rival = start_cli(*command)
        assert "Another manyturn is writing" in rival.communicate()[1]
        assert mt.open_run(out).report().to_dict()["arms"][0]["not_run"] > 0
        process.kill()
        process.communicate()
        log = tmp_path / "r.db-wal"
        log.write_bytes(log.read_bytes()[:-1000])  # A write that stopped midway.

        process = run_until_stalled(70)
        process.send_signal(signal.SIGINT)
        report, notices = process.communicate(timeout=30)
        assert (process.returncode, "Incomplete" in report) == (3, True)
        assert "resumes" in notices and "Traceback" not in notices

        allowed = 1000
        assert start_cli(*command).wait() == 0
    episodes = list(mt.open_run(out).episodes())
    assert set(Counter((each.task.id, each.arm.id) for each in episodes).values()) == {1}
    assert [each.score.value for each in episodes] == [1] * 60
    # Paid twice: those in flight at each stop, and the torn commit, which four replies may share.
    assert len(server.requests) <= 30 * 4 + 2 * 4 + 4
    assert sorted(path.name for path in tmp_path.iterdir()) == ["r.db", "t.jsonl"]


def test_ctrl_c_does_not_wait_for_a_stuck_app(tmp_path):
    source = "import time\ndef chat(m):\n    open('started', 'w')\n    time.sleep(600)"
    (tmp_path / "app.py").write_text(source, "utf-8")
    process = start_cli(
        "eval", "recall:n=2", "--model", "py:app.py:chat", "--out", "r.db", cwd=tmp_path
    )
    while not (tmp_path / "started").exists() and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=30)
    assert process.returncode == 3
