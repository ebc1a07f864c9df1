"""The distributions agree with scipy's, from a sliver of a trial to the most that is used."""

from itertools import product

import pytest
from scipy import special

from manyturn.stats.distributions import beta_above, beta_below, critical_t, two_sided_p

FREEDOMS = [1, 1.3, 2, 3, 7.5, 19, 48, 199, 5000.5, 1e5, 1e7, 1e18]


@pytest.mark.parametrize("trials", [0.02, 0.4, 1, 2.5, 20, 333.3, 1e4, 1e6, 1e10])
def test_binomial_limits(trials):
    for mean, chance in product([1e-15, 1e-6, 0.01, 0.3, 0.5, 0.95, 1 - 1e-9], [0.025, 0.001]):
        right, wrong = trials * mean, trials * (1 - mean)
        low = special.betaincinv(right, wrong + 1, chance)
        high = special.betaincinv(right + 1, wrong, 1 - chance)
        assert beta_below(right, wrong + 1, chance) == pytest.approx(low, rel=1e-9, abs=1e-10)
        assert beta_above(right + 1, wrong, chance) == pytest.approx(high, rel=1e-9, abs=1e-10)


@pytest.mark.parametrize("freedom", FREEDOMS)
def test_critical_values(freedom):
    for alpha in [1e-12, 1e-4, 0.05, 0.5, 0.99]:
        expected = -special.stdtrit(freedom, alpha / 2)
        within = 1e-9 if freedom < 1e7 else 1e-5
        assert critical_t(freedom, alpha) == pytest.approx(expected, rel=within)


@pytest.mark.parametrize("freedom", FREEDOMS)
def test_p_values(freedom):
    for t in [0, 1e-200, 1e-4, 0.3, 1, 3**0.5, -1.96, 6, 1e17]:
        expected = 2 * special.stdtr(freedom, -abs(t))
        within = 1e-9 if freedom < 1e7 else 1e-4
        assert two_sided_p(freedom, t) == pytest.approx(expected, rel=within, abs=1e-300)
