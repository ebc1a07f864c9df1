import json
import math
import select
import socket
import sys
from types import SimpleNamespace

import pytest

from manyturn import FatalError, InputError
from manyturn.training.recipe import Recipe
from manyturn.training.scaling.team import Team
from manyturn.training.watching import trackers
from manyturn.training.watching.metrics import Metrics
from manyturn.training.watching.trackers import check_trackers
from support.needs import ROOT


def steps(first, *scores):
    return [
        {"step": step, "score": score, "grad_norm": 1.0} for step, score in enumerate(scores, first)
    ]


def metrics_in(folder, history=(), *names, team=None):
    recipe = Recipe(model="m", tasks="t", trackers=names)
    return Metrics(recipe, SimpleNamespace(path=folder), history, team or Team())


def record(folder, history, new, *names, team=None):
    with metrics_in(folder, history, *names, team=team) as metrics:
        for figures in new:
            metrics.add(figures)


def scores_in(folder):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text("utf-8").splitlines())
    return [(line["step"], line["score"]) for line in lines]


def test_the_file_has_the_committed_format(tmp_path):
    first = {"step": 1, "stage": 0, "score": 0.25, "grad_norm": 1.5}
    second = first | {"step": 2, "score": 0.5, "grad_norm": math.inf, "held_out/sharded": 0.75}
    record(tmp_path, [first], [second])
    sample = ROOT / "tests" / "samples" / "metrics-v1.jsonl"
    assert (tmp_path / "metrics.jsonl").read_text("utf-8") == sample.read_text("utf-8")


def test_a_resumed_job_doubles_no_step_and_mends_a_torn_line(tmp_path):
    record(tmp_path, [], steps(1, 0.1, 0.2, 0.3, 0.4))
    with (tmp_path / "metrics.jsonl").open("ab") as file:
        file.write(b'{"version":1,"st')
    record(tmp_path, steps(1, 0.1, 0.2), steps(3, 0.5))
    assert scores_in(tmp_path) == [(1, 0.1), (2, 0.2), (3, 0.5)]


def test_only_the_leader_writes_and_warns(tmp_path, caplog):
    idle = [{"step": step, "score": 0.0} for step in range(1, 8)]
    record(tmp_path, [], idle, "tensorboard", team=Team(rank=1, size=2))
    assert (list(tmp_path.iterdir()), caplog.messages) == ([], [])
    record(tmp_path, [], idle[:5])
    record(tmp_path, idle[:5], idle[5:])
    (warning,) = caplog.messages
    assert warning.startswith("Step 5: The last 5 steps trained nothing.")


def test_a_file_that_cannot_be_written_stops_the_job_with_a_remedy(tmp_path):
    with pytest.raises(FatalError, match=r"Cannot write .*metrics\.jsonl.*resumes"):
        record(tmp_path / "gone", [], [])


def test_a_missing_tracker_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    check_trackers(Recipe(model="m", tasks="t", trackers=("tensorboard",)))
    with pytest.raises(InputError, match="pip install wandb"):
        check_trackers(Recipe(model="m", tasks="t", trackers=("tensorboard", "wandb")))


def test_a_tracker_that_breaks_does_not_end_the_job(tmp_path, monkeypatch, caplog):
    def fail(*_, **__):
        raise OSError("gone away")

    broken = trackers.Tracker("wandb", SimpleNamespace(log=fail, finish=fail), 1)
    monkeypatch.setitem(trackers._STARTERS, "wandb", lambda *_: broken)
    record(tmp_path, [], steps(1, 0.1, 0.2), "wandb")
    assert (len(scores_in(tmp_path)), len(caplog.messages)) == (2, 1)
    monkeypatch.setitem(trackers._STARTERS, "wandb", fail)
    with pytest.raises(InputError, match=r"gone away.*wandb login"):
        record(tmp_path, [], [], "wandb")


def test_tensorboard_shows_one_curve_however_the_job_was_resumed(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    record(tmp_path, steps(1, 0.125), steps(2, 0.25, 0.375, 0.5), "tensorboard")
    record(tmp_path, steps(1, 0.125, 0.25), steps(3, 0.75), "tensorboard")
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    curve = [(each.step, each.value) for each in events.Scalars("score")]
    assert curve == [(1, 0.125), (2, 0.25), (3, 0.75)]
    assert sorted(events.Tags()["scalars"]) == ["grad_norm", "score"]


@pytest.fixture
def wandb(tmp_path, monkeypatch):
    """Offline and without probes of the machine. Its addresses lead here, and nothing may call."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        here = f"http://127.0.0.1:{listener.getsockname()[1]}"
        settings = {
            "MODE": "offline",
            "ERROR_REPORTING": "false",
            "SILENT": "true",
            **dict.fromkeys(["BASE_URL", "X_STATS_COREWEAVE_METADATA_BASE_URL"], here),
            **{f"X_DISABLE_{name}": "true" for name in ("STATS", "META", "MACHINE_INFO")},
            **{f"{name}_DIR": str(tmp_path / "home") for name in ("CONFIG", "CACHE", "DATA")},
        }
        for name, value in settings.items():
            monkeypatch.setenv(f"WANDB_{name}", value)
        import wandb

        yield wandb
        wandb.teardown()
        assert select.select([listener], [], [], 0)[0] == []


def test_wandb_gets_the_recipe_and_goes_on_under_the_same_id(tmp_path, wandb):
    with metrics_in(tmp_path, [], "wandb") as metrics:
        metrics.add(*steps(1, 0.125))
        first = wandb.run.id
        assert (wandb.run.project, wandb.run.config["credit"]) == ("manyturn", "grpo")
    with metrics_in(tmp_path, steps(1, 0.125), "wandb") as metrics:
        metrics.add(*steps(2, 0.75))
        summary = wandb.run.summary
        assert (wandb.run.id, summary["_step"], summary["score"]) == (first, 2, 0.75)
    assert wandb.run is None and any(tmp_path.glob(f"wandb/offline-run-*/run-{first}.wandb"))
