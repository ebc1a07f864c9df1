"""`training.json`: the job that a folder belongs to, and what may change when it resumes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from manyturn.core.errors import InputError, newer_format
from manyturn.training.model.durable import replacing
from manyturn.training.model.start import model_part
from manyturn.training.recipe import Recipe
from manyturn.training.recipe_keys import tidied

FORMAT_VERSION = 1
FREE_KEYS = (
    *("steps", "save_every", "concurrency", "tokens_per_pass", "checkpoint_activations"),
    *("trackers", "held_out", "server.url", "server.key_env"),
    *("data", "examples.epochs"),  # The data counts by its content.
)

_FORMAT = "manyturn-training"


class _Header(Struct, frozen=True):
    format: str
    version: int


class Record(Struct, frozen=True, kw_only=True):
    format: str = _FORMAT
    version: int = FORMAT_VERSION
    recipe: Recipe
    starting_model: str
    """Its fingerprint."""
    revisions: dict[str, str] = {}
    """A hash of each thing that the recipe only names, such as the tasks."""
    examples: str = ""
    """A hash of the examples, if it learns from data."""
    saved_steps: int = 0
    """How many steps the model in the folder has had; 0 if there is none."""

    def write(self, path: Path) -> None:
        with replacing(path) as file:
            file.write(msgspec.json.format(msgspec.json.encode(self)) + b"\n")

    def changes(self, other: "Record") -> list[str]:
        """How `other` differs, in what decides the result."""
        old, new = _settings(self.recipe), _settings(other.recipe)
        changes = list(_differences(old, new))
        if other.starting_model != self.starting_model:
            changes.insert(0, f"model (its files are not those that {self.recipe.model} had)")
        return changes

    def edits(self, other: "Record") -> list[str]:
        """What both name, but with other content."""
        return [
            name for name, own in self.revisions.items() if other.revisions.get(name, own) != own
        ]


def read_record(path: Path) -> Record:
    try:
        content = path.read_bytes()
        header = msgspec.json.decode(content, type=_Header)
        if header.format != _FORMAT:
            raise ValueError(f"its format is {header.format!r}")
        if header.version <= FORMAT_VERSION:
            table = msgspec.json.decode(content, type=dict[str, Any])
            # It may have a key under an earlier name.
            recipe = tidied(msgspec.convert(table.get("recipe"), dict[str, Any]))
            return msgspec.convert(table | {"recipe": recipe}, Record)
    except (OSError, ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(
            f"Cannot read {path} ({error}): it is damaged, or this version of manyturn did not "
            "write it. The folder was left as it is. Restore the file, or train in another folder."
        ) from error
    raise newer_format(path, header.version, FORMAT_VERSION)


def _settings(recipe: Recipe) -> dict[str, Any]:
    """The model counts by its files and its dtype, wherever it lies and however it is batched."""
    settings: dict[str, Any] = msgspec.to_builtins(recipe)
    settings["rewards"] = msgspec.to_builtins(recipe.components)
    settings["model"] = {"dtype": model_part(recipe.model).options.get("dtype", "auto")}
    return settings


def _differences(old: dict[str, Any], new: dict[str, Any], table: str = "") -> Iterator[str]:
    for name, value in old.items():
        if (key := table + name) in FREE_KEYS or value == new[name]:
            continue
        if isinstance(value, dict) and isinstance(new[name], dict):
            yield from _differences(value, new[name], f"{key}.")
        else:
            yield f"{key} (was {'not set' if value is None else _shown(value)})"


def _shown(value: object) -> str:
    return msgspec.json.encode(value).decode()
