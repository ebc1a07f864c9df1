import json
import random
from itertools import pairwise

import pytest

import manyturn as mt
from support.fakes import FakeModel, forgets, remembers, sum_tasks


def make(path, respond, tasks=None, name="fake", **settings):
    mt.evaluate(
        tasks or sum_tasks(30), FakeModel(respond, name=name), out=path, progress=False, **settings
    )
    return path


def test_the_gate_fires_on_a_real_loss_and_not_on_a_gain(cli, tmp_path):
    good, bad = make(tmp_path / "a.db", remembers), make(tmp_path / "b.db", forgets, name="cheap")
    result = cli("compare", good, bad, "--fail-if-worse", "--json")
    report = json.loads(result.out)
    assert (result.status, len(report["arms"])) == (1, 4)
    assert [(each["a"], each["b"], each["delta"]) for each in report["contrasts"]] == [
        (0, 2, 0),
        (1, 3, -1),
    ]
    assert cli("compare", bad, good, "--fail-if-worse").status == 0
    ungated = cli("compare", good, bad)
    assert (ungated.status, "lost 100.0 points" in ungated.text) == (0, True)


def test_the_gate_seldom_fires_on_noise(cli, tmp_path):
    rng = random.Random(0)
    runs = [
        make(tmp_path / f"{n}.db", lambda m: remembers(m) if rng.random() < 0.6 else "0")
        for n in range(41)
    ]
    results = [cli("compare", a, b, "--fail-if-worse", "--json") for a, b in pairwise(runs)]
    lower = [r for r in results if any(c["delta"] < 0 for c in json.loads(r.out)["contrasts"])]
    assert len(lower) > 20
    assert sum(result.status != 0 for result in results) <= 2


def test_the_gate_does_not_pass_a_run_whose_hard_episodes_crashed(cli, tmp_path):
    crashes = make(tmp_path / "b.db", lambda m: remembers(m) if len(m) == 1 else mt.ModelError("x"))
    assert (
        cli("compare", make(tmp_path / "a.db", remembers), crashes, "--fail-if-worse").status == 3
    )


def test_the_gate_does_not_pass_a_run_that_lacks_a_protocol(cli, tmp_path):
    a, b = make(tmp_path / "a.db", remembers), make(tmp_path / "b.db", forgets, protocols=["full"])
    result = cli("compare", a, b, "--fail-if-worse")
    assert (result.status, "A: sharded" in result.err) == (3, True)


def test_the_gate_says_when_it_could_not_have_failed(cli, tmp_path):
    a = make(tmp_path / "a.db", remembers)
    for count in range(1, 11):
        b = make(tmp_path / f"{count}.db", forgets, limit=count)
        result = cli("compare", a, b, "--fail-if-worse")
        assert (result.status == 1) != ("even a total loss would pass" in result.err)
    assert result.status == 1


def test_tasks_with_a_new_system_prompt_are_still_paired(cli, tmp_path):
    edited = [task | {"system": "Be brief."} for task in sum_tasks(20)]
    result = cli(
        "compare", make(tmp_path / "a.db", remembers), make(tmp_path / "b.db", remembers, edited)
    )
    assert "on 20 tasks" in result.text and "20 tasks differs" in result.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tasks": [{"id": "other", "prompt": "A. B.", "answer": "1"}]}, "share no task"),
        ({"protocols": ["retry"]}, "same protocols"),
    ],
)
def test_runs_with_nothing_in_common_are_an_error_rather_than_a_pass(
    cli, tmp_path, settings, message
):
    a, b = make(tmp_path / "a.db", remembers), make(tmp_path / "b.db", remembers, **settings)
    result = cli("compare", a, b, "--fail-if-worse")
    assert (result.status, message in result.err) == (2, True)
