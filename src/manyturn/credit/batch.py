"""A caller's batch, checked, with its unscored episodes set aside."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from manyturn.core.errors import InputError
from manyturn.core.hashing import as_builtin
from manyturn.credit.scaling import Floats


@dataclass(frozen=True, slots=True)
class Batch:
    turns: list[int]
    """Of every episode."""
    scored: list[int]
    columns: dict[str, list[Any]]
    """What estimators may ask for by name, for the scored episodes."""


def make_batch(rewards: Sequence[Sequence[float] | None], **given: Sequence[Any] | None) -> Batch:
    rows = [_row(each, episode) for episode, each in enumerate(rewards)]
    scored = [at for at, row in enumerate(rows) if len(row) and not np.isnan(row).any()]
    columns: dict[str, Any] = {"groups": [0] * len(rows), "truncated": [False] * len(rows)}
    for name, column in given.items():
        if column is None:
            continue
        if len(column) != len(rows):
            raise InputError(
                f"{name} has {len(column)} entries for {len(rows)} episodes. Give one for each."
            )
        is_labels = name in ("groups", "trees")
        columns[name] = list(map(as_builtin, column)) if is_labels else as_builtin(column)
    for at in scored if "states" in columns else ():
        if len(columns["states"][at]) != len(rows[at]):
            raise InputError(f"Episode {at} has {len(rows[at])} turns. Give a state before each.")
    columns["rewards"] = rows
    kept = {name: [column[at] for at in scored] for name, column in columns.items()}
    return Batch(list(map(len, rows)), scored, kept)


def _row(rewards: Sequence[float] | None, episode: int) -> Floats:
    problem = f"Episode {episode} needs a list with a finite reward for each turn, as in [0, 0, 1]."
    try:
        row = np.asarray([] if rewards is None else as_builtin(rewards), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(problem) from error
    if row.ndim != 1 or np.isinf(row).any():
        raise InputError(problem)
    return row
