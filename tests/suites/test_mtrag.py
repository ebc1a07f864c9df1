from collections import Counter

import pytest

import manyturn as mt
from manyturn.runs.taskset import load_tasks
from manyturn.suites.mtrag import mtrag
from support.fakes import FakeModel, play
from support.suites import rows_of, stand_in, tasks_of, verdicts, write_rows


def question(label="ANSWERABLE", said=("user",), **more):
    return {
        "task_id": "c<::>1",
        "input": [{"speaker": who, "text": who} for who in said],
        "targets": [{"speaker": "agent", "text": "In May."}],
        "answerability": [label],
    } | more


async def test_a_task_is_one_call_on_gold_history_and_passages(shared_data):
    tasks = mtrag(path=str(shared_data / "mtrag"))
    labels = Counter(task.meta["answerability"] for task in tasks)
    assert labels == {"answerable": 24, "underspecified": 10, "partial": 9, "unanswerable": 7}
    for task, row in zip(
        tasks, rows_of(shared_data / "mtrag/mtragun_reference.jsonl"), strict=True
    ):
        episode = await play("script", task, model := FakeModel(row["targets"][0]["text"]))
        (((system, *sent), _),) = model.requests
        assert [(message.role, message.text) for message in sent] == [
            (each["speaker"].replace("agent", "assistant"), each["text"].strip())
            for each in row["input"]
        ]
        assert all(each["text"].strip() in system.text for each in row["contexts"])
        assert episode.score.value == 1


async def test_every_recorded_rouge_l_is_reproduced(shared_data):
    found = load_tasks(f"mtrag:path={shared_data}/mtrag,kind=rated")
    tasks = {task.id: task for task in found.by_version.values()}
    rated = rows_of(shared_data / "mtrag/reference_subset_with_human_evaluations.json")
    clusters = {task.cluster for task in tasks.values()}
    assert (len(clusters), len(tasks), len(rated["evaluations"])) == (10, 78, 234)
    assert any(rated["documents"][0]["text"].strip() in task.system for task in tasks.values())
    for each in rated["evaluations"]:
        (check,) = tasks[each["task_id"]].checks()
        score = await found.scorer.score(
            check, [mt.Message("assistant", each["model_response"])], None
        )
        assert score.value == pytest.approx(each["annotations"]["RougeL"]["system"]["value"])


@pytest.mark.parametrize(
    ("label", "yes", "value", "faithfulness", "calls"),
    [
        ("ANSWERABLE", "no", 0.7, 2 / 3, 3),
        ("PARTIAL", "yes", 0, 0, 1),
        ("UNANSWERABLE", "yes", 1, 1, 1),
        ("UNANSWERABLE", "no", 0, 0, 1),
        ("CONVERSATIONAL", "yes", 1, 1, 1),
        ("UNDERSPECIFIED", "yes", 1, 1, 1),
    ],
)
async def test_declining_is_right_only_where_there_is_no_answer(
    tmp_path, monkeypatch, label, yes, value, faithfulness, calls
):
    judge = stand_in(monkeypatch, *(verdicts(lambda _, said=said: said) for said in (yes, 7, 3)))
    file = write_rows(tmp_path / "x.jsonl", [question(label)])
    (task,) = tasks_of(f"mtrag:path={file},judge=stand-in")
    score = (await play("script", task, FakeModel("Well."))).score
    assert (score.value, score.metrics["faithfulness"]) == pytest.approx((value, faithfulness))
    assert len(judge.requests) == calls
    assert ("exactly what they mean" in judge.requests[0][0][0].text) == (label == "UNDERSPECIFIED")


def test_uneven_histories_are_evened_or_refused(tmp_path):
    def read(**changes):
        return mtrag(path=str(write_rows(tmp_path / "x.jsonl", [question(**changes)])))[0]

    turns = read(said=("Agent", "user", "user")).turns
    assert [(turn.user, turn.assistant) for turn in turns] == [("…", "Agent"), ("user\nuser", None)]
    with pytest.raises(mt.InputError, match="does not end with the user"):
        read(said=("user", "agent"))
    with pytest.raises(mt.InputError, match=r"passage d1 .* has no text"):
        read(contexts=[{"document_id": "d1"}])
