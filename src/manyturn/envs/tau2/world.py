"""The tools of a task: whether they can play it, how they start, and where they should end."""

from collections.abc import Mapping
from copy import deepcopy

from manyturn.core.errors import InputError, ManyturnError, suggest
from manyturn.core.hashing import digest
from manyturn.core.messages import Json
from manyturn.core.tasks import Task
from manyturn.envs.tau2.case import Action, Case, Data
from manyturn.envs.tau2.databases import NAMES, database
from manyturn.envs.tools.desk import Desk

LOAD = "load_databases"


def check_tools(task: Task, case: Case, desk: Desk) -> None:
    """Refuse tools with which the task could not be set up, solved or checked."""
    criteria, checks = case.criteria, case.criteria.checks()
    if not desk.replayable:
        raise InputError(
            "tau2 also runs the gold actions, on a second copy of the tools. If they act on "
            "nothing outside themselves, give their class the attribute `replayable = True`."
        )
    actions = criteria.actions if {"DB", "ACTION"} & set(checks) else ()
    assertions = criteria.env_assertions if "ENV_ASSERTION" in checks else ()
    try:
        for action in (*case.start.past_calls(), *(actions or ())):
            _check_side(action, desk)
        for function in (*(case.start.initialization_actions or ()), *(assertions or ())):
            _check_call(function.func_name, function.arguments, desk)
        for function in assertions or ():
            _check_hidden(function.func_name, desk)
        if LOAD in desk.known or any(_changes(case).values()):
            _check_call(LOAD, dict.fromkeys(_wanted(desk)), desk)
            _check_hidden(LOAD, desk)
        if "db" in _wanted(desk) and "db" not in task.meta["databases"]:
            raise InputError("its folder has no db.json or db.toml for them. Add one")
        if unloaded := {name for name, each in _changes(case).items() if each} - _wanted(desk):
            raise InputError(f"it changes {min(unloaded)}. Have {LOAD} take that")
    except InputError as error:
        raise InputError(
            f"Task {task.id!r} cannot be played with these --tools: {str(error).rstrip('.?')}."
        ) from error


def _check_call(name: str, arguments: Mapping[str, Json], desk: Desk) -> None:
    if name not in desk.known:
        nearest = suggest(name, desk.known)
        hint = f" ({nearest})" if nearest.startswith("Did") else ""
        raise InputError(f"they have no method {name[:100]!r}{hint}. Add it")
    schema = desk.known[name].parameters
    if unknown := arguments.keys() - schema["properties"].keys():
        raise InputError(f"it gives {name} the argument {min(unknown)[:100]!r}. Have it take that")
    if missing := set(schema.get("required", ())) - arguments.keys():
        raise InputError(f"it calls {name} without {min(missing)}. Give that a default")


def _check_side(action: Action, desk: Desk) -> None:
    _check_call(action.name, action.arguments, desk)
    tool, is_users = desk.known[action.name], action.requestor == "user"
    if tool.for_task or tool.for_user != is_users:
        lists = "`user_tools` alone" if is_users else "neither `user_tools` nor `task_tools`"
        raise InputError(f"the {action.requestor} must call {tool.name}. List it in {lists}")


def _check_hidden(name: str, desk: Desk) -> None:
    if not desk.known[name].for_task:
        raise InputError(f"only the task may call {name}. List it in `task_tools`")


def _wanted(desk: Desk) -> set[str]:
    load = desk.known.get(LOAD)
    return set(NAMES).intersection(load.parameters["properties"] if load else ())


def _changes(case: Case) -> dict[str, dict[str, Json] | None]:
    data = case.start.initialization_data or Data()
    return {"db": data.agent_data, "user_db": data.user_data}


async def set_up(task: Task, case: Case, desk: Desk) -> None:
    """Bring open tools to where the conversation starts."""
    if LOAD in desk.known:
        loaded = {name: database(task, name, _changes(case)[name]) for name in _wanted(desk)}
        await require(desk, LOAD, loaded)
    for function in case.start.initialization_actions or ():
        await require(desk, function.func_name, function.arguments)
    for call in case.start.past_calls():
        await desk.perform(call.name, deepcopy(call.arguments))  # It may have failed then too.


async def gold_state(task: Task, case: Case, desk: Desk) -> str:
    """A hash of the state that the gold actions lead to, on a second copy of the tools."""
    spare = desk.spare()
    assert spare is not None
    try:
        await spare.open()
        await set_up(task, case, spare)
        if not (before := spare.state()):
            raise InputError(
                "The tools keep no state to compare. Hold the databases in public attributes "
                "of their class, or return them from state()."
            )
        actions = case.criteria.actions or ()
        # Some published actions do fail, as when a customer first gives a wrong address.
        results = [await spare.perform(each.name, deepcopy(each.arguments)) for each in actions]
        if results and results[-1].failed and spare.state() == before:
            raise ManyturnError(
                f"The gold action {actions[-1].name} failed ({results[-1].text[:200]}) and "
                "nothing changed, so doing nothing would pass. Check that tool."
            )
        return digest(spare.state())
    finally:
        await spare.close()


async def require(desk: Desk, name: str, arguments: dict[str, Json]) -> str:
    """Make a call of the task's own, whose failure is not the model's."""
    result = await desk.perform(name, arguments if name == LOAD else deepcopy(arguments))
    if result.failed:
        raise ManyturnError(f"The task's call of {name} failed: {result.text[:300]}")
    return result.text
