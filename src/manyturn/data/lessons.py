"""Learning a file of lessons from the failures of a run."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import get_args

from manyturn.context.library import Library, read_library, write_library
from manyturn.context.reading import words_of
from manyturn.core.calls import Options, Reply
from manyturn.core.episodes import Episode
from manyturn.core.errors import ContextOverflowError, FatalError, InputError, ModelError, describe
from manyturn.core.hashing import derive_seed, digest
from manyturn.core.interfaces import Model
from manyturn.core.messages import Json, Message
from manyturn.data.answers import Answers
from manyturn.data.curation import Change, Rejection, applied, edits_in, prompt_for
from manyturn.runs.budget import Budget
from manyturn.runs.progress import Progress
from manyturn.runs.reader import read_episodes
from manyturn.runs.recording import reply_with_calls

log = logging.getLogger("manyturn")

MAX_ERRORS_IN_A_ROW = 10
_READ_TOKENS, _FEWEST_READ_TOKENS = 4000, 250


@dataclass(slots=True)
class Learning:
    """One command's work on a file of lessons. It can be reported however the work ends."""

    run: Path
    out: Path
    library: Library
    answers: Answers
    failures: dict[str, str]
    """The id of the task, by a hash of the failure."""
    budget: Budget
    outcomes: Counter[Change | Rejection] = field(default_factory=Counter)

    @property
    def unread(self) -> int:
        return len(self.failures.keys() - self.library.read.keys())

    def to_dict(self) -> dict[str, Json]:
        return {
            "lessons": len(self.library.lessons),
            "failures": len(self.failures),
            "unread": self.unread,
            **{change: self.outcomes[change] for change in get_args(Change)},
            "rejected": {why: self.outcomes[why] for why in get_args(Rejection)},
            "tokens": self.budget.spent_tokens,
        }

    async def learn(self, curator: Model, max_tokens: int, progress: Progress) -> None:
        """Show the curator each unread failure, and save after each."""
        if not self.out.exists():  # Finds out, before anything is spent, whether it can be saved.
            write_library(self.out, self.library)
        errors, total = 0, len(self.failures)
        with progress.showing(total, total - self.unread, self.unread):
            for key, episode in self._due():
                self.budget.check()
                try:
                    reply = await self._ask(curator, episode, derive_seed(key), max_tokens)
                except FatalError:
                    raise
                except Exception as error:
                    errors += 1
                    self._note_error(key, error, errors)
                else:
                    errors = 0
                    self._save(key, episode, reply)
                progress.add_episode(0, self.budget.spent_tokens, failed=errors > 0)
                progress.add_turn()

    def _due(self) -> Iterator[tuple[str, Episode]]:
        due = self.failures.keys() - self.library.read.keys()
        for episode in filter(_failed, read_episodes(self.run)):
            if not due:
                return
            if (key := _key(episode)) in due:
                due.remove(key)
                yield key, episode

    async def _ask(
        self, curator: Model, episode: Episode, seed: int, max_tokens: int, read: int = _READ_TOKENS
    ) -> Reply:
        messages = [Message("user", prompt_for(episode, self.library.lessons, read))]
        options = Options(
            temperature=0.0, max_tokens=max_tokens, seed=seed, purpose="helper", session={}
        )
        try:
            reply = await reply_with_calls(curator, messages, options)
        except ContextOverflowError:
            if read <= _FEWEST_READ_TOKENS:
                raise
            return await self._ask(curator, episode, seed, max_tokens, read // 2)
        self.budget.charge(reply.calls)
        if reply.truncated and not reply.message.text.strip():
            raise ModelError(f"It said nothing within {max_tokens} tokens. Raise --max-tokens.")
        return reply

    def _note_error(self, key: str, error: Exception, in_a_row: int) -> None:
        if in_a_row >= MAX_ERRORS_IN_A_ROW:
            raise FatalError(
                f"The curator failed {in_a_row} times in a row. The last: {describe(error)}"
            ) from error
        if in_a_row == 1:
            log.warning(f"The curator failed on task {self.failures[key]!r}: {describe(error)}")

    def _save(self, key: str, episode: Episode, reply: Reply) -> None:
        edits = edits_in(reply.message.text, truncated=reply.truncated)
        conversation = words_of(episode.messages)
        lessons, outcomes = applied(edits, self.library.lessons, self.answers, conversation)
        if read_library(self.out) != self.library:
            raise FatalError(
                f"Something else has changed {self.out}, so it was left as it is. "
                "Run the command again to go on from there."
            )
        library = Library(lessons, read=self.library.read | {key: self.failures[key]})
        write_library(self.out, library)
        self.library = library
        self.outcomes.update(outcomes)


def prepare(run: Path, out: Path, *, limit: int | None, budget_tokens: int | None) -> Learning:
    """Find a run's failures and answers, and open the lessons that `out` already holds."""
    if out.exists() and not out.is_file():
        raise InputError(f"{out} is not a file. Name a file for the lessons.")
    try:
        library = read_library(out) if out.exists() else Library(())
    except InputError as error:
        cause = str(error).partition(" Make one")[0]
        raise InputError(f"{cause} It was left as it is: mend it, or name a new file.") from error
    answers, failures, seen = Answers(), {}, None
    for episode in read_episodes(run):
        assert episode.task is not None
        if episode.task != seen:
            answers.add(seen := episode.task)
        if _failed(episode):
            failures[_key(episode)] = episode.task.id
    first = dict(islice(failures.items(), limit))
    return Learning(run, out, library, answers, first, Budget(budget_tokens))


def _failed(episode: Episode) -> bool:
    scored_below_full = episode.score is not None and not episode.score.passed
    return scored_below_full and bool(episode.turns) and not episode.branch


def _key(episode: Episode) -> str:
    """The same conversation is one failure, in whichever arm, repeat or run."""
    return digest(episode.task and episode.task.id, episode.messages)
