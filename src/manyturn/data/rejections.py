"""How much each check of a command rejected, and why."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from manyturn.core.messages import Json

MAX_EXAMPLES = 100
_MAX_EXAMPLE_CHARS = 300


class Fault(NamedTuple):
    """The check that something fails, and what it found."""

    check: str
    detail: str


@dataclass(slots=True)
class Rejections:
    """Counts them all, and keeps the first few of each check as examples."""

    checks: Mapping[str, str]
    """Each check's key, with words that can follow "rejected for"."""
    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)

    def add(self, name: str, fault: Fault) -> None:
        self.counts[fault.check] += 1
        if self.counts[fault.check] <= MAX_EXAMPLES:
            example = " ".join(f"{name}: {fault.detail}".split())
            self.examples.setdefault(fault.check, []).append(example[:_MAX_EXAMPLE_CHARS])

    def to_dict(self) -> dict[str, Json]:
        return {
            "rejected": {check: self.counts[check] for check in self.checks},
            "examples": {check: self.examples[check] for check in self._used()},
        }

    def lines(self) -> Iterator[str]:
        yield f"Rejected: {self.counts.total():,}" if self.counts else "Rejected: none"
        for check in self._used():
            yield f"  {self.counts[check]:,} for {self.checks[check]} ({self.examples[check][0]})"

    def _used(self) -> list[str]:
        return [check for check in self.checks if self.counts[check]]
