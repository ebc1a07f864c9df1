import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats as reference

from manyturn import stats
from manyturn.stats import curves
from manyturn.stats.curves import Units, means_by
from manyturn.stats.trends import autocorrelation, equilibrium, trend


def conversations(rng, count, length, rho, slope=0.0):
    """Stationary AR(1) noise on a line."""
    noise = rng.normal(size=(count, length))
    for turn in range(1, length):
        noise[:, turn] = rho * noise[:, turn - 1] + np.sqrt(1 - rho**2) * noise[:, turn]
    turns = np.tile(np.arange(1, length + 1), count)
    return noise.ravel() + slope * turns, turns, np.repeat(np.arange(count), length)


def test_the_slope_is_that_of_least_squares_with_an_intercept_for_each_conversation():
    rng = np.random.default_rng(0)
    values, turns, owners = conversations(rng, 30, 8, 0.5, slope=0.2)
    kept = turns <= 2 + owners % 7
    values, turns, owners = (values - 3 * (owners % 7))[kept], turns[kept], owners[kept]
    fit = sm.OLS(values, np.column_stack([turns, np.eye(30)[owners]])).fit()
    assert trend(values, turns, owners, owners).slope == pytest.approx(fit.params[0])
    assert reference.linregress(turns, values).slope < -1 < 0 < fit.params[0]


def test_the_t_test_is_that_of_a_correlation_at_the_effective_sample_size():
    values, turns, owners = conversations(np.random.default_rng(1), 40, 6, 0.8, slope=0.1)
    found, r = trend(values, turns, owners, owners), reference.pearsonr(turns, values).statistic
    rho = autocorrelation(values, owners)
    freedom = 240 * (1 - rho) / (1 + rho) - 2
    assert found.effective_values == pytest.approx(freedom + 2)
    t = r * np.sqrt(freedom / (1 - r**2))
    assert found.p == pytest.approx(2 * reference.t.sf(abs(t), freedom))


def test_autocorrelation_is_statsmodels_and_never_crosses_conversations():
    values, _, owners = conversations(np.random.default_rng(2), 1, 50, 0.6)
    assert autocorrelation(values, owners) == pytest.approx(sm.tsa.acf(values, nlags=1)[1])
    assert autocorrelation(np.array([0.0, 0, 1, 1]), np.array([0, 0, 1, 1])) == 0.5


def test_false_trends_stay_rare_where_a_plain_test_finds_many(monkeypatch):
    monkeypatch.setattr(curves, "DRAWS", 400)
    rng, ours, plain = np.random.default_rng(3), [], []
    for _ in range(200):
        values, turns, owners = conversations(rng, 20, 30, 0.7)
        found = trend(values, turns, owners, owners)
        ours.append(found.p < 0.05)
        plain.append(reference.pearsonr(turns, values).pvalue < 0.05)
        assert found.p > 0.04 or not found.interval[0] <= 0 <= found.interval[1]
    assert np.mean(ours) <= 0.06 and np.mean(plain) > 0.25


def test_copies_of_a_task_are_caught_by_the_bootstrap():
    values, turns, owners = conversations(np.random.default_rng(4), 10, 5, 0.0)
    copies = np.tile(values, 200), np.tile(turns, 200), np.repeat(np.arange(2000), 5)
    assert trend(*copies, copies[2]).p < 0.05 < trend(*copies, np.tile(owners, 200)).p


def test_blocks_of_clusters_give_the_spread_of_the_clusters():
    rng = np.random.default_rng(5)
    values = rng.normal(size=20_000)
    blocks, times = curves.resample(np.arange(values.size), rng)
    assert times.shape == (curves.DRAWS, curves.MAX_RESAMPLED)
    means = times @ np.bincount(blocks, values) / values.size
    assert means.std() == pytest.approx(reference.sem(values), rel=0.1)


def test_what_cannot_be_tested_gives_no_test():
    values, turns, owners = conversations(np.random.default_rng(6), 5, 4, 0.0)
    assert trend(values * 0, turns, owners, owners) is None
    assert trend(values, turns, owners, owners * 0) is None
    assert trend(values, turns, np.arange(20), owners) is None


def test_the_equilibrium_is_where_the_fitted_change_is_zero():
    values, turns, owners = conversations(np.random.default_rng(7), 50, 10, 0.6)
    table = values.reshape(50, 10) + 2
    a, b = sm.OLS(np.diff(table).ravel(), sm.add_constant(table[:, :-1].ravel())).fit().params
    assert equilibrium(table.ravel(), turns, owners) == pytest.approx(-a / b)
    assert equilibrium(2.0**turns, turns, owners) is None
    assert equilibrium(values[:10], turns[:10], owners[:10]) is None


def test_a_point_is_the_mean_score_of_its_tasks():
    units = Units(np.array([0, 0, 1, 2, 0]), np.array([7, 7, 9]))
    first, second = means_by(np.array([1, 1, 1, 1, 4]), np.array([1, 0, 1, 0, 1.0]), units)
    expected = stats.mean_score([[1, 0], [1], [0]], "aab")
    assert (first.at, first.value, first.episodes) == (1, expected.value, 4)
    assert first.interval == pytest.approx(expected.interval)
    assert (second.at, second.value, second.interval) == (4, 1, None)
