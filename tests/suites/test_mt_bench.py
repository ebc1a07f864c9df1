from collections import Counter

import pytest

import manyturn as mt
from manyturn.models.local import CHOICES_FIELD
from manyturn.suites.mt_bench import mt_bench
from support.fakes import FakeModel, play
from support.suites import arm_of, rows_of, stand_in, tasks_of, verdicts, write_rows


@pytest.fixture
def tasks(shared_data):
    found = mt_bench(path=str(shared_data / "mt_bench/question.jsonl"), judge="stand-in")
    return {task.id: task for task in found}


def test_only_three_categories_have_a_reference(tasks):
    assert set(Counter(task.meta["category"] for task in tasks.values()).values()) == {8}
    having = Counter(task.meta["category"] for task in tasks.values() if task.turns[1].answer)
    assert (len(tasks), having) == (64, {"math": 8, "reasoning": 8, "coding": 8})


async def test_the_judge_gets_the_makers_own_prompts(tasks, shared_data, monkeypatch):
    folder = shared_data / "mt_bench"
    prompts = {row["name"]: row for row in rows_of(folder / "judge_prompts.jsonl")}
    references = rows_of(folder / "reference_answer/gpt-4.jsonl")[0]["choices"][0]["turns"]
    judge = stand_in(monkeypatch, "Rating: [[7]]")
    for name, task in (("single-v1", tasks["81"]), ("single-math-v1", tasks["101"])):
        model = FakeModel("One {answer_2}.", "Two.")
        await play("script", task, model)
        assert model.requests[1][0][1].text == "One {answer_2}."
        first, second = (turn.user for turn in task.turns)
        fields = {"question": first, "question_1": first, "question_2": second}
        fields |= {"answer": "One {answer_2}.", "answer_1": "One {answer_2}.", "answer_2": "Two."}
        fields |= {"ref_answer_1": references[0], "ref_answer_2": references[1]}
        wanted = prompts[name], prompts[f"{name}-multi-turn"]
        for (messages, options), prompt in zip(judge.requests[-2:], wanted, strict=True):
            filled = prompt["prompt_template"].format(**fields)
            assert [message.text for message in messages] == [prompt["system_prompt"], filled]
            assert (options.temperature, options.purpose) == (0, "judge")


async def test_the_report_rates_by_turn_and_a_resume_asks_nothing(
    shared_data, monkeypatch, tmp_path
):
    judge = stand_in(monkeypatch, "<think>[[1]]</think>Not [[2]], but: [[9]]", "[[5.5]]")
    spec = f"mt-bench:path={shared_data}/mt_bench,judge=[stand-in]"
    for _ in range(2):
        arm = await arm_of(spec, FakeModel("Aloha."), tmp_path, limit=1)
    wanted = {"rating": 7.25, "rating_turn_1": 9, "rating_turn_2": 5.5, "rating_writing": 7.25}
    assert arm["metrics"].items() >= wanted.items()
    assert (arm["score"], len(judge.requests)) == (pytest.approx(6.25 / 9), 2)
    (episode,) = mt.open_run(tmp_path / "run.db").episodes()
    assert [call.purpose for call in episode.calls()] == ["policy", "judge"] * 2


@pytest.mark.parametrize(
    "response", ["Looks fine to me", "", "[[11]]", lambda messages: messages[-1].text[-120:]]
)
async def test_an_unreadable_or_quoted_rating_is_an_error(tasks, monkeypatch, response):
    judge = stand_in(monkeypatch, response)
    episode = await play("script", tasks["81"], FakeModel("Rating: [[10]]"))
    assert (episode.status, episode.score, len(judge.requests)) == ("error", None, 3)
    assert "no rating" in episode.ending.reason


async def test_a_local_judge_gives_its_expected_rating(tasks, monkeypatch):
    chances = {CHOICES_FIELD: {"2": 0.25, "10": 0.75}}
    stand_in(monkeypatch, mt.Message("assistant", "", extra=chances)).weighs_choices = True
    assert (await play("script", tasks["81"], FakeModel("Hi."))).score.metrics["rating"] == 8


async def test_questions_alone_are_judged_by_our_rubric(tmp_path, monkeypatch, caplog):
    row = {"question_id": 1, "category": "math", "turns": ["1+1?", "+1?"], "reference": ["2", "3"]}
    file = write_rows(tmp_path / "a/b/question.jsonl", [row])
    stand_in(monkeypatch, verdicts(lambda prompt: 10 if '\n"3"\n' in prompt else 1))
    (task,) = tasks_of(f"mt-bench:path={file},judge=stand-in")
    assert (await play("script", task, FakeModel("Hm."))).score.extracted == [1, 10]
    assert "judge_prompts.jsonl is not beside" in caplog.text


@pytest.mark.parametrize(
    "spec",
    [
        "mt-bench:path={}/mt_bench",
        "mt-eval:path={}/mt_eval",
        "structflowbench:path={}/structflowbench",
        "mathchat:path={}/mathchat,kind=error-analysis",
    ],
)
def test_without_a_judge_the_remedy_is_named(shared_data, spec):
    with pytest.raises(mt.InputError, match=rf"{spec.partition(':')[0]}:judge=\["):
        tasks_of(spec.format(shared_data))


@pytest.mark.parametrize(("given", "sent"), [(None, {0.7, 0.0, 0.1}), (1, {1.0})])
async def test_each_category_has_its_temperature(tasks, monkeypatch, tmp_path, given, sent):
    stand_in(monkeypatch, "[[5]]")
    model = FakeModel("Hi.")
    await arm_of([tasks[key] for key in ("81", "101", "141")], model, tmp_path, temperature=given)
    assert {options.temperature for _, options in model.requests} == sent
