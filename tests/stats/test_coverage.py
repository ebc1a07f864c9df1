"""A seeded sample of the grid in benchmarks/coverage.py."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

study = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/coverage.py")))
Scenario = study.Scenario

SCENARIOS = [
    Scenario(20, "varied", 4, False, "none", 0.5),
    Scenario(20, "polar", 10, False, "small", 0.95),
    Scenario(20, "rare-zeros", 10, True, "none", 0.95),
    Scenario(20, "varied", 4, False, "none", 0.95, 0.5),
    Scenario(20, "polar", 4, True, "lopsided", 0.95, 0.95),
    Scenario(20, "alike", 10, False, "none", 0.95, 0.9, collapse=True),
    Scenario(200, "all-or-none", 1, False, "none", 0.95),
    Scenario(200, "alike", 10, False, "none", 0.95),
    Scenario(200, "varied", 4, False, "small", 0.5),
    Scenario(200, "varied", 4, False, "none", 0.95, 0.95),
    Scenario(200, "polar", 1, False, "small", 0.95, 0.9),
    Scenario(200, "rare-zeros", 1, True, "none", 0.95, 0.9, collapse=True),
]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_intervals_cover_the_truth_without_much_extra_width(scenario):
    result = study.measure(scenario, 1000)
    assert result["coverage"] >= study.MIN_COVERAGE
    assert scenario.tasks == 20 or result["width"] <= study.MAX_WIDTH


def test_the_simulation_catches_the_plain_t_interval_out():
    assert study.measure(SCENARIOS[2], 200)["t_coverage"] < 0.8


@pytest.mark.parametrize(("tasks", "score", "contrasts"), [(20, 0.5, 3), (200, 0.95, 1)])
def test_the_gate_seldom_fires_on_noise(tasks, score, contrasts):
    null = Scenario(tasks, "varied", 4, False, "none", score, score)
    assert study.false_alarms(null, 600, contrasts) <= 0.05


def test_the_gate_fires_on_a_real_loss():
    assert study.false_alarms(Scenario(20, "varied", 4, False, "none", 0.95, 0.5), 100, 1) > 0.9
