from types import SimpleNamespace

import pytest

import manyturn as mt
from manyturn.context.resources import Resources
from manyturn.core import registry
from manyturn.envs.toolset import Toolset
from manyturn.runs.named_models import NamedModel
from manyturn.runs.taskset import load_tasks
from manyturn.training.recipe import HeldOut, Recipe
from manyturn.training.watching.heldout import HeldOutRuns
from support.fakes import FakeModel, forgets, remembers, sum_tasks


def only_in_conversation(messages):
    return remembers(messages) if len(messages) > 1 else "I forget."


@pytest.fixture
def loaded(monkeypatch):
    """Stands in for `hf:` with a model that learns conversations and forgets single messages."""
    models = []

    def hf(target, /, *, device="auto", dtype="auto"):
        model = FakeModel(forgets if target == "start" else only_in_conversation, identity=target)
        model.device, model.dtype, model.closed = device, dtype, False

        async def close():
            model.closed = True

        model.close = close
        models.append(model)
        return model

    monkeypatch.setitem(registry._registered["models"], "hf", hf)
    return models


def runs_in(folder, tasks=None, *, model="start", visible=False, **settings):
    cast = SimpleNamespace(
        held_out=load_tasks(tasks or sum_tasks(20)),
        held_out_protocols=["full", "sharded"],
        user=None,
        tools=Toolset(),
        resources=Resources(),
    )
    recipe = Recipe(model=model, tasks="t", **settings)
    return HeldOutRuns(recipe, cast, SimpleNamespace(path=folder), "bfloat16", visible=visible)


async def test_the_report_pairs_after_with_before_and_shows_forgetting(tmp_path, loaded):
    runs = runs_in(tmp_path)
    await runs.before()
    report = mt.open_run(await runs.after()).report()
    arms = [(arm["model"], arm["protocol"]) for arm in report.to_dict()["arms"]]
    assert [(arms[c["a"]], arms[c["b"]], c["delta"]) for c in report.to_dict()["contrasts"]] == [
        (("before", "full"), ("after", "full"), -1),
        (("before", "sharded"), ("after", "sharded"), 1),
    ]
    gain, loss = " ".join(repr(report).partition("\n\n")[0].split()).split(" In one message ")
    assert gain.startswith("Under sharded, the model gained 100.0 points (95% interval ")
    assert loss.startswith("(full), the model lost 100.0 points (95% interval ")
    assert loss.endswith("0.0 after training against 100.0 before, on 20 tasks.")


async def test_both_models_get_the_recipes_settings_and_are_closed(tmp_path, loaded):
    folder = tmp_path / "a,b]"
    runs = runs_in(
        folder,
        model="hf:start,device=cpu",
        context="window:turns=1",
        max_tokens=9,
        held_out=HeldOut(repeats=2, temperature=0.5),
    )
    await runs.before()
    arms = mt.open_run(await runs.after()).report().to_dict()["arms"]
    assert [(m.identity, m.device, m.closed) for m in loaded] == [
        ("start", "cpu", True),
        (str(folder), "cpu", True),
    ]
    assert [m.dtype for m in loaded] == ["bfloat16"] * 2  # Whatever the dtype of their files.
    assert {(arm["episodes"], arm["context"]) for arm in arms} == {(40, "window:turns=1")}
    assert {(o.temperature, o.max_tokens) for m in loaded for _, o in m.requests} == {(0.5, 9)}


async def test_a_model_that_was_measured_is_not_asked_again(tmp_path, loaded, capsys):
    await runs_in(tmp_path).before()
    assert capsys.readouterr() == ("", "")
    await runs_in(tmp_path, visible=True).before()
    assert [bool(model.requests) for model in loaded] == [True, False]
    assert "before training, on 20 held-out tasks" in capsys.readouterr().err


async def test_scores_along_the_way_are_those_of_the_step_and_never_of_errors(tmp_path, capsys):
    def fails_in_conversation(messages):
        return mt.ModelError("down") if len(messages) > 1 else remembers(messages)

    runs = runs_in(tmp_path, sum_tasks(3), visible=True)
    found = [
        await runs.along(NamedModel(f"step {step}", FakeModel(response), str(step)))
        for step, response in enumerate([forgets, remembers, fails_in_conversation])
    ]
    assert found == [
        {"held_out/full": 1, "held_out/sharded": 0},
        {"held_out/full": 1, "held_out/sharded": 1},
        {"held_out/full": 1},
    ]
    assert [path.name for path in tmp_path.glob("*.db")] == ["held-out-steps.db"]
    assert capsys.readouterr() == ("", "")


async def test_a_fault_of_the_plan_is_warned_of_once(tmp_path, loaded, caplog):
    runs = runs_in(tmp_path, [{"prompt": "Say 2.", "answer": "2"}])
    await runs.before()
    await runs.after()
    assert sum("one shard" in message for message in caplog.messages) == 1
