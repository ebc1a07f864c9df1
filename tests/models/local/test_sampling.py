import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from transformers import TopPLogitsWarper

from manyturn.models.local.sampling import Distribution


@pytest.mark.parametrize(("temperature", "top_p"), [(1.0, 1.0), (2.0, 1.0), (0.7, 0.8)])
def test_draws_follow_the_distribution_that_transformers_defines(temperature, top_p):
    rng = np.random.default_rng(0)
    logits = rng.normal(scale=0.7, size=80).astype(np.float32)  # Past the usual top-k of 50.
    warped = TopPLogitsWarper(top_p)(None, torch.tensor(logits[None]).double() / temperature)
    expected = warped.softmax(-1)[0].numpy()
    vocabulary = np.full(700, -np.inf, np.float32)  # In several blocks, the last one short.
    places = np.sort(rng.choice(700, 80, replace=False))
    vocabulary[places] = logits
    draws = [Distribution(vocabulary).sample(temperature, top_p, rng) for _ in range(8000)]
    counts = np.bincount(draws, minlength=700)[places]
    assert counts.sum() == 8000
    assert np.array_equal(counts > 0, expected > 0)
    assert chisquare(counts[counts > 0], 8000 * expected[counts > 0]).pvalue > 0.001


@pytest.mark.parametrize(("temperature", "top_p"), [(0, 1), (1e-30, 1), (1e-320, 1), (1, 0)])
def test_extreme_settings_take_the_likeliest_token(temperature, top_p):
    logits = np.array([1, 1.1, -np.inf, 0], np.float32)
    rngs = map(np.random.default_rng, range(20))
    assert {Distribution(logits).sample(temperature, top_p, rng) for rng in rngs} == {1}


def test_rounding_in_the_logits_does_not_change_a_seeded_draw():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=49_152).astype(np.float32)
    rounded = logits + rng.normal(scale=1e-4, size=len(logits)).astype(np.float32)
    exact, near = (
        [Distribution(each).sample(1, 1, np.random.default_rng(seed)) for seed in range(200)]
        for each in (logits, rounded)
    )
    assert exact == near
    assert len(set(exact)) > 190


@pytest.mark.parametrize(("temperature", "top_p"), [(0, 1), (1, 1), (1, 0.5), (0.5, 1)])
def test_scores_are_the_models_own_however_the_token_was_drawn(temperature, top_p):
    rng = np.random.default_rng(0)
    logits = rng.normal(scale=4, size=49_152).astype(np.float32)
    exact = torch.distributions.Categorical(logits=torch.tensor(logits).double())
    distribution = Distribution(logits)
    token = distribution.sample(temperature, top_p, rng)
    expected = exact.logits[token].item(), exact.entropy().item()
    assert distribution.logprob_and_entropy(token) == pytest.approx(expected, abs=1e-5)


def test_an_impossible_token_adds_no_entropy():
    logits = np.array([3, -np.inf, 3], np.float32)
    assert Distribution(logits).logprob_and_entropy(0) == pytest.approx((-np.log(2), np.log(2)))
