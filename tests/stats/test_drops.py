import numpy as np
import pytest
from scipy.stats import binom

from manyturn.stats.drops import Belief, drop_interval, is_drop, wilson


def test_the_intervals_match_statsmodels():
    from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

    for before, after, tries in [(9, 0, 12), (12, 12, 12), (0, 3, 5), (25, 4, 32)]:
        alone = proportion_confint(before, tries, method="wilson")
        both = confint_proportions_2indep(before, tries, after, tries, method="newcomb")
        assert wilson(before, tries) == pytest.approx(alone, abs=1e-6)
        assert drop_interval(before, after, tries) == pytest.approx(both, abs=1e-6)


@pytest.mark.parametrize("tries", [8, 10, 12, 15, 18, 22, 27, 32])
def test_a_trial_seldom_confirms_a_drop_that_is_not_there(tries):
    counts = np.arange(tries + 1)
    for chance in (0.1, 0.2, 0.5, 0.8):
        odds = binom.pmf(counts, tries, chance)
        assert odds @ is_drop(counts[:, None], counts, tries) @ odds < 0.05
    # Were every hopeless last reply put on trial. The search sends few of them there.
    assert binom.pmf(counts, tries, 0.2) @ is_drop(counts, None, tries) < 0.08


@pytest.mark.parametrize(
    ("successes", "leader"),
    [
        ([18, 17, 2, 1], 1),
        ([18, 17, 18, 17], 3),
        ([0, 0, 0, 0], None),
        ([2, 19, 12, 0], 2),
        ([1, 18, 1, 1], 1),
    ],
)
def test_the_leader_is_the_largest_drop_even_after_a_rise(successes, leader):
    assert Belief.of(successes, [20] * 4, np.random.default_rng(0)).leader == leader


def test_the_most_telling_try_lies_between_the_last_success_and_the_first_failure():
    belief = Belief.of([9, 9, 0, 0, 0], [9, 9, 0, 9, 9], np.random.default_rng(0))
    assert belief.information().argmax() == 2
