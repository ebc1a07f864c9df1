"""All that a training job plays with but the policy, checked before anything is spent."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from manyturn.context.resources import Resources
from manyturn.core.calls import Options, Reply
from manyturn.core.errors import InputError
from manyturn.core.messages import Message
from manyturn.envs.catalogue import PROTOCOLS
from manyturn.envs.toolset import Toolset
from manyturn.runs.named_models import NamedModel, model_loader
from manyturn.runs.plan import Plan, applies, default_protocols, make_plan
from manyturn.runs.reader import read_stored_tasks
from manyturn.runs.settings import sampling
from manyturn.runs.taskset import TaskSet, load_tasks
from manyturn.training.playing.curriculum import stages_of
from manyturn.training.playing.keyless import load_even_keyless
from manyturn.training.playing.sampling import check_sampling
from manyturn.training.playing.splits import split_off_fifth, training_split, with_split, without
from manyturn.training.recipe import Recipe
from manyturn.training.text_only import refuse_media_in_task

log = logging.getLogger("manyturn")

_USUAL = ("sharded",)


@dataclass(frozen=True, slots=True)
class Cast:
    """The tasks, and the other side of their conversations."""

    stages: list[TaskSet]
    """The tasks of each stage of the curriculum, and then the recipe's own."""
    protocols: list[str]
    held_out: TaskSet
    held_out_protocols: list[str]
    user: NamedModel | None
    tools: Toolset
    resources: Resources
    plans: Sequence[Plan] = ()
    """One for each stage, with a stand-in for the policy."""


class _StandIn:
    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        raise AssertionError("checking a plan asks no model")


async def load_cast(
    recipe: Recipe, stack: AsyncExitStack, *, trust: bool = False, taught: bool = False
) -> Cast:
    """Load and check the cast. `stack` closes the models that it holds.

    Tasks that are `taught` need no answers. A job with data plays no stage.
    """
    stages = [] if recipe.data else stages_of(recipe)
    by_spec, held_out = _load_sets(recipe, [stage.tasks or "" for stage in stages], trust, taught)
    tasks = [task for each in (*by_spec.values(), held_out) for task in each.by_version.values()]
    for task in tasks:
        refuse_media_in_task(task)
    tools = Toolset(recipe.tools)
    await tools.check(tasks)
    user = model_loader(stack)(recipe.user) if recipe.user else None
    stack.push_async_callback((resources := Resources()).close)
    plan = partial(
        make_plan,
        models=[NamedModel("policy", _StandIn(), "policy")],
        contexts=[recipe.context],
        options=sampling(recipe.temperature, recipe.max_tokens, recipe.seed),
        repeats=1,
        resources=resources,
        user=user,
        tools=tools,
        usual=_USUAL,
    )
    planned = {}
    settings = [(stage.tasks or "", stage.protocols) for stage in stages]
    for spec, protocols in dict.fromkeys(settings):
        with _about(f"The curriculum's tasks {spec}" if spec != recipe.tasks else ""):
            planned[spec, protocols] = plan(by_spec[spec], protocols=protocols)
    plans = [planned[each] for each in settings]
    await check_sampling(recipe, list(planned.values()))
    for stage, each in () if taught else zip(stages, plans, strict=True):
        _warn_if_never_asked(each, stage.max_turns)
    with _about("The held-out tasks"):
        measured = _held_out_protocols(recipe, held_out, user, tools)
        plan(held_out, protocols=measured, stage="held out")
    played = list(dict.fromkeys(arm.protocol.spec for each in plans for arm in each.arms))
    sets = [each.tasks for each in plans]
    return Cast(sets, played, held_out, measured, user, tools, resources, plans)


def unspoiled(cast: Cast, rollouts: Path) -> Cast:
    """Without the held-out tasks that the job played before `held_out` or a file was changed."""
    rest = without(cast.held_out, read_stored_tasks(rollouts) if rollouts.exists() else ())
    if not rest.by_version:
        raise InputError(
            "This job has trained on every task that is now held out. "
            "Name others in held_out.tasks."
        )
    if spoiled := len(cast.held_out.by_version) - len(rest.by_version):
        log.warning(
            f"This job has trained on {spoiled} of the tasks that are now held out, "
            "so the result leaves them out."
        )
    return replace(cast, held_out=rest)


def _load_sets(
    recipe: Recipe, specs: Sequence[str], trust: bool, taught: bool
) -> tuple[dict[str, TaskSet], TaskSet]:
    """The tasks to train on for each spec, and the held-out ones."""
    load = partial(load_tasks, scorer=recipe.scorer, trust=trust, protocols=recipe.protocols)
    load_own = partial(load_even_keyless, load) if taught and not recipe.scorer else load
    by_spec, limit = {}, recipe.held_out.limit
    for spec in dict.fromkeys(specs):
        split = training_split(spec)
        by_spec[spec] = load_own(with_split(spec, split) if split else spec)
        if split == "test":
            log.warning(
                f"Training on {spec} spoils the split that `manyturn eval` takes by default. "
                "Leave out split=test."
            )
    source = recipe.held_out.tasks
    if source is None and training_split(recipe.tasks) == "train":
        source = with_split(recipe.tasks, "test", at_most=limit)
    if source is None and recipe.data:
        _, held_out = split_off_fifth(load(recipe.tasks), limit)
    elif source is None:
        by_spec[recipe.tasks], held_out = split_off_fifth(by_spec[recipe.tasks], limit)
    else:
        with _about("The held-out tasks"):
            protocols = recipe.held_out.protocols or recipe.protocols
            held_out = load(source, limit=limit, protocols=protocols)
    # The clusters of a fifth are held out whole, from the files of a curriculum too.
    whole = {task.cluster for task in held_out.by_version.values() if task.cluster and not source}
    unseen = {spec: _unseen(spec, tasks, held_out, whole) for spec, tasks in by_spec.items()}
    return unseen, held_out


def _unseen(spec: str, tasks: TaskSet, held_out: TaskSet, clusters: set[str]) -> TaskSet:
    rest = without(tasks, held_out.by_version.values(), clusters)
    if not rest.by_version:
        raise InputError(
            f"Every task of {spec} is also held out, which leaves none to train on. "
            "Name others in held_out.tasks."
        )
    if repeated := len(tasks.by_version) - len(rest.by_version):
        log.warning(f"{repeated} of the tasks of {spec} are also held out, and are not trained on.")
    return rest


def _held_out_protocols(
    recipe: Recipe, tasks: TaskSet, user: NamedModel | None, tools: Toolset
) -> list[str]:
    if recipe.held_out.protocols:
        return list(recipe.held_out.protocols)

    def fits(spec: str) -> bool:
        return applies(PROTOCOLS.find(spec), tasks, user, tools)

    trained = list(filter(fits, recipe.protocols)) or default_protocols(tasks, _USUAL)
    return list(dict.fromkeys([*trained, *filter(fits, ["full"])]))


def _warn_if_never_asked(plan: Plan, max_turns: int | None) -> None:
    for arm in plan.arms:
        longer = sum(turns > (max_turns or turns) for turns in arm.turns.values())
        if longer and arm.protocol.spec == "sharded":
            log.warning(
                f"max_turns = {max_turns} ends {longer} of {len(arm.turns)} tasks before their "
                "last shard, so they can only score 0. Raise it, or use shorter tasks."
            )


@contextmanager
def _about(subject: str) -> Iterator[None]:
    """Say which of several sets of tasks an error is about."""
    try:
        yield
    except InputError as error:
        if not subject:
            raise
        raise InputError(f"{subject}: {error}") from error
