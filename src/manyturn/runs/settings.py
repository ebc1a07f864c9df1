"""Checks on the numbers that a command is given."""

import math

from manyturn.core.calls import Options
from manyturn.core.errors import InputError


def check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and (not isinstance(count, int) or count < 1):
            raise InputError(f"{name} cannot be {count!r}. Give a whole number, 1 or more.")


def sampling(temperature: float | None, max_tokens: int | None, seed: int) -> Options:
    """Checked settings, in the one form that keeps an arm's id the same."""
    check_counts(max_tokens=max_tokens)
    if temperature is not None and not 0 <= temperature < math.inf:
        raise InputError(f"temperature cannot be {temperature}. Give 0 or more.")
    temperature = None if temperature is None else float(temperature)
    return Options(temperature=temperature, max_tokens=max_tokens, seed=seed)
