import numpy as np
import pytest
from pytest import approx

from manyturn.core.errors import InputError
from manyturn.stats import effective_sample_size, survival


def test_survival_gives_the_worked_example():
    curve = survival([2, 3, 3, 2, 4], [True, True, True, False, False])
    assert (curve.at_risk, curve.median) == ((5, 5, 3, 1), 3)
    assert curve.hazard == approx((0, 0.2, 2 / 3, 0))
    assert curve.survival == approx((1, 0.8, 0.2667, 0.2667), abs=1e-4)


def test_survival_matches_statsmodels():
    from statsmodels.duration.survfunc import SurvfuncRight

    rng = np.random.default_rng(0)
    turns, failed = rng.geometric(0.2, 80), rng.random(80) < 0.7
    reference = SurvfuncRight(turns, failed)
    curve = np.array(survival(turns, failed).survival)
    assert curve[reference.surv_times - 1] == approx(reference.surv_prob)


def test_the_median_is_reached_at_exactly_half_and_not_before():
    assert survival(range(1, 25), [True] * 24).median == 12
    assert survival([1, 5, 5], [True, False, False]).median is None


@pytest.mark.parametrize(
    ("turns", "failed"), [([], []), ([1], []), ([0], [1]), ([1.5], [1]), ([1], [2]), ([1e12], [1])]
)
def test_survival_refuses_bad_arguments(turns, failed):
    with pytest.raises(InputError):
        survival(turns, failed)


def test_autocorrelation_only_ever_lowers_the_sample_size():
    assert effective_sample_size(200, 0.6) == approx(50)
    assert effective_sample_size(200, -0.5) == 200
    with pytest.raises(InputError, match="rho"):
        effective_sample_size(200, 60)
