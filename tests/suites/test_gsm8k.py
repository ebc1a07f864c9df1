from collections import Counter

import pytest

import manyturn as mt
from manyturn.runs.taskset import load_tasks
from manyturn.suites.gsm8k import gsm8k
from support.suites import rows_of, write_rows


def test_the_golds_are_read_without_commas_or_calculator_notes(shared_data):
    tasks = gsm8k(path=str(shared_data / "gsm8k"))
    assert (len(tasks), sum(int(task.answer) for task in tasks)) == (400, 1_759_896)
    assert (tasks[201].id, tasks[201].answer) == ("GSM8K/201", "114200")
    train = gsm8k(path=str(shared_data / "gsm8k"), split="train")
    assert (len(train), train[0].id) == (1000, "GSM8K-train/0")


async def test_every_recorded_flag_is_reproduced(shared_data):
    path = shared_data / "gsm8k/example_model_solutions.jsonl"
    found, right = load_tasks(f"gsm8k:path={path}"), Counter()
    for task, row in zip(found.by_version.values(), rows_of(path), strict=True):
        for model in ("6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification"):
            reply = mt.Message("assistant", row[model]["solution"])
            passed = (await found.scorer.score(task, [reply], None)).passed
            assert passed == row[model]["is_correct"], (task.id, model)
            right[model] += passed
    assert list(right.values()) == [45, 75, 65, 110]


def test_a_gold_may_be_negative_but_must_be_there(tmp_path):
    rows = [{"question": "How cold?", "answer": "<<2-12=-10>>\n#### -10"}]
    assert gsm8k(path=str(write_rows(tmp_path / "a.jsonl", rows)))[0].answer == "-10"
    rows.append({"question": "How cold?", "answer": "It is 2 - 12."})
    with pytest.raises(mt.InputError, match=r"line 2.*#### and a number"):
        gsm8k(path=str(write_rows(tmp_path / "a.jsonl", rows)))
