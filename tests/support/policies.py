"""Loaded policies, and a stand-in for an update."""

from contextlib import contextmanager

import msgspec
import torch

from manyturn.training.model.policy import Policy
from manyturn.training.recipe import Recipe
from manyturn.training.scaling.team import Team


def recipe_for(model, **settings):
    return msgspec.convert({"model": str(model), "tasks": "recall", **settings}, Recipe)


@contextmanager
def loaded(model, team=None, **settings):
    with Policy(recipe_for(model, **settings), team or Team()) as policy:
        policy.load()
        yield policy


@torch.no_grad()
def nudge(policy, seed=0):
    generator = torch.Generator().manual_seed(seed)
    for weight in policy.parameters().values():
        weight += 0.1 * torch.randn(weight.shape, generator=generator)


@torch.no_grad()
def logits_of(model):
    return model(torch.arange(5, 25)[None]).logits
