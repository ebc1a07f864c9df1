"""Names and figures as a reader sees them. Scores are shown in points, from 0 to 100."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from manyturn.analysis.arms import ArmResult
from manyturn.analysis.contrasts import Contrast
from manyturn.core.episodes import Arm
from manyturn.core.messages import Json

MISSING = "–"


def arm_labels(arms: Sequence[Arm]) -> list[str]:
    """Name each arm by its protocol, and by whatever else sets it apart."""
    several_models = len({arm.model for arm in arms}) > 1
    keys = dict.fromkeys(key for arm in arms for key in arm.settings)
    varied = [
        key
        for key in keys
        if key != "stage" and len({repr(arm.settings.get(key)) for arm in arms}) > 1
    ]
    labels = []
    for arm in arms:
        words = [arm.model] * (several_models and arm.model != arm.protocol) + [arm.protocol]
        if arm.context != "none":
            words.append(f"with {arm.context}")
        if varied:
            settings = (_setting(arm, key) for key in varied)
            words.append(f"({', '.join(settings)})")
        if "stage" in arm.settings:
            words.append(f"({arm.settings['stage']})")
        labels.append(" ".join(words))
    return labels


def _setting(arm: Arm, key: str) -> str:
    if key == "voice":
        return str(arm.settings.get(key, "text"))
    return f"{key}={arm.settings.get(key, 'default')}"


def points(value: float | None, *, signed: bool = False) -> str:
    if value is None:
        return MISSING
    return f"{100 * value:{'+' if signed else ''}z.1f}"


def span(interval: Sequence[float] | None, *, signed: bool = False) -> str:
    return " to ".join(points(end, signed=signed) for end in interval) if interval else MISSING


def p_value(p: float | None) -> str:
    return MISSING if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def arm_sentence(result: ArmResult, label: str) -> str:
    """One arm's score."""
    if result.estimate is None and result.unscored:
        return f"Not graded yet: {counted(len(result.unscored), 'conversation')} under {label}."
    if result.estimate is None:
        return f"No episode of {label} was scored, so it has no score."
    interval = result.estimate.interval
    return (
        f"Under {label}, the score is {points(result.estimate.value)}"
        f"{f' (95% interval {span(interval)})' if interval else ''} "
        f"on {counted(len(result.scores), 'task')}."
    )


def survival_sentence(label: str, curve: dict[str, Json]) -> str:
    """How many conversations last, against how many get through one message."""
    *earlier, last = curve["by_turn"]
    later = f", and {last:.0%} after {len(earlier) + 1} turns" if earlier else ""
    median = f"; half have failed by turn {curve['median']}" if curve["median"] and earlier else ""
    return (
        f"Under {label}, {curve['one_message']:.0%} of conversations have no failure after one "
        f"message{later}{median}."
    )


def training_sentences(arms: Sequence[Arm], contrasts: Sequence[Contrast]) -> Iterator[str]:
    """What training did under each protocol, and last in one message, where forgetting shows."""
    labels = arm_labels([replace(arm, model="") for arm in arms])
    for contrast in sorted(contrasts, key=lambda each: arms[each.b].protocol == "full"):
        label = labels[contrast.b]
        where = (
            f"In one message ({label})" if arms[contrast.b].protocol == "full" else f"Under {label}"
        )
        yield contrast_sentence(contrast, f"{where}, the model", "before", "after training")


def contrast_sentence(contrast: Contrast, subject: str, in_a: str, in_b: str) -> str:
    """What was lost or gained. `in_a` and `in_b` follow a score, as in "in one message"."""
    scores = (
        f"{points(contrast.score_b)} {in_b} against {points(contrast.score_a)} {in_a}, "
        f"on {counted(len(contrast.pairs), 'task')}"
    )
    if contrast.interval is None:
        return f"{subject} scored {scores}: too few to tell a difference from chance."
    if contrast.settled:
        verb = "lost" if contrast.delta < 0 else "gained"
        size, interval = points(abs(contrast.delta)), span(sorted(map(abs, contrast.interval)))
        return f"{subject} {verb} {size} points (95% interval {interval}): {scores}."
    low, high = contrast.interval
    caveat = "" if low <= 0 <= high else ", before allowing for the number of contrasts"
    sentence = (
        f"{subject} shows no clear difference: {scores} "
        f"({points(contrast.delta, signed=True)} points, "
        f"95% interval {span(contrast.interval, signed=True)}{caveat})."
    )
    if contrast.tasks_needed:
        sentence += f" If it is real, about {contrast.tasks_needed:,} tasks would settle it."
    return sentence
