"""How a plan and its jobs travel. They are pickled whole, so a new field needs nothing here.

These go another way: what a spec names is loaded again from the spec, what loads things starts
empty, and any other `Model` stays with the driver.
"""

import contextlib
import inspect
import io
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from dataclasses import replace
from operator import attrgetter
from types import FunctionType
from typing import Any

from ray import cloudpickle

from manyturn.context.resources import Resources
from manyturn.core import registry
from manyturn.core.errors import InputError, describe
from manyturn.core.interfaces import Model
from manyturn.core.usercode import MODULE_PREFIX, load_user_code
from manyturn.envs.toolset import Toolset
from manyturn.models.app import App
from manyturn.runs.cluster.line import Relayed
from manyturn.runs.named_models import NamedModel, model_loader
from manyturn.runs.plan import Plan
from manyturn.runs.player import Around, Job
from manyturn.sandbox.permission import CONFINED
from manyturn.scorers import TaskScorer


class Parcel:
    """The driver's side. `loaders` outlives it, as workers know each of those by its `id`."""

    def __init__(self, plan: Plan, loaders: dict[int, object]) -> None:
        self.models: dict[int, Model] = {}
        """Those that stay."""
        self.loaders = loaders
        self._arms = {id(arm): place for place, arm in enumerate(plan.arms)}
        self._plan = plan
        # Each job brings its own task.
        tasks = replace(plan.tasks, by_version={}, source_ids=frozenset())
        self.content = self._dump((self._registered(), replace(plan, tasks=tasks)))

    def job(self, job: Job, around: Around | None) -> bytes:
        place = self._arms.get(id(job.arm))
        bare = job if place is None else job._replace(arm=None)  # type: ignore[arg-type]
        return self._dump((bare, place, around, CONFINED.get()))

    def specs(self) -> set[str]:
        """All that may name a file or a variable."""
        specs: set[object] = set()
        for arm in map(attrgetter("arm"), self._plan.arms):
            specs |= {arm.model, arm.protocol, arm.context, *map(str, arm.settings.values())}
        for task in self._plan.tasks.by_version.values():
            specs |= {task.scorer, task.tools, *(turn.scorer for turn in task.turns)}
        return {spec for spec in specs if isinstance(spec, str)}

    def _registered(self) -> list[bytes]:
        """One by one, as the plan may not need one that cannot travel."""
        parts = []
        for entry in registry.registered():
            with contextlib.suppress(InputError):
                parts.append(self._dump(entry))
        return parts

    def _dump(self, value: object) -> bytes:
        try:
            _Pickler(file := io.BytesIO(), self).dump(value)
        except Exception as error:
            raise InputError(
                f"A function or class of yours cannot be sent to workers ({describe(error)}). "
                "Put it in a file, and name it as py:FILE:NAME."
            ) from error
        return file.getvalue()


class _Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, parcel: Parcel) -> None:
        super().__init__(file)
        self._parcel = parcel

    def reducer_override(self, value: Any) -> Any:
        kind, parcel = type(value), self._parcel
        if kind is NamedModel and value.spec:
            return _loaded, (value.spec, replace(value, model=None, spec=None))
        if kind in (Resources, TaskScorer, Toolset):
            parcel.loaders[id(value)] = value
            return _loader, (id(value), kind, (value.source,) if kind is Toolset else ())
        if kind is not App and inspect.iscoroutinefunction(getattr(kind, "reply", None)):
            parcel.models[id(value)] = value
            return Relayed, (id(value), _traits(value))
        if isinstance(value, type | FunctionType) and (target := _user_target(value)):
            return _user_value, (target,)
        return super().reducer_override(value)


def _traits(model: Model) -> dict[str, object]:
    """Its names and its flags. Other text might be a key, and its rate is limited where it is."""
    traits: dict[str, object] = {}
    for name in dir(model):
        if not name.startswith("_") and name != "answers_in_bursts":
            with contextlib.suppress(Exception):  # A property of the user's may raise anything.
                if isinstance(value := getattr(model, name), bool) or name in ("name", "identity"):
                    traits[name] = value
    return traits


def _user_target(value: Any) -> str | None:
    """The name of a `py:` file's module holds its path, which differs on a worker."""
    if str(value.__module__).startswith(MODULE_PREFIX):
        module = sys.modules.get(value.__module__)
        with contextlib.suppress(AttributeError):
            if module and attrgetter(value.__qualname__)(module) is value:
                return f"{module.__file__}:{value.__qualname__}"
    return None


# A worker is a process of its own, and keeps what it has loaded from one plan to the next.
held = AsyncExitStack()
_load_model = model_loader(held)
_loaders: dict[int, object] = {}


def open_plan(content: bytes) -> Plan:
    registered, plan = pickle.loads(content)
    for kind, name, factory in _readable(registered):
        registry.register(kind, name)(factory)
    assert isinstance(plan, Plan)
    return plan


def open_job(content: bytes, plan: Plan) -> tuple[Job, Around | None]:
    """It sets whether code is confined, so call it in the job's own task."""
    job, place, around, confined = pickle.loads(content)
    CONFINED.set(confined)
    return job if place is None else job._replace(arm=plan.arms[place]), around


def _readable(parts: list[bytes]) -> Iterator[tuple[str, str, Callable[..., Any]]]:
    for part in parts:
        with contextlib.suppress(Exception):  # A spec that needs it will say that it is unknown.
            yield pickle.loads(part)


def _loaded(spec: str, named: NamedModel) -> NamedModel:
    own = _load_model(spec)
    if getattr(own.model, "identity", None) and own.version != named.version:
        raise InputError(f"{spec} is another model there: its files or its address differ.")
    return replace(named, model=own.model, spec=spec)


def _loader(key: int, kind: Callable[..., object], arguments: tuple[object, ...]) -> object:
    if key not in _loaders:
        loader = _loaders[key] = kind(*arguments)
        if isinstance(loader, Resources):
            held.push_async_callback(loader.close)
    return _loaders[key]


def _user_value(target: str) -> object:
    return load_user_code(target).value
