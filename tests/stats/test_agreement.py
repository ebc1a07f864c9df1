import numpy as np
import pytest
from scipy.stats import spearmanr
from statsmodels.stats.inter_rater import cohens_kappa

from manyturn.stats import mean_score
from manyturn.stats.agreement import cohen_kappa, corrected_mean, rank_correlation


@pytest.mark.parametrize("levels", [2, 3, 10])
def test_kappa_and_rank_correlation_equal_the_reference_libraries(levels):
    rng = np.random.default_rng(levels)
    a = rng.integers(levels, size=80)
    b = np.where(rng.random(80) < 0.5, a, rng.integers(levels, size=80))
    table = np.histogram2d(a, b, bins=np.arange(levels + 1))[0]
    assert cohen_kappa(list(zip(a, b, strict=True))) == pytest.approx(cohens_kappa(table).kappa)
    assert rank_correlation(a, b) == pytest.approx(spearmanr(a, b).statistic)


def test_figures_that_the_data_cannot_give_are_none():
    assert cohen_kappa([]) is cohen_kappa([(1, 1)] * 3) is None
    assert rank_correlation([], []) is rank_correlation([1, 1], [0, 1]) is None
    assert corrected_mean([1], [1], [0, 1]).interval is None


def sample(labelled, rest, errors):
    at = np.arange(labelled + rest)
    truth = (at * 37 % 101 < 60).astype(float)
    guess = np.where(at * 53 % 97 < errors, 1 - truth, truth) * 0.8 + (at * 29 % 11) / 50
    return truth[:labelled], guess[:labelled], guess[labelled:]


@pytest.mark.parametrize(
    ("sizes", "value", "interval", "widening"),
    [  # From ppi_mean_pointestimate and ppi_mean_ci(alpha=0.05) of ppi-python 0.2.3.
        ((30, 300, 10), 0.6276266900207, (0.499169, 0.756085), 1.3),
        ((400, 4000, 20), 0.595, (0.554338, 0.635662), 1.02),
        ((50, 20, 5), 0.6207996711685, (0.499463, 0.742137), 1.1),
        ((40, 400, 90), 0.6, (0.448182, 0.751818), 1.1),
    ],
)
def test_the_corrected_mean_is_that_of_ppi_py(sizes, value, interval, widening):
    estimate = corrected_mean(*sample(*sizes))
    low, high = estimate.interval
    assert estimate.value == pytest.approx(value, abs=1e-12)
    assert low < interval[0] < interval[1] < high < low + widening * np.ptp(interval)


def test_with_everything_labelled_the_judge_is_not_used():
    assert corrected_mean([1, 0, 1, 1], [1, 0, 1, 0], []) == mean_score([[1], [0], [1], [1]])


@pytest.mark.parametrize(("labelled", "leniency"), [(25, 0.1), (100, 0.3)])
def test_the_interval_covers_the_truth_that_a_lenient_judge_misses(labelled, leniency):
    rng, covered, widths = np.random.default_rng(0), 0, []
    for _ in range(300):
        truth = rng.random(labelled + 400) < 0.5
        guess = truth | (rng.random(truth.size) < leniency)
        low, high = corrected_mean(truth[:labelled], guess[:labelled], guess[labelled:]).interval
        covered += low <= 0.5 <= high
        widths.append(high - low)
    assert covered >= 0.93 * 300
    assert np.mean(widths) < 0.9 * 1.96 / labelled**0.5  # The width from the labels alone.
