"""A job's examples: those that are held out, and the batch of each step."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from manyturn.analysis.phrases import counted
from manyturn.core.errors import InputError
from manyturn.core.hashing import derive_seed, digest
from manyturn.core.text import printable
from manyturn.runs.taskset import TaskSet
from manyturn.training.offline.examples import Example, Side
from manyturn.training.offline.reading import Reader
from manyturn.training.playing.draws import shuffled
from manyturn.training.playing.keyless import is_keyless
from manyturn.training.playing.splits import Reserved
from manyturn.training.recipe import Recipe

log = logging.getLogger("manyturn")

_HELD_OUT_SHARE = 0.1
_REASONS_SHOWN = 6


@dataclass(frozen=True, slots=True)
class Dataset:
    recipe: Recipe
    training: list[Example]
    held_out: list[Example]
    """Empty if tasks measure the result."""
    reader: Reader

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.training) / self.recipe.examples.per_step)

    @property
    def steps(self) -> int:
        return self.recipe.steps or self.recipe.examples.epochs * self.steps_per_epoch

    def content(self) -> str:
        return digest([each.content for each in self.training])

    def batch(self, step: int) -> list[Example]:
        """It depends on no earlier step. An epoch's batches differ in size by one at most."""
        size, count = len(self.training), self.steps_per_epoch
        epoch, place = divmod(step - 1, count)
        order = shuffled(size, self.recipe.seed, 0, epoch)
        return [
            self.training[at] for at in order[place * size // count : (place + 1) * size // count]
        ]

    def mismatch(self) -> None:
        """Give each example the replies of its neighbour in the first epoch's batch, for good."""
        for batch in map(self.batch, range(1, self.steps_per_epoch + 1)):
            for at, example in enumerate(batch if len(batch) > 1 else ()):
                own, other = example.sides[0], batch[at - 1].sides[0]
                example.mismatched = own.with_replies_of(other, self.reader.max_length)

    def summary(self) -> str:
        noun = "pair" if len(self.training[0].sides) == 2 else "conversation"
        tokens = sum(len(side.token_weights()) for side in self._sides())
        held = len(self.held_out)
        return (
            f"Training on {counted(len(self.training), noun)} with {tokens:,} reply tokens"
            f"{', tokenised from their text' if self.reader.retokenised else ''}, "
            f"in {counted(self.steps, 'step')}."
            + (f" {held:,} more {'are' if held > 1 else 'is'} held out." if held else "")
        )

    def warn(self) -> None:
        """Say what was left out, and what looks like a mistake."""
        reader = self.reader
        if reader.left_out:
            log.warning(f"Examples left out: {_listed(reader.left_out)}.")
        if reader.masked:
            log.warning(f"Replies that carry no loss: {_listed(reader.masked)}.")
        if reader.imperfect and self.recipe.data and self.recipe.examples.side == "assistant":
            log.warning(
                f"{reader.imperfect:,} of the conversations have less than full marks, and are "
                "imitated too. To leave them out: --set examples.min_score=1"
            )
        labels = Counter(side.label for side in self._sides())
        good, bad = labels[1], labels[-1]
        for_good, for_bad = good * reader.label_weights[0], bad * reader.label_weights[1]
        if max(for_good, for_bad) > 2 * min(for_good, for_bad):
            remedy = "add some of the other kind"
            if good and bad:
                weight = f"good={bad / good:.3g}" if good < bad else f"bad={good / bad:.3g}"
                remedy = f"even them out with --set loss=kto:{weight}"
            log.warning(
                f"{good:,} conversations are good and {bad:,} are bad. "
                f"Move examples.min_score, or {remedy}."
            )

    def _sides(self) -> list[Side]:
        return [side for example in self.training for side in example.sides]


def load_dataset(
    recipe: Recipe, reader: Reader, path: Path, tasks: TaskSet | None, tick: Callable[[int], None]
) -> Dataset:
    """`tasks` are those held out. `tick` is told how many examples have been read."""
    reserved = Reserved(tasks.by_version.values() if tasks else ())
    training: list[Example] = []
    held_out: list[Example] = []
    for count, (episode, example) in enumerate(reader.read(path), 1):
        tick(count)
        if example:
            (held_out if tasks and reserved.has(episode) else training).append(example)
    if tasks and not is_keyless(tasks):
        reader.left_out.update(["of held-out tasks"] * len(held_out))
        held_out = []
    elif not tasks and training:
        training, held_out = _split(training, recipe.held_out.limit, path)
    if recipe.is_offline and not training:
        raise InputError(
            f"{path} leaves nothing to train on. Left out: {_listed(reader.left_out) or 'none'}. "
            f"Replies that carry no loss: {_listed(reader.masked) or 'none'}. "
            "Change the data, the tasks, or the settings under `examples`."
        )
    return Dataset(recipe, training, held_out, reader)


def _split(
    examples: Sequence[Example], limit: int, path: Path
) -> tuple[list[Example], list[Example]]:
    """Whole tasks and clusters are held out, the same whatever the seed."""
    units = defaultdict(list)
    for example in examples:
        units[derive_seed("held out", example.cluster or example.task_id)].append(example)
    if len(units) < 2:
        raise InputError(
            f"{path} has examples of only one task or cluster, so none can be held out. "
            "Add more, or name tasks to measure the model on in held_out.tasks."
        )
    wanted = min(limit, math.ceil(_HELD_OUT_SHARE * len(examples)))
    held_out: list[Example] = []
    for rank in sorted(units)[:-1]:
        if len(held_out) < wanted:
            held_out += units.pop(rank)
    copies = {each.content for each in held_out}
    training = [each for unit in units.values() for each in unit if each.content not in copies]
    return training, held_out[:limit]


def _listed(reasons: Counter[str]) -> str:
    shown = reasons.most_common(_REASONS_SHOWN)
    rest = reasons.total() - sum(count for _, count in shown)
    shown += [("for other reasons", rest)] if rest else []
    return printable("; ".join(f"{count:,} {reason}" for reason, count in shown))
