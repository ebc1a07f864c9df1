"""TensorBoard and Weights & Biases, through accelerate's trackers."""

import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from manyturn.core.errors import InputError, describe
from manyturn.training.recipe import Recipe
from manyturn.training.samples import Figures


def check_trackers(recipe: Recipe) -> None:
    """Refuse a recipe whose trackers are not installed. This imports none of them."""
    for name in recipe.trackers:
        if find_spec(name) is None:
            raise InputError(
                f"The recipe's `trackers` names {name}, which is not installed. "
                f"Run: pip install {name}"
            )


@dataclass(slots=True)
class Tracker:
    """A curve that each step extends once, however often the job is resumed."""

    name: str
    backend: Any
    next_step: int
    log_options: Mapping[str, Any] = field(default_factory=dict)

    def extend(self, history: Sequence[Figures]) -> None:
        for figures in history[self.next_step - 1 :]:
            values = {name: value for name, value in figures.items() if name != "step"}
            self.backend.log(values, step=self.next_step, **self.log_options)
            self.next_step += 1


def start_tracker(name: str, recipe: Recipe, folder: Path, steps_done: int) -> Tracker:
    """Open the tracker's record of the job in `folder`, or start one."""
    try:
        return _STARTERS[name](recipe, folder, steps_done)
    except Exception as error:
        raise InputError(
            f"The tracker {name} did not start ({describe(error)}). {_REMEDIES[name]}"
        ) from error


def _tensorboard(recipe: Recipe, folder: Path, steps_done: int) -> Tracker:
    from accelerate import PartialState
    from accelerate.tracking import TensorBoardTracker

    PartialState()  # The trackers' logger refuses to work without it.
    next_step = steps_done + 1 if any(folder.glob("tensorboard/*tfevents*")) else 1
    # Purging hides the steps that were logged after the last checkpoint.
    backend = TensorBoardTracker("tensorboard", folder, purge_step=next_step)
    backend.start()
    return Tracker("tensorboard", backend, next_step)


def _wandb(recipe: Recipe, folder: Path, steps_done: int) -> Tracker:
    from accelerate import PartialState
    from accelerate.tracking import WandBTracker

    PartialState()
    kept = folder / "wandb" / "run-id"
    if not (kept.is_file() and kept.stat().st_size):
        kept.parent.mkdir(exist_ok=True)
        kept.write_text(os.environ.get("WANDB_RUN_ID") or uuid.uuid4().hex[:12], "utf-8")
    backend = WandBTracker(
        os.environ.get("WANDB_PROJECT") or "manyturn",
        name=os.environ.get("WANDB_NAME") or folder.resolve().name,
        id=kept.read_text("utf-8").strip(),
        resume="allow",
        dir=str(folder),
        config=msgspec.to_builtins(recipe),
        settings={"console": "off"},  # Or it uploads the terminal, frame by frame.
    )
    backend.start()
    # W&B cannot take a step back, so those that it has already are not sent again.
    # Without `commit` it holds each step until the next.
    return Tracker("wandb", backend, max(1, backend.tracker.step), {"commit": True})


_STARTERS: dict[str, Callable[[Recipe, Path, int], Tracker]] = {
    "tensorboard": _tensorboard,
    "wandb": _wandb,
}
_REMEDIES = {
    "tensorboard": "Reinstall it, or take it out of `trackers`.",
    "wandb": "Run `wandb login`, set WANDB_MODE=offline, or take it out of `trackers`.",
}
