import json

import pytest

from manyturn.suites.structflowbench import structflowbench
from support.fakes import FakeModel, play
from support.suites import arm_of, rows_of, stand_in, verdicts, write_rows


def test_each_turn_is_a_task_in_its_dialogues_cluster(shared_data):
    tasks = structflowbench(path=str(shared_data / "structflowbench"))
    constraints = sum(len(task.meta["checklist"]) for task in tasks)
    assert (len({task.cluster for task in tasks}), len(tasks), constraints) == (52, 217, 588)
    assert tasks[0].meta["category"] == "Fact-based Q&A"


@pytest.mark.parametrize(
    ("model", "figures"),
    [
        ("gpt4o", (0.9526, 0.8940, 0.9400, 564 / 588)),
        ("mistral_7b_instruct_v0_3", (0.7419, 0.5438, 0.7368, 441 / 588)),
    ],
)
async def test_recorded_verdicts_give_the_published_figures(
    shared_data, monkeypatch, tmp_path, model, figures
):
    file = shared_data / f"structflowbench/{model}_evaluate.json"
    turns = [turn for dialogue in rows_of(file) for turn in dialogue["whole_conv"]]
    spec = f"structflowbench:path={file},judge=stand-in"
    numbers = {
        task.turns[0].user.strip(): n for n, task in enumerate(structflowbench(path=str(file)))
    }

    def recorded(prompt):
        *_, reply, _, _, item, _, _ = prompt.split("\n")
        turn = turns[int(json.loads(reply).removeprefix("Assistant: "))]
        items = [each["content"].strip() for each in turn["constraints"]]
        return turn["judge result"][items.index(item)]["judgement"]

    stand_in(monkeypatch, verdicts(recorded))
    arm = await arm_of(spec, FakeModel(lambda sent: str(numbers[sent[0].text])), tmp_path)
    found = [arm["metrics"][name] for name in ("csr", "isr", "wcsr", "drfr")]
    assert (arm["errors"], arm["score"]) == (0, pytest.approx(found[0]))
    assert found == pytest.approx(figures, abs=5e-5)


async def test_gold_history_is_one_message_or_a_chat(tmp_path, monkeypatch, caplog):
    stand_in(monkeypatch, verdicts(lambda prompt: "yes"))
    conv = [
        {"user prompt": "Hi", "assistant answer": "Hello", "constraints": []},
        {
            "user prompt": "Again",
            "assistant answer": "",
            "constraints": [{"type": "recall", "content": "Is it?"}],
        },
    ]
    path = str(write_rows(tmp_path / "x.jsonl", [{"conv_task": "mix", "whole_conv": conv}]))
    sent = {"flat": ["user:Hi\nassistant:Hello\nuser:Again"], "chat": ["Hi", "Hello", "Again"]}
    for history, texts in sent.items():
        (task,) = structflowbench(path=path, judge="stand-in", history=history)
        episode = await play("script", task, model := FakeModel("Hello"))
        assert [[message.text for message in each] for each, _ in model.requests] == [texts]
        assert episode.score.metrics["wcsr_mix"] == 1
    assert "skipping 1 with no constraint" in caplog.text


async def test_a_type_that_the_makers_do_not_weigh_is_left_out_of_wcsr(tmp_path, monkeypatch):
    stand_in(monkeypatch, verdicts(lambda prompt: "yes" if "Met?" in prompt else "no"))
    types = {"recall": "Met?", "Style Constraint": "Unmet?", "Revision Constraint": "Unmet?"}
    constraints = [{"type": kind, "content": text} for kind, text in types.items()]
    conv = [{"user prompt": "Hi", "assistant answer": "", "constraints": constraints}]
    path = str(write_rows(tmp_path / "x.jsonl", [{"conv_task": "mix", "whole_conv": conv}]))
    episode = await play("script", *structflowbench(path=path, judge="stand-in"), FakeModel("Yo"))
    metrics = episode.score.metrics
    assert (metrics["csr"], metrics["wcsr"]) == pytest.approx((1 / 3, 2 / 3))
