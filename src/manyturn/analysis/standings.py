"""The outcome of a race, as a page and as JSON."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from statistics import fmean

from manyturn.analysis.arms import ArmResult
from manyturn.analysis.caveats import FEW_CLUSTERS, caveats, incomplete
from manyturn.analysis.contrasts import Contrast, contrast_arms
from manyturn.analysis.page import Page, table
from manyturn.analysis.phrases import MISSING, contrast_sentence, points, span
from manyturn.analysis.race import BASELINE, CLOSE, Outcome, is_idle, pareto_front
from manyturn.core.messages import Json

_LEAST_INTACT = 0.25


class Standings:
    """Arms are listed by stage: the confirmation, the race, then the follow-ups."""

    def __init__(self, outcome: Outcome, left_out: Mapping[str, str]) -> None:
        self.outcome, self.left_out = outcome, left_out
        self.best = outcome.best
        stages = (outcome.confirm, outcome.race, outcome.follow_up)
        self.arms = [result for stage in stages for result in stage.values()]
        baseline = len(self.arms) - len(outcome.follow_up)
        pairs = [(baseline, index) for index in range(baseline + 1, len(self.arms))]
        self.intact = outcome.follow_up[BASELINE].figures["score"] or 0.0
        harms = contrast_arms(self.arms, pairs) if self.intact >= _LEAST_INTACT else []
        self.harms = {self.arms[each.b].arm.context: each for each in harms}
        self.idle = [
            context
            for context, result in outcome.race.items()
            if context != BASELINE and is_idle(result, outcome.race[BASELINE])
        ]
        self.front = pareto_front(
            {
                context: by_task
                for context, result in outcome.race.items()
                if context not in self.idle and not result.errors
                if (by_task := _scores_and_tokens(result))
            }
        )

    @property
    def complete(self) -> bool:
        return not any(result.errors for result in self.arms)

    def to_dict(self) -> dict[str, Json]:
        contrasts = filter(None, [self.outcome.gain, *self.harms.values()])
        return {
            "arms": [result.figures for result in self.arms],
            "contrasts": [contrast.to_dict() for contrast in contrasts],
            "best": self.best,
            "harmful": _is_harmful(self.harms.get(self.best)) if self.harms else None,
            "pareto": self.front,
            "left_out": dict(self.left_out),
        }

    @cached_property
    def caveats(self) -> list[str]:
        labels = [f"{each.arm.context} ({each.arm.settings['stage']})" for each in self.arms]
        others = zip(self.arms[2:], labels[2:], strict=True)
        failed = [incomplete(result, label) for result, label in others if result.errors]
        return [*self._notes(), *caveats(self.arms[:2], labels[:2], ()), *failed]

    @cached_property
    def page(self) -> Page:
        def rank(result: ArmResult) -> tuple[int, float]:
            return len(result.summaries), result.figures["score"] or 0

        active = (each for context, each in self.outcome.race.items() if context not in self.idle)
        rows = map(self._row, sorted(active, key=rank, reverse=True))
        header = ["in the race", "score", "tasks", "tokens", "s a reply", "Pareto"]
        shown = table([*header, "on follow-up", "95% interval"], list(rows))
        return Page(self._headline(), [shown], self.caveats)

    def _row(self, result: ArmResult) -> list[str]:
        context = result.arm.context
        tokens = [tokens for _, tokens in _scores_and_tokens(result).values()]
        latency_s, harm = result.figures["latency_s"]["p50"], self.harms.get(context)
        return [
            context,
            points(result.figures["score"]),
            f"{len(result.scores):,}",
            f"{fmean(tokens):,.0f}" if tokens else MISSING,
            MISSING if latency_s is None else f"{latency_s:.2f}",
            "yes" if context in self.front else MISSING,
            points(harm.delta if harm else None, signed=True),
            span(harm.interval if harm else None, signed=True),
        ]

    def _headline(self) -> str:
        winner, gain = self.outcome.winner, self.outcome.gain
        verdict = f"Use {winner}."
        if self.best == BASELINE:
            verdict = "No gain over none was confirmed beyond noise, so keep none."
            if gain is None or len(gain.pairs) < FEW_CLUSTERS:
                verdict = "These are too few tasks to confirm a gain, so keep none for now."
        elif _is_harmful(harm := self.harms.get(winner)) and harm:
            verdict = (
                f"Use {winner}, unless your users refer to earlier replies: "
                f"there it loses {points(-harm.delta)} points."
            )
        if gain is None:
            return f"{verdict} No task that was to confirm {winner} was scored."
        if gain.delta <= 0:  # Nobody needs more tasks to settle a loss.
            gain = replace(gain, tasks_needed=None)
        subject = f"On tasks that the race did not see, its best strategy, {winner},"
        return f"{verdict} {contrast_sentence(gain, subject, 'without it', 'with it')}"

    def _notes(self) -> Iterator[str]:
        for reason in dict.fromkeys(self.left_out.values()):
            contexts = (context for context, why in self.left_out.items() if why == reason)
            yield f"Left out of the race, as {reason}: {', '.join(contexts)}."
        if self.idle:
            yield f"These changed no request on your tasks: {', '.join(self.idle)}."
        if self.intact < _LEAST_INTACT:
            yield (
                f"The model scores {points(self.intact)} on follow-up even with its whole history, "
                "so harm cannot show there. Try the strategy on chats of your own."
            )
        if _is_harmful(self.harms.get(self.best)):
            race = {context: each.figures["score"] for context, each in self.outcome.race.items()}
            for context, harm in self.harms.items():
                if not _is_harmful(harm) and (race[context] or 0) > (race[BASELINE] or 0) + CLOSE:
                    yield (
                        f"{context} showed no such harm, and led none in the race. "
                        f"To test it, run this again with --context {context}"
                    )
                    break


def _is_harmful(harm: Contrast | None) -> bool:
    return harm is not None and harm.interval is not None and harm.interval[1] < 0


def _scores_and_tokens(result: ArmResult) -> dict[Hashable, tuple[float, float]]:
    """For each scored task. Empty if the model reports no usage."""
    by_task: dict[Hashable, tuple[float, float]] = {}
    for task, scores in result.scores.items():
        scored = [each for each in result.summaries[task].values() if each.score is not None]
        if any(each.prompt_tokens is None for each in scored):
            return {}
        tokens = ((each.prompt_tokens or 0) + (each.completion_tokens or 0) for each in scored)
        by_task[task] = fmean(scores), fmean(tokens)
    return by_task
