import json
from pathlib import Path

import pytest

from manyturn.runs.taskset import load_tasks
from manyturn.tasks.files import read_tasks
from manyturn.tasks.records import make_tasks
from manyturn.tasks.writing import task_lines
from support.fakes import add_up
from support.media import image
from support.servers import chat_server, completion, failure


@pytest.fixture(autouse=True)
def pets(tmp_path):
    rows = [f"p{n},Ann has {n} cats. She has 20 fish. How many pets?,{n + 20}" for n in (2, 3, 4)]
    (tmp_path / "t.csv").write_text("\n".join(["id,question,answer", *rows]), "utf-8")


def shard(cli, *flags, source="t.csv"):
    result = cli("data", "shard", source, "--out", "s.jsonl", "--json", *flags)
    result.counts = json.loads(result.out)
    return result


def last(body):
    return body["messages"][-1]["content"]


def solves(body):
    return add_up([last(body)])


def writes(body):
    cats = body["messages"][0]["content"].split()[3]
    return f"- how many pets?\n- Ann has {cats} cats\n- and 20 fish"


@pytest.mark.parametrize("name", ["t.jsonl", "t.json"])
def test_written_tasks_read_back_whole(tmp_path, name):
    tasks = [
        *load_tasks("shopping:n=3").by_version.values(),
        *make_tasks(
            [
                {"prompt": "Line\u2028two.\r\n你好?", "answer": "1.50", "meta": {"a": [1.5, None]}},
                {"turns": ["Hi", {"user": "Who?", "answer": "Bo"}], "system": "Be brief."},
                {"prompt": "=1+1", "answer": {"a": 1}, "scorer": "json", "cluster": "c"},
            ]
        ),
    ]
    (path := tmp_path / name).write_text("".join(task_lines(tasks, path)), "utf-8")
    assert read_tasks(path) == tasks


def test_by_rule_it_explains_what_it_rejects_and_needs_no_answers(cli):
    records = [
        {"id": "a", "prompt": "I am Bo. Write a poem.", "scorer": "py:missing.py:grade"},
        {"id": "own", "prompt": "Add 2 and 3.", "shards": ["add them", "2", "3"]},
        {"id": "b\x1b", "prompt": "Why?"},
        {"id": "c", "turns": ["Hi"]},
        {"id": "d", "prompt": "Add 2 and 3.", "shards": ["add them", "2"]},
    ]
    Path("t.json").write_text(json.dumps(records), "utf-8")
    result = cli("data", "shard", "t.json", "--out", "s.jsonl")
    assert result.status == 0
    assert result.out.splitlines() == [
        "Kept: 2 of 5 tasks, with 2.5 shards a task",
        "Rejected: 3",
        "  1 for not being a single request (c: it is a written conversation already)",
        "  1 for having fewer than two shards (b\\x1b: it is in one piece)",
        "  1 for losing a number (d: 3 is missing)",
    ]
    shards = [task.shards for task in read_tasks(Path("s.jsonl"))]
    assert shards == [("Write a poem.", "I am Bo."), ("add them", "2", "3")]


def test_a_suite_that_is_played_whole_by_default_can_be_sharded(cli, shared_data):
    suite = f"ifeval:path={shared_data / 'ifeval/en_input_data.jsonl'}"
    counts = shard(cli, "--limit", 20, source=suite).counts
    kept = list(load_tasks("s.jsonl").by_version.values())
    assert len(kept) == counts["kept"] >= 15
    assert all(len(task.shards) > 1 and not task.meta.get("protocol") for task in kept)


def test_the_writer_gets_one_chance_to_repair_and_is_paid_once(cli):
    def writer(body):
        whole, turn = writes(body), len(body["messages"]) // 2
        if "3 cats" in whole and turn < 2:
            return whole.replace("20", "some")
        return whole + "\n- that makes 24" * ("4 cats" in whole)

    with chat_server(writer) as server:
        first, again = (shard(cli, "--model", f"openai:m@{server.url}") for _ in range(2))
    assert (first.status, first.counts["kept"], first.counts["rejected"]["answer"]) == (0, 2, 1)
    assert len(server.requests) == 2 + 3 + 3
    assert again.counts == first.counts | {"tokens": 0}
    assert sum("20 is missing" in last(each) for each in server.requests) == 1
    assert not any("22" in json.dumps(each["messages"]) for each in server.requests)
    assert read_tasks(Path("s.jsonl"))[1].shards[1:] == ("Ann has 3 cats", "and 20 fish")


def test_a_list_that_is_cut_short_is_not_used(cli):
    with chat_server(lambda body: completion(writes(body), "length")) as server:
        result = shard(cli, "--model", f"openai:m@{server.url}")
    assert (result.status, result.counts["rejected"]["cut_off"]) == (1, 3)
    assert not Path("s.jsonl").exists()


def test_concat_must_keep_the_score_and_an_error_is_no_verdict(cli):
    def checker(body):
        if "4 cats" in last(body) and not healed:
            return failure(400, "no")
        lost = "4 cats" in last(body) or "- Ann has 3" in last(body)
        return "It is 0." if lost else solves(body)

    with chat_server(checker) as server:
        healed = False
        first = shard(cli, "--check", f"openai:m@{server.url}")
        healed, paid = True, len(server.requests)
        again = shard(cli, "--check", f"openai:m@{server.url}")
    assert (first.status, first.counts["kept"], first.counts["unfinished"]) == (3, 1, 1)
    assert first.counts["examples"] == {"concat": ["p3: concat scores 0% and full 100%"]}
    assert (again.status, len(server.requests) - paid) == (0, 2)
    assert again.counts["check"] == {"tasks": 3, "full": 2 / 3, "concat": 1 / 3, "unverified": 1}
    assert "Over the whole set concat scores 33% and full 67%" in again.err
    assert [task.id for task in read_tasks(Path("s.jsonl"))] == ["p2", "p4"]
    assert len(json.loads(cli("report", "s.check.db", "--json").out)["arms"]) == 2


def test_a_spent_budget_writes_nothing_and_the_rest_is_paid_later(cli):
    with chat_server(solves) as server:
        spent = shard(cli, "--check", f"openai:m@{server.url}", "--budget-tokens", 1)
        assert (spent.status, spent.counts["unfinished"], Path("s.jsonl").exists()) == (3, 3, False)
        assert shard(cli, "--check", f"openai:m@{server.url}").counts["kept"] == 3
    assert len(server.requests) == 6


def test_decoys_whose_answer_no_rule_can_tell_wait_for_a_model(cli):
    alone = shard(cli, "--decoys")
    assert alone.counts["decoys"] == {"revise": 0, "retract": 3, "model_labelled": 0}
    assert "No rule can tell" in alone.err

    def stale(body):  # Hears nothing that is taken back.
        return add_up([each["content"] for each in body["messages"][:-1] if each["role"] == "user"])

    with chat_server(lambda body: "1" if "3 cats" in last(body) else solves(body)) as server:
        labelled = shard(cli, "--decoys", "--check", f"openai:m@{server.url}")
    assert labelled.counts["decoys"]["retract"] == 3
    assert labelled.counts["decoys"]["revise"] == labelled.counts["decoys"]["model_labelled"] == 2
    with chat_server(stale) as server:
        protocols = ["--protocol", "revise", "--protocol", "retract"]
        model = f"openai:m@{server.url}"
        played = cli("eval", "s.jsonl", "--model", model, "--out", "r.db", *protocols, "--json")
    assert [arm["metrics"]["stale_rate"] for arm in json.loads(played.out)["arms"]] == [1, 1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["t.csv", "--out", "s.csv"], "Try s.jsonl"),
        (["t.csv", "--out", "."], "is a folder"),
        (["own.jsonl", "--out", "./own.jsonl"], "also an input"),
        (["lost-in-conversation:path=own.jsonl", "--out", "own.jsonl"], "also an input"),
        (["none.csv", "--out", "s.jsonl"], "no such file"),
        (["t.csv", "--out", "s.jsonl", "--repeats", "0"], "repeats cannot be 0"),
        (["own.jsonl", "--out", "s.jsonl", "--check", "py:app.py:chat"], "--trust"),
    ],
)
def test_bad_input_is_refused_before_any_work(cli, tmp_path, arguments, cause):
    Path("own.jsonl").write_text('{"prompt": "A. B?", "scorer": "py:app.py:grade"}', "utf-8")
    result = cli("data", "shard", *arguments)
    assert (result.status, cause in result.err) == (2, True), result.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["own.jsonl", "t.csv"]


@pytest.mark.parametrize("by_model", [False, True])
def test_attachments_keep_their_place(cli, by_model):
    shards = ["Ann has 2 cats.", "She has 20 fish.", "How many pets?"]
    records = [
        {"id": "opening", "prompt": " ".join(shards), "attachments": [[image()], [], []]},
        {"id": "later", "shards": shards, "attachments": [[], [image()], []]},
    ]
    Path("t.json").write_text(json.dumps(records), "utf-8")
    writer = 'def write(messages): return "- how many pets?\\n- Ann: 2 and 20"'
    Path("w.py").write_text(writer, "utf-8")
    shard(cli, *["--model", "py:w.py:write"] * by_model, source="t.json")
    opening, *later = read_tasks(Path("s.jsonl"))
    assert opening.shards[0].lower() == "how many pets?"
    assert opening.attachments == ((image(),), *[()] * (1 if by_model else 2))
    assert later == ([] if by_model else read_tasks(Path("t.json"))[1:])
