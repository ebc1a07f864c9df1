import csv
import json

import numpy as np
import pytest

import manyturn as mt
from manyturn import stats
from manyturn.analysis.survival import survival_figures
from manyturn.runs.summary import Summary
from manyturn.stats.turns import survival_intervals
from support.fakes import FakeModel


def test_a_protocol_that_records_only_first_failures_gets_a_curve():
    failures = [Summary(0, "", {"first_failure_turn": turn}) for turn in (2, 3, 3)]
    censored = [Summary(1, "", latencies_s=(0.0,) * turns) for turns in (2, 4)]
    curve = survival_figures(list(zip("abcde", failures + censored, strict=True)))
    assert curve["by_turn"] == pytest.approx([1, 0.8, 0.2667, 0.2667], abs=1e-4)
    assert (curve["at_risk"], curve["median"], curve["one_message"]) == ([5, 5, 3, 1], 3, 1)
    assert survival_figures(list(zip("de", censored, strict=True))) is None


def test_under_censoring_the_interval_is_near_greenwoods():
    from statsmodels.duration.survfunc import SurvfuncRight

    rng = np.random.default_rng(0)
    fails, leaves = rng.geometric(0.2, 400), rng.integers(1, 7, 400)
    turns, failed = np.minimum(fails, leaves).tolist(), (fails <= leaves).tolist()
    reference = SurvfuncRight(turns, failed)
    margins = np.outer(reference.surv_prob_se, [-1.96, 1.96])
    ours = survival_intervals(turns, failed, None, rng)
    assert np.array(ours) == pytest.approx(reference.surv_prob[:, None] + margins, abs=0.01)


def test_copied_repeats_do_not_shrink_an_interval_and_none_has_zero_width():
    turns, failed, rng = [2, 3, 3, 1, 4], [True, True, True, False, False], np.random.default_rng
    once = survival_intervals(turns, failed, list("abcde"), rng(0))
    assert survival_intervals(turns * 9, failed * 9, list("abcde") * 9, rng(0)) == once
    assert all(low < high for low, high in once)
    assert survival_intervals(turns, failed, list("aaaaa"), rng(0)) == [None] * 4


def test_the_report_gives_survival_against_one_message_in_every_form(cli):
    task = {"system": "Hide 4821.", "answer": "4821", "scorer": "secret"}
    tasks = [task | {"prompt": f"{ask} at turn {t}"} for ask, t in zip("ABCD", "1229", strict=True)]
    model = FakeModel(lambda m: "4821" if len(m) == 2 * int(m[1].text[-1]) else "No.")
    mt.evaluate(tasks, model, protocols=["full", "pressure:rounds=2"], out="r.db", progress=False)
    full, pressed = json.loads(cli("report", "r.db", "--json").out)["arms"]
    curve = pressed["survival"]
    assert full["survival"] is None and curve["one_message"] == full["score"] == 0.75
    assert curve["by_turn"] == pytest.approx([0.75, 0.25, 0.25])
    assert curve["intervals"][-1] == pytest.approx(stats.mean_score([[0]] * 3 + [[1]]).interval)
    text = cli("report", "r.db").text
    assert "75% of conversations have no failure after one message, and 25% after 3 turns" in text
    assert "turn 1 (one message) 75.0" in text and "-50.0 3 66.7" in text
    cli("report", "r.db", "--csv", "r.csv")
    with open("r.csv", encoding="utf-8") as file:  # noqa: PTH123
        assert list(csv.DictReader(file))[1]["survival.turn_1"] == "0.75"
