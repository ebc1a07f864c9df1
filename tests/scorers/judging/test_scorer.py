import itertools
import json
from pathlib import Path

import pytest

import manyturn as mt
from support.fakes import FakeModel
from support.judges import as_spec, judging

TASKS = [{"id": f"t{i}", "prompt": f"Greet guest {i}."} for i in range(3)]


def evaluate(tmp_path, judge, rubric="quality", tasks=TASKS, policy=None, **settings):
    scorer = rubric and f"judge:model=[{as_spec(judge)}],rubric={rubric}"
    settings = {"protocols": ["full"], "scorer": scorer, "progress": False} | settings
    return mt.evaluate(tasks, policy or FakeModel("Hello"), out=tmp_path / "run.db", **settings)


def figures(run):
    return run.report().to_dict()["arms"][0]


def test_its_calls_are_recorded_counted_and_paid_for_once(tmp_path):
    judge = judging(lambda prompt: 7)
    arm = figures(run := evaluate(tmp_path, judge))
    assert arm["score"] == pytest.approx(6 / 9) and arm["metrics"]["rating"] == 7
    assert [call.purpose for call in next(run.episodes()).calls()] == ["policy", "judge"]
    assert (arm["prompt_tokens"], arm["metrics"]["assistant_prompt_tokens"]) == (60, 10)
    assert (len(judge.requests), judge.closed) == (3, 1)
    assert figures(evaluate(tmp_path, judge, repeats=2))["episodes"] == 6
    assert len(judge.requests) == 3


def test_another_judge_or_rubric_grades_again_without_asking_the_policy(tmp_path):
    policy, rubric = FakeModel("Hello"), tmp_path / "r.txt"
    for identity, text, grade in [
        ("a", "Be kind.", 2),
        ("b", "Be kind.", 4),
        ("b", "Be brief.", 6),
    ]:
        rubric.write_text(text, "utf-8")
        judge = judging(lambda prompt, grade=grade: grade, identity=identity)
        assert figures(evaluate(tmp_path, judge, rubric, policy=policy))["score"] == pytest.approx(
            grade / 10
        )
    assert len(policy.requests) == 3


@pytest.mark.parametrize("broken", ["Looks fine to me", OSError("down")])
def test_a_broken_judge_gives_errors_and_no_zeros_and_is_tried_again(tmp_path, broken):
    run = evaluate(tmp_path, FakeModel(broken))
    assert (figures(run)["score"], figures(run)["errors"]) == (None, 3)
    kept = [call.reply.text for call in next(run.episodes()).calls() if call.purpose == "judge"]
    assert kept == ([broken] * 3 if isinstance(broken, str) else [])
    assert figures(evaluate(tmp_path, judging(lambda prompt: 10)))["score"] == 1


def test_its_calls_count_against_the_budget(tmp_path):
    with pytest.raises(mt.FatalError, match="budget"):
        evaluate(tmp_path, judge := judging(lambda prompt: 7), budget_tokens=50)
    assert len(judge.requests) == 2


def test_each_turn_of_a_script_has_its_own_checklist_and_calls(tmp_path):
    judge = judging(lambda prompt: "no" if "Funny?" in prompt else "yes")
    scorer = f"judge:model={as_spec(judge)},rubric=checklist"
    turns = [{"user": "Hi", "answer": ["Kind?"]}, {"user": "More", "answer": ["Brief?", "Funny?"]}]
    tasks = [{"turns": turns, "scorer": scorer}]
    (episode,) = evaluate(tmp_path, judge, None, tasks, protocols=[]).episodes()
    assert (episode.score.value, episode.score.extracted) == (0.75, [[True], [True, False]])
    assert [len(turn.calls) for turn in episode.turns] == [2, 3]


@pytest.mark.parametrize(
    ("scorer", "message"),
    [
        ("judge", "No model judges unless you name it"),
        ("judge:model=[openai:m@http://localhost:1/v1]", "--trust"),
        ("judge:model=[py:mine.py:judge]", "--trust"),
        ("judge:model=scripted-judge,rubric=pairwise", "compares two arms"),
        ("judge:model=scripted-judge,rubric=checklist", "takes its items from the task"),
    ],
)
def test_what_cannot_be_judged_is_refused_before_anything_is_spent(tmp_path, scorer, message):
    as_spec(model := FakeModel("Hello"))
    (path := tmp_path / "t.jsonl").write_text(json.dumps({"prompt": "Hi", "scorer": scorer}))
    with pytest.raises(mt.InputError, match=f"line 1.*{message}"):
        evaluate(tmp_path, model, None, path, model)
    assert not model.requests


def test_check_asks_a_fickle_judge_each_question_once_and_closes_it(cli):
    grades = itertools.cycle(range(1, 11))
    model = judging(lambda prompt: next(grades))
    task = {"prompt": "Say hello.", "scorer": f"judge:model={as_spec(model)}"}
    Path("tasks.jsonl").write_text(json.dumps(task), "utf-8")
    assert cli("check", "tasks.jsonl", "--protocol", "full").status == 0
    asked = [messages[0].text for messages, _ in model.requests]
    assert asked and len(set(asked)) == len(asked) and model.closed == 1
