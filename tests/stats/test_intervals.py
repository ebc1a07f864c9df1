import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from manyturn.core.errors import InputError
from manyturn.stats import (
    Difference,
    Estimate,
    clustered_t,
    holm,
    mean_score,
    paired_difference,
    tasks_needed,
)

repeats = st.lists(st.sampled_from([0, 1]) | st.floats(0, 1), min_size=1, max_size=4)
paired_tasks = st.lists(st.tuples(repeats, repeats, st.integers(0, 12)), min_size=2, max_size=40)


def test_clustered_t_gives_the_worked_example():
    found = clustered_t([0.2, 0.4, 0, 0.6, -0.2, 0.2], "aabbcc")
    assert (found.delta, found.stderr, found.clusters) == approx((0.2, 0.1, 3))
    assert found.interval == approx((-0.2303, 0.6303), abs=1e-4)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_clustered_t_matches_statsmodels(scale):
    from statsmodels.regression.linear_model import OLS

    rng = np.random.default_rng(0)
    groups = rng.integers(9, size=60)
    values = scale * (rng.normal(0.3, 1, 60) + rng.normal(size=9)[groups])
    fit = OLS(values, np.ones(60)).fit(cov_type="cluster", cov_kwds={"groups": groups}, use_t=True)
    found = clustered_t(values, groups)
    assert (found.stderr, found.p) == approx((fit.bse[0], fit.pvalues[0]), abs=0, rel=1e-9)
    assert found.interval == approx(tuple(fit.conf_int()[0]), abs=0, rel=1e-9)


def test_tasks_weigh_equally_however_often_they_ran():
    assert mean_score([[1] * 9, [0]]).value == 0.5


def test_copied_repeats_do_not_shrink_an_interval():
    scores = [[1], [0], [1], [0.5]]
    assert mean_score([task * 50 for task in scores]) == mean_score(scores)


def test_copied_tasks_in_a_cluster_do_not_shrink_an_interval():
    a, b, labels = [[1], [0], [1], [0.5], [1]], [[0], [0], [1], [0.2], [0]], list(range(5)) * 7
    assert mean_score(a * 7, labels).interval == approx(mean_score(a).interval)
    copied, once = paired_difference(a * 7, b * 7, labels), paired_difference(a, b)
    assert np.ptp(once.interval) <= np.ptp(copied.interval) < 1.1 * np.ptp(once.interval)


@pytest.mark.parametrize("tasks", [20, 200, 100_000])
def test_an_all_right_or_all_wrong_arm_gets_about_the_exact_binomial_bound(tasks):
    exact = 1 - 0.025 ** (1 / tasks)
    low, high = mean_score([[0, 0]] * tasks).interval
    assert low == 0 and exact <= high < 1.15 * exact
    assert mean_score([[1, 1]] * tasks).interval == approx((1 - high, 1))


def test_scores_that_barely_vary_get_a_finite_interval():
    scores = 0.7 + 1e-11 * np.random.default_rng(0).random((5000, 1))
    low, high = mean_score(scores).interval
    assert 0.699 < low < 0.7 < high < 0.701


def test_one_cluster_gives_no_interval():
    assert mean_score([[1], [0]], ["x", "x"]) == Estimate(0.5, None, 1)
    assert paired_difference([[1]], [[0]]) == Difference(-1, None, None, None, 1)
    assert clustered_t([2.0]) == Difference(2, None, None, None, 1)


def test_the_same_scores_in_any_order_are_no_difference():
    a, b = [[0.1, 0.2, 0.3]] * 30, [[0.3, 0.2, 0.1]] * 30
    found = paired_difference(a, b)
    assert (found.delta, found.p, found.stderr) == (0, 1, 0)
    assert -found.interval[0] == found.interval[1] > 0.05
    assert tasks_needed(a, b) is None


@pytest.mark.parametrize("tasks", range(2, 12))
def test_losing_every_task_is_significant_just_when_the_sign_test_says_so(tasks):
    found = paired_difference([[1]] * tasks, [[0]] * tasks)
    assert (found.p < 0.05) == (2 * 0.5**tasks < 0.05)
    assert found.interval[0] == -1 < found.interval[1]


@given(paired_tasks, st.booleans(), st.floats(0, 1))
def test_intervals_hold_the_estimate_and_agree_with_p(tasks, clustered, kept):
    a, b, labels = zip(*tasks, strict=True)
    b = [[score * kept for score in task] for task in b]
    labels = labels if clustered and len(set(labels)) > 1 else None
    score, found = mean_score(a, labels), paired_difference(a, b, labels)
    assert 0 <= score.interval[0] <= score.value <= score.interval[1] <= 1
    low, high = found.interval
    assert -1 <= low <= found.delta <= high <= 1 and low < high
    assert (found.p < 0.05) == (not low <= 0 <= high)
    swapped = paired_difference(b, a, labels)
    assert (*swapped.interval, swapped.p) == approx((-high, -low, found.p))
    if found.delta and found.p >= 0.05:
        assert tasks_needed(a, b, labels, power=0.3) > len(a)


def test_p_crosses_its_threshold_with_the_interval_under_lopsided_clusters():
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(18), [1, 2, 9] * 6)
    b = 0.5 + 0.05 * rng.exponential(size=18)[labels, None]
    found = [paired_difference([[a]] * 72, b, labels) for a in np.linspace(0, 1, 400)]
    assert {f.p < 0.05 for f in found} == {True, False}
    assert all((f.p < 0.05) == (f.interval[0] > 0 or f.interval[1] < 0) for f in found)


@pytest.mark.parametrize(
    ("lost", "won", "same", "size"), [(6, 3, 11, 1), (2, 0, 38, 1), (9, 7, 4, 1), (5, 2, 5, 3)]
)
def test_the_tasks_needed_give_about_the_power_asked_for(lost, won, same, size):
    def arms(changes):
        changes = np.repeat(changes, size)[:, None]
        return (changes < 0).tolist(), (changes > 0).tolist(), np.arange(len(changes)) // size

    seen = np.repeat([-1, 1, 0], [lost, won, same])
    needed, rng = tasks_needed(*arms(seen)), np.random.default_rng(0)
    settled = [paired_difference(*arms(rng.choice(seen, needed // size))).p for _ in range(300)]
    assert 0.74 <= np.mean(np.less(settled, 0.05)) <= 0.88


def test_more_power_or_a_stricter_level_needs_more_tasks():
    a, b = [[1], [1], [0], [1]], [[0], [1], [1], [0]]
    assert tasks_needed(a, b, power=0.95) > tasks_needed(a, b) < tasks_needed(a, b, alpha=0.01)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_holm_matches_statsmodels(p_values):
    from statsmodels.stats.multitest import multipletests

    with pytest.MonkeyPatch.context() as patch, np.errstate(divide="ignore"):
        patch.setattr("gc.collect", lambda: 0)  # it collects on every call, which is slow
        assert holm(p_values) == approx(list(multipletests(p_values, method="holm")[1]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mean_score([]), "no scores"),
        (lambda: mean_score([1, 0]), "one list of repeats"),
        (lambda: mean_score([[1], []]), "index 1"),
        (lambda: mean_score([[60]]), "between 0 and 1, not 60"),
        (lambda: mean_score([[None]]), "finite numbers"),
        (lambda: mean_score([["1"]]), "finite numbers"),
        (lambda: mean_score([[float("nan")]]), "finite numbers"),
        (lambda: mean_score([[1], [0]], ["a"]), "1 cluster labels came with 2"),
        (lambda: mean_score([[1]], [["a"]]), "hashable"),
        (lambda: paired_difference([[1]], [[1], [0]]), "same tasks"),
        (lambda: clustered_t([]), "no values"),
        (lambda: tasks_needed([[1]], [[0]], power=80), "between 0 and 1"),
        (lambda: holm([0.1, None]), "p-values"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_scipy_loads_late_and_without_its_slow_stats_package():
    check = (
        "import sys, manyturn.stats as s; assert 'scipy' not in sys.modules;"
        "s.mean_score([[1], [0]]); assert 'scipy.stats' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
