"""YAML, built from the parser's events: no tag runs code, and only JSON's types are inferred."""

import re
from collections.abc import Iterator
from typing import Any

from manyturn.core.messages import Json
from manyturn.tasks.formats.values import (
    MAX_DEPTH,
    TOO_DEEP,
    FormatError,
    Hints,
    Located,
    Written,
    excerpt,
    located,
    number,
)

MAX_ALIASED_VALUES = 5_000_000
MAX_ALIASED_CHARS = 1_000_000_000

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_CUT = re.compile(r"[ \t]+(#\w.*)")
_NULLS = {"", "~", "null", "Null", "NULL", ".nan", ".NaN"}
_BOOLEANS = {"true", "True", "TRUE", "false", "False", "FALSE"}
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}
_TAGS = {None, "!", *_TYPED_TAGS, *(f"tag:yaml.org,2002:{name}" for name in ("str", "seq", "map"))}
# PyYAML takes the first three for line breaks, so noncharacters stand in while it parses.
_HIDDEN = {"\x85": "\ufdd0", "\u2028": "\ufdd1", "\u2029": "\ufdd2"}


def yaml_records(text: str, hints: Hints) -> Iterator[Located]:
    """The records of each document: a list of them, one of them, or a wrapper around a list."""
    import yaml

    hidden = {char: mask for char, mask in _HIDDEN.items() if char in text and mask not in text}
    for char, mask in hidden.items():
        text = text.replace(char, mask)
    try:
        parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)(text)
        builder = _Builder(parser, text, hints.as_written, {ord(v): k for k, v in hidden.items()})
        documents = list(builder.documents())
    except yaml.MarkedYAMLError as error:
        mark, opened = error.problem_mark, error.context_mark
        since = f" {error.context} from line {opened.line + 1}" if opened else ""
        raise FormatError(
            f"Not valid YAML: {error.problem}{since}. Indent with spaces, and put text that "
            "holds ': ' or starts with a symbol in quotes.",
            mark.line + 1 if mark else None,
        ) from error
    except yaml.reader.ReaderError as error:
        found = re.search("[\0-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]", text)
        line = text.count("\n", 0, found.start()) + 1 if found else None
        raise FormatError("YAML allows no control characters. Remove this one.", line) from error
    except UnicodeDecodeError as error:
        raise FormatError(
            "A tag has a broken % escape. Put text that starts with ! in quotes."
        ) from error
    for value, line in documents:
        if isinstance(value, dict) and len(documents) == 1:
            key = hints.wrapped(value)
            value = value if key is None else value[key]
        if isinstance(value, list):
            items = zip(value, builder.lines[id(value)], strict=True)
            yield from (located(item, start) for item, start in items if item is not None)
        else:
            yield located(value, line)


class _Builder:
    """Turns events into values, and keeps count of what aliases would expand to."""

    def __init__(self, parser: Any, text: str, as_written: bool, hidden: dict[int, str]) -> None:
        self.next = parser.get_event
        self.source = text.split("\n")
        self.as_written = as_written
        self.hidden = hidden
        self.lines: dict[int, list[int]] = {}  # by a list's identity, the lines of its items
        self.anchors: dict[str, tuple[Json, int, int, int]] = {}
        self.values = self.chars = self.deepest = 0
        self.aliased_values = self.aliased_chars = 0

    def documents(self) -> Iterator[tuple[Json, int]]:
        while (event := self.next()) is not None:
            if type(event).__name__ == "DocumentStartEvent":
                root = self.next()
                if (value := self.value(root, 0)) is not None:
                    yield value, _line(root)

    def value(self, event: Any, depth: int) -> Json:
        kind = type(event).__name__
        if kind == "AliasEvent":
            return self.alias(event, depth)
        if event.tag not in _TAGS:
            raise FormatError(
                f"The tag {excerpt(event.tag)} is not supported. Remove it, or quote the text.",
                _line(event),
            )
        if event.anchor is None:
            return self.build(kind, event, depth)
        values, chars, deepest = self.values, self.chars, self.deepest
        self.deepest = depth
        value = self.build(kind, event, depth)
        size = (self.values - values, self.chars - chars, self.deepest - depth)
        self.anchors[event.anchor] = (value, *size)
        self.deepest = max(deepest, self.deepest)
        return value

    def build(self, kind: str, event: Any, depth: int) -> Json:
        self.values += 1
        if kind == "ScalarEvent":
            return self.scalar(event)
        self.reach(depth + 1, event)
        return self.sequence(depth + 1) if kind == "SequenceStartEvent" else self.mapping(depth + 1)

    def reach(self, depth: int, event: Any) -> None:
        if depth > MAX_DEPTH:
            raise FormatError(TOO_DEEP, _line(event))
        self.deepest = max(self.deepest, depth)

    def alias(self, event: Any, depth: int) -> Json:
        if event.anchor not in self.anchors:
            raise FormatError(
                f"*{event.anchor} refers to nothing above it. If it is text, put it in quotes.",
                _line(event),
            )
        value, values, chars, height = self.anchors[event.anchor]
        self.reach(depth + height, event)
        self.values += values
        self.chars += chars
        self.aliased_values += values
        self.aliased_chars += chars
        if self.aliased_values > MAX_ALIASED_VALUES or self.aliased_chars > MAX_ALIASED_CHARS:
            raise FormatError(
                f"Aliases may expand to {MAX_ALIASED_VALUES:,} values and {MAX_ALIASED_CHARS:,} "
                "characters, and these give more. Use fewer, or split the file.",
                _line(event),
            )
        return value

    def text(self, event: Any) -> str:
        text: str = event.value
        self.chars += len(text)
        return text.translate(self.hidden) if self.hidden else text

    def scalar(self, event: Any) -> Json:
        text = self.text(event)
        if event.tag not in _TYPED_TAGS and (event.style or event.tag):
            return text
        if text not in _BOOLEANS and not _NUMBER.fullmatch(text):
            self.refuse_cut_text(event.end_mark)
            return None if text in _NULLS else text
        value = text.lower() == "true" if text in _BOOLEANS else number(text)
        return Written(text, value) if self.as_written else value

    def refuse_cut_text(self, end: Any) -> None:
        """YAML reads `Order #12 is late` as `Order` and a comment."""
        if end.line < len(self.source) and (cut := _CUT.match(self.source[end.line], end.column)):
            raise FormatError(
                f"YAML takes {excerpt(cut[1])} for a comment. If it is part of the text, put the "
                "text in quotes. If not, put a space after the #.",
                end.line + 1,
            )

    def sequence(self, depth: int) -> list[Json]:
        items, lines = [], []
        while type(event := self.next()).__name__ != "SequenceEndEvent":
            lines.append(_line(event))
            items.append(self.value(event, depth))
        self.lines[id(items)] = lines
        return items

    def mapping(self, depth: int) -> dict[str, Json]:
        data: dict[str, Json] = {}
        inherited: dict[str, Json] = {}
        while (kind := type(event := self.next()).__name__) != "MappingEndEvent":
            if kind != "ScalarEvent":
                raise FormatError(
                    "A key must be text. Put text that starts with { or [ in quotes.", _line(event)
                )
            key, value = self.text(event), self.value(self.next(), depth)
            if key == "<<" and not event.style:
                for parent in value if isinstance(value, list) else [value]:
                    for name, item in located(parent, _line(event)).record.items():
                        inherited.setdefault(name, item)
            elif key in data:
                raise FormatError(
                    f"The key {excerpt(key)} is given twice. Remove one, or start a new item "
                    "with '- '.",
                    _line(event),
                )
            else:
                data[key] = value
        return inherited | data if inherited else data


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
