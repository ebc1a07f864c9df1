"""The user's own Python as tools: functions, classes, and lists of them."""

import inspect
import uuid
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from manyturn.core.errors import InputError, suggest
from manyturn.core.hashing import digest
from manyturn.core.tasks import Task
from manyturn.core.usercode import load_user_code
from manyturn.envs.tools.classes import ClassTools
from manyturn.envs.tools.functions import NOT_TOOLS, FunctionTool, method_tools
from manyturn.envs.tools.toolbox import Kit


def py(target: str, /, *, replayable: bool = False) -> list[Kit]:
    """Your own, as py:FILE:NAME: a list of typed functions, one function, or a class."""
    code = load_user_code(target)
    items = code.value if isinstance(code.value, list | tuple) else [code.value]
    if not items:
        raise InputError(f"py:{target} is empty. List at least one function.")
    return [kit_of(item, code.revision, replayable=replayable) for item in items]


def kit_of(item: Any, revision: str, *, replayable: bool = False) -> Kit:
    """A function or a class as tools."""
    replayable = replayable or getattr(item, "replayable", False) is True
    if inspect.isclass(item):
        return class_kit(item, revision, {}, replayable=replayable)
    if not (callable(item) and hasattr(item, "__name__")):
        raise InputError(
            f"An object of type {type(item).__name__} cannot be a tool. Give a function, a class "
            "(not an instance: each episode makes its own), or a list of them."
        )
    toolbox = FunctionTool(item, replayable=replayable)
    return Kit(lambda task, seed: toolbox, revision, tools=toolbox.tools)


def class_kit(kind: type, revision: str, options: Mapping[str, Any], *, replayable: bool) -> Kit:
    """A class as tools. Its constructor gets `options`, and `task` and `seed` if it asks."""
    try:
        constructor = inspect.signature(kind)
        wanted = [name for name in ("task", "seed") if name in constructor.parameters]
        constructor.bind(**dict.fromkeys(wanted), **options)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The tools {kind.__name__} cannot be made ({error}). Their constructor may ask for "
            "task and seed; give any other parameter a default."
        ) from error
    tools = method_tools(kind, kind)
    if not tools:
        raise InputError(f"{kind.__name__} has no public methods to offer as tools. Add one.")
    _check_members(kind, {tool.name for tool in tools})

    def make(task: Task, seed: int) -> ClassTools:
        given = {"task": task, "seed": seed}
        construct = partial(kind, **{name: given[name] for name in wanted}, **options)
        return ClassTools(kind, construct, replayable=replayable)

    return Kit(make, revision, "task" in wanted, tools)


def _check_members(kind: type, tools: set[str]) -> None:
    """Refuse what would keep a tool from the assistant, or hand it one, against the intent."""
    for name in NOT_TOOLS:
        if inspect.isfunction(method := getattr(kind, name, None)):
            parameters = list(inspect.signature(method).parameters.values())[1:]
            if any(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters):
                raise InputError(
                    f"{kind.__name__}.{name} is no tool: manyturn itself calls it, with no "
                    "arguments. To offer it, give it another name."
                )
    for member in ("user_tools", "task_tools"):
        listed = getattr(kind, member, ())
        names = [listed] if isinstance(listed, str) else listed
        if isinstance(names, Iterable) and (unknown := set(map(str, names)) - tools):
            raise InputError(
                f"{kind.__name__}.{member} names {min(unknown)!r}, which is none of its public "
                f"methods. {suggest(min(unknown), tools)}"
            )


def source_revision(item: Any) -> str:
    """A hash of a function's or a class's own source. Where there is none, it is new each time."""
    # Method by method, since a notebook keeps the source of functions but not of classes.
    methods = inspect.getmembers(item, inspect.isfunction) if inspect.isclass(item) else []
    sources = [_source(each) for each in (item, *(method for _, method in methods))]
    return digest(sources) if any(sources) else uuid.uuid4().hex


def _source(item: Any) -> str:
    try:
        return inspect.getsource(item)
    except (OSError, TypeError):
        return ""
