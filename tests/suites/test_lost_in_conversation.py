import json
import re
from collections import Counter

import pytest

import manyturn as mt
from manyturn.runs.taskset import load_tasks
from support.fakes import FakeModel, play
from support.sandboxing import bubblewrap  # noqa: F401
from support.suites import tasks_of, write_rows


def test_the_published_math_records_are_read_whole(shared_data, caplog):
    path = shared_data / "lost_in_conversation" / "sharded_instructions.json"
    tasks = list(load_tasks(f"lost-in-conversation:path={path},kind=math").by_version.values())
    assert len(tasks) == 68
    assert sum(len(task.shards) for task in tasks) == 399
    assert sum(int(task.answer) for task in tasks) == 216_630
    assert "15 code, 11 actions" in caplog.text
    published = {each["task_id"]: each for each in json.loads(path.read_text("utf-8"))}
    for task in tasks:
        assert list(task.shards) == [each["shard"].strip() for each in published[task.id]["shards"]]


def test_another_file_is_refused_with_its_line(tmp_path):
    (tmp_path / "x.json").write_text('[\n{"task": "math", "task_id": "a"}]', "utf-8")
    with pytest.raises(mt.InputError, match=r"x.json, line 2.*question"):
        load_tasks(f"lost-in-conversation:path={tmp_path}/x.json")


def published(shared_data, kind):
    path = shared_data / "lost_in_conversation" / "sharded_instructions.json"
    found = load_tasks(f"lost-in-conversation:path={path},kind={kind}")
    return {task.id: task for task in found.by_version.values()}, found.scorer


async def grade(scorer, task, reply):
    return await scorer.score(task, [mt.Message("assistant", reply)], None)


@pytest.mark.usefixtures("bubblewrap")
async def test_canonical_code_passes_under_another_name(shared_data):
    tasks, scorer = published(shared_data, "code")
    assert (len(tasks), sum(len(task.shards) for task in tasks.values())) == (15, 84)
    assert sum(task.answer.count("\nassert ") for task in tasks.values()) == 93
    lines = (shared_data / "humaneval" / "HumanEval.jsonl").read_text("utf-8").splitlines()
    rows = {f"sharded-{row['task_id']}": row for row in map(json.loads, lines)}
    for task in tasks.values():
        row = rows[task.id]
        code = re.sub(
            rf"\b{row['entry_point']}\(", "mine(", row["prompt"] + row["canonical_solution"]
        )
        assert (await grade(scorer, task, code)).passed, task.id
    assert not (await grade(scorer, task, "def mine(x):\n    return x")).passed


@pytest.mark.usefixtures("bubblewrap")
@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ("```python\ndef f(x: List[int]):\n    return reduce(gcd, x) * math.floor(1.5)\n```", 1),
        ("def gcd(a, b):\n    return 0\ndef f(x):\n    return pow(2, 1, 3) + gcd(*x)", 1),
        ("def f(x):\n    return unknown(x)", 0),
    ],
    ids=["unimported", "own-and-built-in", "undefined"],
)
async def test_code_has_the_imports_that_the_original_gives_it(tmp_path, reply, value):
    row = {
        "task": "code",
        "task_id": "a",
        "prompt": "def common(x): ...",
        "public_test_cases": json.dumps([{"input": "[4, 6]", "output": "2"}]),
        "metadata": {"func_name": "common"},
        "shards": [{"shard_id": 1, "shard": "Find the divisor"}],
    }
    path = write_rows(tmp_path / "x.jsonl", [row])
    found = load_tasks(f"lost-in-conversation:path={path},kind=code")
    assert (await grade(found.scorer, *found.by_version.values(), reply)).value == value


async def test_actions_agree_with_the_recorded_verdicts(shared_data):
    tasks, scorer = published(shared_data, "actions")
    assert (len(tasks), sum(len(task.answer) for task in tasks.values())) == (11, 33)
    assert sum(len(task.shards) for task in tasks.values()) == 59
    log = shared_data / "lost_in_conversation/logs/snowball-stateful_actions_gpt-4o-mini.jsonl"
    verdicts = Counter()
    for row in map(json.loads, log.read_text("utf-8").strip().split("\n")):
        for entry in (each["content"] for each in row["trace"] if each["role"] == "log"):
            if entry["type"] == "answer-evaluation":
                score = await grade(scorer, tasks[row["task_id"]], entry["exact_answer"])
                verdicts[entry["score"], score.value] += 1
    assert verdicts == {(0, 0): 106, (1, 1): 2}


def test_the_other_kinds_of_the_full_file_are_counted(tmp_path, caplog):
    shards = [{"shard_id": 2, "shard": "It fell by 12. "}, {"shard_id": 1, "shard": "How cold?"}]
    rows = [
        {
            "task": "Math ",
            "task_id": "a",
            "question": "?",
            "answer": "#### -1,000",
            "shards": shards,
        },
        {"task": "code", "source": "lcb_easy", "private_test_cases": "eJw="},
        {"task": "code", "source": "lcb_medium"},
        {"task": "database", "source": None},
        *[{"task": "summary", "source": {"of": "news"}}] * 2,
    ]
    path = write_rows(tmp_path / "data/sharded_instructions_600.json", rows)
    (task,) = tasks_of(f"lost-in-conversation:path={tmp_path}")
    assert (task.shards, task.answer) == (("How cold?", "It fell by 12."), "-1000")
    assert "skipping 2 summary, 1 lcb_easy code, 1 lcb_medium code, 1 database" in caplog.text
    with pytest.raises(mt.InputError, match="no actions records, only database"):
        tasks_of(f"lost-in-conversation:path={path},kind=actions")


async def test_the_published_stop_scores_the_last_attempt(shared_data):
    task = published(shared_data, "math")[0]["sharded-GSM8K/201"]
    early = await play("sharded:stop=correct", task, FakeModel("Go on?", "It is $114,200.00."))
    assert (early.score.value, len(early.turns)) == (1, 2)
    late = await play("sharded:stop=correct", task, FakeModel("It is 7.", "Go on?"))
    assert (late.score.extracted, len(late.turns)) == ("7", len(task.shards))
