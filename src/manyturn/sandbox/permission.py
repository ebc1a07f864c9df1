"""Whether code may run unconfined. Only the caller decides that, never a spec or a file."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

CONFINED: ContextVar[bool] = ContextVar("confined", default=True)


@contextmanager
def confinement(wanted: bool) -> Iterator[None]:
    """Set it for all that runs inside."""
    token = CONFINED.set(wanted)
    try:
        yield
    finally:
        CONFINED.reset(token)
