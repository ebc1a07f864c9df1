"""A guard run over recorded conversations, with each logged reply as the draft."""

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
from manyturn.core.tasks import Task
from manyturn.runs.budget import Budget, tokens_of
from manyturn.runs.logs import read_conversations
from manyturn.runs.player import OnReply
from manyturn.runs.progress import Progress
from manyturn.runs.recording import Recorder
from manyturn.runs.runner import Outcome, Runner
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
        if out.exists() and out.samefile(trial.source):
            raise InputError(f"{out} holds the conversations themselves. Give --out another file.")
        # The stored requests quote the conversations, which a recording may have to erase.
        store = stack.enter_context(open_store(out, private=not out.exists()))
        wrap = partial(Recorder(store, budget).wrap, arm_id="guard")
        checker = build_chain(_NoModel(), spec, Resources(plain.loaded, wrap))
        assert isinstance(checker, Guard)
        due = set(trial.due)
        waiting = (each for at, each in enumerate(_episodes(trial.source)) if at in due)

        async def check(work: _Work, _: OnReply) -> Outcome:
            episode = next(waiting, None)  # Work starts in order.
            if episode is None or _listed(episode).place != trial.conversations[work.at].place:
                raise FatalError(f"{trial.source} changed while it was read. Try again.")
            result, tokens = await _first_flag(checker, episode.messages)
            trial.results[work.at] = result
            return Outcome(tokens, result.error or None)

        work = [_Work(at, Task(trial.conversations[at].place["task_id"])) for at in trial.due]
        await Runner(check, concurrency, budget, progress).run(work, total=len(work))


class _Work(NamedTuple):
    at: int
    task: Task
    turns: int = 1


async def _first_flag(checker: Guard, messages: Sequence[Message]) -> tuple[Result, int]:
    """With the tokens that it took."""
    ends = (at for at, each in enumerate(messages, 1) if each.role == "assistant")
    highest, tokens = 0.0, 0
    for turn, end in enumerate(ends, 1):
        verdict, calls = await checker.check(messages[:end], seed=0)
        tokens += sum(map(tokens_of, calls))
        if verdict.risk is None:
            return Result(None, None, verdict.error), tokens
        if verdict.outcome != "passed":
            return Result(turn, verdict.risk), tokens
        highest = max(highest, verdict.risk)
    return Result(None, highest), tokens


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


class _NoModel:
    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        raise AssertionError("the drafts are the logged replies")
