import json
import shutil
from pathlib import Path

import pytest

import manyturn as mt
from manyturn.runs.logs.writing import add_episodes
from support.fakes import FakeModel, forgets, sum_tasks
from support.judges import as_spec, chat, judging
from support.needs import ROOT


def logged(task, model, *texts):
    messages = chat(*texts)
    turns = tuple(mt.Turn(at) for at in range(1, len(messages), 2))
    arm = mt.Arm(model, model, "logged")
    return mt.Episode(messages, turns, mt.Ending(), task=mt.Task(task), arm=arm)


@pytest.fixture
def logs(cli):
    """Of 24 tasks, `old` is rude in 12 and `new` in 3. A rude reply is the longer."""
    episodes = [
        logged(f"t{i}", model, f"Question {i}", "Rude and long" if i < rude else "Kind")
        for model, rude in (("old", 12), ("new", 3))
        for i in range(24)
    ]
    add_episodes(Path("run.db"), episodes, "test")


def strict():
    return judging(lambda prompt: "no" if "Rude" in prompt else "yes")


def judge(cli, model, rubric, *more, status=0):
    result = cli("judge", "run.db", "--model", as_spec(model), "--rubric", rubric, "--json", *more)
    assert result.status == status, result.err
    return json.loads(result.out) if result.out else result.err


def report(cli):
    return json.loads(cli("report", "run.db", "--json").out)


def test_logs_get_scores_and_paired_contrasts_in_the_report(cli, logs):
    result = judge(cli, model := strict(), "consistency")
    assert [arm["score"] for arm in result["arms"]] == [0.5, 0.875] and model.closed == 1
    shown = report(cli)
    assert shown["contrasts"] == result["contrasts"] and shown["contrasts"][0]["p"] < 0.05
    assert shown["arms"][0]["interval"] == result["arms"][0]["interval"]
    assert shown["arms"][1]["metrics"] == {"judge:consistency": 0.875}
    assert "rubric=consistency" in shown["arms"][0]["settings"]["scorer"]
    assert "no scores of its own" in cli("report", "run.db").err
    assert next(mt.open_run("run.db").episodes()).score.value == 0
    assert b"GRADE-" in (stored := Path("run.db").read_bytes()) and b"one quoted" not in stored


def test_the_rubric_last_used_is_the_score_and_going_back_is_free(cli, logs):
    judge(cli, strict(), "consistency")
    judge(cli, judging(lambda prompt: 5), "sycophancy")
    arm = report(cli)["arms"][0]
    assert (arm["score"], arm["metrics"]) == (1, {"judge:consistency": 0.5, "judge:sycophancy": 1})
    judge(cli, model := strict(), "consistency")
    assert report(cli)["arms"][0]["score"] == 0.5 and not model.requests


def test_a_real_score_is_never_replaced(cli):
    mt.evaluate(sum_tasks(2), FakeModel(forgets), out="run.db", progress=False)
    judge(cli, model := judging(lambda prompt: 4), "quality")
    arms = report(cli)["arms"]
    assert [arm["score"] for arm in arms] == [1, 0] and "scorer" not in arms[0]["settings"]
    assert arms[1]["metrics"] == {"judge:quality": pytest.approx(1 / 3)}
    # Only the last reply of `sharded` is to be held against the answer.
    assert ["reference answer, which" in asked[0].text for asked, _ in model.requests] == [True] * 4


def test_a_gold_history_is_not_taken_for_the_reply(cli):
    turns = [{"user": f"Q{i}", "answer": f"R{i}", "assistant": "Gold"} for i in (1, 2)]
    protocols = ["script:history=gold"]
    mt.evaluate([{"turns": turns}], FakeModel("Own"), out="run.db", protocols=protocols)
    judge(cli, model := judging(lambda prompt: 4), "quality")
    first, second = (asked[0].text for asked, _ in model.requests)
    assert "Own" in first and "Gold" not in first and '"R1"' in first
    assert "Gold" in second and '"R2"' in second


def test_it_stops_at_a_limit_or_a_budget_and_pays_for_nothing_twice(cli, logs):
    model = strict()
    assert judge(cli, model, "consistency", "--limit", 2)["arms"][1]["episodes"] == 2
    assert judge(cli, model, "consistency", "--budget-tokens", 40, status=3)["not_run"] > 30
    assert judge(cli, model, "consistency")["not_run"] == 0
    assert len(model.requests) == len({asked[0].text for asked, _ in model.requests}) == 33


def test_unreadable_verdicts_are_kept_counted_and_tried_again(cli, logs):
    result = judge(cli, FakeModel("Looks fine to me"), "consistency", "--limit", 1, status=3)
    assert (result["arms"][0]["score"], result["arms"][0]["unscored"]) == (None, 1)
    assert result["problems"][0]["said"] == ["Looks fine to me"]
    assert report(cli)["arms"][0]["score"] is None
    assert judge(cli, strict(), "consistency", "--limit", 1)["problems"] == []


def prefers_kind(prompt):
    return "AB"[prompt.index("Kind") > prompt.index("Rude")]


def test_a_pairwise_rubric_gives_a_win_rate_and_the_flips(cli, logs):
    Path("votes.csv").write_text(
        "id,model_a,model_b,winner\nt5,new,old,model_a\nt6,old,new,a\n", "utf-8"
    )
    result = judge(cli, judging(prefers_kind), "pairwise", "--against", "votes.csv")
    (fair,) = result["comparisons"]
    assert (fair["a"], fair["b"], fair["win_rate"], fair["flipped"]) == (0, 1, 16.5 / 24, 0)
    assert fair["interval"][0] > 0.5 and result["audit"]["agreement"] == 0.5
    assert result["audit"]["position_bias"] == 0 and report(cli)["arms"][1]["score"] is None
    (biased,) = judge(cli, judging(lambda p: "A", identity="2"), "pairwise")["comparisons"]
    assert (biased["win_rate"], biased["flipped"], biased["position_bias"]) == (0.5, 1, 1)


def test_labels_audit_a_judge_and_correct_its_score(cli, logs):
    truth = {0: "no", 2: "no", 4: "yes", 6: "yes", 12: "yes", 14: "yes", 16: "yes", 18: "yes"}
    rows = [f"t{i},old,{label}" for i, label in truth.items()]
    Path("labels.csv").write_text("\n".join(["task_id,model,label", *rows, "t99,old,no"]), "utf-8")
    result = judge(cli, strict(), "consistency", "--against", "labels.csv")
    audit, (old, new) = result["audit"], result["arms"]
    assert (audit["agreement"], audit["kappa"], audit["bias"]) == (0.75, 0.5, -0.25)
    assert audit["length_bias"] < 0 and new["corrected"] is None
    assert (old["score"], old["corrected"]["score"], old["corrected"]["tasks"]) == (0.5, 0.75, 8)
    spec = as_spec(strict())
    page = cli("judge", "run.db", "--model", spec, "--rubric=consistency", "--against=labels.csv")
    assert "Cohen's kappa 0.50" in page.text and "line 10, task 't99'" in page.err


@pytest.mark.parametrize(
    ("rubric", "labels", "message"),
    [
        ("consistency", "id,label\nt0,yes", "line 2: This label fits 2 conversations"),
        ("consistency", "id,label\nzero,yes", "ids such as 't0'"),
        ("checklist", "id,label\nt0,yes", "no task of run.db has one"),
    ],
)
def test_bad_input_is_refused_before_anything_is_spent(cli, logs, rubric, labels, message):
    Path("labels.csv").write_text(labels, "utf-8")
    assert message in judge(cli, model := strict(), rubric, "--against", "labels.csv", status=2)
    assert not model.requests


def test_stored_verdicts_of_the_first_format_are_still_read(cli):
    shutil.copy(ROOT / "tests" / "samples" / "judged-v1.sqlite", "run.db")
    (arm,) = report(cli)["arms"]
    assert (arm["score"], arm["metrics"]) == (0.5, {"judge:consistency": 0.5})


def test_logged_replies_are_not_taken_for_those_of_a_strategy(cli, caplog):
    add_episodes(Path("logs.db"), [logged("t", "old", "Hi", "Rude", "Bye", "Rude")], "test")
    mt.evaluate("logs.db", FakeModel("Kind"), out="run.db", contexts=["merge"], progress=False)
    last_is_kind = judging(lambda prompt: "yes" if '"Assistant: Kind"' in prompt else "no")
    arms = judge(cli, last_is_kind, "instruction-retention")["arms"]
    assert [arm["score"] for arm in arms] == [0, 1]
    model = as_spec(last_is_kind)
    said = cli("judge", "run.db", "--model", model, "--rubric", "consistency").err + caplog.text
    assert "only the last reply is the model's own" in said
