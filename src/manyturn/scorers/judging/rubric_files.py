"""Reading a rubric: a built-in name, a TOML, YAML, JSON or text file, or its own words."""

import re
import tomllib
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec

from manyturn.core.errors import InputError, suggest
from manyturn.core.messages import Json
from manyturn.scorers.judging.rubrics import MAX_ITEMS, TOP_OF_SCALE, Rubric
from manyturn.tasks.formats import Hints, read_records
from manyturn.tasks.formats.text import read_text
from manyturn.tasks.formats.values import FormatError

MAX_BYTES = 2**16

_BUILT_IN = Path(__file__).with_name("builtin")
# No other file is read, so a task file cannot have a private one sent to a model as its rubric.
_SUFFIXES = (".toml", ".yaml", ".yml", ".json", ".txt", ".md")
_FILE_NAME = re.compile(r"[!-~]*(/[!-~]*|\.\w+)")
_LIKE_A_NAME = re.compile(r"[a-z]+([-_][a-z]+)*")
_CHOICES = {
    "kind": ("checklist", "scale", "pairwise"),
    "per": ("episode", "turn"),
    "uses": ("reference", "passages"),
}
_EXPECTED = {
    "summary": "a text",
    "text": "a text",
    "scale": f"two whole numbers from 0 to {TOP_OF_SCALE}, the lower first, as in [1, 5]",
    "items": f"a list of up to {MAX_ITEMS} questions; in YAML, quote one that holds a colon",
}


class _KeyError(InputError):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def load_rubric(name_or_file: str) -> Rubric:
    """Words that name neither a built-in rubric nor a file are a scale from 0 to 10."""
    source, built_in = name_or_file.strip(), _built_in()
    if not source:
        raise InputError("The judge's rubric is empty. Say in it what makes a reply good.")
    if path := built_in.get(source.lower().replace("_", "-")):
        return _read(path)
    if _FILE_NAME.fullmatch(source) or (source.lower().endswith(_SUFFIXES) and "\n" not in source):
        return _read(Path(source).expanduser())
    if _LIKE_A_NAME.fullmatch(source) or get_close_matches(source.lower(), built_in, cutoff=0.85):
        raise InputError(
            f"There is no rubric called {source!r}. {suggest(source, built_in)} "
            "You can also name a file, or give a sentence in brackets."
        )
    return Rubric(text=source)


def catalogue() -> list[dict[str, Any]]:
    """Each built-in rubric, as `manyturn list` shows a part."""
    return [
        {"name": each.name, "summary": f"{each.summary} ({_shape(each)})", "options": {}}
        for each in map(_read, _built_in().values())
    ]


def _shape(rubric: Rubric) -> str:
    kind = "{} to {}".format(*rubric.scale) if rubric.kind == "scale" else rubric.kind
    return f"{kind}, per {rubric.per}"


def _built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_BUILT_IN.glob("*.toml"))}


def _read(path: Path) -> Rubric:
    suffix = path.suffix.lower()
    try:
        if suffix not in _SUFFIXES:
            raise FormatError(f"Its name must end in one of {', '.join(_SUFFIXES)}.")
        with suppress(OSError):  # Reading it says what is wrong.
            if path.stat().st_size > MAX_BYTES:
                raise FormatError(f"A rubric may have {MAX_BYTES // 1024} KiB. Shorten it.")
        text = read_text(path)
        table = tomllib.loads(text) if suffix == ".toml" else None
    except FormatError as error:
        cause = str(error).replace("Add a record to it", "Say in it what makes a reply good")
        raise InputError(f"Cannot read the rubric {path}: {cause}") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not a TOML rubric: {error}. A rubric has lines such as scale = [1, 5] and "
            'text = "The reply is polite.", with text in quotes.'
        ) from error
    if suffix in (".txt", ".md"):
        return Rubric(name=path.stem, text=text.strip())
    try:
        return _rubric(path.stem, _only_record(path) if table is None else table)
    except _KeyError as error:
        found = re.search(rf"^[^\w\n]*{re.escape(error.key)}\W", text, re.IGNORECASE | re.MULTILINE)
        line = text.count("\n", 0, found.start()) + 1 if found else 1
        raise InputError(f"{path}, line {line}: {error}") from error


def _only_record(path: Path) -> dict[str, Json]:
    records = list(read_records(path, Hints(known=lambda name: True)))
    if len(records) != 1 or records[0].delimiter:
        raise InputError(f"{path} must hold one rubric, with keys such as text and scale.")
    return records[0].record


def _rubric(name: str, table: dict[str, Json]) -> Rubric:
    given = [(key.strip().lower(), value) for key, value in table.items() if value is not None]
    fields = {key: _field(key, value) for key, value in given}
    kind = fields.setdefault("kind", "checklist" if "items" in fields else "scale")
    for key, owner in (("items", "checklist"), ("scale", "scale")):
        if key in fields and kind != owner:
            raise _KeyError(key, f"A rubric of the kind {kind} has no {key}. Remove one of them.")
    if kind != "checklist" and not fields.get("text"):
        raise _KeyError("text", "The rubric has no `text`. Say in it what makes a reply good.")
    return Rubric(name=name, **fields)


def _field(key: str, value: Json) -> Json:
    if key in _CHOICES:
        many = key == "uses" and isinstance(value, list)
        words = [str(word).strip().lower() for word in (value if many else [value])]
        words = [{"conversation": "episode"}.get(word, word) for word in words]
        for word in words:
            if word not in _CHOICES[key]:
                raise _KeyError(
                    key, f"{key} cannot be {word[:50]!r}. {suggest(word, _CHOICES[key])}"
                )
        return tuple(words) if key == "uses" else words[0]
    if key not in _EXPECTED:
        raise _KeyError(key, f"A rubric has no {key!r}. {suggest(key, [*_CHOICES, *_EXPECTED])}")
    with suppress(msgspec.ValidationError):
        if key == "scale":
            low, high = msgspec.convert(value, tuple[int, int], strict=False)
            if 0 <= low < high <= TOP_OF_SCALE:
                return low, high
        elif key == "items":
            items = tuple(filter(None, map(str.strip, msgspec.convert(value, list[str]))))
            if 0 < len(items) <= MAX_ITEMS:
                return items
        else:
            return msgspec.convert(value, str).strip()
    raise _KeyError(key, f"{key} must be {_EXPECTED[key]}.")
