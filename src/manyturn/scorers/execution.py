"""Scorers that run the reply's code in the sandbox."""

from collections.abc import Callable

from manyturn.core.interfaces import Scorer

SCORERS: dict[str, Callable[..., Scorer]] = {}
