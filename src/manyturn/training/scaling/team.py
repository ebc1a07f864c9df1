"""The processes that train one model together. Alone, every method is trivial."""

import atexit
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from manyturn.core.errors import FatalError, missing_extra

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")

BUCKET_BYTES = 32 * 2**20
# The leader may evaluate for hours. A process that dies closes its sockets, which ends the wait.
_PATIENCE = timedelta(days=365)


@dataclass(frozen=True, slots=True)
class Team:
    """Every process must call `gather`, `sum` and `wait` in the same order, from any thread."""

    rank: int = 0
    size: int = 1
    device: str | None = None
    """This process's own, if a launcher has dealt them out."""

    @classmethod
    @contextmanager
    def joined(cls) -> Iterator["Team"]:
        """The processes that `accelerate launch` or torchrun started, or else this one alone."""
        if "LOCAL_RANK" not in os.environ or os.environ.get("WORLD_SIZE", "1") == "1":
            _warn_if_others_were_wanted()
            yield cls()
            return
        team = _Launched.join()
        yield team
        with suppress(FatalError):  # Leaving early could cut off what was sent last.
            team.wait()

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


@dataclass(frozen=True, slots=True)
class _Launched(Team):
    on_cpu: Any = None
    """A gloo group, for all but sums on a GPU. It needs no current device, which is per thread."""

    @classmethod
    def join(cls) -> "_Launched":
        try:
            import torch
            from accelerate import PartialState
        except ImportError as error:
            raise missing_extra("Training in several processes", "train", error) from error

        with _together():
            state = PartialState(cpu=not torch.cuda.is_available())
            on_cpu = torch.distributed.new_group(backend="gloo", timeout=_PATIENCE)
        atexit.register(state.destroy_process_group)  # Not before: a script may train again.
        device = "cpu" if state.device.type == "cpu" else str(state.device)
        return cls(state.process_index, state.num_processes, device, on_cpu)

    def gather(self, items: Sequence[T]) -> list[T]:
        from torch import distributed

        parts: list[list[T]] = [[] for _ in range(self.size)]
        with _together():
            distributed.all_gather_object(parts, list(items), group=self.on_cpu)
        return [item for part in parts for item in part]

    def sum(self, tensors: Sequence["Tensor"]) -> None:
        import torch

        if any(tensor.is_cuda for tensor in tensors):
            self.wait()  # NCCL gives up after ten minutes, and may not notice a death.
        with torch.no_grad():
            for bucket in _buckets(tensors):
                if len(bucket) == 1 and bucket[0].is_contiguous():
                    self._sum_one(bucket[0])
                    continue
                self._sum_one(flat := torch.cat([tensor.flatten() for tensor in bucket]))
                parts = torch.split(flat, [tensor.numel() for tensor in bucket])
                for tensor, part in zip(bucket, parts, strict=True):
                    tensor.copy_(part.view(tensor.shape))

    def wait(self) -> None:
        import torch

        self._sum_one(torch.zeros(1, device="cpu"))  # torch's barrier would choose a GPU.

    def _sum_one(self, tensor: "Tensor") -> None:
        import torch

        with torch.cuda.device_of(tensor), _together():  # type: ignore[no-untyped-call]
            torch.distributed.all_reduce(tensor, group=None if tensor.is_cuda else self.on_cpu)


def _buckets(tensors: Sequence["Tensor"]) -> list[list["Tensor"]]:
    """Tensors of one kind, up to a size: a message each is slow, and one for all doubles memory."""
    buckets: list[list[Tensor]] = []
    filling: dict[object, tuple[list[Tensor], int]] = {}
    for tensor in tensors:
        kind = tensor.device, tensor.dtype
        bucket, size = filling.get(kind, ([], 0))
        if not bucket or size + tensor.nbytes > BUCKET_BYTES:
            bucket, size = [], 0
            buckets.append(bucket)
        bucket.append(tensor)
        filling[kind] = bucket, size + tensor.nbytes
    return buckets


@contextmanager
def _together() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = str(error).partition("\n")[0].split("] ")[-1].partition(". ")[0]
        raise FatalError(
            f"This process lost touch with the others that train ({cause}). See what they "
            "printed, then run the same command to resume."
        ) from error


def _warn_if_others_were_wanted() -> None:
    # Without GPUs, accelerate sets these for --num_processes and then starts one process.
    if {"ACCELERATE_USE_CPU", "MASTER_PORT"} <= os.environ.keys():
        logging.getLogger("manyturn").warning(
            "accelerate started only one process. For more, give it --multi_gpu and not --cpu, "
            "even on a machine without GPUs."
        )
