"""The environments of GEM (the gem-llm package), as tasks and as a protocol."""

import importlib
import logging
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Annotated, Any

from msgspec import Meta

from manyturn.core.episodes import SUCCESS, Ending, Score, Step
from manyturn.core.errors import InputError, NotApplicableError, suggest
from manyturn.core.hashing import derive_seed, digest
from manyturn.core.messages import Message, split_reasoning
from manyturn.core.tasks import Task
from manyturn.envs.generating import Split
from manyturn.sandbox.permission import CONFINED
from manyturn.tasks.families.driver import MAX_TASKS

INSTALL = "pip install --no-deps --ignore-requires-python gem-llm==0.1.0"

# GEM's other environments run a reply as code, or hand it to a parser that calls eval.
_HARMLESS = ("gem.envs.game_env.", "gem.envs.qa_env")
_NO_OBSERVATION = "<｜TERMINAL_STATE｜>"
_SEEDS_A_SPLIT = 2**30  # NumPy takes seeds below 2**32, and some games count on from theirs.


def tasks(
    env_id: str,
    /,
    *,
    n: Annotated[int, Meta(ge=1, le=MAX_TASKS)] = 100,
    split: Split = "test",
    seed: int = 0,
) -> list[Task]:
    """Episodes of one of GEM's environments, as in gem:game:Sokoban-v0-easy,n=20."""
    _find(env_id)
    first = derive_seed(env_id, seed)
    seeds = (2 * ((first + index) % _SEEDS_A_SPLIT) + (split == "train") for index in range(n))
    labels = {"family": "gem", "split": split}
    return [
        Task(f"{env_id}-{each}", protocol=f"gem:{env_id}", meta=labels | {"gem_seed": each})
        for each in seeds
    ]


class GemEnv:
    """Plays the tasks of gem:ID. Rewards are GEM's, and the score is 1 if they add up to 1."""

    def __init__(self, env_id: str, /, task: Task) -> None:
        if "gem_seed" not in task.meta:
            raise NotApplicableError(f"it is not a task of gem:{env_id}")
        self.turns = _find(env_id).kwargs.get("max_turns") or 1
        self._id, self._seed = env_id, task.meta["gem_seed"]
        self._env: Any = None
        self._chance: tuple[Any, Any] | None = None
        self._return = 0.0
        self._seen = ""

    async def start(self) -> Step:
        with self._own_chance():
            self._env = _gem().make(self._id)
            observation, info = self._env.reset(self._seed)
        return Step(self._show(observation, info), state=self._seen)

    async def step(self, reply: Message) -> Step:
        action = split_reasoning(reply).text
        with self._own_chance():
            observation, reward, terminated, truncated, info = self._env.step(action)
        self._return += float(reward)
        messages, ending = self._show(observation, info), None
        if terminated or truncated:
            # GEM also marks its environments of one turn as truncated.
            ran_out = truncated and observation != _NO_OBSERVATION
            messages, ending = (), Ending("truncated", "max_turns") if ran_out else Ending()
        score = Score(float(self._return >= SUCCESS), metrics={"return": self._return})
        return Step(messages, float(reward), score, ending, state=self._seen)

    async def close(self) -> None:
        env, self._env = self._env, None
        if hasattr(env, "close"):
            env.close()

    def _show(self, observation: object, info: dict[str, Any]) -> tuple[Message, ...]:
        parts = (info.get("prefix"), observation, info.get("suffix"))
        text = "\n".join(str(part).strip("\n") for part in parts if part)
        self._seen = digest(self._seen, text)
        return (Message("user", text),)

    @contextmanager
    def _own_chance(self) -> Iterator[None]:
        """GEM draws from the process's generators, so lend it this episode's own for one call."""
        import numpy as np

        def swap(states: tuple[Any, Any] | None) -> tuple[Any, Any]:
            before = random.getstate(), np.random.get_state()
            if states is None:
                random.seed(self._seed)
                np.random.seed(self._seed)
            else:
                random.setstate(states[0])
                np.random.set_state(states[1])
            return before

        outer = swap(self._chance)
        try:
            yield
        finally:
            self._chance = swap(outer)


def _find(env_id: str) -> Any:
    """GEM's entry for an environment, once it is known that it can and may run."""
    known = _gem().envs.registration.ENV_REGISTRY
    if env_id not in known:
        if env_id.startswith("rg:") and not find_spec("reasoning_gym"):
            raise InputError(f"{env_id} needs reasoning-gym. Run: pip install reasoning-gym")
        alike = [name for name in known if env_id.lower() in name.lower()]
        by_lower = {name.lower(): name for name in alike or known}
        advice = suggest(env_id, by_lower)
        for lower, name in by_lower.items():
            advice = advice.replace(lower, name)
        raise InputError(f"GEM has no environment {env_id!r}. {advice}")
    entry: str | Callable[..., Any] = known[env_id].entry_point
    module = entry.partition(":")[0] if isinstance(entry, str) else entry.__module__
    if CONFINED.get() and module.startswith("gem.") and not module.startswith(_HARMLESS):
        raise InputError(
            f"GEM's {env_id} may run a model's reply as code, outside the sandbox. "
            "To allow that, with all your rights, pass --no-sandbox (in Python, sandbox=False)."
        )
    if isinstance(entry, str):
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise InputError(
                f"GEM's {env_id} needs {error.name}, which is not installed. Install it with pip."
            ) from error
    return known[env_id]


@cache
def _gem() -> Any:
    """Import GEM without letting it set up logging, and without needing reasoning-gym."""
    root, quiet = logging.getLogger(), logging.NullHandler()
    root.addHandler(quiet)  # With any handler there, its call of basicConfig does nothing.
    # GEM imports that large package only to list its data sets.
    if absent := find_spec("reasoning_gym") is None:
        nothing: Any = SimpleNamespace(factory=SimpleNamespace(DATASETS={}))
        sys.modules["reasoning_gym"] = nothing
    try:
        importlib.import_module("gem.envs.registration")
    except ImportError as error:
        raise InputError(f"gem: needs the package gem-llm ({error}). Run: {INSTALL}") from error
    finally:
        root.removeHandler(quiet)
        if absent:
            del sys.modules["reasoning_gym"]
    return sys.modules["gem"]
