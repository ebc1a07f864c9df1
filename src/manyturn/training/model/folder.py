"""The folder of a training job: who may write to it, resuming, and the finished model."""

import logging
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from manyturn.core.errors import InputError, ManyturnError, describe
from manyturn.models.local.memory import is_out_of_memory
from manyturn.runs.database import explained, sole_writer
from manyturn.runs.training_folder import RECORD, ROLLOUTS
from manyturn.training.model.checkpoints import Checkpoints
from manyturn.training.model.durable import PARTIAL, sync, writing_to
from manyturn.training.model.record import Record, read_record
from manyturn.training.model.start import fingerprint, lineage, starting_model
from manyturn.training.recipe import Recipe
from manyturn.training.samples import Figures
from manyturn.training.scaling.team import Team

if TYPE_CHECKING:
    from manyturn.training.learning.learner import Learner
    from manyturn.training.model.policy import Policy

log = logging.getLogger("manyturn")

T = TypeVar("T")

CHECKPOINTS = "checkpoints"

_CONFIGS = ("config.json", "adapter_config.json")  # No library loads a folder without one.
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "model-?????-of-?????.safetensors")


class Folder:
    """Only the leading process writes, and every process gets its answers and its errors."""

    def __init__(self, path: Path, rollouts: Path, team: Team, record: Record, step: int) -> None:
        self.path, self.rollouts = path, rollouts
        self._team, self._record, self._step = team, record, step
        self._checkpoints = Checkpoints(path / CHECKPOINTS)

    def is_finished(self) -> bool:
        """Whether the model of the recipe's last step is there."""
        return self._record.saved_steps == self._record.recipe.last_step

    def has_learned(self) -> bool:
        """Whether it holds the weights of some step."""
        return bool(self._step or self._record.saved_steps)

    def settle(self, steps: int, examples: str) -> None:
        """Record what only the data tells: the number of steps, and a hash of the examples."""
        recipe = replace(self._record.recipe, steps=steps)
        record = replace(self._record, recipe=recipe, examples=examples)
        _as_leader(self._team, lambda: self._settle(record))
        self._record = record

    def _settle(self, wanted: Record) -> None:
        if self.has_learned() and wanted.examples != self._record.examples:
            raise InputError(
                f"{self.path} has been trained on other examples: the data has changed since, or "
                "what is held out of it. Put that back to resume, or train in another folder."
            )
        _check_steps(self.path, wanted, self._step)
        if wanted != self._record:
            wanted.write(self.path / RECORD)

    def restore(self, learner: "Learner") -> list[Figures]:
        """Put the learner where the newest checkpoint is, and give the figures up to it."""
        if not self._step:
            return []
        state, history = self._checkpoints.read(self._step)
        try:
            learner.load_state_dict(state)
        except (LookupError, ValueError, TypeError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise
            raise self._checkpoints.unusable(self._step, describe(error)) from error
        return history

    def checkpoint(self, learner: "Learner", history: Sequence[Figures]) -> None:
        _as_leader(self._team, lambda: self._checkpoints.write(learner.state_dict(), history))
        self._step = len(history)

    def finish(self, policy: "Policy", history: Sequence[Figures]) -> None:
        """Put the model at the top of the folder. Until all of it is there, it does not load."""
        record = replace(self._record, saved_steps=len(history))
        _as_leader(self._team, lambda: self._publish(policy, record))
        self._record = record

    def _publish(self, policy: "Policy", record: Record) -> None:
        staging = self._checkpoints.folder / f"model{PARTIAL}"
        shutil.rmtree(staging, ignore_errors=True)
        try:
            with writing_to(self.path):
                staging.mkdir(parents=True)
                policy.save(staging)
                for path in staging.rglob("*"):
                    sync(path)
                if self._record.saved_steps:
                    replace(record, saved_steps=0).write(self.path / RECORD)
                _move_model(staging, self.path)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        record.write(self.path / RECORD)


@contextmanager
def open_folder(
    out: Path, recipe: Recipe, team: Team, revisions: Mapping[str, str] | None = None
) -> Iterator[Folder]:
    """Start a job in `out`, or resume the one that is there. A folder that is refused is intact."""
    with ExitStack() as stack:
        record, step = _as_leader(team, lambda: _claim(out, recipe, dict(revisions or {}), stack))
        home = out if team.leads else Path(stack.enter_context(TemporaryDirectory()))
        yield Folder(out, home / ROLLOUTS, team, record, step)


def _as_leader(team: Team, action: Callable[[], T]) -> T:
    outcomes: list[T | ManyturnError] = []
    if team.leads:
        try:
            outcomes.append(action())
        except ManyturnError as error:
            team.gather([error])
            raise
    (outcome,) = team.gather(outcomes)
    if isinstance(outcome, ManyturnError):
        raise outcome
    return outcome


def _claim(
    out: Path, recipe: Recipe, revisions: dict[str, str], stack: ExitStack
) -> tuple[Record, int]:
    """Lock the folder. Gives its record, and the step of its newest checkpoint."""
    source = starting_model(recipe).source
    if any(not each.commit and Path(each.name) == out.resolve() for each in lineage(source)):
        raise InputError(f"{out} holds the model that training starts from. Use another folder.")
    wanted = Record(recipe=recipe, starting_model=fingerprint(source), revisions=revisions)
    with explained(out):
        _check_is_ours(out)
        out.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(sole_writer(out / RECORD))
        except InputError as error:
            raise InputError(
                f"Another manyturn is training in {out}. Wait for it, or use another folder."
            ) from error
    step = Checkpoints(out / CHECKPOINTS).newest()
    stored = read_record(out / RECORD) if (out / RECORD).exists() else None
    if stored:
        has_model = any((out / name).is_file() for name in _CONFIGS)
        if recipe.is_offline and recipe.steps is None:  # Until `settle`.
            recipe = replace(recipe, steps=stored.recipe.steps)
        saved_steps = stored.saved_steps if has_model else 0
        wanted = replace(wanted, recipe=recipe, examples=stored.examples, saved_steps=saved_steps)
        if step or wanted.saved_steps:
            _check_can_resume(out, stored, wanted, step)
        elif stored.changes(wanted):
            for suffix in ("-wal", "-shm", "-journal", ""):
                (out / f"{ROLLOUTS}{suffix}").unlink(missing_ok=True)
        # To a run, a model whose folder has a newer JSON file is another model.
        if wanted.saved_steps == recipe.last_step == stored.recipe.last_step:
            return wanted, step
    if wanted != stored:
        wanted.write(out / RECORD)
    return wanted, step


def _check_is_ours(out: Path) -> None:
    if (out / RECORD).exists():
        read_record(out / RECORD)
    elif out.is_file():
        raise InputError(f"{out} is a file, and training writes a folder. Name a new one.")
    elif out.is_dir():
        left_by_a_kill = {f"{RECORD}-lock", RECORD + PARTIAL}
        if {path.name for path in out.iterdir()} - left_by_a_kill:
            raise InputError(
                f"{out} is not empty and holds no training job, so it was left as it is. "
                "Name a new or empty folder."
            )


def _check_can_resume(out: Path, stored: Record, wanted: Record, step: int) -> None:
    done, steps = max(step, wanted.saved_steps), wanted.recipe.last_step
    if changes := stored.changes(wanted):
        raise InputError(
            f"{out} has been trained up to step {done} with other settings: {'; '.join(changes)}. "
            "Put them back to resume, or train in another folder."
        )
    _check_steps(out, wanted, step)
    if edits := stored.edits(wanted):
        effect = "Only later steps use them" if done < steps else "No step is left to use them"
        log.warning(
            f"{out} has been trained up to step {done}, and these have changed since: "
            f"{'; '.join(edits)}. {effect}. To start again, train in another folder."
        )


def _check_steps(out: Path, wanted: Record, step: int) -> None:
    done, steps = max(step, wanted.saved_steps), wanted.recipe.last_step
    if steps < done:
        raise InputError(
            f"{out} has been trained up to step {done}, so steps cannot be {steps}. "
            f"Give {done} or more, or train in another folder."
        )
    if step < done < steps:
        raise InputError(
            f"{out} has the model of step {done} but not its checkpoint, so it cannot go on. "
            f"To start from that model, set model to hf:{out} and train in another folder."
        )


def _move_model(staging: Path, out: Path) -> None:
    """The old config goes first and the new one comes last, so no mixture of files can load."""
    for pattern in (*_CONFIGS, *_WEIGHTS):
        for path in out.glob(pattern):
            path.unlink()
    for path in sorted(staging.iterdir(), key=lambda path: path.name in _CONFIGS):
        sync(out)
        if path.is_dir():
            shutil.rmtree(out / path.name, ignore_errors=True)
        path.replace(out / path.name)
