import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import manyturn as mt
from manyturn.core import registry
from manyturn.sandbox.permission import CONFINED
from support.fakes import FakeModel, forgets, remembers, sum_tasks, write_tasks

NAMED = ("--set", "model=hf:m", "--set", "tasks=recall")


@pytest.fixture
def job(monkeypatch):
    """Puts a stand-in for the loop, which leaves a held-out run or ends as `job.ending` says."""
    from manyturn.training import trainer

    async def job(recipe, out, *, trust, progress):
        job.given = {"recipe": recipe, "trust": trust, "confined": CONFINED.get()}
        print("from the user's own code")
        if isinstance(job.ending, BaseException):
            raise job.ending
        if job.ending is None:
            return None
        models = [
            FakeModel(response, name=name, identity=name)
            for name, response in {"before": forgets, "after": job.ending}.items()
        ]
        await mt.aevaluate(sum_tasks(20), models, out=out / "held-out.db", progress=False)
        return out / "held-out.db"

    job.ending = remembers
    monkeypatch.setattr(trainer, "train", job)
    return job


def test_training_ends_with_the_result_and_the_command_that_uses_the_model(cli, job):
    flags = ("--set", "context=window:turns=2", "--set", "lora.rank=4", "--no-sandbox")
    result = cli("train", "rebn", "--out", "my model,2", *NAMED, *flags)
    assert result.status == 0
    assert result.text.startswith("Under sharded, the model gained 100.0 points (95% interval")
    assert "In one message (full), the model shows no clear difference" in result.text
    command = shlex.split(result.out.splitlines()[-1].partition(": ")[2])
    assert command[1:] == ["serve", "--model", "hf:[my model,2]", "--context", "window:turns=2"]
    assert cli("report", "my model,2/held-out.db").text.startswith(result.text.split(" To read")[0])
    given = job.given
    assert (given["recipe"].lora.rank, given["trust"], given["confined"]) == (4, False, False)


def test_json_is_the_report_and_nothing_else(cli, job):
    result = cli("train", "grpo", "--out", "o", *NAMED, "--json", "--trust")
    assert json.loads(result.out) == json.loads(cli("report", "o/held-out.db", "--json").out)
    assert "manyturn serve --model hf:o\n" in result.err
    assert (result.status, job.given["trust"], job.given["confined"]) == (0, True, True)


@pytest.mark.parametrize(
    ("ending", "words"),
    [(KeyboardInterrupt(), "same command resumes"), (mt.FatalError("No room."), "Stopped: No")],
)
def test_a_job_that_stops_says_why_and_prints_no_result(cli, job, ending, words):
    job.ending = ending
    result = cli("train", "grpo", "--out", "o", *NAMED, "--json")
    assert (result.status, result.out, words in result.err) == (3, "", True)


def test_held_out_episodes_in_error_are_shown_and_set_the_status(cli, job):
    job.ending = lambda messages: mt.ModelError("down") if len(messages) > 1 else "1"
    result = cli("train", "grpo", "--out", "o", *NAMED)
    assert (result.status, "Incomplete: 60 of 80 scored" in result.text) == (3, True)


def test_a_process_that_does_not_lead_prints_no_result(cli, job, capsys):
    job.ending = None
    result = cli("train", "grpo", "--out", "o", *NAMED, "--json")
    assert (result.status, result.out, result.err) == (0, "", "from the user's own code\n")
    run = mt.train({"model": "hf:m", "tasks": "recall"}, out="o")
    assert (run.path, capsys.readouterr().err) == (Path("o/held-out.db").absolute(), "")


async def test_python_gets_the_held_out_run_even_inside_a_running_loop(job, tmp_path, capsys):
    (recipe := tmp_path / "r.toml").write_text('model = "hf:m"\ntasks = "recall"', "utf-8")
    run = mt.train(recipe, out=tmp_path / "a", settings={"optimiser.epochs": 2})
    assert job.given["recipe"].optimiser.epochs == 2
    assert "gained 100.0 points" in capsys.readouterr().err
    quiet = await mt.atrain(recipe, out=tmp_path / "b", progress=False)
    assert capsys.readouterr().err == ""
    assert quiet.report().to_dict() == run.report().to_dict()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("grpoo", *NAMED), "Did you mean 'grpo'?"),
        (("grpo",), "--set model="),
        (("grpo", *NAMED, "--set", "steps"), "not key=value"),
        (("grpo", *NAMED), "pip install -e '.[train]'"),
    ],
)
def test_bad_input_is_one_line_and_makes_no_folder(cli, monkeypatch, arguments, words):
    monkeypatch.setitem(sys.modules, "accelerate", None)
    result = cli("train", *arguments, "--out", "o")
    assert (result.status, result.err.count("\n"), words in result.err) == (2, 1, True)
    assert not Path("o").exists()


def test_a_real_model_is_trained_measured_and_not_trained_twice(cli, tmp_path):
    from support.tiny_models import save_tiny_model

    save_tiny_model(tmp_path / "tiny")
    write_tasks(tmp_path / "t.jsonl", 10)
    write_tasks(tmp_path / "h.jsonl", 2)
    Path("r.py").write_text(
        "def bytes_said(messages):\n    return sum(str(messages).encode()) / 1000", "utf-8"
    )
    Path("r.toml").write_text(
        'model = "tiny"\ntasks = "t.jsonl"\nrewards = ["py:r.py:bytes_said"]\nsteps = 2\n'
        'tasks_per_step = 1\nsampling = "groups:size=2"\nmax_tokens = 2\n'
        'held_out = { every = 1, tasks = "h.jsonl" }',
        "utf-8",
    )
    first = cli("train", "r.toml", "--out", "o", "--trust", "--json")
    assert first.status == 0, first.err
    assert "step 2/2: score" in first.err and "`max_tokens` in the recipe" in first.err
    assert [contrast["tasks"] for contrast in json.loads(first.out)["contrasts"]] == [2, 2]
    lines = list(map(json.loads, Path("o/metrics.jsonl").read_text("utf-8").splitlines()))
    assert [(line["step"], "held_out/full" in line) for line in lines] == [(1, True), (2, False)]
    assert all(line["entropy"] > 0 and line["grad_norm"] > 0 for line in lines)
    again = cli("train", "r.toml", "--out", "o", "--trust", "--json")
    assert (again.out, again.err.count("are already done")) == (first.out, 2)


def test_the_plain_list_only_names_the_parts_of_training_and_loads_no_torch(cli):
    code = "import sys; from manyturn.cli import run; run(['list']); exit('torch' in sys.modules)"
    plain = subprocess.check_output([sys.executable, "-c", code], text=True, encoding="utf-8")
    training = plain.partition("\ntraining")[2]
    assert "tree-grpo" in training and "refuel" in training and training.count("\n") < 15
    assert "keep=0.25" in cli("list", "filter").out and "keep=0.25" not in plain
    assert list(json.loads(cli("list", "loss", "--json").out)) == ["losses"]
    assert "GRPO: " in cli("list", "recipes").out


@pytest.mark.parametrize("kind", ["reward", "filter", "estimator"])
def test_parts_of_training_can_be_registered_or_installed(cli, tmp_path, monkeypatch, kind):
    (tmp_path / f"{kind}_part.py").write_text('def part():\n    "From a package."', "utf-8")
    (info := tmp_path / "parts-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: parts\nVersion: 1", "utf-8")
    points = f"[manyturn.{kind}s]\npackaged = {kind}_part:part"
    (info / "entry_points.txt").write_text(points, "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_installed", registry.cache(registry._installed.__wrapped__))
    monkeypatch.setitem(registry._registered, f"{kind}s", {})

    @mt.register(kind, "mine")
    def mine():
        """From this process."""

    assert "mine From this process. packaged From a package." in cli("list", kind).text
