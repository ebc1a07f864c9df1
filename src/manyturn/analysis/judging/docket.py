"""What one command is to judge, worked out before anything is spent."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from manyturn.analysis.contrasts import baseline_pairs
from manyturn.analysis.judging.labels import Labels, Subject
from manyturn.analysis.judging.parts import has_given_history, parts_of
from manyturn.analysis.phrases import arm_labels, counted
from manyturn.core.episodes import Arm
from manyturn.core.errors import InputError
from manyturn.core.tasks import Task
from manyturn.runs.reader import TaskRef, episode_reader, read_slots
from manyturn.runs.store import Slot
from manyturn.scorers.judging import Rubric

log = logging.getLogger("manyturn")


class Group(NamedTuple):
    """An arm, alone or set against another. Both index `Docket.arms`."""

    arm: int
    against: int | None = None


class Case(NamedTuple):
    """An episode to judge, with the one that it is compared with."""

    group: Group
    ref: TaskRef
    slot: Slot
    rival: Slot | None = None

    @property
    def task(self) -> Task:
        return Task(self.ref.id)

    @property
    def turns(self) -> int:
        return 1


class Docket:
    """Forks, episodes in error and those without a reply are left out."""

    def __init__(self, run: Path, rubric: Rubric, labels: Labels | None) -> None:
        self.run, self.rubric, self.labels = run, rubric, labels
        places = {
            slot: place
            for slot, place in read_slots(run).items()
            if not slot.branch and place.summary.latencies_s
            if place.summary.score is not None or place.summary.unscored
        }
        arms = dict(sorted({slot.arm: place.arm for slot, place in places.items()}.items()))
        if not arms:
            raise InputError(f"{run} holds no finished conversation, so there is nothing to judge.")
        self.arms = list(arms.values())
        self.names = arm_labels(self.arms)
        given = [self.names[at] for at, arm in enumerate(self.arms) if has_given_history(arm)]
        if given and rubric.per == "episode":
            log.warning(
                f"Under {given[0]} only the last reply is the model's own, and {rubric.name} "
                "grades the whole conversation. Use a rubric per turn, or run with history=own."
            )
        self._words = list(map(_words_for, self.arms))
        index = {number: at for at, number in enumerate(arms)}
        self._by_task: dict[str, list[Case]] = defaultdict(list)
        for slot in self._with_checklists(list(places)) if rubric.needs_checklist else places:
            task = places[slot].task
            self._by_task[task.id].append(Case(Group(index[slot.arm]), task, slot))
        if rubric.kind == "pairwise":
            self._pair_up()
        self.cases = [case for cases in self._by_task.values() for case in cases]
        self.votes: dict[tuple[Case, int], list[float]] = defaultdict(list)
        """The labels of each case and turn."""
        if labels:
            self._place(labels)

    def pairs(self) -> list[tuple[int, int]]:
        """As a report pairs the arms. One that this leaves alone is set against the first."""
        pairs = list(baseline_pairs(self.arms))
        paired = {index for pair in pairs for index in pair}
        return pairs + [(0, index) for index in range(1, len(self.arms)) if index not in paired]

    def first_tasks(self, limit: int | None) -> list[Case]:
        return [case for cases in list(self._by_task.values())[:limit] for case in cases]

    def _with_checklists(self, slots: list[Slot]) -> list[Slot]:
        with episode_reader(self.run) as read:
            parts = ((slot, part) for slot in slots for part in parts_of(read(slot), self.rubric))
            kept = list({slot: self.rubric.items_for(part.task) for slot, part in parts})
        if not kept:
            raise InputError(
                f"The rubric {self.rubric.name} takes its items from each task's `checklist`, and "
                f"no task of {self.run} has one. Write a rubric file with `items`."
            )
        if lacking := len(slots) - len(kept):
            log.warning(f"Left out for want of a checklist: {counted(lacking, 'conversation')}.")
        return kept

    def _pair_up(self) -> None:
        pairs = self.pairs()
        named = list(self.labels.votes) if self.labels else []
        for against, arm in dict.fromkeys((each.against, each.arm) for each in named):
            found = (*self._arms_called(against), *self._arms_called(arm))
            if len(set(found)) == len(found) == 2 and not {found, found[::-1]} & {*pairs}:
                pairs.append((min(found), max(found)))
        for task_id, cases in list(self._by_task.items()):
            self._by_task[task_id] = list(_paired(cases, pairs))
            if not self._by_task[task_id]:
                del self._by_task[task_id]
        if not self._by_task:
            raise InputError(
                f"A pairwise rubric needs two arms with a task in common, and {self.run} has none. "
                "Add an arm with `manyturn eval`, or use another rubric."
            )

    def _place(self, labels: Labels) -> None:
        strays = []
        for subject, votes in labels.votes.items():
            found = list(self._matches(subject))
            if len(found) > 1:
                arms = dict.fromkeys(self.names[case.group.arm] for case, _ in found)
                remedy = f"Say which arm: {'; '.join(arms)}" if len(arms) > 1 else "Add `repeat`"
                raise InputError(
                    f"{labels.path}, line {labels.lines[subject]}: This label fits {len(found)} "
                    f"conversations of task {subject.task_id!r}. {remedy}."
                )
            for case, swapped in found:
                self.votes[case, subject.turn] += [1 - each if swapped else each for each in votes]
            strays += [subject] * (not found)
        if strays:
            where = f"line {labels.lines[strays[0]]}, task {strays[0].task_id!r}"
            if not self.votes:
                raise InputError(
                    f"No label of {labels.path} fits a conversation of {self.run} ({where}). Its "
                    f"tasks have ids such as {self.cases[0].ref.id!r}, and its first arm is "
                    f"{self.arms[0].model} under {self.names[0]}."
                )
            count = sum(len(labels.votes[subject]) for subject in strays)
            log.warning(f"Fitting no conversation: {counted(count, 'label')}, first on {where}.")

    def _matches(self, subject: Subject) -> Iterator[tuple[Case, bool]]:
        """Each case that fits, and whether it has the label's two arms the other way round."""
        own, others = self._arms_called(subject.arm), self._arms_called(subject.against)
        traits = set(map(str.casefold, subject.traits))
        for case in self._by_task.get(subject.task_id, ()):
            arm, against = case.group
            if subject.repeat not in (None, case.slot.repeat) or not traits <= self._words[arm]:
                continue
            if arm in own and against in (None, *others):
                yield case, False
            elif against in own and arm in others:
                yield case, True

    def _arms_called(self, word: str) -> list[int]:
        word = word.casefold()
        exact = [at for at, name in enumerate(self.names) if name.casefold() == word]
        return exact or [at for at, words in enumerate(self._words) if not word or word in words]


def _paired(cases: list[Case], pairs: list[tuple[int, int]]) -> Iterator[Case]:
    slots = {(case.group.arm, case.slot.repeat): case.slot for case in cases}
    for case in cases:
        for against, arm in pairs:
            if arm == case.group.arm and (rival := slots.get((against, case.slot.repeat))):
                yield case._replace(group=Group(arm, against), rival=rival)


def _words_for(arm: Arm) -> set[str]:
    """A model may be named without its provider, address and options."""
    bare = arm.model.partition(",")[0].partition("@")[0]
    words = arm.id, arm.model, bare, bare.partition(":")[2], arm.protocol, arm.context
    return set(map(str.casefold, words))
