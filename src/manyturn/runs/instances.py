"""Tasks for the user's own `Env` class: `py:FILE:CLASS,n=20`."""

import inspect
from collections.abc import Callable
from typing import Annotated, Literal

from msgspec import Meta

from manyturn.core.hashing import derive_seed, digest
from manyturn.core.registry import Registry
from manyturn.core.specs import bracketed, parse_spec
from manyturn.core.tasks import Task
from manyturn.core.usercode import load_user_code
from manyturn.envs.making import FIXED_SEED

_SET_OPTIONS = ("n", "split", "seed")


def _draw(
    *,
    n: Annotated[int, Meta(ge=1, le=100_000)] = 100,
    split: Literal["train", "test"] = "test",
    seed: int = 0,
) -> list[tuple[str, int]]:
    """Each instance's split and seed. The seeds are distinct, and fit NumPy's 32 bits."""
    first = derive_seed(seed) % 2**30
    return [(split, 2 * (first + index) + (split == "train")) for index in range(n)]


_SETS: Registry[list[tuple[str, int]]] = Registry("tasks", {"environment": _draw})


def instances_of_env(text: str) -> list[Task] | None:
    """One task for each instance, or `None` if the spec does not name an `Env` class."""
    spec = parse_spec(text)
    if spec.name != "py" or not spec.target:
        return None
    env = load_user_code(spec.target).value
    if not (inspect.isclass(env) and hasattr(env, "step")):
        return None
    ours = {key: value for key, value in spec.options.items() if key in _SET_OPTIONS}
    theirs = {key: value for key, value in spec.options.items() if key not in ours}
    drawn = _SETS.find(f"environment:{','.join(map(_option, ours.items()))}").build()
    if _takes_split(env):
        theirs["split"] = drawn[0][0]
    protocol = ",".join([f"py:{bracketed(spec.target)}", *map(_option, theirs.items())])
    return [
        Task(
            f"{env.__name__}-{index + 1}-{digest(seed, theirs)[:8]}",
            meta={"index": index, "split": split, FIXED_SEED: seed},
            protocol=protocol,
        )
        for index, (split, seed) in enumerate(drawn)
    ]


def _takes_split(env: Callable[..., object]) -> bool:
    return "split" in inspect.signature(env).parameters


def _option(item: tuple[str, str]) -> str:
    return f"{item[0]}={bracketed(item[1])}"
