"""What a race has cost, and how many more tasks its budget buys."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from manyturn.analysis.arms import ArmResult
from manyturn.analysis.race import BASELINE
from manyturn.core.episodes import Episode
from manyturn.core.hashing import digest
from manyturn.runs.budget import tokens_of
from manyturn.runs.reader import read_episode


class Ledger:
    """Counts stored calls as well as new ones, so that a resumed race plans as the first did."""

    def __init__(self, run: Path, limit_tokens: int | None) -> None:
        self._run = run
        self._limit_tokens = limit_tokens
        self._paid: dict[str, int] = {}
        self._task_tokens: dict[str, float] = {}

    def note(self, results: Mapping[str, ArmResult], *, prices: bool) -> None:
        """With `prices`, also learn what a task costs each strategy beyond the baseline's calls."""
        if self._limit_tokens is None:
            return
        calls = {context: self._calls(result) for context, result in results.items()}
        for context, tokens in calls.items():
            self._paid |= tokens
            if prices and (tasks := len(results[context].scores)):
                shared = calls[BASELINE] if context != BASELINE else {}
                own = sum(count for call, count in tokens.items() if call not in shared)
                self._task_tokens[context] = own / tasks

    def tasks_within(self, budget_share: float, contexts: Sequence[str]) -> float:
        """How many more tasks these can play before that share of the budget is gone."""
        if self._limit_tokens is None:
            return math.inf
        untried = self._task_tokens.get(BASELINE, 0)
        task_tokens = sum(self._task_tokens.get(each, untried) for each in contexts)
        left = budget_share * self._limit_tokens - sum(self._paid.values())
        return max(0, left // max(task_tokens, 1))

    def _calls(self, result: ArmResult) -> dict[str, int]:
        calls = (call for episode in episodes_of(self._run, result) for call in episode.calls())
        return {digest(call.model, call.messages, call.request): tokens_of(call) for call in calls}


def episodes_of(run: Path, result: ArmResult) -> Iterator[Episode]:
    """The scored episodes behind an arm's figures."""
    for task, repeats in result.summaries.items():
        for repeat, summary in repeats.items():
            if summary.score is not None:
                yield read_episode(run, result.arm, task, repeat)
