"""A report laid out as plain strings, which the terminal and HTML both draw from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from manyturn.analysis.contrasts import Contrast
from manyturn.analysis.phrases import MISSING, p_value, points, span
from manyturn.core.episodes import Episode
from manyturn.core.messages import Json, Message
from manyturn.envs.protocols.pressure import PLANTED
from manyturn.envs.users.audit import FAULT_METRICS, REPAIRS
from manyturn.scorers.figures import FIRST_FAILURE, SURVIVED

Figures: TypeAlias = dict[str, Json]

_SHOWN_MESSAGES = 16
_SHOWN_CHARS = 400
_SHOWN_TURNS = 12
_TOLD_ELSEWHERE = {*FAULT_METRICS, REPAIRS, PLANTED, FIRST_FAILURE, SURVIVED}


@dataclass(frozen=True, slots=True)
class Table:
    """The first column names the row, and the others hold figures."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True, slots=True)
class Transcript:
    title: str
    lines: Sequence[tuple[str, str]]
    """Who spoke, and what they said."""


@dataclass(frozen=True, slots=True)
class Page:
    headline: str
    tables: Sequence[Table]
    caveats: Sequence[str]
    example_title: str = ""
    example: Sequence[Transcript] = ()


def tables(
    arms: Sequence[Figures], labels: Sequence[str], contrasts: Sequence[Contrast]
) -> Iterator[Table]:
    """The scores, the contrasts, then whatever else the arms have to show."""
    named = list(zip(labels, arms, strict=True))
    yield _arm_table(
        named,
        {
            "score": lambda arm: points(arm["score"]),
            "95% interval": lambda arm: span(arm["interval"]),
            "tasks": lambda arm: MISSING if _only_recorded(arm) else f"{arm['tasks']:,}",
            "scored": lambda arm: MISSING if _only_recorded(arm) else _scored(arm),
            "unscored": lambda arm: f"{arm['unscored']:,}" if arm["unscored"] else MISSING,
            "cut off": lambda arm: (
                f"{arm['truncated_replies']:.0%}" if arm["truncated_replies"] else MISSING
            ),
            "tokens": _tokens,
            "cached": _cached,
            "cost": lambda arm: MISSING if arm["cost_usd"] is None else f"${arm['cost_usd']:,.4f}",
        },
    )
    if contrasts:
        yield table(
            ["contrast", "points", "95% interval", "p (Holm)", "tasks to settle"],
            [
                [
                    f"{labels[each.b]} − {labels[each.a]}",
                    points(each.delta, signed=True),
                    span(each.interval, signed=True),
                    p_value(each.p),
                    f"{each.tasks_needed:,}" if each.tasks_needed else MISSING,
                ]
                for each in contrasts
            ],
        )
    if repeated := [(label, arm) for label, arm in named if "2" in arm["pass_at_k"]]:
        k = max(set.intersection(*(set(arm["pass_at_k"]) for _, arm in repeated)), key=int)
        yield _arm_table(
            repeated,
            {
                "aptitude": lambda arm: points(arm["aptitude"]),
                "unreliability": lambda arm: points(arm["unreliability"]),
                f"pass@{k}": lambda arm: points(arm["pass_at_k"][k]),
                f"pass^{k}": lambda arm: points(arm["pass_hat_k"][k]),
            },
        )
    yield from (_survival_table(label, arm["survival"]) for label, arm in named if arm["survival"])
    metrics = [
        [f"{label}: {name}", f"{value:.3f}"]
        for label, arm in named
        for name, value in arm["metrics"].items()
        if name not in _TOLD_ELSEWHERE
    ]
    if metrics:
        yield Table(["figure", "mean"], metrics)


def _survival_table(label: str, curve: Figures) -> Table:
    """Of a long curve, evenly spaced turns from the first to the last."""
    last = len(curve["by_turn"]) - 1
    rows = [
        [
            f"turn {at + 1}" + " (one message)" * (not at),
            points(curve["by_turn"][at]),
            span(curve["intervals"][at]),
            points(curve["by_turn"][at] - curve["one_message"], signed=True) if at else MISSING,
            f"{curve['at_risk'][at]:,}",
            points(curve["hazard"][at]),
        ]
        for at in sorted({last * step // (_SHOWN_TURNS - 1) for step in range(_SHOWN_TURNS)})
    ]
    return table([label, "surviving", "95% interval", "change", "at risk", "hazard"], rows)


def transcript(label: str, episode: Episode, *, has_answer: bool) -> Transcript:
    """A conversation, shortened in the middle to fit on a screen."""
    assert episode.score is not None
    lines = [
        (message.role, _shorten(_words_and_calls(message)) or "(no text)")
        for message in episode.messages
        if message.role != "system"
    ]
    if (hidden := len(lines) - _SHOWN_MESSAGES) > 0:
        half = _SHOWN_MESSAGES // 2
        lines[half:-half] = [("…", f"{hidden:,} more messages")]
    extracted = episode.score.extracted
    if has_answer:
        lines.append(("answer read", "none" if extracted is None else spoken(extracted)))
    elif extracted is not None:
        lines.append(("scorer found", spoken(extracted)))
    if episode.ending.kind == "truncated":
        lines.append(("ended by", episode.ending.reason))
    return Transcript(f"{label}: score {points(episode.score.value)}", lines)


def spoken(answer: Json) -> str:
    """An answer in a few words."""
    return _shorten(", ".join(map(str, answer)) if isinstance(answer, list) else str(answer))


def _words_and_calls(message: Message) -> str:
    calls = (f"{call.name}({call.arguments})" for call in message.tool_calls)
    return " ".join([message.text, *calls])


def _shorten(text: str) -> str:
    half = _SHOWN_CHARS // 2
    text = " ".join(text.split())
    return text if len(text) <= _SHOWN_CHARS else f"{text[:half]} […] {text[-half:]}"


def _arm_table(
    named: Sequence[tuple[str, Figures]], columns: dict[str, Callable[[Figures], str]]
) -> Table:
    rows = [[label, *(cell(arm) for cell in columns.values())] for label, arm in named]
    return table(["arm", *columns], rows)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    """Leaves out the columns that are empty."""
    kept = [index for index in range(len(header)) if any(row[index] != MISSING for row in rows)]
    return Table([header[i] for i in kept], [[row[i] for i in kept] for row in rows])


def _only_recorded(arm: Figures) -> bool:
    return bool(arm["unscored"]) and not arm["episodes"]


def _scored(arm: Figures) -> str:
    lacking = arm["errors"] + arm["not_run"]
    return f"{arm['episodes']:,}" + (f" of {arm['episodes'] + lacking:,}" if lacking else "")


def _cached(arm: Figures) -> str:
    if not (arm["cached_tokens"] and arm["prompt_tokens"]):
        return MISSING
    return f"{arm['cached_tokens'] / arm['prompt_tokens']:.0%}"


def _tokens(arm: Figures) -> str:
    counts = arm["prompt_tokens"], arm["completion_tokens"]
    return MISSING if None in counts else f"{sum(counts):,}"
