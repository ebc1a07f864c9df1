import json
from pathlib import Path

import pytest

import manyturn as mt
from manyturn.data.selecting import job
from manyturn.runs.logs import read_conversations
from manyturn.tasks.files import read_tasks
from support.fakes import FakeModel, forgets, sum_tasks, write_tasks
from support.media import picture

TEST = "A farmer has 12 goats and sells 5 of them at the market. How many goats stay on the farm?"


def line(*texts):
    roles = ["system", *["user", "assistant"] * len(texts)]
    said = [{"role": r, "content": c} for r, c in zip(roles, ["Be kind.", *texts], strict=False)]
    return json.dumps({"messages": said}) + "\n"


@pytest.fixture(autouse=True)
def files(tmp_path):
    lines = [
        line("Name a fruit.", "A pear."),
        line("Name a fruit.", "A pear."),
        line("name a fruit", "A pear!"),
        line("Hello?", ""),
        line(f"Quick one: {TEST}", "Seven."),
        line("Name a river.", "The Nile.", "Another?", "The Po."),
    ]
    (tmp_path / "log.jsonl").write_text("".join(lines), "utf-8")
    (tmp_path / "test.csv").write_text(f"id,question,answer\ng,{TEST},7\n", "utf-8")


def select(cli, *arguments):
    result = cli("data", "select", *arguments, "--json")
    assert result.status == 0, result.err
    return json.loads(result.out)


def replies(name):
    return [episode.messages[-1].text for episode in read_conversations(Path(name))]


@pytest.mark.parametrize("out", ["new/s.db", "s.jsonl"])
def test_each_rejection_is_counted_and_explained(cli, out):
    result = cli("data", "select", "log.jsonl", "--against", "test.csv", "--out", out)
    assert result.status == 0
    assert result.out.splitlines() == [
        "Kept: 2 of 6 conversations, about 48 tokens",
        "Rejected: 4",
        "  1 for an empty message (log.jsonl, line 4: message 3 says nothing)",
        "  1 for overlapping the test set (log.jsonl, line 5: it holds test.csv, task g)",
        "  1 for being an exact duplicate (log.jsonl, line 2: the same as log.jsonl, line 1)",
        "  1 for being a near duplicate (log.jsonl, line 3: nearly the same as log.jsonl, line 1)",
    ]
    assert replies(out) == ["A pear.", "The Po."]


def test_a_new_selection_takes_the_place_of_the_old(cli):
    assert select(cli, "log.jsonl", "--out", "s.db")["kept"] == 3
    counts = select(cli, "log.jsonl", "--out", "s.db", "--keep-tokens", 20)
    assert (counts["kept"], counts["rejected"]["no_room"], replies("s.db")) == (1, 2, ["A pear."])


@pytest.mark.parametrize(("flags", "kept"), [((), 3), (("--keep-tokens", 20), 1)])
def test_after_an_interruption_the_run_holds_just_the_latest_selection(
    cli, monkeypatch, flags, kept
):
    whole = job.Selection.episodes

    def interrupted(selection):
        yield from list(whole(selection))[:2]
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(job.Selection, "episodes", interrupted)
        patch.setattr("manyturn.runs.logs.writing._BATCH_S", -1)
        assert cli("data", "select", "log.jsonl", "--out", "s.db").status == 3
    assert not Path("s.db").exists() and len(replies("s.db.partial")) == 2
    assert select(cli, "log.jsonl", "--out", "s.db", *flags)["kept"] == len(replies("s.db")) == kept
    assert not Path("s.db.partial").exists()


def test_from_a_run_the_best_are_kept_with_their_scores_and_calls(cli):
    run = mt.evaluate(sum_tasks(4), FakeModel(forgets), out="r.db", repeats=2, progress=False)
    counts = select(cli, "r.db", "--out", "s.db", "--keep", 4)
    assert (counts["read"], counts["rejected"]["duplicate"], counts["kept"]) == (16, 8, 4)
    passed = [each for each in run.episodes() if each.score.passed and not each.repeat]
    assert list(mt.open_run("s.db").episodes()) == passed
    before = Path("r.db").read_bytes()
    refused = cli("data", "select", "log.jsonl", "--out", "r.db")
    assert (refused.status, Path("r.db").read_bytes()) == (2, before)


def test_task_files_are_merged_and_read_back(cli):
    write_tasks(Path("a.jsonl"), 2)
    Path("b.yaml").write_text("- id: t0\n  prompt: Write a poem.\n", "utf-8")
    inputs = "a.jsonl", "b.yaml", "a.jsonl", "test.csv", "recall:n=2"
    counts = select(cli, *inputs, "--against", "log.jsonl", "--out", "s.json")
    assert (counts["kind"], counts["read"], counts["kept"]) == ("tasks", 8, 5)
    kept = read_tasks(Path("s.json"))
    assert kept[:2] == read_tasks(Path("a.jsonl")) and kept[2].id.startswith("t0-")


def test_questions_and_answers_are_conversations_if_a_run_is_asked_for(cli):
    assert select(cli, "test.csv", "--out", "s.db")["kind"] == "conversations"
    assert replies("s.db") == ["7"]
    Path("gaps.csv").write_text("question,answer\nWhy?,\nWho?,Bo\n", "utf-8")
    assert select(cli, "gaps.csv", "--out", "s.jsonl")["kind"] == "tasks"


def test_real_tool_calling_logs_are_sound(cli, shared_data):
    (trials,) = (shared_data / "tau_bench").glob("*.json")
    calls = shared_data / "chat_logs/sharegpt_toolcall.json"
    counts = select(cli, trials, calls, "--out", "s.jsonl")
    assert counts["read"] == 104 and counts["kept"] >= 98, counts


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("log.jsonl --out log.jsonl", 2, "also an input"),
        ("log.jsonl --against test.csv --out test.csv", 2, "also an input"),
        ("log.jsonl test.csv --out s.jsonl", 2, "each kind apart"),
        ("log.jsonl --out s.csv", 2, "Try s.db"),
        ("log.jsonl --out notes.txt", 2, "not a manyturn run"),
        ("log.jsonl --out notes.txt/s.db", 2, "Cannot open"),
        ("log.jsonl --out s.db --keep 0", 2, "keep cannot be 0"),
        ("none.jsonl --out s.db", 2, "no such file"),
        (". --out s.db", 2, "a folder"),
        ("notes.txt --out s.db", 2, "notes.txt"),
        ("guess-number:n=2 --out s.jsonl", 2, "an environment"),
        ("log.jsonl --out s.db --keep-tokens 1", 1, "Nothing was written"),
    ],
)
def test_bad_input_changes_no_file(cli, tmp_path, arguments, status, cause):
    Path("notes.txt").write_text("Some notes.", "utf-8")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = cli("data", "select", *arguments.split())
    assert (result.status, cause in result.err) == (status, True), result.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("question", ["What is this?", TEST])
def test_one_question_on_several_pictures_overlaps_by_its_picture(cli, question):
    for name, seeds in {"all": range(4), "two": (0, 1), "one": (0,)}.items():
        rows = [f"t{seed},{question},x,{seed}.png" for seed in seeds]
        Path(f"{name}.csv").write_text("\n".join(["id,question,answer,image", *rows]), "utf-8")
    for seed in range(4):
        Path(f"{seed}.png").write_bytes(picture(seed))
    select(cli, "all.csv", "--against", "two.csv", "--out", "s.jsonl")
    assert read_tasks(Path("s.jsonl")) == read_tasks(Path("all.csv"))[2:]
    assert cli("data", "select", "all.csv", "--against", "one.csv", "--out", "o.jsonl").status == 1
    result = cli("data", "select", "all.csv", "--out", "s.db")
    assert "all.csv, line 2: `image` names a file" in result.err and not Path("s.db").exists()
