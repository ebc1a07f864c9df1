"""The estimators by name, and the checks on what goes into one and what comes out."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from manyturn.core.errors import InputError, suggest
from manyturn.core.registry import Part, Registry
from manyturn.core.usercode import describe_user_error
from manyturn.credit import critics, estimators
from manyturn.credit.batch import Batch, make_batch
from manyturn.credit.scaling import Share, Weight

ESTIMATORS: Registry[Any] = Registry(
    "estimators",
    {
        "grpo": estimators.grpo,
        "dr-grpo": estimators.dr_grpo,
        "rloo": estimators.rloo,
        "return": estimators.discounted_return,
        "rebn": estimators.rebn,
        "gae": critics.gae,
        "bilevel-gae": critics.bilevel_gae,
        "mt-grpo": estimators.mt_grpo,
        "gigpo": estimators.gigpo,
        "tree-grpo": estimators.tree_grpo,
        "turn-batch": estimators.turn_batch,
    },
    given=("rewards", "groups", "values", "states", "trees", "truncated"),
)


def find_estimator(estimator: str | Callable[..., Any], options: Mapping[str, Any]) -> Part[Any]:
    """A spec or a function, with further options."""
    if isinstance(estimator, str):
        part = ESTIMATORS.find(estimator)
    elif callable(estimator):
        asked = inspect.signature(estimator).parameters
        wants = tuple(name for name in ESTIMATORS.given if name in asked)
        part = Part(getattr(estimator, "__name__", "The estimator"), estimator, wants=wants)
    else:
        raise InputError(f"{estimator!r} is not an estimator. Give a name or a function.")
    known = ESTIMATORS.options(part.factory)
    for name, value in options.items():
        if name not in known:
            raise InputError(f"{part.spec} has no option {name!r}. {suggest(name, known)}")
        if (hint := known[name].annotation) in (Share, Weight):
            most = hint.__metadata__[0].le
            if not (isinstance(value, Real) and 0 <= float(value) <= most):
                raise InputError(
                    f"{name} cannot be {value!r}. Give a number from 0 to {most:,.0f}."
                )
    part = replace(part, options={**part.options, **options})
    for name, parameter in known.items():
        if parameter.default is parameter.empty and name not in part.options:
            raise InputError(
                f"{part.spec} asks for {name!r}. Pass it as a keyword, or ask for one of: "
                f"{', '.join(ESTIMATORS.given)}."
            )
    return part


def is_per_token(part: Part[Any]) -> bool:
    """Whether its values and advantages are given for each token of a turn."""
    return part.factory is critics.bilevel_gae


def estimate(
    part: Part[Any], rewards: Sequence[Sequence[float] | None], **given: Sequence[Any] | None
) -> list[list[Any]]:
    """The estimator's advantages for the scored episodes, and zeros for the others."""
    batch = make_batch(rewards, **given)
    for name in part.wants:
        if name not in batch.columns:
            raise InputError(f"{part.spec} needs {name}=, with an entry for each episode.")
    try:
        rows = part.build(**batch.columns) if batch.scored else []
    except critics.ShapeError as error:
        raise InputError(f"Episode {batch.scored[error.episode]}: {error}") from error
    except Exception as error:
        raise InputError(f"{part.spec} failed: {describe_user_error(error)}") from error
    result: list[list[Any]]
    if is_per_token(part):
        result = [_zeros(each) for each in given["values"]]  # type: ignore[union-attr]
    else:
        result, rows = [[0.0] * turns for turns in batch.turns], _checked(part.spec, rows, batch)
    for episode, row in zip(batch.scored, rows, strict=True):
        result[episode] = [each.tolist() for each in row]
    return result


def _zeros(turns: Any) -> list[list[float]]:
    return [] if turns is None else [[0.0] * len(tokens) for tokens in turns]


def _checked(name: str, result: Any, batch: Batch) -> list[Any]:
    remedy = "Return a list for each episode, with a finite number for each of its turns."
    try:
        rows = [np.asarray(row, dtype=np.float64) for row in result]
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} returned {repr(result)[:60]}. {remedy}") from error
    if len(rows) != len(batch.scored):
        raise InputError(f"{name} gave {len(rows)} rows for {len(batch.scored)} episodes. {remedy}")
    for episode, row in zip(batch.scored, rows, strict=True):
        if row.shape != (turns := batch.turns[episode],) or not np.isfinite(row).all():
            raise InputError(
                f"{name} gave {str(row.tolist())[:60]} for episode {episode}, "
                f"which has {turns} turn{'s' * (turns != 1)}. {remedy}"
            )
    return rows
