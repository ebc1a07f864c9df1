"""What `synth` and `pairs` share: a command's pace and counts."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from manyturn.core.messages import Json
from manyturn.data.rejections import Fault, Rejections
from manyturn.runs.budget import Budget
from manyturn.runs.player import OnReply
from manyturn.runs.progress import Progress
from manyturn.runs.runner import Outcome, Runner, W

NO_VERDICT = {"no_verdict": "a verdict of the judge that could not be read"}


@dataclass(frozen=True, slots=True)
class Pace:
    """How much a command does at once, and how much it may spend."""

    concurrency: int
    budget: Budget

    async def run(
        self, due: Sequence[W], play: Callable[[W, OnReply], Awaitable[Outcome]], *, total: int
    ) -> None:
        await Runner(play, self.concurrency, self.budget, Progress()).run(due, total=total)


class Tally:
    """What a run holds and what was rejected for it, over all the commands that made it."""

    def __init__(self, checks: Mapping[str, str]) -> None:
        self.kept = self.unfinished = 0
        self.rejections = Rejections(checks)

    @property
    def tried(self) -> int:
        return self.kept + self.rejections.counts.total()

    def to_dict(self) -> dict[str, Json]:
        counts = {"kept": self.kept, "tried": self.tried, "unfinished": self.unfinished}
        return counts | self.rejections.to_dict()

    def lines(self, things: str) -> Iterator[str]:
        yield f"Kept: {self.kept:,} of {self.tried:,} {things}"
        yield from self.rejections.lines()
        if self.unfinished:
            yield f"Unfinished: {self.unfinished:,}, which the same command tries again"


class RejectedError(Exception):
    """Ends the work on something that has failed a check."""

    def __init__(self, check: str, detail: str) -> None:
        super().__init__(detail)
        self.fault = Fault(check, detail)
