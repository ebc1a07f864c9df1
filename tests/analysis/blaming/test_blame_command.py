import json
import shutil
import signal
from pathlib import Path

import pytest

from manyturn.analysis.blaming.findings import read_blames
from support.fakes import start_cli

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"
MODEL = "--model", "py:apps.py:guesses"
JUDGED = *MODEL, "--rubric", "goal-reached", "--judge", "py:apps.py:judge"


def write_log(*conversations):
    lines = (json.dumps({"id": name, "messages": said}) for name, said in conversations)
    Path("log.jsonl").write_text("\n".join(lines), "utf-8")


def logged(*replies):
    asked = "How many pets have I?", "I have 20 cats.", "I have 3 dogs.", "I have 100 fish."
    said = [{"role": "assistant", "content": "Welcome!"}]
    for text, reply in zip(asked, replies, strict=True):
        said += [{"role": "user", "content": text}, {"role": "assistant", "content": reply}]
    return said


def test_planted_replies_are_found_cheaply_and_none_is_invented(cli, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    from blame import measure

    results = measure(episodes=20, samples=32, seed=0)
    assert results["planted"]["right"] >= 0.9
    assert max(each["wrong_culprit"] for each in results.values()) <= 0.05
    assert max(each["share_of_even"] for each in results.values()) <= 0.5


def test_the_finding_is_kept_and_the_forks_change_no_result(cli, evaluate, blame):
    evaluate("guesses", count=2)
    readers = ("export", "run.db"), ("export", "run.db", "--format", "openai")
    before = [cli(*each).out for each in readers], json.loads(cli("report", "run.db", "--json").out)
    first = blame()
    assert first.status == 0 and first.json["kinds"][0]["episodes"] == 2
    entry = first.episodes[0]
    assert [entry[key] for key in ("task_id", "protocol", "context", "repeat", "turn")] == [
        *("t0", "sharded", "none", 0, 2)
    ]
    assert 0 < entry["interval"][0] < entry["lift"] <= entry["interval"][1] <= 1
    assert sum(each["calls"] for each in first.episodes) == first.calls
    replay = next(iter(read_blames(Path("run.db")).values())).replay
    assert [each.text for each in replay.messages[::2]] == ["Go on.", "Go on.", "It is 123."]

    assert [cli(*each).out for each in readers] == before[0]
    after = json.loads(cli("report", "run.db", "--json").out)
    for old, new in zip(before[1]["arms"], after["arms"], strict=True):
        assert all(old[key] == new[key] for key in ("episodes", "score", "prompt_tokens"))
    text = cli("report", "run.db").text
    assert "answered too early" in text and "2 of 2 --context focus" in text
    again = blame()
    assert (again.calls, again.json) == (0, first.json)
    shown = cli("blame", "run.db").text
    assert "2 turned on one reply" in shown and "a replay that succeeded" in shown


def test_a_limit_and_a_budget_stop_it_and_nothing_is_paid_for_twice(evaluate, blame):
    evaluate("guesses", count=3)
    shutil.copy("run.db", "whole.db")
    whole = blame(*MODEL, run="whole.db")
    one, named = blame("--limit", 1), blame("--task", "t0")
    assert (one.status, one.episodes, named.episodes) == (0, *[whole.episodes[:1]] * 2)
    short = blame("--budget-tokens", 300)
    assert (short.status, short.json["unfinished"]) == (3, 2) and 0 < short.calls < 40
    rest = blame()
    assert (rest.status, rest.json) == (0, whole.json)
    assert one.calls + short.calls + rest.calls == whole.calls


def test_it_resumes_after_a_kill_with_the_same_findings(evaluate, blame):
    evaluate("guesses", count=2)
    shutil.copy("run.db", "whole.db")
    whole = blame(*MODEL, run="whole.db")
    Path("kill").touch()
    Path("calls.txt").unlink()
    with start_cli("blame", "run.db") as process:
        process.communicate()
    assert process.returncode == -signal.SIGKILL
    Path("kill").unlink()
    rest = blame()
    assert rest.json == whole.json and rest.calls == whole.calls - 59


def test_a_fork_in_error_is_no_failure(evaluate, blame):
    evaluate("guesses")
    Path("down").write_text("1", "utf-8")
    down = blame()
    assert (down.status, down.episodes, down.json["unfinished"]) == (3, [], 1)
    assert "no route" in down.err
    Path("down").write_text("20", "utf-8")  # Every twentieth call fails.
    flaky = blame()
    assert flaky.episodes[0]["turn"] == 2 and "others took their place" in flaky.err


def test_a_greedy_arm_is_forked_warm_and_says_so(evaluate, blame):
    evaluate("guesses", "--temperature", 0)
    assert "those at 0.7" in blame().err
    blame("--temperature", 1.2)
    assert [each.temperature for each in read_blames(Path("run.db")).values()] == [1.2]


def test_a_lower_bar_takes_back_the_blame_of_what_now_passes(evaluate, blame):
    turns = [{"user": "I have 0 cats.", "answer": "0"}, {"user": "And 1 dog.", "answer": "1"}]
    evaluate("cannot", protocol="script", turns=turns)
    assert "set --min-score" in blame().err
    assert blame("--min-score", 0.5).episodes == [] and not read_blames(Path("run.db"))


def test_a_tool_call_can_be_blamed_but_only_with_tools_that_may_be_run_again(evaluate, blame):
    evaluate("miscalls", "--tools", "py:apps.py:add")
    refused = blame()
    assert (refused.status, refused.calls) == (2, 0) and "replayable=true" in refused.err
    [found] = blame("--tools", "py:apps.py:add,replayable=true").episodes
    assert (found["turn"], len(found["curve"]), found["kind"]) == (4, 5, "slip")


def test_a_run_that_this_user_did_not_make_runs_no_code_unasked(evaluate, blame, monkeypatch):
    evaluate("guesses")
    shutil.copy("run.db", "copy.db")
    assert "--trust" in blame(run="copy.db").err
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("other").resolve()))
    refused = blame()
    assert (refused.status, refused.calls) == (2, 0) and "--trust" in refused.err
    assert blame("--trust").episodes[0]["turn"] == 2


def test_logs_are_forked_by_the_model_named_and_graded_by_a_rubric(cli, evaluate, blame):
    write_log(
        ("lost", logged("Yes?", "It is 20.", "It is 20.", "It is 20.")),
        ("fine", logged("Yes?", "Go on.", "Go on.", "It is 123.")),
        (
            "silent",
            [{"role": "assistant", "content": "Welcome!"}, {"role": "user", "content": "?"}],
        ),
    )
    assert cli("import", "log.jsonl", "--out", "run.db").status == 0
    assert "--model SPEC --rubric" in blame().err and "Add --rubric" in blame(*MODEL).err
    short = blame(*JUDGED, "--budget-tokens", 2000)
    assert short.status == 3 and Path("run.db-blame").exists()
    done = blame(*JUDGED)
    [found] = done.episodes
    # The greeting is the first reply.
    assert (done.status, found["task_id"], found["turn"]) == (0, "lost", 3)
    assert found["kind"] == "early_answer" and "repeats reply 3" in found["evidence"]
    assert not list(Path().glob("run.db-*"))
    assert blame(*JUDGED).calls == 0
    assert "a replay that succeeded" in cli("blame", "run.db", *JUDGED).text


def test_an_export_that_was_imported_is_graded_by_its_own_answers(cli, evaluate, blame):
    evaluate("guesses")
    cli("export", "run.db", "--out", "episodes.jsonl")
    cli("import", "episodes.jsonl", "--out", "back.db")
    assert blame(*MODEL, run="back.db").episodes[0]["turn"] == 2


def test_a_long_conversation_is_searched_without_trying_every_turn(evaluate, blame):
    shards = ["How many?", "I have 23 cats.", *["Hm."] * 27, "I have 100 fish."]
    evaluate("guesses", shards=shards)
    [found] = blame().episodes
    assert found["turn"] == 2 and len(found["curve"]) < 15


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--samples", 0), "1 or more"),
        (("--samples", 10**6), "at most 1,000"),
        (("--temperature", 0), "Forks must vary"),
        (("--min-score", 70), "to 1"),
        (("--task", "T0x"), "Did you mean 't0'"),
        (("--rubric", "quality"), "are for logs"),
        (("--model", "py:apps.py:forgets"), "played none"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_spent(evaluate, blame, flags, words):
    evaluate("cannot")
    refused = blame(*flags)
    assert (refused.status, refused.calls) == (2, 0) and words in refused.err


def test_a_run_without_failures_or_a_missing_one_says_so(cli, evaluate, blame):
    assert "There is no run" in blame().err
    evaluate("forgets", protocol="full")
    assert cli("blame", "run.db").text == "No episode failed."
