"""What the proxy tells its owner: counts in Prometheus's text format, and warnings."""

import logging
import math
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import accumulate

from manyturn.core.calls import Call

_BUCKETS_S = (0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0)
_QUIET_S = 10.0


class Metrics:
    """No label takes its value from a client, so their number is bounded."""

    def __init__(self) -> None:
        self.in_flight = 0
        self.strategy_failures = 0
        self.outcomes = Counter[str]()
        self.verdicts = Counter[str]()
        # The recorder's thread writes here, so no key may appear while the loop reads.
        self.recorded = dict.fromkeys(("saved", "unsampled", "dropped", "failed"), 0)
        self._requests = Counter[tuple[str, int]]()
        self._tokens = Counter[tuple[str, str]]()
        self._durations = [0] * (len(_BUCKETS_S) + 1)
        self._total_s = 0.0
        self._warned: dict[str, float] = {}

    def count_request(self, api: str, status: int, duration_s: float) -> None:
        self._requests[api, status] += 1
        self._durations[bisect_left(_BUCKETS_S, duration_s)] += 1
        self._total_s += duration_s

    def count_calls(self, calls: Iterable[Call], final: Call | None = None) -> None:
        """Count the tokens that servers reported. All but the `final` call are the strategy's."""
        for call in calls:
            if call.usage:
                source = "reply" if call is final else "strategy"
                self._tokens[source, "prompt"] += call.usage.prompt_tokens
                self._tokens[source, "completion"] += call.usage.completion_tokens

    def warn(self, topic: str, text: str) -> None:
        """Log a warning, unless one on this topic was logged a moment ago."""
        now = time.monotonic()
        if now - self._warned.get(topic, -math.inf) >= _QUIET_S:
            self._warned[topic] = now
            logging.getLogger("manyturn").warning(text)

    def render(self) -> bytes:
        bounds = zip((*_BUCKETS_S, "+Inf"), accumulate(self._durations), strict=True)
        durations: dict[str, float] = {f'_bucket{{le="{bound}"}}': n for bound, n in bounds}
        durations |= {"_sum": self._total_s, "_count": sum(self._durations)}
        families = [
            _family(
                "requests_total counter",
                "Chat requests, by how they ended.",
                {f'{{api="{a}",status="{s}"}}': n for (a, s), n in self._requests.items()},
            ),
            _family("requests_in_flight gauge", "Chat requests under way.", {"": self.in_flight}),
            _family("request_duration_seconds histogram", "Time to the last byte.", durations),
            _family(
                "replies_total counter",
                "Replies, by what the strategy did to the request.",
                {f'{{context="{outcome}"}}': n for outcome, n in self.outcomes.items()},
            ),
            _family(
                "strategy_failures_total counter",
                "Requests on which the strategy failed.",
                {"": self.strategy_failures},
            ),
            _family(
                "guard_verdicts_total counter",
                "Drafts that a guard checked, by its verdict.",
                {f'{{verdict="{outcome}"}}': n for outcome, n in self.verdicts.items()},
            ),
            _family(
                "tokens_total counter",
                "Tokens that models reported.",
                {f'{{source="{s}",kind="{k}"}}': n for (s, k), n in self._tokens.items()},
            ),
            _family(
                "recorded_turns_total counter",
                "Replies that were offered to the recording.",
                {f'{{result="{result}"}}': n for result, n in self.recorded.items()},
            ),
        ]
        return "".join(families).encode()


def _family(name_and_type: str, meaning: str, samples: Mapping[str, float]) -> str:
    name, kind = f"manyturn_{name_and_type}".split()
    lines = [f"# HELP {name} {meaning}", f"# TYPE {name} {kind}"]
    lines += [f"{name}{suffix} {value}" for suffix, value in samples.items()]
    return "\n".join(lines) + "\n"
