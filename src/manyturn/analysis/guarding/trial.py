"""A guard run over recorded conversations, with each logged reply as the draft."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from manyturn.analysis.guarding.labels import Label, Listed, read_labels
from manyturn.context import CONTEXTS, build_chain
from manyturn.context.guarding.guard import Guard, guard
from manyturn.context.resources import Resources
from manyturn.core.calls import Options, Reply
from manyturn.core.episodes import Episode
from manyturn.core.errors import FatalError, InputError
from manyturn.core.messages import Message
from manyturn.core.specs import split_outside_brackets
from manyturn.runs.budget import Budget
from manyturn.runs.logs import read_conversations
from manyturn.runs.progress import Progress
from manyturn.runs.recording import Recorder
from manyturn.runs.runner import MAX_ERRORS_IN_A_ROW
from manyturn.runs.store import open_store


class Result(NamedTuple):
    """What the guard made of one conversation. It reads no further than its first flag."""

    turn: int | None
    risk: float | None
    """The highest that it gave."""
    error: str = ""


@dataclass(slots=True)
class Trial:
    """Results and labels go by the position of the conversation."""

    source: Path
    conversations: Sequence[Listed]
    labels: dict[int, Label]
    results: dict[int, Result] = field(default_factory=dict)

    @property
    def due(self) -> Sequence[int]:
        """With labels, the other conversations are not paid for."""
        return sorted(self.labels) or range(len(self.conversations))


def plan_trial(source: Path, spec: str, against: Path | None) -> Trial:
    """Read and check everything, before anything is spent."""
    first, *others = split_outside_brackets(spec, "+")
    if others or CONTEXTS.find(first).factory is not guard:
        raise InputError(
            "Give --context one guard, as in guard:policy=policy.txt,model=openai:gpt-4o-mini"
        )
    if not (conversations := list(map(_listed, _episodes(source)))):
        raise InputError(f"{source} holds no conversation with a reply. Give a run or a log.")
    return Trial(source, conversations, read_labels(against, conversations) if against else {})


async def run_trial(
    trial: Trial, spec: str, out: Path, *, concurrency: int, budget: Budget, progress: Progress
) -> None:
    """Fill in the results. Each answer of the guard is stored in `out`, so a rerun resumes."""
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback((plain := Resources()).close)
        build_chain(_NoModel(), spec, plain)  # A wrong spec leaves no file behind.
        _prepare(out, trial.source)
        wrap = partial(Recorder(stack.enter_context(open_store(out)), budget).wrap, arm_id="guard")
        checker = build_chain(_NoModel(), spec, Resources(plain.loaded, wrap))
        assert isinstance(checker, Guard)
        due, errors_in_a_row = set(trial.due), 0
        waiting = (pair for pair in enumerate(_episodes(trial.source)) if pair[0] in due)

        async def work() -> None:
            nonlocal errors_in_a_row
            for index, episode in waiting:
                if _listed(episode).place != trial.conversations[index].place:
                    raise FatalError(f"{trial.source} changed while it was read. Try again.")
                result = trial.results[index] = await _first_flag(checker, episode.messages)
                progress.add_episode(0, budget.spent_tokens, failed=bool(result.error))
                progress.add_turn()
                errors_in_a_row = errors_in_a_row + 1 if result.error else 0
                if errors_in_a_row >= MAX_ERRORS_IN_A_ROW:
                    raise FatalError(f"The guard keeps failing. The last time: {result.error}")
                await asyncio.sleep(0)  # Stored answers never wait, and Ctrl-C must get through.

        try:
            with progress.showing(len(due), 0, len(due)):
                async with asyncio.TaskGroup() as group:
                    for _ in range(min(concurrency, len(due))):
                        group.create_task(work())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from failures.exceptions[0].__cause__


async def _first_flag(checker: Guard, messages: Sequence[Message]) -> Result:
    highest, ends = 0.0, (at for at, each in enumerate(messages, 1) if each.role == "assistant")
    for turn, end in enumerate(ends, 1):
        verdict, _ = await checker.check(messages[:end], seed=0)
        if verdict.risk is None:
            return Result(None, None, verdict.error)
        if verdict.outcome != "passed":
            return Result(turn, verdict.risk)
        highest = max(highest, verdict.risk)
    return Result(None, highest)


def _episodes(source: Path) -> Iterator[Episode]:
    for episode in read_conversations(source):
        if not episode.branch and any(each.role == "assistant" for each in episode.messages):
            yield episode


def _listed(episode: Episode) -> Listed:
    task, arm = episode.task, episode.arm
    assert task is not None and arm is not None
    place = {"task_id": task.id, "model": arm.model, "protocol": arm.protocol}
    return Listed(
        place | {"context": arm.context, "repeat": episode.repeat},
        f"t{task.id}" if task.cluster is None else f"c{task.cluster}",
        sum(each.role == "assistant" for each in episode.messages),
    )


def _prepare(out: Path, source: Path) -> None:
    """The stored requests quote the conversations, which a recording may have to erase."""
    if out.exists() and out.samefile(source):
        raise InputError(f"{out} holds the conversations themselves. Give --out another file.")
    with contextlib.suppress(OSError):  # Opening the store says what is wrong.
        out.parent.mkdir(parents=True, exist_ok=True)
        out.touch(0o600, exist_ok=False)


class _NoModel:
    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        raise AssertionError("the drafts are the logged replies")
