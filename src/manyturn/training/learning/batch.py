"""Samples as rows for the model, and beside them what is known of each target token."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from random import Random

import torch
from torch import Tensor

from manyturn.core.hashing import derive_seed
from manyturn.training.packing import Row
from manyturn.training.recipe import Recipe
from manyturn.training.samples import Sample, per_call, trained

Column = Sequence[float]


@dataclass(frozen=True, slots=True)
class Batch:
    """Targets are numbered through the rows in order, and a column has an entry for each."""

    rows: list[Row]
    groups: list[int]
    """Of each row."""
    columns: dict[str, Tensor]
    row_of: Tensor
    """The index of each target's row."""
    teacher_rows: list[Row] = field(default_factory=list)
    """Each row's targets after a teacher's prompt, if the whole distributions are compared."""

    @classmethod
    def of(
        cls, entries: Iterable[tuple[Row, int, Mapping[str, Column]]], device: torch.device | str
    ) -> "Batch":
        """From each row, its group, and its part of each column."""
        rows, groups, row_of = [], [], []
        columns: dict[str, list[float]] = defaultdict(list)
        for at, (row, group, parts) in enumerate(entries):
            rows.append(row)
            groups.append(group)
            row_of += [at] * (len(row.ids) - row.start)
            for name, part in parts.items():
                columns[name] += part
        tensors = {name: torch.tensor(column, device=device) for name, column in columns.items()}
        return cls(rows, groups, tensors, torch.tensor(row_of, dtype=torch.long, device=device))

    def __len__(self) -> int:
        return len(self.row_of)

    def __add__(self, other: "Batch") -> "Batch":
        """The rows of both, without columns."""
        row_of = torch.cat([self.row_of, other.row_of + len(self.rows)])
        rows, groups = self.rows + other.rows, self.groups + other.groups
        return replace(self, rows=rows, groups=groups, columns={}, row_of=row_of)

    def rows_with(self, targets: Tensor) -> list[bool]:
        """Whether each row has one of these targets, given as a mask."""
        return (self.row_of[targets].bincount(minlength=len(self.rows)) > 0).tolist()

    def targets_in(self, rows: Sequence[bool]) -> Tensor:
        """The numbers of the targets of these rows, given as a mask."""
        mask = torch.tensor(rows, dtype=torch.bool, device=self.row_of.device)
        return mask[self.row_of].nonzero().flatten()

    def only(self, groups: Collection[int]) -> "Batch":
        kept = [group in groups for group in self.groups]
        targets = self.targets_in(kept)
        return Batch(
            list(compress(self.rows, kept)),
            list(compress(self.groups, kept)),
            {name: column[targets] for name, column in self.columns.items()},
            renumbered(self.row_of[targets]),
            list(compress(self.teacher_rows, kept)),
        )


def renumbered(labels: Tensor) -> Tensor:
    """The same sets, labelled from 0 without gaps."""
    dense: Tensor = labels.unique(return_inverse=True)[1]  # type: ignore[no-untyped-call]
    return dense


def policy_batch(samples: Sequence[Sample], device: torch.device | str) -> Batch:
    """A row for each trained call: the ids that the model saw, then those that it sampled."""
    entries = []
    turns: dict[tuple[int, int], int] = {}
    for episode, sample in enumerate(samples):
        count = len(sample.episode.turns)
        references = per_call(sample, sample.reference)
        for turn, _, tokens, advantages in per_call(sample, sample.advantages or (0.0,) * count):
            size = len(tokens.ids)
            sampler = tokens.logprobs if len(tokens.logprobs) == size else [math.nan] * size
            columns: dict[str, Column] = {
                "advantages": list(map(float, advantages)),
                "sampler": list(map(float, sampler)),
                "turns": [turns.setdefault((episode, turn), len(turns))] * size,
                "episodes": [episode] * size,
                "groups": [sample.group] * size,
                "weights": [float(sample.weights[turn]) if sample.weights else 1.0] * size,
                "labels": [float(sample.label)] * size,
                "turn_indexes": [turn] * size,
                "turn_counts": [count] * size,
            }
            if sample.reference:
                columns["reference"] = next(references)[3]
            row = Row(tokens.prompt_ids + tokens.ids, len(tokens.prompt_ids))
            entries.append((row, sample.group, columns))
    return Batch.of(entries, device)


def teacher_rows(samples: Sequence[Sample]) -> list[Row]:
    """The rows of `policy_batch`, each with the teacher's prompt in place of its own."""
    return [
        Row(sample.teacher_prompts[turn] + tokens.ids, len(sample.teacher_prompts[turn]))
        for sample in samples
        for turn, _, tokens in trained(sample)
    ]


def minibatches(recipe: Recipe, step: int, groups: Iterable[int]) -> list[set[int]]:
    """The groups of each optimiser step. A loss may compare the members of a group."""
    order, rng = sorted(set(groups)), Random(derive_seed(recipe.seed, step, "minibatches"))
    count = min(recipe.optimiser.minibatches, len(order))
    plan = []
    for _ in range(recipe.optimiser.epochs):
        rng.shuffle(order)
        plan += [set(order[first::count]) for first in range(count)]
    return plan
