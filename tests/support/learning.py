"""Samples made by hand, and a policy that is no more than a model and its packer."""

import copy
import threading
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache

import msgspec

from manyturn.core.calls import Call, Tokens
from manyturn.core.episodes import Arm, Ending, Episode, Score, Step, Turn
from manyturn.core.messages import Message
from manyturn.core.tasks import Task
from manyturn.training.recipe import Recipe
from manyturn.training.samples import Sample

FINISHED, TASK = Ending(), Task("t", answer="Oslo")


def recipe_of(**settings):
    return msgspec.convert({"model": "hf:unused", "tasks": "recall"} | settings, Recipe)


def call_of(prompt, reply, logprobs=(), model="step 1"):
    tokens = Tokens(tuple(prompt), tuple(reply), tuple(logprobs))
    return Call((), Message("assistant", ""), model, trainable=True, tokens=tokens)


def sample_of(turns, group=0, *, ending=FINISHED, task=TASK, **fields):
    """Each turn is a list of calls."""
    played = tuple(Turn(at, calls=tuple(calls)) for at, calls in enumerate(turns))
    arm = Arm("arm", "step 1", "sharded")
    episode = Episode((), played, ending, Score(0.0), task=task, arm=arm)
    return Sample(episode, fields.pop("steps", (Step(),) * (len(turns) + 1)), group, **fields)


def random_samples(rng, *, size=3, groups=3):
    """Episodes that share prompts, with rewritten histories, helper calls and one tied group."""

    def ids(most):
        return [rng.randrange(4, 8) for _ in range(rng.randint(1, most))]

    def call(prompt):
        reply = ids(4)
        return call_of(prompt, reply, [-rng.uniform(4, 9) for _ in reply])

    samples = []
    for group in range(groups):
        opening = [0, *ids(6)]
        for _ in range(size):
            history, turns = opening, []
            for _ in range(rng.randint(1, 2)):
                turns.append([call([0, *ids(3)])] * (rng.random() < 0.2) + [call(history)])
                kept = turns[-1][-1].tokens.ids[rng.random() < 0.3 :]
                history = [*history, *kept, *ids(2)]
            advantages = tuple(rng.choice([-1.5, -0.4, 0, 0.7, 2]) * bool(group) for _ in turns)
            samples.append(sample_of(turns, group, advantages=advantages))
    return samples


@cache
def _packed(model, tokens_per_pass):
    from manyturn.training.packing import Packer

    packer = Packer(model, tokens_per_pass=tokens_per_pass)
    assert packer.packs
    return model, packer


class BarePolicy:
    device = "cpu"

    def __init__(self, start, tokens_per_pass=1024, tokenizer=None):
        self.model, self.packer = copy.deepcopy(_packed(start, tokens_per_pass))
        self.packer.tokens_computed, self.tokenizer = 0, tokenizer
        self.reference = lambda: nullcontext(_packed(start, tokens_per_pass)[1])
        self.teacher = lambda: _packed(start, tokens_per_pass)[1]

    def parameters(self):
        return dict(self.model.named_parameters())

    def check_interrupt(self):
        pass


def flat(tensors):
    import torch

    return torch.cat([each.detach().flatten() for each in tensors])


@contextmanager
def optimiser_steps():
    """The weights and the gradient before each step."""
    from torch.optim.optimizer import register_optimizer_step_pre_hook

    steps = []

    def note(optimiser, *_):
        weights = optimiser.param_groups[0]["params"]
        steps.append((flat(weights), flat(each.grad for each in weights)))

    with register_optimizer_step_pre_hook(note):
        yield steps


@dataclass(frozen=True)
class Threads:
    """A team whose processes are threads, which take turns as they share a reference model."""

    rank: int
    brought: list
    barrier: threading.Barrier
    turn: threading.Lock
    size = 3
    leads = False

    def sum(self, tensors):
        self.brought[self.rank] = [each.clone() for each in tensors]
        self.turn.release()
        self.barrier.wait()
        for tensor, parts in zip(tensors, zip(*self.brought, strict=True), strict=True):
            tensor.copy_(sum(parts))
        self.barrier.wait()
        self.turn.acquire()
