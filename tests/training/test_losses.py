import math

import pytest
import torch

from manyturn import InputError
from manyturn.training.learning import logprobs
from manyturn.training.learning.loss import Loss
from manyturn.training.learning.losses import clip, discounts, dmpo, dpo, k3, kto, ratios, refuel
from support.learning import call_of, recipe_of, sample_of

PAIRS = {"loss": "refuel", "sampling": "pairs", "credit": "rloo"}


def clipped(rho, advantages, episodes=None, **options):
    labels = torch.tensor(episodes or [0] * len(rho))
    log_ratios, weights = torch.tensor(rho).log(), torch.ones(len(rho))
    loss, figures = clip(
        log_ratios, torch.tensor(advantages), weights, labels, labels, 10, **options
    )
    return pytest.approx((loss.item(), figures["clipped"].item()), abs=2e-5)


def test_clipping_is_wider_above_and_capped_for_bad_tokens():
    assert clipped([1.5], [1.0]) == (-1.28, 1)
    assert clipped([0.5], [1.0]) == (-0.5, 0)
    assert clipped([0.5], [-1.0]) == (0.8, 1)
    assert clipped([5.0], [-1.0]) == (3, 1)
    assert clipped([5.0], [-1.0], dual=4) == (4, 1)
    assert clipped([1.5], [1.0], high=0.2) == (-1.2, 1)


def test_sequence_ratios_have_their_own_defaults():
    assert clipped([1.5], [1.0], ratio="sequence") == (-1.0004, 1)
    assert clipped([0.5], [-1.0], ratio="sequence") == (0.9997, 1)
    assert clipped([5.0], [-1.0], ratio="sequence") == (5, 0)
    assert clipped([1.0] * 3, [1.0, 1.0, 4.0], [0, 0, 1], ratio="sequence") == (-2.5, 0)


@pytest.mark.parametrize(("how", "loss"), [("tokens", -2), ("sequences", -2.5), ("constant", -0.3)])
def test_aggregations(how, loss):
    assert clipped([1.0] * 3, [1.0, 1.0, 4.0], [0, 0, 1], aggregate=how) == (loss, 0)


def test_a_shared_token_is_clipped_for_each_sequence_by_itself():
    assert clipped([1.5] * 5, [1, 1, -0.5, -0.5, -0.5]) == (-0.31 / 5, 0.4)


@pytest.mark.parametrize(
    ("spans", "expected"),
    [
        (None, [1.1052, 1.3499, 0.6065]),
        (torch.tensor([0, 0, 1]), [1.2214, 1.2214, 0.6065]),
        (torch.tensor([0, 0, 0]), [0.9672] * 3),
    ],
)
def test_ratios_of_tokens_turns_and_sequences(spans, expected):
    assert ratios(torch.tensor([0.1, 0.3, -0.5]), spans).tolist() == pytest.approx(expected, 2e-4)
    assert ratios(torch.full((3,), 500.0), spans).isfinite().all()


@pytest.mark.parametrize(("gradient", "slope"), [("k3", 1 - math.exp(-0.5)), ("k2", 0.5)])
def test_k3(gradient, slope):
    own = torch.tensor([-1.0, -90.0], requires_grad=True)
    values = k3(own, torch.tensor([-1.5, -1.0]), gradient)
    values.sum().backward()
    assert values.tolist() == pytest.approx([0.1065, 10], abs=2e-4)
    assert own.grad.tolist() == pytest.approx([slope, 0])


def test_refuel():
    log_ratios, advantages = torch.tensor([0.1, 0.2, -0.1]), torch.tensor([1.0, 1.0, -1.0])
    loss = refuel(log_ratios, advantages, torch.tensor([0, 0, 1]), torch.tensor([0, 0, 0]))
    assert loss.item() == pytest.approx(0.36)


def test_dpo():
    ones, signs, pair = torch.ones(3), torch.tensor([1.0, 1.0, -1.0]), torch.zeros(3, dtype=int)
    loss, figures = dpo(torch.tensor([0.25, 0.75, -2]) - 5, ones * -5, ones, signs, pair)
    assert (loss.item(), figures["accuracy"]) == (pytest.approx(0.5544, abs=2e-4), 1)
    loss, figures = dpo(ones, ones, ones, signs, pair)
    assert (loss.item(), figures["accuracy"]) == (pytest.approx(math.log(2)), 0.5)
    assert dpo(-1e5 * signs, 0 * ones, ones, signs, pair)[0].item() == pytest.approx(3e4)


def test_dmpo_weighs_turns_from_zero_and_is_dpo_for_one_turn():
    turns, counts = torch.arange(3), torch.full((3,), 3)
    assert discounts(turns, counts, 0.7).tolist() == pytest.approx([1, 0.5434, 0.2237], abs=2e-4)
    assert discounts(turns, counts, 1).tolist() == pytest.approx([1, 2 / 3, 1 / 3])
    given = torch.tensor([1.0, -2]), torch.zeros(2), torch.ones(2), torch.tensor([1.0, -1])
    first = torch.zeros(2, dtype=int)
    assert dmpo(*given, first, first, first + 1)[0].item() == pytest.approx(0.5544, abs=2e-4)


@pytest.mark.parametrize(("h", "label", "cost"), [(1.0, 1.0, 0.4875), (-2.0, -1.0, 0.4378)])
def test_kto(h, label, cost):
    given = *map(torch.tensor, ([h], [0.0], [1.0], [label])), torch.tensor([0])
    assert kto(*given, 0.5)[0].item() == pytest.approx(cost, abs=2e-4)
    assert kto(*given, -3.0)[0] == kto(*given, 0.0)[0]
    weighed = kto(*given, 0.5, good=2, bad=3)[0].item()
    assert weighed == pytest.approx(cost * (2 if label > 0 else 3), abs=6e-4)


def test_refuel_keeps_whole_pairs_whose_replies_differ():
    def side(group, reply, later=9, **fields):
        turns = [[call_of([0], [reply])], [call_of([0, reply, 4], [later])]]
        return sample_of(turns, group, only_turn=0, **fields)

    good, same = [side(0, 5), side(0, 6)], [side(1, 5), side(1, 5, later=8)]
    broken = [side(2, 5), side(2, 6, left_out="unscored")]
    assert Loss(recipe_of(**PAIRS)).usable(same + good + broken) == good


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (PAIRS | {"sampling": "groups:size=2"}, 'sampling="pairs"'),
        (PAIRS | {"credit": "grpo"}, 'credit="rloo"'),
        ({"loss": "clip:ratio=trun"}, "Did you mean 'turn'"),
        ({"loss": "clip:dual=0.5"}, "cannot take dual"),
        ({"loss": "clip:low=nan"}, "cannot take low"),
        ({"loss": "dpo"}, "--set data="),
        ({"data": "run.db"}, "not from data"),
        ({"loss": "distill", "resample": 1}, "no rewards"),
        ({"loss": "sft", "data": "run.db", "examples": {"turns": "segment"}}, "Only pairs"),
        ({"teacher": {"model": "hf:large"}}, "Nothing here uses teacher.model"),
        ({"loss": "clpi"}, "Did you mean 'clip'"),
    ],
)
def test_a_wrong_loss_is_refused_before_anything_runs(settings, message):
    with pytest.raises(InputError, match=message):
        Loss(recipe_of(**settings))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("lambda: 0", "does not ask for log_ratios"),
        ("lambda log_ratios: log_ratios", "tensor of one number"),
        ("lambda log_ratios: log_ratios.sum().detach()", "computed from log_ratios"),
        ("lambda log_ratios: log_ratios.meen()", r"AttributeError.*mine.py, line 1"),
    ],
)
def test_what_is_wrong_with_a_users_loss_is_named(tmp_path, code, message):
    (path := tmp_path / "mine.py").write_text(f"loss = {code}", "utf-8")
    with pytest.raises(InputError, match=message):
        Loss(recipe_of(loss=f"py:{path}:loss"))(log_ratios=torch.zeros(2, requires_grad=True))


@pytest.mark.parametrize("temperature", [1.0, 0.7])
@pytest.mark.parametrize("with_entropy", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_scores_and_their_gradient_are_autograds(monkeypatch, temperature, with_entropy, dtype):
    monkeypatch.setattr(logprobs, "CPU_BLOCK", 22)
    rng = torch.Generator().manual_seed(0)
    logits = (4 * torch.randn(7, 11, generator=rng)).to(dtype).requires_grad_()
    at, tokens = (torch.randint(most, (40,), generator=rng) for most in (7, 11))
    slopes = torch.randn(3, 40, generator=rng)
    wide = logits.float()
    plain = wide.detach().log_softmax(-1)[at, tokens]
    spread = torch.distributions.Categorical(logits=wide[at] / temperature)
    expected = torch.stack([spread.log_prob(tokens), plain, spread.entropy() * with_entropy])
    scores = logprobs.token_scores(logits, at, tokens, temperature, with_entropy=with_entropy)
    torch.testing.assert_close(got := torch.stack(scores), expected)
    gradients = [torch.autograd.grad((each * slopes).sum(), logits) for each in (got, expected)]
    torch.testing.assert_close(*gradients)
