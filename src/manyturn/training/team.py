"""The processes that train one model together. Alone, every method is trivial."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Team:
    """Every process must call `gather`, `sum` and `wait` in the same order."""

    rank: int = 0
    size: int = 1
    device: str | None = None
    """This process's own, if a launcher has dealt them out."""

    @classmethod
    @contextmanager
    def joined(cls) -> Iterator["Team"]:
        yield cls()

    @property
    def leads(self) -> bool:
        """Whether this process is the one that writes and prints."""
        return self.rank == 0

    def share(self, items: Sequence[T]) -> list[T]:
        return list(items[self.rank :: self.size])

    def gather(self, items: Sequence[T]) -> list[T]:
        """Every process's items, in the order of their ranks."""
        return list(items)

    def sum(self, tensors: Sequence["Tensor"]) -> None:
        """Replace each tensor by its sum over the processes."""

    def wait(self) -> None:
        """Return once every process is here."""
