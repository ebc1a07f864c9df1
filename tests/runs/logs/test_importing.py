import json
import stat
from pathlib import Path

import pytest

import manyturn as mt
from manyturn.runs.logs import read_conversations, writing
from support.fakes import FakeModel, forgets, sum_tasks
from support.logs import WEATHER, chat, texts, write_lines

SAMPLE = Path(__file__).parents[2] / "samples/episodes-v1.jsonl"


@pytest.fixture
def imported(cli):
    def call(*arguments):
        done = cli("import", *arguments, "--out", "run.db", "--json")
        assert done.status == 0, done.err
        return {
            key: value for key, value in json.loads(done.out).items() if value and key != "formats"
        }

    return call


def test_a_bad_record_stops_all_unless_it_is_skipped(cli, imported):
    write_lines("good.jsonl", chat("a", "b"))
    write_lines("bad.jsonl", chat("c", "d"), {"messages": [{"role": "\x1b[2J"}]})
    refused = cli("import", "good.jsonl", "bad.jsonl", "--out", "run.db")
    assert (
        refused.status == 2 and "bad.jsonl, line 2: " in refused.err and "\x1b" not in refused.err
    )
    assert not Path("run.db").exists()
    counts = imported("good.jsonl", "bad.jsonl", "--skip-bad")
    assert (counts["added"], counts["skipped"]) == (2, 1) and "line 2" in counts["left_out"][0]
    assert stat.S_IMODE(Path("run.db").stat().st_mode) == 0o600


def test_a_format_is_enforced_and_a_log_is_never_written_over(cli):
    before = write_lines("log.jsonl", chat("a", "b")).read_bytes()
    assert "but in openai" in cli("import", "log.jsonl", "--format", "chatgpt", "--out", "r.db").err
    assert "'sharegpt'" in cli("import", "log.jsonl", "--format", "shargpt", "--out", "r.db").err
    assert cli("import", "log.jsonl", "--out", "log.jsonl").status == 2
    assert Path("log.jsonl").read_bytes() == before


def test_copies_in_a_file_are_repeats_and_copies_of_the_file_are_nothing(imported):
    write_lines("a.jsonl", chat("a", "b"), chat("a", "b"), chat("c", "d"))
    write_lines("b.jsonl", chat("c", "d"), chat("a", "b"))
    assert imported("a.jsonl", "b.jsonl") == {"conversations": 5, "added": 3, "present": 2}
    assert imported("a.jsonl") == {"conversations": 3, "present": 3}


def test_a_conversation_that_went_on_replaces_its_beginning(imported):
    write_lines("may.jsonl", chat("a", "b", id=1, updated=5), chat("c", "d", id=2))
    write_lines("june.jsonl", chat(*"abef", id=1, updated=6), chat(*"cdgh", id=2))
    imported("may.jsonl")
    assert imported("june.jsonl") == {"conversations": 2, "continued": 2}
    assert imported("may.jsonl", "june.jsonl") == {"conversations": 4, "present": 4}
    assert sorted(texts("run.db")) == [list("abef"), list("cdgh")]


def test_different_conversations_with_one_id_or_trial_are_all_kept(imported):
    write_lines("a.jsonl", chat("a", "b", id=1), chat("q", "r", task_id="t", trial=0, model="m"))
    write_lines("b.jsonl", chat("x", "y", id=1), chat("q", "s", task_id="t", trial=0, model="m"))
    assert imported("a.jsonl", "b.jsonl")["added"] == 4
    assert imported("b.jsonl", "a.jsonl")["present"] == 4
    places = [(each.task.id[:2], each.repeat) for each in mt.open_run("run.db").episodes()]
    assert places == [("1", 0), ("t", 0), ("t", 1), ("1-", 0)]


def test_an_interrupted_import_is_completed(tmp_path, monkeypatch):
    episodes = list(
        read_conversations(write_lines(tmp_path / "log", *(chat("a", x) for x in "bcd")))
    )

    def interrupted():
        yield from episodes[:2]
        raise KeyboardInterrupt

    monkeypatch.setattr(writing, "_BATCH_S", -1)
    with pytest.raises(KeyboardInterrupt):
        writing.add_episodes(tmp_path / "run.db", interrupted(), "test")
    assert writing.add_episodes(tmp_path / "run.db", episodes, "test") == 1
    assert list(read_conversations(tmp_path / "run.db")) == episodes


def test_our_export_reads_back_whole_and_eval_resumes_it(cli, imported):
    model = FakeModel(forgets)
    settings = {"contexts": ["none", "merge"], "repeats": 2, "progress": False}
    mt.evaluate(sum_tasks(2), model, out="first.db", **settings)
    cli("export", "first.db", "--out", "all.jsonl")
    assert imported("all.jsonl")["added"] == 16
    assert cli("export", "run.db").out == Path("all.jsonl").read_text("utf-8")
    assert imported("first.db")["present"] == 16
    model.requests.clear()
    mt.evaluate(sum_tasks(2), model, out="run.db", **settings)
    assert model.requests == []


def test_the_stored_sample_of_the_export_reads_back(cli, imported):
    imported(SAMPLE)
    assert cli("export", "run.db").out == SAMPLE.read_text("utf-8")


def test_redaction_leaves_no_trace_in_the_file(imported):
    secrets = "ann@example.com", "+4915112345678", "ACME-77"
    write_lines(
        "log.jsonl",
        chat(f"I am {secrets[0]}", f"Order {secrets[2]}", id=secrets[1], user={"mail": secrets[0]}),
        chat(f"I am {secrets[0]}", "Hello"),
        chat("I am bob@example.com", "Hello"),
        {"prompt": f"Call {secrets[1]}", "response": "No", "note": secrets[2]},
    )
    flags = "log.jsonl", "--redact-pattern", r"ACME-\d+"
    assert (imported(*flags)["added"], imported(*flags)["present"]) == (4, 4)
    assert texts("run.db")[0] == ["I am [email]", "Order [redacted]"]
    assert not any(secret.encode() in Path("run.db").read_bytes() for secret in secrets)


def test_nothing_that_a_file_names_is_run(cli, imported):
    Path("trap.py").write_text("open('sprung', 'w')", "utf-8")
    line = json.loads(SAMPLE.read_text("utf-8").split("\n")[0])
    line["task"] |= {"scorer": "py:trap.py:f", "protocol": "py:trap.py:f"}
    imported(write_lines("log.jsonl", line))
    Path("app.py").write_text("def chat(messages):\n    return 'x'\n", "utf-8")
    assert "--trust" in cli("eval", "run.db", "--model", "py:app.py:chat", "--out", "new.db").err
    assert not Path("sprung").exists()


def test_replies_are_matched_to_tasks_by_words_or_id_and_scored(imported):
    turns = [{"user": "I like tea."}, {"user": "What do I like?", "answer": "tea"}]
    write_lines(
        "tasks.jsonl",
        {"id": 1, "prompt": "2 + 2?", "answer": 4},
        {"id": 2, "prompt": "3 + 3?", "answer": 6},
        {"id": "tea", "turns": turns},
    )
    write_lines(
        "small.jsonl",
        {"id": 2, "prompt": " 2 +  2? ", "response": "It is 4."},
        {"task_id": 2, "response": "It is 7."},
        {"id": 1, "prompt": "Another question", "response": "4"},
        {"question_id": "tea", "choices": [{"turns": ["Noted.", "Tea."]}, {"turns": ["Noted."]}]},
    )
    counts = imported("small.jsonl", "--tasks", "tasks.jsonl")
    assert (counts["added"], counts["unmatched"]) == (3, 2)
    assert "line 3: no task has the prompt 'Another question'" in counts["left_out"][0]
    assert "line 4: task 'tea' asks for 2 replies, and it has 1" in counts["left_out"][1]
    found = [
        (e.task.id, e.arm.model, e.arm.protocol, e.score.value)
        for e in mt.open_run("run.db").episodes()
    ]
    assert found == [
        ("1", "small", "full", 1),
        ("2", "small", "full", 0),
        ("tea", "small", "script", 1),
    ]
    assert imported("small.jsonl", "--tasks", "tasks.jsonl")["present"] == 3


def test_a_scorer_that_fails_gives_no_zero_and_is_tried_again(cli, imported):
    source = (
        "from pathlib import Path\ndef grade(reply):\n    return float(Path('value').read_text())\n"
    )
    Path("grader.py").write_text(source, "utf-8")
    write_lines("tasks.jsonl", {"prompt": "Is it wet in Oslo?"})
    flags = (
        write_lines("log.jsonl", WEATHER),
        "--tasks",
        "tasks.jsonl",
        "--scorer",
        "py:grader.py:grade",
    )
    assert cli("import", *flags, "--out", "run.db").status == 3
    Path("value").write_text("0.5", "utf-8")
    assert imported(*flags)["added"] == 1
    (episode,) = mt.open_run("run.db").episodes()
    assert (len(episode.messages), episode.rewards) == (7, [0, 0, 0.5])
