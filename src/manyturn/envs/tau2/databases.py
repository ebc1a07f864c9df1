"""A domain's two databases. They run to megabytes, so a task holds only a path and a hash."""

import tomllib
from functools import lru_cache
from pathlib import Path

import msgspec

from manyturn.core.errors import FatalError, InputError
from manyturn.core.hashing import digest
from manyturn.core.messages import Json
from manyturn.core.tasks import Task
from manyturn.tasks.formats.text import read_text
from manyturn.tasks.formats.values import FormatError

NAMES = ("db", "user_db")


def find_databases(folder: Path) -> dict[str, Json]:
    """What a task keeps of the databases in a folder. Each is read, so that a fault shows now."""
    found = {}
    for name in NAMES:
        files = (folder.absolute() / f"{name}{suffix}" for suffix in (".json", ".toml"))
        if file := next(filter(Path.is_file, files), None):
            found[name] = {"path": str(file), "hash": digest(_as_json(file))}
    return found


def database(task: Task, name: str, changes: dict[str, Json] | None) -> dict[str, Json]:
    """A fresh copy, with the task's changes. It is empty if the domain has no such file."""
    kept = task.meta["databases"].get(name)
    data = msgspec.json.decode(_unchanged(kept["path"], kept["hash"])) if kept else {}
    _update(data, msgspec.json.decode(msgspec.json.encode(changes or {})))
    return dict(data)


def read_file(file: Path) -> str:
    try:
        return read_text(file)
    except FormatError as error:
        raise error.in_file(file) from error


def read_object(file: Path) -> dict[str, Json]:
    """A JSON or TOML file that holds one object."""
    text = read_file(file)
    try:
        if file.suffix == ".toml":
            return tomllib.loads(text)
        return msgspec.json.decode(text, type=dict[str, Json])
    except (tomllib.TOMLDecodeError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(
            f"{file} does not hold one {file.suffix[1:].upper()} object ({error}). "
            "Mend it, or fetch it again."
        ) from error


def _as_json(file: Path) -> bytes:
    """TOML's dates become text."""
    return msgspec.json.encode(read_object(file))


@lru_cache(maxsize=8)
def _unchanged(path: str, expected: str) -> bytes:
    if digest(data := _as_json(Path(path))) != expected:
        raise FatalError(f"{path} has changed since its tasks were read. Run eval on them again.")
    return data


def _update(data: dict[str, Json], changes: dict[str, Json]) -> None:
    """Objects are merged at every depth, and any other value is replaced."""
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(data.get(key), dict):
            _update(data[key], value)
        else:
            data[key] = value
