"""CSV and TSV of any length, a row at a time. Cells keep their white space."""

import csv
from collections.abc import Iterator
from itertools import islice
from typing import TextIO

from manyturn.tasks.formats.cells import split_rows
from manyturn.tasks.formats.tables import (
    MARKDOWN_RULE,
    after_declaration,
    column_names,
    find_header,
)
from manyturn.tasks.formats.text import DAMAGED
from manyturn.tasks.formats.values import (
    MAX_RECORD_CHARS,
    TOO_LONG,
    FormatError,
    Hints,
    Item,
    excerpt,
    is_damaged,
)


def table_items(file: TextIO, start: str, hints: Hints) -> Iterator[Item]:
    """The rows under the header, by column name. `start` is how the file's text begins."""
    start = start.replace("\r\n", "\n").replace("\r", "\n")
    delimiter, (header_line, header) = find_header(*after_declaration(start), hints)
    names = column_names(header, header_line)
    padded = any(cell != cell.strip() for cell in header)
    rows = _rows(file, delimiter, header_line, padded=padded)
    for line, cells, fault in islice(rows, 1, None):
        said = [cell.strip() for cell in cells]
        is_rule = delimiter == "|" and MARKDOWN_RULE.fullmatch("".join(said))
        # Files joined end to end repeat their header.
        if not fault and (not any(said) or said == names or is_rule):
            continue
        record = dict(zip(names, said if padded else cells, strict=False))
        record.pop("", None)
        yield Item(record, line, fault=fault or _misfit(said, names, delimiter, hints), cells=True)


def _rows(
    file: TextIO, delimiter: str, first: int, *, padded: bool
) -> Iterator[tuple[int, list[str], str]]:
    """Each row from this line on: its line, its cells, and what is wrong with it."""
    line, source = first, list[str]()

    def lines() -> Iterator[str]:
        for text in islice(iter(lambda: file.readline(MAX_RECORD_CHARS), ""), first - 1, None):
            if len(text) == MAX_RECORD_CHARS:
                raise FormatError(TOO_LONG, line)
            if text.rstrip() != "```":
                source.append(text.lstrip("\ufeff").rstrip("\x1a"))
            else:  # Only inside a cell is it more than the end of a fence around the table.
                source.append(text if source else "\n")
            yield source[-1]

    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARS))
    reader = csv.reader(lines(), delimiter=delimiter, strict=True, skipinitialspace=padded)
    while True:
        try:
            cells, fault = next(reader), ""
        except StopIteration:
            return
        except csv.Error:
            cells, fault = _leniently(source, delimiter)
        yield line, cells, DAMAGED if any(map(is_damaged, source)) else fault
        line += len(source)
        source.clear()


def _leniently(source: list[str], delimiter: str) -> tuple[list[str], str]:
    """The `csv` module refuses padding after a quote, and does not say which quote is unclosed."""
    try:
        rows = list(split_rows("".join(source), delimiter))
        if len(rows) == 1:
            return rows[0][1], ""
        fault = 'A quote is out of place. Write a quote inside a quoted cell as "".'
    except FormatError as error:
        fault = str(error)
    swallowed = f" It takes in the next {len(source) - 1:,} lines." if source[1:] else ""
    return source[0].partition('"')[0].split(delimiter), fault + swallowed


def _misfit(cells: list[str], names: list[str], delimiter: str, hints: Hints) -> str:
    """Why the cells of a row may have slipped into the wrong columns, if they may have."""
    for index, cell in enumerate(cells[1:], 1):  # The first may be pandas' row number.
        if cell and (index >= len(names) or not names[index]):
            return (
                f"{excerpt(cell)} is in column {index + 1}, which has no name. Name the column, "
                f"or put double quotes around a cell that holds {delimiter!r}."
            )
    for name in names[len(cells) :]:
        if name and not hints.optional(name):
            return (
                f"This row ends before the column {excerpt(name)}. Keep a {delimiter!r} for each "
                "blank cell, and put double quotes around a cell with a line break."
            )
    return ""
