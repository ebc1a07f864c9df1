import numpy as np
import pytest
import torch
from msgspec.structs import replace

from manyturn.core.episodes import Ending
from manyturn.core.tasks import Task
from manyturn.training.learning.crediting import Credit
from manyturn.training.learning.critic import ValueHead
from manyturn.training.learning.learner import Learner
from manyturn.training.scaling.team import Team
from support.learning import BarePolicy, call_of, flat, recipe_of, sample_of
from support.tiny_models import tiny_tokenizer

OUT_OF_TURNS = Ending("truncated", "max_turns")


class Job:
    def __init__(self, tiny, credit="gae:gamma=1,lam=1", rate=0.0, **critic):
        critic = {"learning_rate": 0.01} | critic
        recipe = recipe_of(credit=credit, critic=critic, optimiser={"learning_rate": rate})
        self.policy = BarePolicy(tiny.reference, tokenizer=tiny_tokenizer())
        self.learner = Learner(recipe, self.policy, Team(), with_critic=True)
        self.credit = Credit(recipe)

    def values(self, samples):
        return self.learner.values(samples, self.credit)

    def credited(self, samples):
        return self.credit.assign(samples, self.values(samples))[0]

    def learn(self, samples, steps=25):
        samples = self.credited(samples)
        return [self.learner.update(samples, 1)["value_loss"] for _ in range(steps)]


def two_turns(opening, reward, **fields):
    turns = [[call_of([0, opening], [5, 6])], [call_of([0, opening, 5, 6, 4], [7])]]
    return sample_of(turns, rewards=(0.0, reward), **fields)


@pytest.mark.parametrize("credit", ["gae:gamma=1,lam=1", "bilevel-gae:gamma=1"])
def test_the_critic_learns_what_a_state_is_worth(tiny, credit):
    job, samples = Job(tiny, credit), [two_turns(10, 1.0), two_turns(11, 0.0)]
    losses = job.learn(samples)
    good, bad = (np.hstack(each) for each in job.values(samples))
    assert losses[0] == pytest.approx(0.25) and losses[-1] < 0.01
    assert len(good) == (3 if "bilevel" in credit else 2)
    assert good.min() > 0.8 and bad.max() < 0.2


def test_what_follows_a_truncated_episode_is_learned_from_those_that_went_on(tiny):
    job = Job(tiny)
    job.learn([two_turns(10, 1.0), two_turns(11, 0.0)])
    cut = [sample_of([[call_of([0, each], [5, 6])]], ending=OUT_OF_TURNS) for each in (10, 11)]
    assert [after for _, after in job.values(cut)] == pytest.approx([1, 0], abs=0.2)


def test_a_turns_value_does_not_know_its_reply(tiny):
    job = Job(tiny)
    job.learn([two_turns(10, 1.0)], steps=2)
    one, other = job.values([sample_of([[call_of([0, 10], [each, 6])]]) for each in (5, 9)])
    assert one == other != (0,)


def test_only_the_critic_sees_the_answer(tiny):
    job, seen = Job(tiny, sees_answer=True), []
    samples = [
        two_turns(10, float(each == "yes"), task=Task("t", answer=each)) for each in ("yes", "no")
    ]
    job.learn(samples)
    assert job.values(samples) == [pytest.approx((each, each), abs=0.2) for each in (1, 0)]
    backward = job.policy.packer.backward
    job.policy.packer.backward = lambda rows, *rest: seen.extend(rows) or backward(rows, *rest)
    job.learn(samples, steps=1)
    assert [row.ids for row in seen[:4]] == [(0, 10, 5, 6), (0, 10, 5, 6, 4, 7)] * 2
    assert {job.policy.tokenizer.decode(row.ids).split()[0] for row in seen[4:]} == {"yes", "no"}


def test_a_critic_that_sees_what_the_policy_sees_adds_almost_no_tokens(tiny):
    jobs = Job(tiny), Job(tiny)
    samples = jobs[0].credited([two_turns(10, 1.0), two_turns(11, 0.0)])
    read = jobs[0].policy.packer.tokens_computed
    jobs[0].learner.update(samples, 1)
    jobs[1].learner.update([replace(each, value_targets=()) for each in samples], 1)
    assert jobs[0].policy.packer.tokens_computed - read <= jobs[1].policy.packer.tokens_computed + 2


@pytest.mark.parametrize("weight", [0.0, 0.5])
def test_the_model_learns_from_the_critic_only_if_it_has_weight(tiny, weight):
    job = Job(tiny, rate=1e-3, weight=weight)
    sample = replace(two_turns(10, 1.0), advantages=(0.0, 0.0), value_targets=(1.0, 1.0))
    for step in (1, 2):
        job.learner.update([sample], step)
    same = torch.equal(flat(job.policy.model.parameters()), flat(tiny.reference.parameters()))
    assert same == (weight == 0)


def test_the_weight_scales_the_gradient_below_a_seeded_head():
    slopes, state = [], torch.get_rng_state()
    for weight in (1.0, 0.25):
        head, hidden = ValueHead(4, weight, seed=3), torch.eye(4).requires_grad_()
        head.outer.data += 1
        head(hidden).sum().backward()
        slopes.append((hidden.grad / weight, head.inner.grad))
    torch.testing.assert_close(*slopes)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("credit", ["gae", "bilevel-gae"])
def test_turns_that_another_model_answered_and_unscored_episodes_do_no_harm(tiny, credit):
    turns = [[call_of([0], [5], model="other")], [call_of([0, 5], [6, 7])], []]
    routed = sample_of(turns, rewards=(0.0, 0.0, 1.0), ending=OUT_OF_TURNS)
    unscored = two_turns(10, 0.0, left_out="unscored", in_baseline=False)
    job = Job(tiny, credit)
    figures = job.learner.update(job.credited([unscored, routed, sample_of([])]), 1)
    assert figures["trained_tokens"] == 2 and figures["value_loss"] > 0
