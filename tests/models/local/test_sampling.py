import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from transformers import TopPLogitsWarper

from manyturn.models.local.sampling import logprob_and_entropy, sample


@pytest.mark.parametrize(("temperature", "top_p"), [(1.0, 1.0), (2.0, 1.0), (0.7, 0.8)])
def test_draws_follow_the_distribution_that_transformers_defines(temperature, top_p):
    rng = np.random.default_rng(0)
    logits = rng.normal(scale=0.7, size=80).astype(np.float32)  # Past the usual top-k of 50.
    warped = TopPLogitsWarper(top_p)(None, torch.tensor(logits[None]).double() / temperature)
    expected = warped.softmax(-1)[0].numpy()
    counts = np.bincount(
        [sample(logits, temperature, top_p, rng) for _ in range(8000)], minlength=80
    )
    assert np.array_equal(counts > 0, expected > 0)
    assert chisquare(counts[counts > 0], 8000 * expected[counts > 0]).pvalue > 0.001


@pytest.mark.parametrize(("temperature", "top_p"), [(0, 1), (1e-30, 1), (1, 0)])
def test_extreme_settings_take_the_likeliest_token(temperature, top_p):
    logits = np.array([1, 1.1, -np.inf, 0], np.float32)
    assert {sample(logits, temperature, top_p, np.random.default_rng(n)) for n in range(20)} == {1}


def test_an_impossible_token_adds_no_entropy():
    logits = np.array([3, -np.inf, 3], np.float32)
    assert logprob_and_entropy(logits, 0) == pytest.approx((-np.log(2), np.log(2)))
