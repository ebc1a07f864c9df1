"""Playing one failed episode again in many ways, and counting the successes."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from manyturn.core.episodes import Episode
from manyturn.core.errors import ManyturnError
from manyturn.core.gathering import all_of
from manyturn.runs.budget import tokens_of
from manyturn.runs.forks import Change
from manyturn.runs.player import Job, OnReply, Player

_FREE_ERRORS = 3


class Subject(NamedTuple):
    """An episode, with all that it takes to play it again."""

    episode: Episode
    player: Player
    job: Job
    temperature: float | None
    max_tokens: int | None
    graded: Sequence[int]
    """The indices of the turns that earn the score."""
    shards: Sequence[str] = ()
    one_message: Callable[[int], Job] | None = None
    """Gives a repeat of the same request, said all at once."""
    numbers: Sequence[int] = ()
    """Of a log: the stored reply, from 1, that each turn stands for. No model played it."""


class Try(NamedTuple):
    """What is kept of a fork, since the episodes of a long conversation would fill the memory."""

    won: bool
    last_words: str
    cut_off: bool


More: TypeAlias = Callable[[int], Awaitable[list[Try]]]


@dataclass(slots=True)
class _Series:
    """Forks of one sort. Their order is fixed, so any first part of them is a fair sample."""

    job: Callable[[int], Job]
    numbers: Iterator[int]
    shared_turns: int
    tries: list[Try] = field(default_factory=list)
    best: Episode | None = None


class Forks:
    """A fork in error is replaced by another, and too many of them leave the episode unblamed."""

    def __init__(
        self, subject: Subject, success: float, room: asyncio.Semaphore, on_reply: OnReply
    ) -> None:
        self.subject, self._success = subject, success
        self._room, self._on_reply = room, on_reply
        self._series: dict[tuple[int, Change], _Series] = {}
        self.played = self.errors = self.calls = self.tokens = 0

    async def fresh(self, turn: int, change: Change, tries: int) -> list[Try]:
        """So many forks at the turn with this index, none of which was looked at before."""
        return await self._extend(self._at(turn, change), tries)

    async def first(self, turn: int, change: Change, tries: int) -> list[Try]:
        """So many such forks, of which only those that are lacking are played."""
        series = self._at(turn, change)
        await self._extend(series, tries - len(series.tries))
        return series.tries[:tries]

    def successful(self, turn: int, change: Change) -> Episode | None:
        return self._at(turn, change).best

    def in_one_message(self, *, own_repeat: bool) -> More:
        """Plays so many more. They are repeats of the protocol full, which the run may hold."""
        job, own = self.subject.one_message, self.subject.job.repeat
        assert job is not None
        # The episode's own repeat shares its seed, and under some protocols its failed first reply.
        repeats = count(own) if own_repeat else (each for each in count() if each != own)
        return partial(self._extend, _Series(job, repeats, 0))

    async def in_one_message_with(self, change: Change) -> More:
        """Plays so many more forks of the episode's own repeat under the protocol full."""
        assert self.subject.one_message is not None
        job = self.subject.one_message(self.subject.job.repeat)
        if not (parent := await self._play(job)).turns:
            return self.in_one_message(own_repeat=False)
        forks = partial(job.fork, parent, 0, change=change)
        return partial(self._extend, _Series(forks, count(1), 0))

    def _at(self, turn: int, change: Change) -> _Series:
        if (turn, change) not in self._series:
            subject = self.subject
            how = replace(change, recited=bool(subject.numbers))
            job = partial(subject.job.fork, subject.episode, turn, change=how)
            self._series[turn, change] = _Series(job, count(1), turn)
        return self._series[turn, change]

    async def _extend(self, series: _Series, tries: int) -> list[Try]:
        start = len(series.tries)
        while (lacking := start + tries - len(series.tries)) > 0:
            jobs = [series.job(next(series.numbers)) for _ in range(lacking)]
            forks = await all_of(map(self._play, jobs))
            for fork in forks:
                self._note(series, fork)
            failures = [fork.ending.reason for fork in forks if fork.score is None]
            # Forks that go badly may be the ones that break, so many errors would skew the rest.
            if failures and self.errors > max(_FREE_ERRORS, self.played // 2):
                raise ManyturnError(failures[-1])
        return series.tries[start:]

    async def _play(self, job: Job) -> Episode:
        async with self._room:
            return await self.subject.player.play(job, on_reply=self._on_reply)

    def _note(self, series: _Series, fork: Episode) -> None:
        own = fork.turns[series.shared_turns :]
        self.calls += len(own)
        self.tokens += sum(tokens_of(call) for turn in own for call in turn.calls)
        if fork.score is None:
            self.errors += 1
            return
        self.played += 1
        won = fork.score.value >= self._success
        if won and own and series.best is None:
            series.best = fork
        words = fork.messages[own[-1].position].text if own else ""
        series.tries.append(Try(won, words, any(turn.truncated for turn in own)))


def wins(tries: Iterable[Try]) -> int:
    return sum(each.won for each in tries)
