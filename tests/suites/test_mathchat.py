from collections import Counter

import pytest

import manyturn as mt
from manyturn.suites.mathchat import mathchat
from support.fakes import FakeModel, play
from support.suites import arm_of, rows_of, stand_in, verdicts, write_rows

ROW = {"question": "2 and 2?", "answer": "#### 4"}


def test_follow_ups_are_read_with_or_without_their_marks(shared_data, caplog):
    file = shared_data / "mathchat/follow_up.jsonl"
    tasks, rows = mathchat(path=str(file)), rows_of(file)
    assert Counter(len(task.turns) for task in tasks) == {3: 200}
    marks = [row["followup"].count("\\ANSWER{") for row in rows]
    assert Counter(marks) == {2: 188, 0: 11, 6: 1}
    assert [turn.answer for turn in tasks[marks.index(6)].turns[1:]] == ["55", "8"]
    assert all(t.checked for task, n in zip(tasks, marks, strict=True) if not n for t in task.turns)
    assert [turn.answer for turn in tasks[0].turns] == ["18", "14", "14"]  # The last is wrong.
    assert "skipping 9 checks whose gold answer is not one number" in caplog.text


@pytest.mark.parametrize(
    ("gold", "reply", "rewarded"),
    [
        (r"\ANSWER{170 \text{ miles}}", "170", True),
        (r"\ANSWER{\$1,200}", "1200 dollars", True),
        (r"\ANSWER{126.67 minutes}", "126.667", True),
        (r"\ANSWER{126.67 minutes}", "126.6", False),
        (r"\ANSWER{62.5\%}", "62.5%", True),
        (r"\ANSWER{\frac{2}{3}}", "2/3", True),
        (r"It is 3. The answer is \(\boxed{-6}\).", "-6", True),
        (r"\ANSWER{3 hours and 20 minutes}", "3", None),
        (r"\ANSWER{7x7}", "7", None),
        (r"\ANSWER{25\pi}", "25", None),
        (r"\ANSWER{2^{10}}", "2", None),
        (r"\ANSWER{40 m^2}", "40", True),
        ("Nobody knows.", "0", None),
    ],
)
async def test_a_gold_is_checked_if_it_is_one_number(tmp_path, gold, reply, rewarded):
    row = ROW | {"followup": f"A: In the USA: more?\nB: {gold}\n\nA: And? B: \\ANSWER{{1}}"}
    (task,) = mathchat(path=str(write_rows(tmp_path / "x.jsonl", [row])))
    assert task.turns[1].user == "In the USA: more?"
    metrics = (await play("script", task, FakeModel("4", reply, "2"))).score.metrics
    assert (metrics["turn_1"], metrics.get("turn_2"), metrics["turn_3"]) == (1, rewarded, 0)


async def test_the_report_gives_each_round(shared_data, tmp_path):
    model = FakeModel("18", "14", "7")
    arm = await arm_of(f"mathchat:path={shared_data}/mathchat", model, tmp_path, limit=1)
    assert arm["metrics"] == {"turn_1": 1, "turn_2": 1, "turn_3": 0, "all_checks_passed": 0}
    assert [message.text for message in model.requests[2][0][1::2]] == ["18", "14"]
    assert model.requests[0][0][0].text.startswith("Solve this problem: Janet")


@pytest.mark.parametrize(
    ("name", "kind", "count", "value"),
    [
        ("error_correction", "error-correction", 100, 1),
        ("error_analysis", "error-analysis", 91, 0.75),
        ("P2P_Generation", "problem-generation", 50, 0.75),
    ],
)
async def test_the_other_kinds_are_one_call_after_written_history(
    shared_data, monkeypatch, tmp_path, name, kind, count, value
):
    stand_in(monkeypatch, verdicts(lambda prompt: 4))
    file = shared_data / f"mathchat/{name}.jsonl"
    tasks = mathchat(path=str(file.parent), kind=kind, judge="stand-in")
    renamed = write_rows(tmp_path / "x.jsonl", rows_of(file)[:1])
    assert mathchat(path=str(renamed), judge="stand-in") == tasks[:1]
    episode = await play("script", tasks[0], FakeModel("It is 18."))
    assert (len(tasks), len(episode.turns), episode.score.value) == (count, 1, value)
    with pytest.raises(mt.InputError, match="no `followup`"):
        mathchat(path=str(renamed), kind="follow-up")
