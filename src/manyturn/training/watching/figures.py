"""What a step's samples say about the policy. A figure that they cannot give is left out."""

from collections.abc import Iterable, Sequence
from math import fsum
from statistics import fmean, stdev

from manyturn.core.episodes import Episode
from manyturn.training.playing.filters import tie
from manyturn.training.recipe import Recipe
from manyturn.training.rewards import reward_figures
from manyturn.training.samples import Figures, Sample, by_group, sampled

_TURN_LIMITS = ("max_turns", "max_tool_steps")


def sample_figures(recipe: Recipe, samples: Sequence[Sample]) -> Figures:
    """Over all that was sampled, so that neither filters nor resampling flatter the policy."""
    episodes = [sample.episode for sample in samples]
    scored = [sample for sample in samples if _is_scored(sample)]
    rewarded = [sample for sample in scored if sample.rewards]
    groups = [
        [fsum(sample.rewards) for sample in group]
        for group in by_group(each for each in rewarded if each.left_out != "trunk").values()
        if len(group) > 1
    ]
    calls = [tokens for episode in episodes for *_, tokens in sampled(episode)]
    observed: dict[str, Iterable[float]] = {
        "score": (episode.score.value for episode in episodes if episode.score),
        "reward": (fsum(sample.rewards) for sample in rewarded),
        "reward_std": map(stdev, groups),
        "flat_groups": map(tie, groups),
        "entropy": (entropy for tokens in calls for entropy in tokens.entropy),
        "turns": (len(episode.turns) for episode in episodes),
        "reply_tokens": (len(tokens.ids) for tokens in calls),
        "truncated_by_turns": map(_ran_out_of_turns, episodes),
        "truncated_by_tokens": map(_ran_out_of_tokens, episodes),
        "void": (any(step.void for step in sample.steps) for sample in samples),
        "left_out": (bool(sample.left_out) for sample in samples),
    }
    means = {name: fmean(values) for name, each in observed.items() if (values := list(each))}
    counts = {"episodes": len(samples), "unscored": sum(map(_has_failed, samples))}
    return counts | means | reward_figures(recipe, samples)


def has_trained(figures: Figures) -> bool:
    """Whether the step gave the policy a gradient. Tokens with no advantage give it none."""
    return bool(figures.get("grad_norm"))


def _is_scored(sample: Sample) -> bool:
    return sample.episode.score is not None and sample.left_out != "unscored"


def _has_failed(sample: Sample) -> bool:
    """A task without an answer has no score either, but a teacher can still teach from it."""
    return sample.episode.status == "error" or sample.left_out == "unscored"


def _ran_out_of_turns(episode: Episode) -> bool:
    return episode.ending.kind == "truncated" and episode.ending.reason in _TURN_LIMITS


def _ran_out_of_tokens(episode: Episode) -> bool:
    overflowed = episode.ending.reason == "context_overflow"
    return overflowed or any(turn.truncated for turn in episode.turns)
