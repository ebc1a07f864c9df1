import json
from collections import defaultdict
from itertools import combinations
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from manyturn.core.errors import InputError
from manyturn.stats import aptitude, mean_score, noise_floor, pass_at_k, pass_hat_k, unreliability

MIXED, RARE, GRADED = [1] * 6 + [0] * 4, [1] + [0] * 9, [n / 10 for n in range(1, 11)]
score = st.sampled_from([0, 1]) | st.floats(0, 0.99)
ragged = st.lists(st.lists(score, min_size=3, max_size=7), min_size=1, max_size=6)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([MIXED], (0.6, 1, 1)),
        ([RARE], (0.1, 0.1, 0.1)),
        ([GRADED], (0.55, 0.91, 0.72)),
        ([MIXED, RARE, GRADED], (0.416667, 0.67, 0.606667)),
    ],
)
def test_score_aptitude_and_unreliability_give_the_worked_examples(scores, expected):
    assert (mean_score(scores).value, aptitude(scores), unreliability(scores)) == approx(expected)


def test_three_passes_in_five_give_the_worked_example():
    runs = [1, 0, 1, 1, 0]
    assert [pass_at_k([runs], k) for k in (1, 2, 3)] == approx([0.6, 0.9, 1])
    assert [pass_hat_k([runs], k) for k in (1, 2, 3)] == approx([0.6, 0.3, 0.1])
    assert noise_floor(runs) == approx(0.6)


def test_a_task_that_ran_once_says_nothing_of_unreliability():
    assert unreliability([[1], [0]]) is None
    assert unreliability([[1], [0, 1]]) == approx(0.8)


@given(ragged)
def test_percentiles_of_ragged_scores_match_numpy(scores):
    low, high = np.mean([np.quantile(task, [0.1, 0.9]) for task in scores], axis=0)
    assert (aptitude(scores), unreliability(scores)) == approx((high, high - low))


@given(ragged, st.integers(1, 3))
def test_pass_rates_match_counting_every_draw(scores, k):
    for function, rule in (pass_at_k, max), (pass_hat_k, min):
        counted = fmean(fmean(rule(d) == 1 for d in combinations(task, k)) for task in scores)
        assert function(scores, k) == approx(counted)


def test_thousands_of_repeats_do_not_overflow():
    assert pass_hat_k([[1] * 3999 + [0]], 2000) == approx(0.5)


@pytest.mark.parametrize("k", [0, 3, 1.5, "2"])
def test_k_must_fit_every_task(k):
    with pytest.raises(InputError, match="from 1 to 2"):
        pass_at_k([[1, 0, 1], [1, 0]], k)


@pytest.mark.parametrize("outcomes", [["a"], [["a"], ["b"]], None])
def test_a_noise_floor_needs_two_comparable_outcomes(outcomes):
    with pytest.raises(InputError):
        noise_floor(outcomes)


def test_pass_rates_of_recorded_tau_bench_runs(shared_data):
    rewards = defaultdict(list)
    for run in json.loads((shared_data / "tau_bench" / "gpt-4o-airline.json").read_bytes()):
        rewards[run["task_id"]].append(run["reward"])
    scores = list(rewards.values())
    found = [pass_hat_k(scores, k) for k in (1, 2, 3, 4)]
    assert found == approx([0.2188, 0.0833, 0.0625, 0.0625], abs=6e-5)
    assert pass_at_k(scores, 4) == approx(0.5625)
