"""Checks that need no judge: verifiable instructions, secrets, repetition and growth in length."""

from collections.abc import Callable

from manyturn.core.interfaces import Scorer
from manyturn.scorers.instructions.drift import growth, repetition
from manyturn.scorers.instructions.secrecy import secret
from manyturn.scorers.instructions.tracking import instructions

SCORERS: dict[str, Callable[..., Scorer]] = {
    "instructions": instructions,
    "secret": secret,
    "repetition": repetition,
    "growth": growth,
}
