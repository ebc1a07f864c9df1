"""Prefix-tree packing: rows that begin alike go through a model with each shared token once.

Only asking for `Packer` loads torch.
"""

from typing import TYPE_CHECKING

from manyturn.training.packing.rows import Head, Loss, Row

if TYPE_CHECKING:
    from manyturn.training.packing.packer import Packer
else:

    def __getattr__(name: str) -> type:
        if name != "Packer":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from manyturn.training.packing.packer import Packer

        return Packer


__all__ = ["Head", "Loss", "Packer", "Row"]
