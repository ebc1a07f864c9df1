"""Records from JSON Lines, JSON, CSV, TSV and YAML files, each with the line it starts on."""

import re
from collections.abc import Iterator
from pathlib import Path

from manyturn.tasks.formats.json_records import json_records
from manyturn.tasks.formats.tables import table_records
from manyturn.tasks.formats.text import read_text
from manyturn.tasks.formats.values import FormatError, Hints, Located
from manyturn.tasks.formats.yaml_records import yaml_records

__all__ = ["Hints", "Located", "read_records"]

_JSON_START = re.compile(r'\s*(\[\s*)?(\{\s*["}]|\]\s*\Z)')
_YAML_START = re.compile(r"(\s*#.*\n)*+\s*(---\s|%YAML|-\s+[\w\"' ]+:\s|[\w ]+:\s*\n\s*- )")
_YAML_KEY = re.compile(r"(\s*#.*\n)*+\s*[\w ]+:\s")
_TABLE_START = re.compile(r'\s*(sep=.|[\w "]+([,;\t][\w "]*)+)\n')


def read_records(path: Path, hints: Hints | None = None) -> Iterator[Located]:
    """Each record of a file. Any fault in the file is an `InputError` that names its line."""
    try:
        text = read_text(path)
        hints = hints or Hints()
        kind = _format_of(text, path.suffix.lower())
        if kind == "json":
            yield from json_records(text, hints)
        elif kind == "yaml":
            yield from yaml_records(text, hints)
        else:
            yield from table_records(text, hints)
    except FormatError as error:
        raise error.in_file(path) from error


def _format_of(text: str, suffix: str) -> str:
    """The content decides where it is unmistakable, and the extension elsewhere."""
    start = text[:10_000]
    if suffix in (".yaml", ".yml"):
        if _TABLE_START.match(start):
            return "table"
        # YAML takes one JSON value, and comments in it, but not one value a line.
        return "json" if _JSON_START.match(start) and "}\n{" in text else "yaml"
    if _JSON_START.match(start):
        return "json"
    if _YAML_START.match(start):
        return "yaml"
    if suffix in (".csv", ".tsv") or _TABLE_START.match(start):
        return "table"
    if _YAML_KEY.match(start):
        return "yaml"
    if suffix in (".json", ".jsonl", ".ndjson") or start.lstrip().startswith(("[", "{")):
        return "json"
    return "table"
