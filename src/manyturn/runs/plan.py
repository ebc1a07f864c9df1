"""From what the user asked for to a checked set of arms, before anything is spent."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import TypeAlias

from manyturn.context import build_chain
from manyturn.context.resources import Resources
from manyturn.core.calls import Options
from manyturn.core.episodes import Arm
from manyturn.core.errors import InputError, ManyturnError, NotApplicableError
from manyturn.core.hashing import digest
from manyturn.core.interfaces import Env
from manyturn.core.registry import Part
from manyturn.core.specs import needs_trust, spec_name, split_outside_brackets
from manyturn.core.tasks import Task
from manyturn.core.usercode import describe_user_error
from manyturn.envs.catalogue import PROTOCOLS
from manyturn.envs.making import make_env
from manyturn.envs.toolset import Toolset
from manyturn.models.app import App
from manyturn.runs.named_models import NamedModel
from manyturn.runs.taskset import TaskSet
from manyturn.speech.voices import VOICES, Voice

log = logging.getLogger("manyturn")

MAX_EPISODES = 5_000_000

_Warn: TypeAlias = Callable[[str], None]
_Build: TypeAlias = Callable[[Part[Env], Task, int], Env]


@dataclass(frozen=True, slots=True)
class PlannedArm:
    """An arm with the parts that play it."""

    arm: Arm
    model: NamedModel
    protocol: Part[Env]
    turns: Mapping[str, int]
    """The replies to expect, for each task id that the protocol applies to."""
    voice: Voice | None = None


@dataclass(frozen=True, slots=True)
class Plan:
    """Every episode that a command should leave in its run."""

    tasks: TaskSet
    arms: Sequence[PlannedArm]
    options: Options
    repeats: int
    resources: Resources
    user: NamedModel | None = None
    tools: Toolset = field(default_factory=Toolset)


def make_plan(
    tasks: TaskSet,
    models: Sequence[NamedModel],
    protocols: Sequence[str | Part[Env]],
    contexts: Sequence[str],
    options: Options,
    repeats: int,
    resources: Resources,
    *,
    user: NamedModel | None = None,
    tools: Toolset | None = None,
    voices: Sequence[str] = (),
    stage: str | None = None,
    usual: Sequence[str] = ("full", "sharded"),
    quiet: bool = False,
) -> Plan:
    """Cross models, protocols, contexts and voices. Empty lists but the first mean the defaults.

    The default protocols are the tasks' own, and the `usual` ones if some task names none.
    A `stage` sets these arms apart from others in the run that are alike but for their tasks.
    It is a part of a plan that was made before, so like a `quiet` one it repeats no warning.
    """
    if not models:
        raise InputError("There is no model to run. Give at least one.")
    if len({model.name for model in models}) < len({model.version for model in models}):
        raise InputError("Two different models have one name. Give each a `name` attribute.")
    named = protocols or default_protocols(tasks, usual)
    parts = [PROTOCOLS.find(each) if isinstance(each, str) else each for each in named]
    planned = len(tasks.by_version) * len(models) * len(parts) * max(1, len(contexts)) * repeats
    planned *= max(1, len(voices))
    if planned > MAX_EPISODES:
        raise InputError(
            f"This makes {planned:,} episodes, and one command plays at most {MAX_EPISODES:,}. "
            "Use fewer repeats, tasks or arms."
        )
    warn: _Warn = log.debug if stage or quiet else log.warning
    if user and not any("user" in part.wants for part in parts):
        warn("No protocol here has a simulated user, so --user does nothing. Try sharded.")
    is_graded = any("scorer" in part.wants for part in parts)
    if not is_graded and any(task.protocol and task.scorer for task in tasks.by_version.values()):
        warn("These environments do their own scoring, so --scorer does nothing.")
    tools = tools or Toolset()
    _warn_of_missing_tools(tasks, models, tools, warn)
    build = partial(make_env, scorer=tasks.scorer, user=user.model if user else None, tools=tools)
    turns = {part.spec: _fit(part, tasks, build, warn, chosen=bool(protocols)) for part in parts}
    settings = {
        key: value for key, value in options.request().items() if (key, value) != ("seed", 0)
    } | ({"stage": stage} if stage else {})
    settings |= {"user": user.name} if user else {}
    versions = [user.version] if user else []
    versions += [tools.version(next(iter(tasks.by_version.values())))] if tools.name else []
    shown = settings | ({"tools": tools.name} if tools.name else {})
    chains = {
        spec: _check_chain(spec, models[0], tasks, resources, warn) for spec in contexts or ["none"]
    }
    arms: dict[str, PlannedArm] = {}
    speakers = [(spec.strip(), VOICES.find(spec).build()) for spec in voices] or [("", None)]
    for model, (spec, voice), (context, chain), protocol in product(
        models, speakers, chains.items(), parts
    ):
        played, heard = (protocol.spec, protocol.revision), [voice.identity] if voice else []
        arm_id = digest(model.version, *played, chain, settings, *versions, *heard)[:16]
        named_voice = {"voice": spec} if voice else {}
        arm = Arm(arm_id, model.name, protocol.spec, context.strip(), shown | named_voice)
        if not voice or _may_hear(model, context):
            arms.setdefault(arm_id, PlannedArm(arm, model, protocol, turns[protocol.spec], voice))
        elif not any(_may_hear(model, each) for each in chains):
            raise InputError(f"{model.name} takes no audio. Add: --context transcribe")
        elif protocol is parts[0]:
            warn(f"{model.name} takes no audio, so {spec} with the context {context} is left out.")
    return Plan(tasks, list(arms.values()), options, repeats, resources, user, tools)


def _may_hear(model: NamedModel, context: str) -> bool:
    """What a server or the user's own code takes shows only once it is asked."""
    names = map(spec_name, split_outside_brackets(context, "+"))
    reads_only = model.spec is not None and spec_name(model.spec) in ("hf", "anthropic")
    return not reads_only or "transcribe" in names or needs_trust(context)


def _check_chain(
    spec: str, model: NamedModel, tasks: TaskSet, resources: Resources, warn: _Warn
) -> list[str]:
    """Build a chain of strategies once, to learn the versions of all that it uses."""
    used = Resources(resources.loaded)
    build_chain(model.model, spec, used)
    if seen := sum(task.id in used.seen_tasks for task in tasks.by_version.values()):
        warn(
            f"{spec} has learned from {seen} of these tasks, so its score will flatter it. "
            "Test it on others."
        )
    return used.versions


def _warn_of_missing_tools(
    tasks: TaskSet, models: Sequence[NamedModel], tools: Toolset, warn: _Warn
) -> None:
    if tools.name or all(isinstance(each.model, App) for each in models):  # An app has its own.
        return
    scorers = {task.scorer for task in tasks.by_version.values() if not task.tools}
    for name in {spec_name(spec) for spec in scorers if spec} & {"state", "calls", "ask-or-act"}:
        warn(f"The scorer {name} grades what is done with tools, and there are none. Add --tools.")


def default_protocols(tasks: TaskSet, usual: Sequence[str]) -> list[str]:
    own = [task.protocol or ("script" if task.turns else "") for task in tasks.by_version.values()]
    return list(usual) * (not all(own)) + list(dict.fromkeys(filter(None, own)))


def applies(protocol: Part[Env], tasks: TaskSet, user: NamedModel | None, tools: Toolset) -> bool:
    """Whether the protocol can play some of the tasks, and grade all that it can play."""
    build = partial(make_env, scorer=tasks.scorer, user=user.model if user else None, tools=tools)
    playable = []
    for task in tasks.by_version.values():
        with suppress(NotApplicableError):
            _try_build(protocol, task, build)
            playable.append(task)
    try:
        for task in playable if "scorer" in protocol.wants else ():
            tasks.scorer.check(task)
    except InputError:
        return False
    return bool(playable)


def _fit(
    protocol: Part[Env], tasks: TaskSet, build: _Build, warn: _Warn, *, chosen: bool
) -> dict[str, int]:
    """Try the protocol on every task, and say why it leaves any out."""
    turns: dict[str, int] = {}
    refusals: list[str] = []
    for task in tasks.by_version.values():
        try:
            turns[task.id] = getattr(_try_build(protocol, task, build), "turns", 1)
        except NotApplicableError as error:
            refusals.append(f"Task {task.id!r}: {error}.")
    if not turns:
        raise InputError(
            f"The protocol {protocol.spec} applies to none of the tasks. {refusals[0]}"
        )
    if refusals and chosen:
        warn(
            f"{protocol.spec} leaves out {len(refusals)} of {len(tasks.by_version)} tasks. "
            f"{refusals[0]}"
        )
    if protocol.spec == "sharded" and (single := list(turns.values()).count(1)):
        warn(
            f"{single} of {len(turns)} tasks have one shard, so sharded is one message for them "
            "and can show no loss. Give them `shards`, or a prompt of several sentences."
        )
    return {key: count if isinstance(count, int) else 1 for key, count in turns.items()}


def _try_build(protocol: Part[Env], task: Task, build: _Build) -> Env:
    try:
        env = build(protocol, task, 0)
    except ManyturnError:
        raise
    except Exception as error:
        raise InputError(
            f"The protocol {protocol.spec} failed on task {task.id!r}: {describe_user_error(error)}"
        ) from error
    if missing := [name for name in ("start", "step", "close") if not hasattr(env, name)]:
        raise InputError(f"{protocol.spec} must make an Env. Give it `async def {missing[0]}`.")
    return env
