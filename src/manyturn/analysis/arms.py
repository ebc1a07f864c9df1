"""The figures of one arm."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import TypeVar

import msgspec
import numpy as np

from manyturn import stats
from manyturn.analysis.dropped import Dropped, read_dropped
from manyturn.analysis.guarding.rates import guard_rates
from manyturn.analysis.survival import survival_figures
from manyturn.analysis.turns import TurnFigures, turn_figures
from manyturn.core.messages import Json
from manyturn.core.specs import spec_name
from manyturn.envs.protocols.pressure import PLANTED
from manyturn.runs.reader import ArmRecord, TaskRef, read_arms
from manyturn.runs.turn_values import IN_PIECES
from manyturn.scorers.actions.asking import ACTS, ASKS
from manyturn.scorers.figures import OUT_OF

Number = TypeVar("Number", int, float)

_EVERY_K_UP_TO = 16


class ArmResult:
    """An arm's episodes, reduced to figures. Tasks weigh equally, and errors have no score."""

    def __init__(
        self,
        record: ArmRecord,
        guard_rates: Mapping[str, float] | None = None,
        dropped: Sequence[Dropped] = (),
    ) -> None:
        self._dropped = dropped
        self.arm = record.arm
        self.guard_rates = dict(guard_rates or {})
        self.not_run = record.not_run
        self.summaries = record.summaries
        self.ran = [each for repeats in record.summaries.values() for each in repeats.values()]
        self.scored = [each for each in self.ran if each.score is not None]
        self.unscored = [each for each in self.ran if each.unscored]
        self.finished = self.scored + self.unscored
        self.errors = len(self.ran) - len(self.finished)
        self.scores: dict[TaskRef, list[float]] = {
            task: scores
            for task, repeats in record.summaries.items()
            if (scores := [each.score for each in repeats.values() if each.score is not None])
        }

    @property
    def planned(self) -> int:
        """The episodes that should have a score, which recorded conversations need not."""
        return len(self.ran) - len(self.unscored) + self.not_run

    @cached_property
    def estimate(self) -> stats.Estimate | None:
        if not self.scores:
            return None
        return stats.mean_score(list(self.scores.values()), clusters_of(self.scores))

    @cached_property
    def figures(self) -> dict[str, Json]:
        """The arm's entry in a report's JSON."""
        scores = list(self.scores.values())
        repeats = min(map(len, scores), default=0)
        ks = [k for k in range(1, repeats + 1) if k <= _EVERY_K_UP_TO or k in (repeats, k & -k)]
        latencies = [seconds for each in self.finished for seconds in each.latencies_s]
        timed = any(latencies)  # Most logs give no times.
        p50, p95 = np.quantile(latencies, [0.5, 0.95]).tolist() if timed else (None, None)
        truncated = sum(each.truncated_replies for each in self.finished)
        interval = self.estimate.interval if self.estimate else None
        return {
            "id": self.arm.id,
            "model": self.arm.model,
            "protocol": self.arm.protocol,
            "context": self.arm.context,
            "settings": self.arm.settings,
            "tasks": len(scores),
            "episodes": len(self.scored),
            "errors": self.errors,
            "not_run": self.not_run,
            "unscored": len(self.unscored),
            "endings": dict(Counter(each.reason for each in self.scored).most_common()),
            "truncated_replies": truncated / len(latencies) if latencies else None,
            "score": self.estimate.value if self.estimate else None,
            "interval": list(interval) if interval else None,
            "aptitude": stats.aptitude(scores) if scores else None,
            "unreliability": stats.unreliability(scores) if scores else None,
            "pass_at_k": {str(k): stats.pass_at_k(scores, k) for k in ks},
            "pass_hat_k": {str(k): stats.pass_hat_k(scores, k) for k in ks},
            "prompt_tokens": self._total(each.prompt_tokens for each in self.ran),
            "completion_tokens": self._total(each.completion_tokens for each in self.ran),
            "cached_tokens": self._total(each.cached_tokens for each in self.ran),
            "cost_usd": self._total(each.cost_usd for each in self.ran),
            "latency_s": {"p50": p50, "p95": p95},
            "metrics": self._metrics() | self.guard_rates,
            "survival": self._survival(),
            "turns": msgspec.json.decode(msgspec.json.encode(self.turns)),
        }

    @cached_property
    def turns(self) -> TurnFigures:
        """What happens along its conversations."""
        index = {task.version: at for at, task in enumerate(self.summaries) if self._dropped}
        dropped = [(index[task], at, of) for task, at, of in self._dropped if task in index]
        tasks = list(self.summaries.values())
        return turn_figures(tasks, self._clusters, dropped, in_pieces=self._in_pieces)

    @cached_property
    def _clusters(self) -> list[str]:
        return clusters_of(self.summaries)

    @property
    def _in_pieces(self) -> bool:
        """Whether a wrong reply is only to be expected until the last turn."""
        return spec_name(self.arm.protocol) in IN_PIECES

    @property
    def has_canary(self) -> bool:
        """Whether its scores are about a canary, and so cannot be set against those of answers."""
        return any(PLANTED in each.metrics for each in self.scored)

    def _survival(self) -> dict[str, Json] | None:
        tasks = zip(self._clusters, self.summaries.values(), strict=True)
        episodes = ((cluster, each) for cluster, repeats in tasks for each in repeats.values())
        return survival_figures(
            [pair for pair in episodes if pair[1].score is not None], by_grades=not self._in_pieces
        )

    def _total(self, shares: Iterable[Number | None]) -> Number | None:
        known = [share for share in shares if share is not None]
        answered = any(each.latencies_s for each in self.ran)
        return sum(known) if answered and len(known) == len(self.ran) else None

    def _metrics(self) -> dict[str, float]:
        values = defaultdict(list)
        for each in self.finished:
            for name, value in each.metrics.items():
                values[name].append(value)
        if ACTS in values and (pairs := self._pairs_right()):
            values["both_right"] = pairs
        means = {name: fmean(defined) for name, defined in values.items()}
        for name in [name for name in values if name + OUT_OF in values]:
            having = (each.metrics for each in self.finished if name in each.metrics)
            counts = [each.get(name + OUT_OF, 1.0) for each in having]
            if sum(counts) > 0:
                means[name] = fmean(values[name], counts)
            means.pop(name + OUT_OF)
        return means

    def _pairs_right(self) -> list[float]:
        """For `ask-or-act`: whether both halves were right, for each pair and repeat scored."""
        halves: dict[object, list[dict[str, float]]] = defaultdict(list)
        for task, repeats in self.summaries.items():
            for repeat, each in repeats.items():
                halves[task.cluster, repeat].append(each.metrics)
        return [
            min(each.get(term, 1) for each in pair for term in (ACTS, ASKS))
            for pair in halves.values()
            if all(any(term in each for each in pair) for term in (ACTS, ASKS))
        ]


def read_results(path: Path) -> list[ArmResult]:
    """Each arm of a run."""
    records = read_arms(path)
    rates = guard_rates(path, (record.arm for record in records))
    dropped = read_dropped(path)
    return [
        ArmResult(record, rates.get(record.arm.id), dropped.get(record.arm.id, ()))
        for record in records
    ]


def clusters_of(tasks: Iterable[TaskRef]) -> list[str]:
    """A label for each task, shared by those that count as one unit."""
    return [f"t{task.id}" if task.cluster is None else f"c{task.cluster}" for task in tasks]
