import json

import pytest

import manyturn as mt
from manyturn.runs.taskset import load_tasks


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
