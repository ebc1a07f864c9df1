"""Checkpoints: one file each, with the learner's state and the figures of every step so far."""

import json
import pickle
import re
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from manyturn.core.errors import InputError, describe, newer_format
from manyturn.models.local.memory import is_out_of_memory
from manyturn.training.model.durable import PARTIAL, replacing
from manyturn.training.samples import Figures

FORMAT_VERSION = 1

_NAME = re.compile(r"step-([1-9][0-9]*)\.pt")


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step}.pt"

    def newest(self) -> int:
        """Its step, or 0 if there is none."""
        return max(self._steps(), default=0)

    def write(self, state: dict[str, Any], history: Sequence[Figures]) -> None:
        """Add a checkpoint, and only then remove the older ones."""
        import torch

        # As text, because a figure may be one of numpy's numbers, which loading would refuse.
        figures = json.dumps(list(history), default=float)
        for partial in self.folder.glob(f"step-*{PARTIAL}"):  # Left by a kill.
            partial.unlink()
        with replacing(self.path(len(history))) as file:
            torch.save({"version": FORMAT_VERSION, "history": figures, "learner": state}, file)
        for step in self._steps():
            if step < len(history):
                with suppress(OSError):
                    self.path(step).unlink()

    def read(self, step: int) -> tuple[dict[str, Any], list[Figures]]:
        """The learner's state, on the CPU, and the history. No code in the file is run."""
        import torch

        path = self.path(step)
        try:
            with zipfile.ZipFile(path) as archive:  # torch writes checksums, but checks none.
                if archive.testzip():
                    raise ValueError("its checksum is wrong")
            content = torch.load(path, map_location="cpu", weights_only=True)
            if (version := content["version"]) <= FORMAT_VERSION:
                if len(history := json.loads(content["history"])) != step:
                    raise ValueError(f"it is of step {len(history)}")
                return content["learner"], history
        except OSError as error:
            raise InputError(
                f"Cannot read {path} ({error.strerror}). Every process that trains must be able to."
            ) from error
        except pickle.UnpicklingError as error:  # Its own text advises to trust the file.
            raise self.unusable(step, "it holds more than plain data") from error
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise self.unusable(step, describe(error)) from error
        raise newer_format(path, version, FORMAT_VERSION)

    def unusable(self, step: int, cause: str) -> InputError:
        cause = cause.partition("\n")[0].rstrip(".")
        return InputError(
            f"The checkpoint {self.path(step)} is damaged, or is not of this job ({cause}). "
            "Restore it from a copy, or remove it to train those steps again."
        )

    def _steps(self) -> list[int]:
        names = (_NAME.fullmatch(path.name) for path in self.folder.glob("step-*.pt"))
        return [int(name[1]) for name in names if name]
