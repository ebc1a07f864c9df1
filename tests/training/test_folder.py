import json
import shutil
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from manyturn.core.errors import FatalError, InputError
from manyturn.models.local import hf
from manyturn.training.learning.learner import Learner
from manyturn.training.model.folder import open_folder
from manyturn.training.model.start import fingerprint
from manyturn.training.scaling.team import Team
from support.needs import ROOT
from support.policies import loaded, logits_of, nudge, recipe_for
from support.tiny_models import save_tiny_model


class Counter:
    """A learner whose whole state is a number."""

    def __init__(self, value=0):
        self.value = value

    def state_dict(self):
        return {"value": torch.full((5000,), self.value)}

    def load_state_dict(self, state):
        self.value = int(state["value"][0])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def job(tiny, out):
    def opened(model=tiny.folder, team=None, **settings):
        return open_folder(out, recipe_for(model, **{"steps": 2} | settings), team or Team())

    return opened


@pytest.fixture(scope="module")
def policy(tiny):
    with loaded(tiny.folder) as ready:
        yield ready


def history(steps):
    return [{"step": step, "score": np.float32(0.5)} for step in range(1, steps + 1)]


def train(job, steps_done, policy=None, **settings):
    with job(**settings) as folder:
        folder.checkpoint(Counter(steps_done), history(steps_done))
        if policy:
            folder.finish(policy, history(steps_done))


def resumed(job, **settings):
    with job(**settings) as folder:
        figures = folder.restore(learner := Counter())
    assert figures == history(learner.value)
    return learner.value


def refusal(job, **settings):
    with pytest.raises(InputError) as caught:
        resumed(job, **settings)
    return str(caught.value)


def contents(folder):
    files = filter(Path.is_file, folder.rglob("*"))
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def test_a_job_resumes_from_its_newest_checkpoint_and_keeps_no_other(job, out):
    assert resumed(job) == 0
    for steps in (9, 10):
        train(job, steps, steps=20)
    assert resumed(job, steps=20) == 10
    assert [path.name for path in (out / "checkpoints").iterdir()] == ["step-10.pt"]


@pytest.mark.parametrize(
    ("changed", "named"),
    [
        ({"seed": 1, "kl": 0.1}, "seed (was 0); kl (was 0.0)."),
        ({"optimiser": {"epochs": 2}}, "optimiser.epochs (was 1)."),
        ({"lora": {}}, "lora (was not set)."),
    ],
)
def test_a_changed_recipe_is_refused_by_its_keys(job, out, changed, named):
    train(job, 1)
    before = contents(out)
    assert f"other settings: {named}" in refusal(job, **changed)
    assert contents(out) == before


def test_what_does_not_decide_the_result_may_change(job, tiny, tmp_path):
    train(job, 1, server={"url": "http://one.invalid"})
    moved = shutil.copytree(tiny.folder, tmp_path / "moved", copy_function=shutil.copyfile)
    (moved / "notes.json").write_text("{}", "utf-8")
    free = {
        "model": f"hf:{moved},batch=2,cache_gb=1,device=cpu",
        "rewards": [{"use": "environment"}],
        "server": {"url": "http://two.invalid"},
        "held_out": {"every": 3},
        "trackers": ["tensorboard"],
        "checkpoint_activations": True,
    }
    assert resumed(job, steps=5, save_every=1, concurrency=1, tokens_per_pass=64, **free) == 1


def test_other_starting_weights_are_refused(job, tmp_path):
    model = save_tiny_model(base := tmp_path / "base")
    train(job, 1, model=base)
    assert "model.dtype" in refusal(job, model=f"{base},dtype=bfloat16")
    model.lm_head.weight.data[0, 0] += 1
    model.save_pretrained(base)
    assert "model (its files are not" in refusal(job, model=base)


def test_a_changed_recipe_starts_again_if_nothing_was_trained(job, out):
    with job() as folder:
        folder.rollouts.touch()
    with job(concurrency=1):
        assert folder.rollouts.exists()
    with job(seed=1):
        assert not folder.rollouts.exists()
    assert json.loads((out / "training.json").read_bytes())["recipe"]["seed"] == 1


def test_a_finished_job_is_left_alone_or_extended(job, out, policy):
    train(job, 2, policy)
    before = contents(out)
    with job(concurrency=1) as folder:
        assert folder.is_finished()
    assert "steps cannot be 1" in refusal(job, steps=1)
    assert contents(out) == before
    with job(steps=3) as folder:
        assert not folder.is_finished()
        assert len(folder.restore(Counter())) == 2
        nudge(policy)
        folder.finish(policy, history(3))
        assert folder.is_finished()
    assert torch.equal(
        logits_of(AutoModelForCausalLM.from_pretrained(out)), logits_of(policy.model)
    )


def test_a_finished_model_is_safe_without_its_checkpoint(job, out, policy):
    train(job, 2, policy)
    shutil.rmtree(out / "checkpoints")
    with job() as folder:
        assert folder.is_finished()
    assert "seed" in refusal(job, seed=1)
    assert f"set model to hf:{out}" in refusal(job, steps=3)


def test_a_removed_model_is_written_again(job, out, policy):
    train(job, 2, policy)
    (out / "config.json").unlink()
    with job() as folder:
        assert not folder.is_finished()


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("thesis.tex", "mine", "not empty"),
        ("training.json", '{"epochs": 3}', "did not write it"),
        ("training.json", '{"format": "manyturn-training", "version": 99}', "Upgrade manyturn"),
    ],
)
def test_a_folder_that_is_not_ours_is_untouched(job, out, name, content, reason):
    out.mkdir()
    (out / name).write_text(content, "utf-8")
    before = contents(out)
    assert reason in refusal(job)
    assert contents(out) == before


def test_a_file_and_the_starting_models_folder_are_refused(job, out, policy):
    out.touch()
    assert "is a file" in refusal(job)
    out.unlink()
    train(job, 2, policy)
    assert "model that training starts from" in refusal(job, model=out)


def test_a_second_trainer_is_refused_until_the_first_has_left(job):
    with job():
        assert "Another manyturn is training" in refusal(job)
    assert resumed(job) == 0


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:1000]), "is damaged"),
        (flip_a_bit, "checksum"),
        (lambda path: torch.save({"version": 2}, path), "Upgrade manyturn"),
        (lambda path: torch.save(Touches(path.with_name("ran")), path), "more than plain data"),
        (lambda path: torch.save(torch.load(path) | {"learner": {}}, path), "not of this job"),
    ],
)
def test_a_bad_checkpoint_is_explained_and_never_run(job, out, damage, reason):
    train(job, 1)
    damage(out / "checkpoints/step-1.pt")
    assert reason in refusal(job)
    assert not (out / "checkpoints/ran").exists()


@contextmanager
def files_up_to(size):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_a_full_disk_keeps_the_last_checkpoint_and_model(job, out, policy):
    train(job, 2, policy)
    with job(steps=3) as folder:
        before = contents(out)
        for write, what in [(folder.checkpoint, Counter(3)), (folder.finish, policy)]:
            with pytest.raises(FatalError, match="Free some disk space"), files_up_to(20_000):
                write(what, history(3))
        assert contents(out) == before
    assert resumed(job, steps=3) == 2


def test_a_kill_at_any_change_of_the_folder_can_be_resumed(job, out, policy, tiny, monkeypatch):
    train(job, 2, policy)
    old = (out / "model.safetensors").read_bytes()
    nudge(policy)
    moments = []

    def copying_first(change):
        def watched(*arguments, **options):
            moments.append(shutil.copytree(out, out.with_name(f"moment{next(numbers)}")))
            return change(*arguments, **options)

        return watched

    numbers = count()
    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(Path, name, copying_first(getattr(Path, name)))
        train(job, 3, policy, steps=3)
    names = {path.name for path in out.iterdir()}
    new, seen = (out / "model.safetensors").read_bytes(), set()
    for moment in moments:
        with open_folder(moment, recipe_for(tiny.folder, steps=3), Team()) as folder:
            steps = len(folder.restore(Counter()))
            weights = None
            if (moment / "config.json").exists():
                assert names <= {path.name for path in moment.iterdir()}
                weights = {old: "old", new: "new"}[(moment / "model.safetensors").read_bytes()]
            seen.add((steps, weights, folder.is_finished()))
    unfinished = {(2, "old"), (3, "old"), (3, None), (3, "new")}
    assert seen == {(*each, False) for each in unfinished} | {(3, "new", True)}


@dataclass(frozen=True)
class InTurn(Team):
    """Processes that run one after the other: the leader first, then one that hears it."""

    said: list | None = None

    def gather(self, items):
        if self.leads:
            self.said.append(list(items))
            return list(items)
        return self.said.pop(0)


def test_other_processes_write_nothing_and_hear_what_the_leader_found(job, out, policy):
    said = []
    leader, other = InTurn(0, 2, said=said), InTurn(1, 2, said=said)
    train(job, 2, policy, team=leader)
    before = contents(out)
    train(job, 2, policy, team=other)
    with job(team=leader), job(team=other) as folder:
        assert folder.is_finished()
        assert len(folder.restore(Counter())) == 2
        assert out not in folder.rollouts.parents
    assert refusal(job, team=leader, seed=1) == refusal(job, team=other, seed=1)
    assert (contents(out), said) == (before, [])


def test_the_stored_format_still_resumes(job, out, tiny):
    shutil.copytree(ROOT / "tests/samples/training-v1", out)
    record = json.loads((out / "training.json").read_bytes())
    record["starting_model"] = fingerprint(hf(tiny.folder).source)  # It is made anew for each run.
    (out / "training.json").write_text(json.dumps(record), "utf-8")
    settings = {"lora": {"rank": 1, "modules": ["q_proj"]}}
    with job(**settings) as folder, loaded(tiny.folder, **settings) as policy:
        learner = Learner(recipe_for(tiny.folder, **settings), policy, Team(), with_critic=False)
        assert folder.restore(learner) == [{"step": 1, "score": 0.5}]
        assert all((weight == 0.25).all() for weight in policy.parameters().values())
        assert [int(each["step"]) for each in learner.state_dict()["moments"].values()] == [1] * 4


def test_a_lack_of_memory_is_not_blamed_on_the_checkpoint(job, monkeypatch):
    def fill(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    train(job, 1)
    for owner, name in ((Counter, "load_state_dict"), (torch, "load")):
        monkeypatch.setattr(owner, name, fill)
        with pytest.raises(torch.OutOfMemoryError):
            resumed(job)
