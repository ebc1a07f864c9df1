import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.stats import zscore

from manyturn.training.recipe import Recipe, Reward
from manyturn.training.rewards import reward_figures
from manyturn.training.rewards.combining import combine
from manyturn.training.samples import Sample

ROWS = st.lists(
    st.lists(st.integers(-8, 8).map(lambda n: n / 4), min_size=1, max_size=4),
    min_size=1,
    max_size=6,
)


def sample(*components, group=0, **fields):
    return Sample(None, (), group, components=tuple(map(tuple, components)), **fields)


def standardised(how, *samples):
    return [each.rewards for each in combine([Reward(use="x", standardise=how)], samples)]


def z(values):
    return zscore(values, ddof=1) if np.ptp(values) else np.zeros(len(values))


@given(ROWS, ROWS)
def test_turns_add_up_to_the_z_score_of_the_total(first, second):
    samples = [sample(row, group=at) for at, rows in enumerate((first, second)) for row in rows]
    totals = [list(map(sum, rows)) for rows in (first, second)]
    for how, expected in (
        ("group", [*z(totals[0]), *z(totals[1])]),
        ("batch", z(totals[0] + totals[1])),
    ):
        rows = standardised(how, *samples)
        assert list(map(sum, rows)) == approx(list(expected), abs=1e-4)
        for raw, row in zip(first + second, rows, strict=True):
            assert all(new * old > 0 or new == 0 for old, new in zip(raw, row[:-1], strict=False))


@given(ROWS)
def test_turns_are_pooled_within_the_group(rows):
    *result, _ = standardised("turns", *map(sample, rows), sample([99], group=1))
    assert list(map(len, result)) == list(map(len, rows))
    assert np.concatenate(result) == approx(z(np.concatenate(rows)), abs=1e-4)


def test_the_last_turn_pays_for_the_mean():
    rows = standardised("group", sample([2, 0, 2]), sample([0, 2]), sample([0]))
    assert rows == [approx(row, abs=1e-5) for row in [(1, 0, 0), (0, 0), (-1,)]]


def test_totals_that_nearly_tie_do_not_blow_up_their_turns():
    rows = standardised("group", sample([1, -1]), sample([0, 1e-4]))
    assert rows[0][0] == approx(10)
    assert list(map(sum, rows)) == approx([-0.7, 0.7], abs=0.01)


@pytest.mark.parametrize("how", ["group", "batch", "turns"])
@pytest.mark.parametrize("values", [[float(np.float32(0.7))] * 8, [0.1] * 3, [0, 0], [1]])
def test_a_flat_set_gives_exactly_zero(how, values):
    samples = [sample([value, value]) for value in values]
    assert standardised(how, *samples) == [(0.0, 0.0)] * len(values)


def test_components_are_standardised_alone_and_only_over_the_baseline():
    rewards = [Reward(use="a", weight=2, standardise="group"), Reward(use="b", weight=-1)]
    samples = [sample([10 * n], [n]) for n in range(3)]
    outside = [sample([1000], [1], in_baseline=False), sample(in_baseline=False)]
    result = [each.rewards for each in combine(rewards, [*outside, *samples])]
    assert result == [(1999,), (), approx((-2,)), (-1,), approx((0,), abs=1e-5)]
    assert combine(rewards, []) == []


def test_figures_are_mean_raw_totals_under_short_names():
    specs = Reward(use="progress:kappa=0", weight=9), "progress", "py:C:\\r.py:brevity,words=3"
    recipe = Recipe(model="m", tasks="t", rewards=specs)
    samples = [sample([1, 1], [0, 1], [0, 0]), sample([0], [0], [-1]), sample()]
    expected = {"reward/progress": 1, "reward/progress-2": 0.5, "reward/brevity": -0.5}
    assert reward_figures(recipe, samples) == expected
    assert reward_figures(recipe, [sample()]) == {}
