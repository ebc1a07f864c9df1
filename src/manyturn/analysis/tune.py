"""Holding the race on a real model: which strategies enter, and how many tasks each stage gets."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from manyturn.analysis.arms import ArmResult
from manyturn.analysis.ledger import Ledger, episodes_of
from manyturn.analysis.phrases import counted
from manyturn.analysis.race import BASELINE, Stage, hold_race
from manyturn.analysis.standings import Standings
from manyturn.context import DEFAULT
from manyturn.context.consolidating import calibrated_threshold
from manyturn.context.resources import Resources
from manyturn.context.strategy import NoEntropyError
from manyturn.core.calls import Options
from manyturn.core.errors import InputError
from manyturn.core.hashing import digest
from manyturn.core.tasks import Task
from manyturn.envs.toolset import Toolset
from manyturn.runs.budget import Budget
from manyturn.runs.named_models import NamedModel, model_loader
from manyturn.runs.ownership import note_own
from manyturn.runs.plan import default_protocols, make_plan
from manyturn.runs.progress import Progress
from manyturn.runs.reader import ArmRecord, read_arms
from manyturn.runs.runner import run_plan
from manyturn.runs.store import Store, open_store
from manyturn.runs.taskset import TaskSet, load_tasks

# A tie goes to the earlier, and a small budget leaves out the later: so safe and cheap come first.
_WITHOUT_CALLS = (DEFAULT, "merge", "recap", "pin", "remind", "retrieve", "user-only", "window")
_WITH_CALLS = ("ergo", "rewrite", "verify", "selective", "state", "summary", "memory-tree")
_LEAST_TASKS = 4
_PILOT_TASKS, _FIRST_ROUND_BUDGET = 2, 0.25
_CALIBRATION_TASKS, _CALIBRATION_BUDGET = 8, 0.2
_FOLLOW_UP_TASKS = range(12, 49)


@dataclass(frozen=True, slots=True)
class Settings:
    """How each episode of a race is played."""

    out: Path
    protocol: str | None
    options: Options
    repeats: int
    concurrency: int
    budget_tokens: int | None
    user: str | None = None
    tools: str | None = None


async def tune(
    tasks: TaskSet,
    model_spec: str,
    contexts: Sequence[str],
    settings: Settings,
    announce: Callable[[str], None],
) -> Standings:
    """Race `contexts`, or with none given, the usual strategies."""
    await (tools := Toolset(settings.tools)).check(tasks.by_version.values())
    async with contextlib.AsyncExitStack() as stack:
        load = model_loader(stack)
        model, user = load(model_spec), load(settings.user) if settings.user else None
        stack.push_async_callback((resources := Resources()).close)
        entrants = _entrants(contexts, model)
        protocol = settings.protocol or _usual_protocol(tasks)
        plan = make_plan(
            *(tasks, [model], [protocol], entrants, settings.options, settings.repeats, resources),
            user=user,
            tools=tools,
        )
        entrants = [each.arm.context for each in plan.arms]
        race, confirm = _halves(tasks, plan.arms[0].turns, settings.options.seed)
        count = min(max(len(plan.arms[0].turns), _FOLLOW_UP_TASKS[0]), _FOLLOW_UP_TASKS[-1])
        stages: dict[Stage, tuple[TaskSet, str]] = {
            "calibration": (race.part(0, _CALIBRATION_TASKS), protocol),
            "race": (race, protocol),
            "follow-up": (
                load_tasks("follow-up:n=48,level=easy,split=train", limit=count),
                "script",
            ),
            "confirm": (confirm, protocol),
        }
        with open_store(settings.out) as store:
            track = _Track(model, user, tools, resources, store, stages, settings, announce)
            return Standings(await hold_race(await track.admit(entrants), track), track.left_out)


def _usual_protocol(tasks: TaskSet) -> str:
    first, *others = default_protocols(tasks, ["sharded"])
    return "sharded" if others else first


def _entrants(contexts: Sequence[str], model: NamedModel) -> list[str]:
    # An app that keeps a session would remember a draft as something that it had said.
    usual = _WITHOUT_CALLS + _WITH_CALLS * (not getattr(model.model, "keeps_session", False))
    entrants = [each.strip() for each in contexts or usual if each.strip() != BASELINE]
    if not entrants:
        raise InputError("There is nothing to race against none. Name another --context.")
    return entrants


def _halves(tasks: TaskSet, usable: Mapping[str, int], seed: int | None) -> tuple[TaskSet, TaskSet]:
    """The tasks of the race and those that confirm it, shuffled. No cluster is in both."""
    clusters: dict[str, dict[str, Task]] = {}
    for version, task in tasks.by_version.items():
        if task.id in usable:
            key = digest(seed, task.cluster, task.id if task.cluster is None else None)
            clusters.setdefault(key, {})[version] = task
    if len(clusters) < _LEAST_TASKS:
        raise InputError(
            f"tune cannot both pick and confirm on {counted(len(clusters), 'independent task')}. "
            f"Give at least {_LEAST_TASKS}; with 100 or more it can tell most gains from noise."
        )

    def half(keys: Sequence[str]) -> TaskSet:
        return replace(tasks, by_version=dict(i for key in keys for i in clusters[key].items()))

    order, middle = sorted(clusters), len(clusters) // 2
    return half(order[:middle]), half(order[middle:])


@dataclass
class _Track:
    model: NamedModel
    user: NamedModel | None
    tools: Toolset
    resources: Resources
    store: Store
    stages: Mapping[Stage, tuple[TaskSet, str]]
    settings: Settings
    announce: Callable[[str], None]
    played: dict[Stage, int] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """The entrants that did not race, each with the reason."""

    def __post_init__(self) -> None:
        self.budget = Budget(self.settings.budget_tokens)
        self.ledger = Ledger(self.settings.out, self.settings.budget_tokens)

    async def admit(self, entrants: Sequence[str]) -> list[str]:
        """The entrants that the model supports and the budget allows, with `ergo` calibrated."""
        admitted: list[str] = []
        for entrant in entrants:
            # What is left must pay for a first round, which is worthless on fewer tasks.
            room = self.ledger.tasks_within(_FIRST_ROUND_BUDGET, [BASELINE, *admitted, entrant])
            if admitted and room < _LEAST_TASKS - _PILOT_TASKS:
                self.left_out[entrant] = "the budget leaves no room"
            elif context := (await self._calibrated_ergo() if entrant == "ergo" else entrant):
                admitted += [context] * (context not in admitted)
                if self.budget.limit_tokens:
                    await self._run("race", [BASELINE, context], 0, _PILOT_TASKS, quiet=True)
                    self.played["race"] = _PILOT_TASKS
        if not admitted:
            raise InputError("ergo needs log-probabilities, and got none. Name another --context.")
        return admitted

    async def play(
        self, stage: Stage, contexts: Sequence[str], *, tasks_share: float, budget_share: float
    ) -> Mapping[str, ArmResult]:
        total, start = len(self.stages[stage][0].by_version), self.played.get(stage, 0)
        wanted = max(math.ceil(tasks_share * total), _LEAST_TASKS)
        least = _LEAST_TASKS if stage == "race" else _PILOT_TASKS
        allowed = max(start + self.ledger.tasks_within(budget_share, contexts), least)
        stop = self.played[stage] = int(min(total, wanted, allowed))
        self.announce(f"{stage.capitalize()}, on {counted(stop, 'task')}: {', '.join(contexts)}")
        return await self._run(stage, contexts, start, stop)

    async def _calibrated_ergo(self) -> str | None:
        never = "ergo:threshold=inf"
        try:
            await self._run("calibration", [never], 0, 1, quiet=True)  # One call tells if it can.
            results = await self.play(
                "calibration", [never], tasks_share=1, budget_share=_CALIBRATION_BUDGET
            )
        except NoEntropyError:
            self.left_out["ergo"] = "the model gives no log-probabilities"
            return None
        threshold = calibrated_threshold(list(episodes_of(self.settings.out, results[never])))
        return "ergo" if threshold is None else f"ergo:threshold={max(threshold, 0.01):.2f}"

    async def _run(
        self, stage: Stage, contexts: Sequence[str], start: int, stop: int, *, quiet: bool = False
    ) -> dict[str, ArmResult]:
        """Play the stage's tasks from `start`, and read back all of them up to `stop`."""
        (tasks, protocol), settings = self.stages[stage], self.settings
        theirs = stage != "follow-up"  # Those tasks are ours, and need neither user nor tools.
        plan = make_plan(
            *(tasks, [self.model], [protocol], contexts),
            *(settings.options, settings.repeats, self.resources),
            user=self.user if theirs else None,
            tools=self.tools if theirs else None,
            stage=stage,
        )
        note_own(settings.out, plan)
        await run_plan(
            replace(plan, tasks=tasks.part(start, stop)),
            self.store,
            concurrency=settings.concurrency,
            budget=self.budget,
            progress=Progress(visible=not quiet),
        )
        stored = {record.arm.id: record for record in read_arms(settings.out)}
        wanted = tasks.part(0, stop).by_version
        results = {}
        for each in plan.arms:
            # The file may hold more, from a race with other tasks or repeats.
            summaries = {
                task: {repeat: repeats[repeat] for repeat in range(settings.repeats)}
                for task, repeats in stored[each.arm.id].summaries.items()
                if task.version in wanted
            }
            results[each.arm.context] = ArmResult(ArmRecord(each.arm, summaries))
        self.ledger.note(results, prices=stage == "race")
        return results
