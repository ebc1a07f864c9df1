"""The outcome of a race, as a page and as JSON."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from manyturn.analysis.arms import ArmResult
from manyturn.analysis.caveats import caveats
from manyturn.analysis.contrasts import Contrast, contrast_arms
from manyturn.analysis.page import Page, table
from manyturn.analysis.phrases import MISSING, contrast_sentence, points, span
from manyturn.analysis.race import BASELINE, Outcome, pareto_front
from manyturn.core.messages import Json


class Standings:
    """Arms are listed by stage: the confirmation, the race, then the follow-ups."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self.best = outcome.best
        stages = (outcome.confirm, outcome.race, outcome.follow_up)
        self.arms = [result for stage in stages for result in stage.values()]
        baseline = len(self.arms) - len(outcome.follow_up)
        pairs = [(baseline, index) for index in range(baseline + 1, len(self.arms))]
        self.harms = {self.arms[c.b].arm.context: c for c in contrast_arms(self.arms, pairs)}
        self.front = pareto_front(
            {
                context: (result.figures["score"], tokens)
                for context, result in outcome.race.items()
                if result.scores and (tokens := _episode_tokens(result)) is not None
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
            "pareto": self.front,
        }

    @cached_property
    def caveats(self) -> list[str]:
        decisive = [*self.outcome.confirm.values(), *filter(lambda arm: arm.errors, self.arms[2:])]
        labels = [f"{each.arm.context} ({each.arm.settings['stage']})" for each in decisive]
        return [*self._follow_up_notes(), *caveats(decisive, labels, ())]

    @cached_property
    def page(self) -> Page:
        def rank(result: ArmResult) -> tuple[int, float]:
            return len(result.summaries), result.figures["score"] or 0

        rows = map(self._row, sorted(self.outcome.race.values(), key=rank, reverse=True))
        header = ["in the race", "score", "tasks", "tokens", "s a reply", "Pareto"]
        shown = table([*header, "on follow-up", "95% interval"], list(rows))
        return Page(self._headline(), [shown], self.caveats)

    def _row(self, result: ArmResult) -> list[str]:
        context, tokens = result.arm.context, _episode_tokens(result)
        latency_s, harm = result.figures["latency_s"]["p50"], self.harms.get(context)
        return [
            context,
            points(result.figures["score"]),
            f"{len(result.scores):,}",
            MISSING if tokens is None else f"{tokens:,.0f}",
            MISSING if latency_s is None else f"{latency_s:.2f}",
            "yes" if context in self.front else MISSING,
            points(harm.delta if harm else None, signed=True),
            span(harm.interval if harm else None, signed=True),
        ]

    def _headline(self) -> str:
        winner, gain = self.outcome.winner, self.outcome.gain
        verdict = f"Use {winner}."
        if self.best == BASELINE:
            verdict = "No strategy beats none beyond noise, so keep none."
        if gain is None:
            return f"{verdict} No task that was to confirm {winner} was scored."
        if gain.delta <= 0:  # Nobody needs more tasks to settle a loss.
            gain = replace(gain, tasks_needed=None)
        subject = f"On tasks that the race did not see, its winner, {winner},"
        return f"{verdict} {contrast_sentence(gain, subject, 'without it', 'with it')}"

    def _follow_up_notes(self) -> Iterator[str]:
        intact = self.outcome.follow_up[BASELINE].figures["score"]
        if intact is not None and intact < 0.25:
            yield (
                f"The model scores {points(intact)} on follow-up even with its whole history, so "
                "harm cannot show there. Try the strategy on chats of your own."
            )
        if (harm := self.harms.get(self.best)) and _is_harmful(harm):
            safer = [context for context, each in self.harms.items() if not _is_harmful(each)]
            yield (
                f"{self.best} loses {points(-harm.delta)} points where a user refers to an earlier "
                'reply ("make the second one shorter"). Deploy it only if yours do not.'
            ) + (f" The best finalist that shows no such harm is {safer[0]}." if safer else "")


def _is_harmful(harm: Contrast) -> bool:
    return harm.interval is not None and harm.interval[1] < 0


def _episode_tokens(result: ArmResult) -> float | None:
    prompt, completion = result.figures["prompt_tokens"], result.figures["completion_tokens"]
    return None if prompt is None else (prompt + completion) / len(result.ran)
