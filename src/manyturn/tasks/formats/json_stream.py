"""JSON values and the elements of JSON arrays, through a window that slides over the text."""

import json
import re
from collections.abc import Iterator
from typing import TextIO

from manyturn.core.messages import Json
from manyturn.tasks.formats.json_records import DECODERS, SURROGATE, explain, too_deep
from manyturn.tasks.formats.text import DAMAGED
from manyturn.tasks.formats.values import (
    MAX_RECORD_CHARS,
    TOO_DEEP,
    TOO_LONG,
    FormatError,
    Item,
    is_damaged,
)

_PIECE_CHARS = 2**20
_LONGEST_WORD = len("-Infinity") + 3
_GAP = re.compile(r"(?:[\s,\ufeff\x1a\x1e]+|```\w*(?=\s|\Z)|(?://|#)[^\n]*)*+")
_OPENS_A_BLOCK = re.compile(r"([{\[])[ \t]*\n")
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
_decode = DECODERS[False].raw_decode


def json_items(file: TextIO) -> Iterator[Item]:
    """Each top-level value, or each element if it is an array. Reading goes on after a fault."""
    window = _Window(file)
    arrays = array = index = opened = 0
    while char := window.peek():
        line = window.line()
        if char == "[" and not array:
            arrays += 1
            array, index, opened = arrays, 0, line
            window.pass_bracket()
        elif char == "]" and array:
            array = 0
            window.pass_bracket()
        else:
            index += 1
            alone = window.indent is not None or not array
            item = Item(None, line, array, position=0 if alone else index)
            try:
                item = item._replace(value=window.value())
            except _UnreadableError as error:
                rest = "" if alone else " The rest of this line cannot be read."
                yield item._replace(fault=f"{error}{rest}")
                window.pass_record()
                if not window.peek() or (not alone and window.peek() == "["):
                    array = 0
            except FormatError as error:
                yield item._replace(fault=str(error))
            else:
                yield item
    if array:
        yield Item(None, opened, array, fault="This [ is never closed. Is the file cut short?")


def parse_text(text: str) -> Json:
    """The JSON inside a cell or a string. Raises `FormatError`."""
    try:
        return _checked(DECODERS[False].decode(text), text)
    except json.JSONDecodeError as error:
        raise FormatError(explain(error, 1)) from error
    except RecursionError as error:
        raise FormatError(TOO_DEEP) from error


class _UnreadableError(FormatError):
    """A fault that hides where the record ends."""


class _Window:
    def __init__(self, file: TextIO) -> None:
        self._file, self._text, self.position = file, "", 0
        self._line, self._counted, self._column = 1, 0, 0
        self.indent: str | None = ""
        """What stands before the position on its line, if that is only white space."""

    def line(self) -> int:
        self._line += self._text.count("\n", self._counted, self.position)
        self._counted = self.position
        return self._line

    def peek(self) -> str:
        """The next character that is not a gap between records."""
        while True:
            gap = _GAP.match(self._text, self.position)
            assert gap is not None
            if gap.end() + _LONGEST_WORD < len(self._text) or not self._slide():
                break
        _, newline, indent = gap[0].rpartition("\n")
        self.indent = indent if newline else self.indent
        self.position = gap.end()
        return self._text[self.position : self.position + 1]

    def pass_bracket(self) -> None:
        self.position, self.indent = self.position + 1, None

    def value(self) -> Json:
        while True:
            try:
                value, end = _decode(self._text, self.position)
            except json.JSONDecodeError as error:
                at_the_edge = error.pos + _LONGEST_WORD >= len(self._text)
                if not (at_the_edge or error.msg.startswith("Unterminated")):
                    raise self._explained(error) from error
                if len(self._text) - self.position > MAX_RECORD_CHARS:
                    raise _UnreadableError(TOO_LONG) from error
                if not self._slide():
                    raise self._explained(error) from error
            except RecursionError as error:
                raise _UnreadableError(TOO_DEEP) from error
            except FormatError as error:
                raise _UnreadableError(str(error)) from error
            else:
                source = self._text[self.position : end]
                self.position, self.indent = end, None
                return _checked(value, source)

    def pass_record(self) -> None:
        """Go to the next line; or, from a record laid out as a block, to the next such block."""
        block = _OPENS_A_BLOCK.match(self._text, self.position)
        sought = f"\n{self.indent or ''}{block[1]}" if block else "\n"
        while (found := self._text.find(sought, self.position)) < 0:
            self.position = max(self.position, len(self._text) - len(sought))
            if not self._slide():
                self.position = len(self._text)
                return
        self.position = found

    def _slide(self) -> bool:
        """Drop what has been read and take in more, if there is more."""
        kept = len(self._text) - self.position
        piece = self._file.read(max(_PIECE_CHARS, min(kept, MAX_RECORD_CHARS + 1 - kept)))
        if not piece:
            return False
        if kept > 2 * MAX_RECORD_CHARS:
            raise FormatError("This is followed by nothing but white space. Check the file.")
        self.line()
        newline = self._text.rfind("\n", 0, self.position)
        self._column = self.position - newline - 1 + (self._column if newline < 0 else 0)
        self._text, self.position, self._counted = self._text[self.position :] + piece, 0, 0
        return True

    def _explained(self, error: json.JSONDecodeError) -> _UnreadableError:
        error.colno += self._column if error.lineno == 1 else 0
        error.lineno = self.line() + self._text.count("\n", self.position, error.pos)
        return _UnreadableError(explain(error, self.line()))


def _checked(value: Json, source: str) -> Json:
    if too_deep(value, source):
        raise FormatError(TOO_DEEP)
    if is_damaged(source):
        raise FormatError(DAMAGED)
    if SURROGATE.search(source):  # Programs that cut a text to a length often halve an emoji.
        mended, halves = _HALF_CHARACTER.subn("\ufffd", json.dumps(value, ensure_ascii=False))
        return json.loads(mended) if halves else value
    return value
