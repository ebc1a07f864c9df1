"""Samplers: how the episodes of one group come about.

A sampler is an async function. It may ask for `play`, `fork` and `rng`, and returns its samples.
"""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from itertools import cycle, islice
from random import Random
from statistics import fmean
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta
from msgspec.structs import replace

from manyturn.core.errors import InputError
from manyturn.core.registry import Registry
from manyturn.core.specs import spec_name
from manyturn.runs.forks import check_forkable, forked_at
from manyturn.runs.plan import Plan
from manyturn.training.recipe import Recipe
from manyturn.training.samples import Sample, sampled

Point: TypeAlias = tuple[Sample, int]
"""The state of a sample before the turn with this index."""
Play: TypeAlias = Callable[[int], Awaitable[list[Sample]]]
"""Plays so many episodes from the start, each the root of a tree."""
Fork: TypeAlias = Callable[[Sequence[Point]], Awaitable[list[Sample]]]
"""Plays one episode on from each point."""

_Size: TypeAlias = Annotated[int, Meta(ge=1, le=4096)]
_BY_GROUP = ("grpo", "dr-grpo", "rloo", "mt-grpo", "tree-grpo")


async def groups(play: Play, *, size: _Size = 8) -> list[Sample]:
    """Play each task `size` times from the same start."""
    return await play(size)


async def tree(
    play: Play,
    fork: Fork,
    rng: Random,
    *,
    trees: _Size = 2,
    rounds: Annotated[int, Meta(ge=1, le=100)] = 1,
    forks: _Size = 2,
    at: Literal["random", "uncertain"] = "random",
) -> list[Sample]:
    """Play each task `trees` times, then fork each tree `forks` times in each of `rounds`."""
    samples = await play(trees)
    tried: list[Point] = []
    for _ in range(rounds):
        chosen: list[Point] = []
        for number in range(trees):
            points = [point for each in samples if each.tree == number for point in _points(each)]
            if points and at == "random":
                chosen += rng.choices(points, k=forks)
            else:
                points.sort(key=lambda point: (_is_among(point, tried), -_entropy(point)))
                chosen += islice(cycle(points), forks)
        samples += await fork(chosen)
        tried += chosen
    return samples


async def one_turn(
    play: Play, fork: Fork, rng: Random, *, size: _Size = 8, at: Literal["last", "random"] = "last"
) -> list[Sample]:
    """Continue an episode `size` times from one turn, and train only that turn of each."""
    (trunk,) = await play(1)
    points = _points(trunk)
    trunk = replace(trunk, left_out=trunk.left_out or "trunk", in_baseline=False)
    if not points:
        return [trunk]
    point = points[-1] if at == "last" else rng.choice(points)
    return [trunk, *(replace(each, only_turn=point[1]) for each in await fork([point] * size))]


async def pairs(play: Play, fork: Fork, rng: Random) -> list[Sample]:
    """Continue an episode twice from a random turn, and train only that turn of each."""
    return await one_turn(play, fork, rng, size=2, at="random")


def _points(sample: Sample) -> list[Point]:
    """The states that this episode added to its tree, and went on from."""
    episode = sample.episode
    if episode.status == "error":
        return []
    shared = forked_at(episode.branch)
    return [
        (sample, turn) for turn in range(0 if shared is None else shared + 1, len(episode.turns))
    ]


def _is_among(point: Point, points: Sequence[Point]) -> bool:
    return any(sample is point[0] and turn == point[1] for sample, turn in points)


def _entropy(point: Point) -> float:
    """The mean over the turn's tokens. Their surprisal estimates it where a server gives none."""
    sample, turn = point
    values = [
        value
        for index, _, tokens in sampled(sample.episode)
        if index == turn
        for value in tokens.entropy or [-logprob for logprob in tokens.logprobs]
    ]
    return fmean(values) if values else 0.0


SAMPLERS: Registry[Awaitable[list[Sample]]] = Registry(
    "samplers",
    {"groups": groups, "tree": tree, "one-turn": one_turn, "pairs": pairs},
    given=("play", "fork", "rng"),
)


def plays_alone(recipe: Recipe) -> bool:
    """Whether each group is sure to have one episode to train on."""
    part = SAMPLERS.find(recipe.sampling)
    return part.factory in (groups, one_turn) and part.options.get("size") == 1


def check_comparisons(recipe: Recipe) -> None:
    """Refuse groups of one if another part compares within groups, which would give only zeros."""
    comparing = [
        *(f"the credit {recipe.credit}" for name in _BY_GROUP if spec_name(recipe.credit) == name),
        *("the filter variance" for spec in recipe.filters if spec_name(spec) == "variance"),
        *('standardise = "group"' for each in recipe.components if each.standardise == "group"),
    ]
    if comparing and plays_alone(recipe):
        raise InputError(
            f"{recipe.sampling} plays groups of one, in which {comparing[0]} has nothing to "
            "compare. Raise the size, or start from the recipe rebn or turn-ppo."
        )


async def check_sampling(recipe: Recipe, plans: Sequence[Plan]) -> None:
    """Refuse a sampler that could not do its work on these plans."""
    part = SAMPLERS.find(recipe.sampling)
    if "play" not in part.wants or not inspect.iscoroutinefunction(part.factory):
        raise InputError(f"{part.spec} is not a sampler. Write it as `async def NAME(play)`.")
    if recipe.resample and plays_alone(recipe):
        raise InputError(
            "A group of one always ties, so `resample` would leave out every episode. "
            "Raise the size, or set resample = 0."
        )
    for plan in plans if "fork" in part.wants else ():
        try:
            await check_forkable(plan)
        except InputError as error:
            raise InputError(f"The sampler {part.spec} forks episodes. {error}") from error
