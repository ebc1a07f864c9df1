"""Making the episodes of an evaluation ready to be played again."""

import dataclasses
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

from manyturn.analysis.blaming.forking import Subject
from manyturn.core.episodes import Episode
from manyturn.core.errors import InputError
from manyturn.core.specs import spec_name
from manyturn.runs.budget import Budget
from manyturn.runs.plan import Plan, make_plan
from manyturn.runs.player import Job, Player
from manyturn.runs.reader import Place
from manyturn.runs.rebuilding import Rebuilder, Renamed
from manyturn.runs.store import Slot, Store

_OTHER_GOALS = ("pressure", "replay", "script")
"""Protocols whose score is not for the answer to the task's prompt."""


class Played:
    """The forks' calls go among the run's replies, where the shared turns already are."""

    def __init__(self, run: Path, renamed: Renamed) -> None:
        self._run, self._renamed = run, renamed
        self._plans: dict[str, Plan] = {}
        self._players: dict[str, Player] = {}

    async def prepare(
        self, due: Mapping[Slot, Place], stack: AsyncExitStack, store: Store, budget: Budget
    ) -> None:
        """Refuse what cannot be forked, before anything is spent."""
        rebuilder = Rebuilder(self._run, stack, self._renamed)
        for key, arm in {place.arm.id: place.arm for place in due.values()}.items():
            self._plans[key] = _with_one_message(await rebuilder.plan(arm))
            self._players[key] = Player(self._plans[key], store, budget)

    async def subject(self, slot: Slot, place: Place, episode: Episode) -> Subject:
        plan = self._plans[place.arm.id]
        task, own, whole = plan.tasks.by_version[place.task.version], plan.arms[0], plan.arms[-1]
        is_request = not task.protocol and spec_name(own.arm.protocol) not in _OTHER_GOALS
        one_message: Callable[[int], Job] | None = None
        if is_request and whole.arm.protocol == "full" and task.id in whole.turns:
            one_message = partial(Job.planned, plan, task, whole)
        given = plan.options.temperature
        return Subject(
            episode,
            self._players[place.arm.id],
            Job.planned(plan, task, own, slot.repeat),
            temperature=task.temperature if given is None else given,
            max_tokens=plan.options.max_tokens,
            graded=_graded(episode),
            shards=task.shards if is_request else (),
            one_message=one_message,
        )


def _with_one_message(plan: Plan) -> Plan:
    """The plan, and last the same arm under the protocol full, where that makes sense."""
    own = plan.arms[0]
    if own.arm.protocol != "full" and "scorer" in own.protocol.wants:
        with suppress(InputError):  # It applies to none of the tasks.
            whole = make_plan(
                *(plan.tasks, [own.model], ["full"], [own.arm.context], plan.options, 1),
                plan.resources,
                user=plan.user,
                tools=plan.tools,
                quiet=True,
            )
            return dataclasses.replace(plan, arms=[own, *whole.arms])
    return plan


def answering_turns(episode: Episode) -> list[int]:
    """The indices of the replies that call no tool."""
    said = episode.messages
    return [at for at, turn in enumerate(episode.turns) if not said[turn.position].tool_calls]


def _graded(episode: Episode) -> list[int]:
    assert episode.task is not None and episode.arm is not None
    checked = []
    if spec_name(episode.arm.protocol) == "script":
        asked = (turn for turn in episode.task.turns if not turn.fixed)
        answers = zip(answering_turns(episode), asked, strict=False)
        checked = [at for at, turn in answers if turn.checked]
    return checked or [len(episode.turns) - 1]
