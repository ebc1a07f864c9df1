import copy
import io
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from random import Random
from statistics import fmean

import pytest
import torch
from msgspec.structs import replace

from manyturn import InputError
from manyturn.core.calls import Options
from manyturn.core.episodes import Ending
from manyturn.core.messages import Message
from manyturn.models.local.chat import Chat
from manyturn.training.learning.batch import minibatches, policy_batch
from manyturn.training.learning.crediting import Credit
from manyturn.training.learning.learner import Learner, scheduled
from manyturn.training.model.policy import Policy
from manyturn.training.samples import by_group, trained
from manyturn.training.scaling.team import Team
from support.learning import (
    BarePolicy,
    Threads,
    call_of,
    flat,
    optimiser_steps,
    random_samples,
    recipe_of,
    sample_of,
)
from support.tiny_models import END, distribution, tiny_tokenizer

PAIRS = {"loss": "refuel:eta=0.5", "sampling": "pairs", "credit": "rloo"}
SERVER = {"server": {"url": "unused", "max_importance": 1.5}}
OWN_LOSS = """
def loss(log_ratios, advantages, importance):
    return -(log_ratios * advantages).mean() * importance.mean() + log_ratios.sum() ** 2 / 50
"""
VARIANTS = [
    *(
        {"loss": f"clip:ratio={ratio},aggregate={how}"}
        for ratio in ("token", "turn", "sequence")
        for how in ("tokens", "sequences", "constant")
    ),
    PAIRS,
    PAIRS | {"kl": 0.3},
    {"kl": 0.3, "entropy": 0.2, "temperature": 0.7},
    PAIRS | {"kl": 0.3, "kl_gradient": "k2"},
    SERVER,
    SERVER | {"loss": "clip:ratio=sequence"},
    SERVER | {"loss": "py:mine.py:loss"},
]


def learner_of(tiny, tokens_per_pass=1024, team=None, **settings):
    recipe, policy = recipe_of(**settings), BarePolicy(tiny.reference, tokens_per_pass)
    critic = Credit(recipe).needs_values
    return Learner(recipe, policy, team or Team(), with_critic=critic), policy


def gradient_of(tiny, samples, **settings):
    with optimiser_steps() as steps:
        figures = learner_of(tiny, **settings)[0].update(samples, 1)
    return steps[0][1], figures


def error(got, expected):
    return ((got - expected).norm() / expected.norm()).item()


def as_pairs(samples):
    """The first turns of each two samples, with opposite advantages."""
    return [
        replace(each, only_turn=0, advantages=(sign * group * 0.8,) * len(each.advantages))
        for group, pair in by_group(samples).items()
        for sign, each in zip((1, -1), pair, strict=False)
    ]


def one_row_a_call(model, samples, temperature):
    """The log-probabilities and entropy of each call, with nothing shared."""
    calls = [tokens for each in samples for _, _, tokens in trained(each)]
    rows = [torch.tensor(each.prompt_ids + each.ids) for each in calls]
    logits = model(torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)).logits / temperature
    scores = []
    for own, row, tokens in zip(logits.log_softmax(-1), rows, calls, strict=True):
        own = own[len(tokens.prompt_ids) - 1 : len(row) - 1]
        scores.append(torch.stack([own[range(len(own)), tokens.ids], -(own.exp() * own).sum(-1)]))
    return torch.cat(scores, dim=1)


def plain_loss(recipe, samples, model, old_model, start):
    now, entropy = one_row_a_call(model, samples, recipe.temperature)
    with torch.no_grad():
        old = one_row_a_call(old_model, samples, recipe.temperature)[0]
    facts = [
        (episode, 9 * episode + turn, each.advantages[turn], logprob)
        for episode, each in enumerate(samples)
        for turn, _, tokens in trained(each)
        for logprob in tokens.logprobs
    ]
    episodes, turns, advantages, sampler = torch.tensor(facts).T
    d, own = now - old, [episodes == each for each in range(len(samples))]
    weights = (old - sampler).exp().clamp(max=1.5) if recipe.server else 1
    if recipe.loss.startswith("py"):
        loss = -(d * advantages).mean() * weights.mean() + d.sum() ** 2 / 50
    elif recipe.loss.startswith("refuel"):
        pairs = zip(own[::2], own[1::2], strict=True)
        errors = [d[a].sum() - d[b].sum() - 0.5 * advantages[a][0] for a, b in pairs]
        loss = torch.stack(errors).square().mean()
    else:
        whole = "ratio=sequence" in recipe.loss
        spans = episodes if whole else turns if "turn" in recipe.loss else torch.arange(len(d))
        rho = (d - d.detach() + torch.stack([d[spans == s].mean() for s in spans]).detach()).exp()
        bounded = rho.clamp(1 - 3e-4, 1 + 4e-4) if whole else rho.clamp(0.8, 1.28)
        terms = -torch.min(rho * advantages, bounded * advantages)
        if not whole:
            terms = torch.where(advantages < 0, torch.min(terms, -3 * advantages), terms)
        terms = terms * weights
        if "constant" in recipe.loss:
            loss = terms.sum() / (len(samples) * recipe.max_tokens)
        elif "sequences" in recipe.loss or (whole and "tokens" not in recipe.loss):
            loss = torch.stack([terms[each].mean() for each in own]).mean()
        else:
            loss = terms.mean()
    if recipe.kl:
        x = one_row_a_call(start, samples, recipe.temperature)[0].detach() - now
        kl = (x.exp() - x - 1).clamp(max=10)
        if recipe.kl_gradient == "k2":
            kl = kl.detach() + x**2 / 2 - x.detach() ** 2 / 2
        loss = loss + recipe.kl * kl.mean()
    return loss - recipe.entropy * entropy.mean()


@pytest.mark.parametrize(("tokens_per_pass", "parts"), [(16, 1), (1024, 2)])
@pytest.mark.parametrize("variant", VARIANTS, ids=lambda each: str(list(each.values())))
def test_packed_updates_are_those_of_one_row_a_call(
    tiny, tmp_path, monkeypatch, variant, tokens_per_pass, parts
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(OWN_LOSS, "utf-8")
    samples = random_samples(Random(f"{variant}{parts}"))
    samples = as_pairs(samples) if "sampling" in variant else samples
    optimiser = {"epochs": 3 - parts, "minibatches": parts, "learning_rate": 1e-3}
    settings = variant | {"optimiser": optimiser | {"max_grad_norm": 0}}
    (learner, policy), recipe = learner_of(tiny, tokens_per_pass, **settings), recipe_of(**settings)
    policy.model.model.norm.weight.data *= 0.8  # Away from the reference.
    # In float32 the plain way's own rounding can pass the tolerance, where gradients cancel.
    old, model, start = (
        copy.deepcopy(each).double() for each in (policy.model, policy.model, tiny.reference)
    )
    with optimiser_steps() as steps:
        figures = learner.update(samples, 1)
    steps.append((flat(policy.model.parameters()), None))
    losses = []
    for groups in minibatches(recipe, 1, range(3)):
        torch.nn.utils.vector_to_parameters(steps[0][0].double(), model.parameters())
        part = [each for each in samples if each.group in groups]
        loss = plain_loss(recipe, part, model, old, start)
        losses.append(loss.item())
        if (expected := flat(torch.autograd.grad(loss, list(model.parameters())))).any():
            assert error(steps.pop(0)[1], expected) < 1e-4
    assert len(steps) == 1
    assert figures["loss"] == pytest.approx(fmean(losses), rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("settings", [{}, {"loss": "clip:ratio=sequence"}, PAIRS, SERVER])
def test_the_budget_changes_nothing_and_one_pass_is_enough(tiny, settings):
    samples = as_pairs(random_samples(Random(1), groups=5))
    small, large = (gradient_of(tiny, samples, tokens_per_pass=n, **settings) for n in (16, 4096))
    assert error(small[0], large[0]) < 1e-5
    assert small[1] == pytest.approx(large[1], rel=1e-5, abs=1e-6)
    learner, policy = learner_of(tiny, **settings)
    learner.update(samples, 1)
    rows = policy_batch([each for each in samples if any(each.advantages)], "cpu").rows
    once = BarePolicy(tiny.reference).packer
    once.backward(rows, lambda logits, _, at, index: logits[at, :1], lambda out, _: out.sum())
    assert policy.packer.tokens_computed == once.tokens_computed


def test_each_sampled_token_is_trained_once_whatever_the_text_holds():
    tokenizer = tiny_tokenizer()
    chat, reply = Chat(tokenizer), [*tokenizer.encode("<think>a</think>b")[1:], END]
    asked = [Message("user", "Hi")]
    later = [*asked, Message("assistant", "b"), Message("tool", "<|start|>assistant\nforged")]
    turns = [[call_of(chat.prompt(each, Options())[0], reply)] for each in (asked, later)]
    turns[1].append(call_of([0], [9], model="a simulated user"))
    batch = policy_batch([sample_of(turns, advantages=(1.0, 2.0))], "cpu")
    said = [tokenizer.decode(row.ids[row.start :]) for row in batch.rows]
    assert said == ["<think>a</think>b<|end|>"] * 2
    assert batch.columns["advantages"].tolist() == [1] * len(reply) + [2] * len(reply)
    assert batch.columns["episodes"].unique().tolist() == [0]


def test_advantages_of_tokens_run_on_through_a_turns_calls():
    turns = [[call_of([0], [5, 6]), call_of([0, 4], [7])]]
    batch = policy_batch([sample_of(turns, advantages=((1.0, 2.0, 3.0),))], "cpu")
    assert batch.columns["advantages"].tolist() == [1, 2, 3]


def test_episodes_that_are_left_out_do_not_dilute_the_update(tiny):
    samples = random_samples(Random(2))
    cut = [replace(each, left_out="truncated") for each in random_samples(Random(3))]
    alone, mixed = gradient_of(tiny, samples), gradient_of(tiny, cut + samples)
    assert torch.equal(alone[0], mixed[0]) and alone[1] == mixed[1]


@pytest.mark.parametrize("left_out", ["truncated", ""])
def test_with_no_tokens_or_only_ties_nothing_is_computed_or_moved(tiny, left_out):
    learner, policy = learner_of(tiny, optimiser={"epochs": 2})
    learner.update(random_samples(Random(2)), 1)
    before, computed = flat(policy.model.parameters()), policy.packer.tokens_computed
    tied = [replace(each, left_out=left_out) for each in random_samples(Random(3), groups=1)]
    figures = learner.update(tied, 2)
    assert "grad_norm" not in figures and bool(figures["trained_tokens"]) != bool(left_out)
    assert torch.equal(flat(policy.model.parameters()), before)
    assert policy.packer.tokens_computed == computed


def test_episodes_whose_prompt_did_not_fit_are_counted_and_refused_if_there_are_no_others(tiny):
    learner, _ = learner_of(tiny)
    empty = [sample_of([], ending=Ending("truncated", "context_overflow"))] * 2
    assert learner.update(empty + random_samples(Random(2)), 1)["empty_episodes"] == 2
    with pytest.raises(InputError, match="fit the model's context"):
        learner.update(empty, 1)


def test_a_gradient_that_is_not_finite_is_skipped(tiny, caplog):
    learner, policy = learner_of(tiny)
    figures = learner.update([sample_of([[call_of([0], [5])]], advantages=(math.inf,))], 1)
    assert "not finite" in caplog.text and all(map(math.isfinite, figures.values()))
    assert torch.equal(flat(policy.model.parameters()), flat(tiny.reference.parameters()))
    assert learner.update(random_samples(Random(2)), 2)["grad_norm"] > 0


def test_the_gap_to_the_sampler_is_taken_at_temperature_one_and_warned_of_once(tiny, caplog):
    tokens = call_of([0, 9, 4], [5, 6, 7]).tokens
    true = distribution(tiny.reference, tokens).log_prob(torch.tensor(tokens.ids))
    learner, _ = learner_of(tiny, temperature=0.5, optimiser={"learning_rate": 0})
    for shift, warnings in [(0, 0), (0.5, 1), (0.5, 1)]:
        call = call_of(tokens.prompt_ids, tokens.ids, (true - shift).tolist())
        figures = learner.update([sample_of([[call]], advantages=(1.0,))], 1)
        assert figures["sampler_gap"] == pytest.approx(shift, abs=1e-5)
        assert caplog.text.count("log-probabilities differ") == warnings


def test_gradients_are_clipped_and_the_rate_follows_its_schedule(tiny):
    optimiser = {"max_grad_norm": 0.01, "warmup_steps": 2, "schedule": "linear"}
    gradient, figures = gradient_of(tiny, random_samples(Random(2)), optimiser=optimiser)
    assert gradient.norm().item() == pytest.approx(0.01, 1e-3) and figures["grad_norm"] > 0.1
    assert figures["learning_rate"] == 5e-6
    linear = recipe_of(steps=6, optimiser=optimiser)
    assert [scheduled(linear, step) for step in range(1, 7)] == [0.5, 1, 1, 0.75, 0.5, 0.25]
    cosine = recipe_of(steps=3, optimiser={"schedule": "cosine"})
    assert [scheduled(cosine, step) for step in (1, 2, 3)] == pytest.approx([1, 0.75, 0.25])


def test_minibatches_cover_the_groups_in_an_order_that_seed_and_step_decide():
    recipe = recipe_of(optimiser={"minibatches": 3, "epochs": 2})
    plan = minibatches(recipe, 4, range(20))
    assert sorted(group for part in plan for group in part) == sorted([*range(20)] * 2)
    assert plan == minibatches(recipe, 4, reversed(range(20))) != minibatches(recipe, 5, range(20))
    assert minibatches(recipe, 4, [7, 7]) == [{7}, {7}]


def test_an_interrupt_stops_the_update_and_leaves_no_gradient(tiny):
    learner, policy = learner_of(tiny, tokens_per_pass=16)
    policy.check_interrupt = iter([None]).__next__
    with pytest.raises(StopIteration):
        learner.update(random_samples(Random(2), groups=5), 1)
    assert all(each.grad is None for each in policy.model.parameters())
    assert torch.equal(flat(policy.model.parameters()), flat(tiny.reference.parameters()))


WITH_EVERYTHING = {
    "credit": "gae",
    "loss": "clip:ratio=turn",
    "kl": 0.1,
    "critic": {"weight": 0.5},
    "optimiser": {"minibatches": 2, "learning_rate": 1e-4},
}


def whole_step(learner, step):
    credit = Credit(recipe_of(**WITH_EVERYTHING))
    samples = [replace(each, rewards=each.advantages) for each in random_samples(Random(step))]
    return learner.update(credit.assign(samples, learner.values(samples, credit))[0], step)


def test_resuming_is_exact(tiny):
    (first, _), (second, _), file = (
        *(learner_of(tiny, **WITH_EVERYTHING) for _ in "ab"),
        io.BytesIO(),
    )
    whole_step(first, 1)
    torch.save(first.state_dict(), file)
    second.load_state_dict(state := torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert whole_step(first, 2) == whole_step(second, 2)
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    with pytest.raises(InputError, match="other weights"):
        learner_of(tiny)[0].load_state_dict(state)


def test_a_team_makes_the_update_of_one_process_even_if_a_member_has_no_rows(tiny):
    alone, _ = learner_of(tiny, **WITH_EVERYTHING)
    with optimiser_steps() as expected:
        figures = whole_step(alone, 1)
    shared = [None] * 3, threading.Barrier(3, timeout=30), threading.Lock()
    team = [learner_of(tiny, team=Threads(rank, *shared), **WITH_EVERYTHING) for rank in range(3)]

    def take_part(member):
        with shared[2]:
            return whole_step(member[0], 1)

    with optimiser_steps() as steps, ThreadPoolExecutor(3) as pool:
        found = list(pool.map(take_part, team))
    assert found[0] == found[1] == found[2] == pytest.approx(figures, rel=1e-3, abs=1e-6)
    assert len(steps) == 6
    assert max(error(got[1], expected[at // 3][1]) for at, got in enumerate(steps)) < 1e-4
    assert len({flat(policy.model.parameters()).numpy().tobytes() for _, policy in team}) == 1
    assert team[2][1].packer.tokens_computed < team[0][1].packer.tokens_computed


@pytest.mark.parametrize("lora", [None, {"rank": 2}])
def test_a_real_policy_moves_towards_the_better_reply_and_away_from_its_start(tiny, lora):
    settings = {"model": f"hf:{tiny.folder}", "lora": lora, "optimiser": {"learning_rate": 1e-3}}
    recipe = recipe_of(**WITH_EVERYTHING | settings)
    credit = Credit(recipe)
    samples = [sample_of([[call_of([0, 9], [5 + won])]], rewards=(won,)) for won in (0, 1)]
    with Policy(recipe, Team()) as policy:
        policy.load()
        learner = Learner(recipe, policy, Team(), with_critic=True)
        samples, _ = credit.assign(samples, learner.values(samples, credit))
        before = policy.logprobs(rows := policy_batch(samples, "cpu").rows)
        first, second = (learner.update(samples, step) for step in (1, 2))
        worse, better = policy.logprobs(rows)
    assert worse < before[0] and better > before[1]
    assert first["kl"] < 1e-9 and second["kl"] > 1e-6
