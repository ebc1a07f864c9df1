"""Scorers of what an agent did with its tools."""

from collections.abc import Callable

from manyturn.core.interfaces import Scorer

SCORERS: dict[str, Callable[..., Scorer]] = {}
