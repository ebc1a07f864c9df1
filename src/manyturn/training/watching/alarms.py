"""Signs in the figures that training has stopped working, each with what to try."""

from collections.abc import Sequence
from statistics import fmean

from manyturn.training.recipe import Recipe
from manyturn.training.samples import Figures
from manyturn.training.watching.figures import has_trained

WINDOW = 5
"""The steps over which a figure is averaged."""
_QUIET = 2 * WINDOW
"""The steps for which an alarm must be off to sound again. One good step lasts for a window."""
_NEARLY_ALL = 0.9
_COLLAPSED = 0.1
"""As a share of the figure's highest average so far."""


def alarms(recipe: Recipe, history: Sequence[Figures], *, rewarded: bool = True) -> list[str]:
    """The warnings that the last step brings. A spell of trouble gives one, resumed or not."""
    earlier = range(max(WINDOW, len(history) - _QUIET), len(history))
    return [
        text
        for alarm in ((_variance, _entropy, _idleness) if rewarded else (_rise, _stillness))
        if len(history) >= WINDOW
        and (text := alarm(recipe, history))
        and not any(alarm(recipe, history[:end]) for end in earlier)
    ]


def _variance(recipe: Recipe, history: Sequence[Figures]) -> str:
    if _is_solved(history):
        return ""
    if (flat := _recent(history, "flat_groups") or 0) >= _NEARLY_ALL:
        sign = f"in {flat:.0%} of the groups of the last {WINDOW} steps, every reward was the same"
    elif fall := _fall(history, "reward_std"):
        sign = f"its standard deviation within groups fell {fall}"
    else:
        return ""
    return (
        f"Reward variance has collapsed with the task unsolved: {sign}. Try a higher "
        f"`temperature` (now {recipe.temperature:g}) or `resample` (now {recipe.resample}), "
        "`rewards` that give partial credit, or a `curriculum` that starts easier."
    )


def _entropy(recipe: Recipe, history: Sequence[Figures]) -> str:
    if _is_solved(history) or not (fall := _fall(history, "entropy")):
        return ""
    return (
        f"Entropy has collapsed with the task unsolved: it fell {fall} nats a token, so the model "
        f"hardly explores. Try a higher `entropy` (now {recipe.entropy:g}) or `kl` "
        f"(now {recipe.kl:g}), or a lower `optimiser.learning_rate`."
    )


def _idleness(recipe: Recipe, history: Sequence[Figures]) -> str:
    if any(map(has_trained, history[-WINDOW:])):
        return ""
    if (_recent(history, "unscored") or 0) > (_recent(history, "episodes") or 0) / 2:
        cause = "Most episodes could not be scored. Check `scorer`, `rewards` and `user`."
    elif _is_solved(history):
        cause = "The tasks are solved. Use harder `tasks` or fewer `steps`."
    elif (_recent(history, "flat_groups") or 0) >= _NEARLY_ALL:
        cause = "Rewards tie within groups. Raise `resample` or `temperature`."
    elif recipe.filters:
        cause = (
            "Loosen `filters`, or raise `max_tokens` or `max_turns` if they drop episodes that "
            "were cut off."
        )
    else:
        cause = "Check that `rewards` tell episodes apart, and are of a moderate size."
    return f"The last {WINDOW} steps trained nothing. {cause}"


def _rise(recipe: Recipe, history: Sequence[Figures]) -> str:
    """Against the first steps of its stage, since a later stage may well be harder."""
    stage = [each for each in history if each.get("stage") == history[-1].get("stage")]
    first, now = _recent(stage[:WINDOW], "loss"), _recent(stage, "loss")
    if first is None or now is None or not 0 < 2 * first < now:
        return ""
    return f"The loss has risen from {first:.3g} to {now:.3g}. Lower `optimiser.learning_rate`."


def _stillness(recipe: Recipe, history: Sequence[Figures]) -> str:
    if any(map(has_trained, history[-WINDOW:])):
        return ""
    cause = (
        "Their gradients were 0 or not finite. Lower `optimiser.learning_rate`."
        if _recent(history, "trained_tokens")
        else "No reply carried loss. Loosen `filters` or `examples.turns`."
    )
    return f"The last {WINDOW} steps trained nothing. {cause}"


def _is_solved(history: Sequence[Figures]) -> bool:
    return (_recent(history, "score") or 0) >= _NEARLY_ALL


def _recent(history: Sequence[Figures], name: str) -> float | None:
    values = [figures[name] for figures in history[-WINDOW:] if name in figures]
    return fmean(values) if values else None


def _fall(history: Sequence[Figures], name: str) -> str:
    """Says from where to where a figure has collapsed, if it has."""
    starts = range(len(history) - WINDOW + 1)
    peak = max(_recent(history[start : start + WINDOW], name) or 0 for start in starts)
    now = _recent(history, name)
    return f"from {peak:.3g} to {now:.3g}" if now is not None and now < _COLLAPSED * peak else ""
