"""One command's work: write shards, check them, and add decoys."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random
from statistics import fmean

from msgspec.structs import replace

from manyturn.core.episodes import SUCCESS, Episode
from manyturn.core.hashing import derive_seed
from manyturn.core.messages import Json
from manyturn.core.tasks import Decoy, Task
from manyturn.data.rejections import Fault, Rejections
from manyturn.data.sharding import decoys
from manyturn.data.sharding.checks import CHECKS, fault_in
from manyturn.data.sharding.rule import shards_by_rule
from manyturn.data.sharding.stages import Stages
from manyturn.data.sharding.writer import written_in
from manyturn.runs.named_models import NamedModel
from manyturn.tasks.sentences import split_sentences
from manyturn.tasks.writing import fits_a_file

log = logging.getLogger("manyturn")

CONCAT_SHARE = 0.8
_LABELLED = {"decoy_answer": "model-labelled"}
_MAX_RIVALS = 20


@dataclass(slots=True)
class Sharding:
    """It can be reported however the work ends. `kept` is filled only at the very end."""

    tasks: Sequence[Task]
    stages: Stages
    kept: list[Task] = field(default_factory=list)
    rejections: Rejections = field(default_factory=lambda: Rejections(CHECKS))
    scores: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Each checked task's mean score in full and in concat."""

    @property
    def unfinished(self) -> int:
        return len(self.tasks) - len(self.kept) - self.rejections.counts.total()

    def to_dict(self) -> dict[str, Json]:
        kept = self.kept
        return {
            "tasks": len(self.tasks),
            "kept": len(kept),
            "unfinished": self.unfinished,
            "shards": sum(len(task.shards) for task in kept),
            **self.rejections.to_dict(),
            "check": self._whole_check() if self.scores else None,
            "decoys": {
                "revise": sum(decoys.has_decoy(task, replacing=True) for task in kept),
                "retract": sum(decoys.has_decoy(task, replacing=False) for task in kept),
                "model_labelled": sum(_LABELLED.items() <= task.meta.items() for task in kept),
            },
            "tokens": self.stages.budget.spent_tokens,
        }

    async def run(
        self, writer: NamedModel | None, checker: NamedModel | None, *, add_decoys: bool
    ) -> None:
        faults = ((task, _kind_fault(task, rewritten=bool(writer))) for task in self.tasks)
        tasks = [task for task, fault in faults if self._passes(task, fault)]
        tasks = await self._written(tasks, writer) if writer and tasks else [*map(_by_rule, tasks)]
        tasks = [task for task in tasks if self._passes(task, fault_in(task, task.shards))]
        if checker and tasks:
            tasks = await self._checked(tasks, checker)
        if add_decoys:
            tasks = self._with_known_decoys(tasks)
        if add_decoys and checker:
            tasks = await self._with_labelled_decoys(tasks, checker)
        self.kept = tasks

    def _whole_check(self) -> dict[str, float]:
        """Before any task is rejected for its score, since what is left passes by design."""
        full, concat = zip(*self.scores.values(), strict=True)
        means = {"full": fmean(full), "concat": fmean(concat)}
        return {"tasks": len(full), **means, "unverified": full.count(0)}

    def _passes(self, task: Task, fault: Fault | None) -> bool:
        if fault:
            self.rejections.add(task.id, fault)
        return fault is None

    async def _written(self, tasks: list[Task], writer: NamedModel) -> list[Task]:
        played = await self.stages.write(tasks, writer)
        results = {task_id: written_in(episodes[0]) for task_id, episodes in played}
        written = []
        for task in tasks:
            if isinstance(result := results.get(task.id), Fault):
                self.rejections.add(task.id, result)
            elif result is not None:
                # A decoy that replaces a shard would now stand in for another one.
                extras = tuple(decoy for decoy in task.decoys if decoy.replaces is None)
                meta = {key: value for key, value in task.meta.items() if key not in _LABELLED}
                written.append(_recut(replace(task, decoys=extras, meta=meta), result))
        return written

    async def _checked(self, tasks: list[Task], checker: NamedModel) -> list[Task]:
        for task_id, episodes in await self.stages.solve("check", tasks, checker, "full", "concat"):
            self.scores[task_id] = _mean(episodes, "full"), _mean(episodes, "concat")
        if not self.scores:
            return []
        whole = self._whole_check()
        if fault := _concat_fault(whole["full"], whole["concat"]):
            log.warning(
                f"Over the whole set {fault.detail}, which is under {CONCAT_SHARE:.0%} of it. "
                "The tasks that passed may have done so by luck: read some, or raise --repeats."
            )
        done = (task for task in tasks if task.id in self.scores)
        return [task for task in done if self._passes(task, _concat_fault(*self.scores[task.id]))]

    def _with_known_decoys(self, tasks: list[Task]) -> list[Task]:
        rivals: dict[str, list[str]] = defaultdict(list)  # The answers to the same question.
        for task in tasks:
            known = rivals[task.shards[0]]
            if isinstance(task.answer, str) and len(known) < _MAX_RIVALS:
                known += [task.answer] * (task.answer not in known)
        made = []
        for task in tasks:
            random, others = self._random(task), rivals[task.shards[0]]
            task = _with_decoy(task, decoys.swapped_answer(task, others, random))
            made.append(_with_decoy(task, decoys.extra_requirement(task, random)))
        return made

    async def _with_labelled_decoys(self, tasks: list[Task], checker: NamedModel) -> list[Task]:
        """Only a model that always solves the true task is asked what the changed one comes to."""
        drafts = {
            task.id: draft
            for task in tasks
            if min(self.scores[task.id]) >= SUCCESS and not decoys.has_decoy(task, replacing=True)
            if (draft := decoys.changed_number(task, self._random(task)))
        }
        if not drafts:
            return tasks
        changed = [decoys.as_if_true(task, drafts[task.id]) for task in tasks if task.id in drafts]
        played = await self.stages.solve("decoys", changed, checker, "concat")
        answers = {task_id: decoys.agreed_answer(episodes) for task_id, episodes in played}
        made = []
        for task in tasks:
            if answer := answers.get(task.id):
                labelled = replace(task, meta=task.meta | _LABELLED)
                made.append(_with_decoy(labelled, replace(drafts[task.id], answer=answer)))
            elif task.id in answers or task.id not in drafts:
                made.append(task)
        return made

    def _random(self, task: Task) -> Random:
        return Random(derive_seed(self.stages.options.seed, task.id, "decoys"))


def _kind_fault(task: Task, *, rewritten: bool) -> Fault | None:
    if task.turns:
        return Fault("kind", "it is a written conversation already")
    if rewritten and any(task.attachments[1:]):
        return Fault("kind", "later shards have attachments, which --model would misplace")
    return None if fits_a_file(task) else Fault("kind", "it comes with an environment or tools")


def _by_rule(task: Task) -> Task:
    """Shards that the task's author gave, or that a decoy or file belongs to, stay as they are."""
    own = task.shards != tuple(split_sentences(task.prompt))
    if own or any(decoy.replaces for decoy in task.decoys) or any(task.attachments[1:]):
        return task
    return _recut(task, shards_by_rule(task.prompt))


def _recut(task: Task, shards: tuple[str, ...]) -> Task:
    """What is attached to the first message stays with the first message."""
    opening = task.attachments[:1]
    return replace(task, shards=shards, attachments=opening and opening + ((),) * len(shards[1:]))


def _mean(episodes: Sequence[Episode], protocol: str) -> float:
    played = (each for each in episodes if each.arm and each.arm.protocol == protocol)
    return fmean(each.score.value for each in played if each.score)


def _concat_fault(full: float, concat: float) -> Fault | None:
    if concat >= CONCAT_SHARE * full * SUCCESS:
        return None
    return Fault("concat", f"concat scores {concat:.0%} and full {full:.0%}")


def _with_decoy(task: Task, decoy: Decoy | None) -> Task:
    if decoy is None or decoys.has_decoy(task, replacing=decoy.replaces is not None):
        return task
    return replace(task, decoys=(*task.decoys, decoy))
