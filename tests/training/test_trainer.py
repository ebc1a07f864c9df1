"""Whole jobs, on a tiny model."""

import json
import signal
import time

import pytest
import torch
from safetensors.torch import load_file

import manyturn as mt
from manyturn.training.recipe_file import catalogue
from support.fakes import start_cli
from support.needs import ROOT
from support.studying import UNREWARDED

# A random model answers nothing, so the score is the share of its reply that is in lower case.
PARTS = """
def lower_case(task, messages):
    text = messages[-1]["content"] or ""
    return sum("a" <= letter <= "z" for letter in text) / max(len(text), 4)

def last_turn_only(rewards):
    mean = sum(row[-1] for row in rewards) / len(rewards)
    return [[0.0] * (len(row) - 1) + [row[-1] - mean] for row in rewards]
"""


@pytest.fixture
def job(tiny, tmp_path):
    (tmp_path / "parts.py").write_text(PARTS, "utf-8")
    tasks = [{"shards": [f"{n}?", "b", "c"], "answer": "x"} for n in range(20)]
    (tmp_path / "tasks.json").write_text(json.dumps(tasks), "utf-8")
    return {
        "model": f"hf:{tiny.folder}",
        "tasks": str(tmp_path / "tasks.json"),
        "scorer": f"py:{tmp_path / 'parts.py'}:lower_case",
        "steps": 1,
        "tasks_per_step": 2,
        "max_tokens": 4,
        "optimiser.learning_rate": 0.01,
        "held_out.limit": 2,
    }


def train(recipe, out, settings):
    mt.train(recipe, out=out, settings=settings, progress=False)
    return figures(out)


def figures(out):
    return [json.loads(line) for line in (out / "metrics.jsonl").read_text("utf-8").splitlines()]


def weights(folder):
    return torch.cat([each.flatten() for each in load_file(f"{folder}/model.safetensors").values()])


SMALL = {
    "rebn": {"tasks_per_step": 32},
    "turn-ppo": {"tasks_per_step": 32},
    "refuel": {"tasks_per_step": 8},
    "state": {"context": "state:max_tokens=4"},
    "summary": {"context": "summary:tokens=4,max_tokens=4"},
}


@pytest.mark.parametrize("name", sorted({entry["name"] for entry in catalogue()} - {*UNREWARDED}))
def test_every_recipe_with_rewards_takes_a_real_optimiser_step(name, job, tiny, tmp_path):
    (step,) = train(name, out := tmp_path / "out", job | SMALL.get(name, {}))
    assert step["grad_norm"] > 0 and step["unscored"] == 0 and step["sampler_gap"] < 1e-4
    assert not torch.equal(weights(out), weights(tiny.folder))
    calls = [call for each in mt.open_run(out / "rollouts.db").episodes() for call in each.calls()]
    trained = {call.purpose for call in calls if call.tokens and call.tokens.advantages}
    assert trained == ({"policy", "helper"} if name in ("state", "summary") else {"policy"})


@pytest.mark.parametrize(
    "settings", [{}, {"lora.rank": 16, "lora.alpha": 128, "kl": 0.001}], ids=["full", "lora"]
)
def test_training_raises_the_held_out_score(settings, job, tmp_path):
    settings = job | settings | {"steps": 14, "held_out.limit": 4, "held_out.temperature": 1}
    settings |= {"protocols": "full", "tasks_per_step": 4, "held_out.repeats": 8}
    run = mt.train("grpo", out=tmp_path / "out", settings=settings, progress=False)
    (contrast,) = run.report().to_dict()["contrasts"]
    assert contrast["delta"] > 0.15


def test_a_credit_rule_is_one_function(job, tmp_path):
    rule = f"py:{tmp_path / 'parts.py'}:last_turn_only"
    train("grpo", out := tmp_path / "out", job | {"credit": rule})
    episodes = list(mt.open_run(out / "rollouts.db").episodes())
    mean = sum(each.score.value for each in episodes) / len(episodes)
    for episode in episodes:
        given = [turn.calls[0].tokens.advantages[0] for turn in episode.turns]
        assert given == pytest.approx([0, 0, episode.score.value - mean])


def test_a_killed_job_resumes_to_the_same_weights(job, tmp_path):
    settings = job | {"steps": 8, "save_every": 2, "tasks_per_step": 4, "optimiser.minibatches": 2}
    pairs = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    killed, whole = tmp_path / "killed", tmp_path / "whole"
    with start_cli("train", "turn-ppo", "--out", killed, *pairs) as process:
        metrics = killed / "metrics.jsonl"
        while not (metrics.exists() and metrics.read_bytes().count(b"\n") >= 3):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.005)
        process.send_signal(signal.SIGKILL)
    assert not (killed / "model.safetensors").exists()
    resumed, straight = (train("turn-ppo", out, settings) for out in (killed, whole))
    assert [each["score"] for each in resumed] == [each["score"] for each in straight]
    assert torch.equal(weights(killed), weights(whole))


def test_a_resumed_job_names_what_was_edited(job, tmp_path, caplog):
    parts, rubric = tmp_path / "parts.py", tmp_path / "rubric.txt"
    rubric.write_text("Be brief.", "utf-8")
    (tmp_path / "judge.py").write_text("def grade(messages):\n    return '7'\n", "utf-8")
    judge = f"judge:model=[py:{tmp_path / 'judge.py'}:grade],rubric={rubric}"
    job |= {"credit": f"py:{parts}:last_turn_only", "rewards": ["outcome", judge]}

    def warned(steps):
        caplog.clear()
        train("grpo", tmp_path / "out", job | {"steps": steps, "tasks_per_step": 1})
        return [each.partition("since: ")[2] for each in caplog.messages if "since: " in each]

    assert warned(1) == warned(1) == []
    rubric.write_text("Be long.", "utf-8")
    assert warned(1)[0].startswith(f"the reward {judge}. No step is left")
    parts.write_text(PARTS + "# An edit.\n", "utf-8")
    (text,) = warned(2)
    assert text.startswith("the tasks or their scorer; the reward")
    assert f"the credit rule {job['credit']}. Only later steps" in text
    assert warned(2) == []


def test_holding_out_more_tasks_later_takes_in_none_that_were_trained_on(job, tmp_path, caplog):
    tasks = [{"id": f"t{n}", "shards": [f"{n}?"], "answer": "x"} for n in range(60)]
    (tmp_path / "tasks.json").write_text(json.dumps(tasks), "utf-8")
    job |= {"tasks_per_step": 30, "sampling": "groups:size=2", "max_tokens": 1}
    train("grpo", out := tmp_path / "out", job)
    train("grpo", out, job | {"held_out.limit": 200})
    played, measured = (
        {each.task.id for each in mt.open_run(out / name).episodes()}
        for name in ("rollouts.db", "held-out.db")
    )
    assert len(measured) > 2 and not played & measured
    assert "the result leaves them out" in caplog.text


@pytest.mark.parametrize(
    "setting",
    [
        *("credit=grop", "loss=refuel", "rewards=outcom", "sampling=groups:n=2", "context=nope"),
        *("lora.modules=qproj", "sampling=groups:size=1"),
    ],
)
def test_a_wrong_part_is_refused_before_any_file_is_made(setting, job, cli, tmp_path):
    pairs = [word for key, value in job.items() for word in ("--set", f"{key}={value}")]
    result = cli("train", "grpo", "--out", "out", *pairs, "--set", setting)
    assert result.status == 2 and "Traceback" not in result.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.toml")), ids=lambda path: path.stem)
def test_the_example_recipes_run(path, tiny, tmp_path):
    small = {"steps": 1, "tasks_per_step": 1, "max_tokens": 2, "held_out.limit": 1}
    small |= {"model": f"hf:{tiny.folder}", "examples.cut_off": True}
    (step,) = train(path, tmp_path / "out", small)
    assert step.get("examples") or (step["episodes"] and step["unscored"] == 0)
