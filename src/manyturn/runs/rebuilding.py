"""From an arm of a stored run back to the plan that played it, so that its episodes can be forked.

    rebuilder = Rebuilder(path, stack, Renamed(models=["py:app.py:chat"]))
    plan = await rebuilder.plan(episode.arm)
    job = Job.planned(plan, episode.task, plan.arms[0], episode.repeat)
    fork = await Player(plan, store, budget).play(job.fork(episode, turn, 1))

The store must answer from the run's replies: it is the run's own, or one derived from it.
"""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

import msgspec

from manyturn.context.resources import Resources
from manyturn.core.calls import Options
from manyturn.core.episodes import Arm
from manyturn.core.errors import InputError, suggest
from manyturn.core.specs import needs_trust
from manyturn.envs.catalogue import PROTOCOLS
from manyturn.envs.toolset import Toolset, ToolSource
from manyturn.runs import database
from manyturn.runs.forks import check_forkable
from manyturn.runs.named_models import ModelSource, NamedModel, model_loader
from manyturn.runs.ownership import is_own, specs_of
from manyturn.runs.packing import Unpacker, decode
from manyturn.runs.plan import Plan, make_plan
from manyturn.runs.taskset import load_tasks

_SAMPLING = ("temperature", "top_p", "max_tokens", "stop", "seed", "logprobs", "extra")
_TASKS_OF_ARM = """
SELECT version, body FROM tasks WHERE current AND number IN (
    SELECT task FROM episodes WHERE arm = (SELECT number FROM arms WHERE id = ?)
) ORDER BY number
"""


@dataclass(frozen=True, slots=True)
class Renamed:
    """What the caller names again, in place of what the file names."""

    models: Sequence[ModelSource] = ()
    user: ModelSource | None = None
    tools: ToolSource | None = None
    trust: bool = False
    """Whether the other specs of the file may run code or choose an address."""


class Rebuilder:
    """Makes the plans of one run. `stack` closes the models that it loads."""

    def __init__(self, path: Path, stack: AsyncExitStack, renamed: Renamed) -> None:
        self._path, self._renamed = path, renamed
        with database.reading(path) as sql:
            rows = sql.execute("SELECT body, model_version FROM arms WHERE current")
            arms = [(decode(body, Arm), version) for body, version in rows]
            was_played = sql.execute("SELECT 1 FROM replies LIMIT 1").fetchone()
        if not was_played:
            raise self._not_played()
        self._versions = {arm.model: version for arm, version in arms}
        self._load = model_loader(stack)
        self._models = [self._load(source) for source in renamed.models]
        for model in self._models:
            if model.name not in self._versions and model.version not in self._versions.values():
                raise InputError(
                    f"{model.name} played none of {path}, and only an episode's own model can "
                    f"fork it. {suggest(model.name, self._versions)}"
                )
        self._resources = Resources()
        stack.push_async_callback(self._resources.close)

    async def plan(self, arm: Arm) -> Plan:
        """A plan of this one arm, checked to be the same as before and safe to play again."""
        renamed, settings = self._renamed, arm.settings
        if not PROTOCOLS.knows(arm.protocol):
            raise self._not_played()
        with database.reading(self._path) as sql:
            rows = sql.execute(_TASKS_OF_ARM, [arm.id])
            stored = {key: Unpacker(sql).task(body) for key, body in rows}
        model, user, tools = self._named(arm), settings.get("user"), settings.get("tools")
        voices = [str(settings["voice"])] if "voice" in settings else []
        for spec in (arm.protocol, arm.context, *voices, *specs_of(stored.values())):
            self._allowed(spec)
        user = user and (renamed.user or self._allowed(user, "--user"))
        tools = tools and (renamed.tools or self._allowed(tools, "--tools"))
        source = model or self._allowed(arm.model, "--model")
        try:
            model = source if isinstance(source, NamedModel) else self._load(source)
            tasks = load_tasks(list(stored.values()), protocols=[arm.protocol])
            await (toolset := Toolset(tools)).check(tasks.by_version.values())
            plan = make_plan(
                *(tasks, [model], [arm.protocol], [arm.context], _options(arm), 1, self._resources),
                user=self._load(user) if user else None,
                tools=toolset,
                voices=voices,
                stage=settings.get("stage"),
                quiet=True,
            )
        except InputError as error:
            raise InputError(f"{self._path} cannot be played again. {error}") from error
        if model.version != self._versions[arm.model]:
            raise self._changed(f"The model {arm.model}")
        if not tasks.by_version.keys() <= stored.keys():
            raise self._changed("The scorer or the tools of a task")
        if plan.arms[0].arm.id != arm.id:
            raise self._changed(f"The user, tools, voice, protocol or strategy of {arm.model}")
        await check_forkable(plan)
        return plan

    def _named(self, arm: Arm) -> NamedModel | None:
        version = self._versions[arm.model]
        same = [each for each in self._models if each.version == version]
        return next(iter(same + [each for each in self._models if each.name == arm.model]), None)

    def _allowed(self, spec: object, flag: str = "") -> str:
        text = str(spec)
        if needs_trust(text) and not (self._renamed.trust or is_own(self._path, text)):
            again = f"Name it yourself with {flag}, or if" if flag else "If"
            raise InputError(
                f"{self._path} names {text!r}, which would run code or contact an address. "
                f"{again} you trust the file, pass --trust."
            )
        return text

    def _not_played(self) -> InputError:
        return InputError(
            f"{self._path} cannot be forked: that takes the protocol that played an episode and "
            "the replies that it got, which imported and recorded conversations lack. "
            "Give a run that manyturn eval made."
        )

    def _changed(self, what: str) -> InputError:
        return InputError(
            f"{what} has changed since {self._path} was made, so a fork would not repeat its "
            "episode. Put it back, or run eval again to bring the run up to date."
        )


def _options(arm: Arm) -> Options:
    settings = {key: value for key, value in arm.settings.items() if key in _SAMPLING}
    try:
        return msgspec.convert({"seed": 0} | settings, Options)
    except msgspec.ValidationError as error:
        raise InputError(f"Its settings are damaged ({error}). Restore it from a copy.") from error
