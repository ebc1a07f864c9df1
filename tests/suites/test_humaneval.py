import asyncio

import pytest

import manyturn as mt
from manyturn.runs.taskset import load_tasks
from support.fakes import FakeModel
from support.sandboxing import bubblewrap  # noqa: F401
from support.suites import arm_of, rows_of, write_rows

pytestmark = pytest.mark.usefixtures("bubblewrap")


async def test_a_body_or_a_whole_function_is_joined_to_the_stub(shared_data, tmp_path):
    # Its stub has an import and a second function, which both the solution and the tests call.
    row = rows_of(shared_data / "humaneval/HumanEval.jsonl")[32]
    body = row["canonical_solution"]
    whole = f"def find_zero(xs):\n{body}"
    replies = {
        body: True,
        body.strip(): True,
        f"The body is:\n```python\n{body}```": True,
        f"Sure!\n```python\nfrom __future__ import annotations\n{whole}```\nDone.": True,
        "    return 0.0": False,
        "I cannot do that.": False,
    }
    found = load_tasks(f"humaneval:path={write_rows(tmp_path / 'HumanEval.jsonl', [row])}")
    (task,) = found.by_version.values()
    scores = await asyncio.gather(
        *(found.scorer.score(task, [mt.Message("assistant", each)], None) for each in replies)
    )
    assert [score.passed for score in scores] == list(replies.values())
    assert scores[-1].extracted is None


async def test_repeats_give_pass_at_k_in_one_arm(tmp_path):
    row = {
        "task_id": "HumanEval/121",
        "prompt": 'def solution(x):\n    """Twice x."""\n',
        "entry_point": "solution",
        "test": "def check(candidate):\n    assert candidate(3) == 6",
    }
    write_rows(tmp_path / "HumanEval.jsonl", [row])
    model = FakeModel("return 2 * x", "No.")
    arm = await arm_of(f"humaneval:path={tmp_path}", model, tmp_path, repeats=3)
    assert arm["protocol"] == "full"
    assert arm["pass_at_k"] == pytest.approx({"1": 1 / 3, "2": 2 / 3, "3": 1})
