"""CSV and TSV as people and spreadsheets save them."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from manyturn.tasks.formats.cells import Row, split_rows
from manyturn.tasks.formats.values import FormatError, Hints, Located, excerpt

MAX_TITLE_ROWS = 30
MAX_COLUMNS = 20_000

_DELIMITERS = ",\t;|"
MARKDOWN_RULE = re.compile(r"[-:]+")
_DECLARED = re.compile(r'"?sep=([^\w"\n])"?[,;\t ]*\n', re.IGNORECASE)


def table_records(text: str, hints: Hints) -> Iterator[Located]:
    """The rows under the header, by column name."""
    text, delimiters, first = after_declaration(text)
    delimiter, (header_line, header) = find_header(text, delimiters, first, hints)
    names = column_names(header, header_line)
    rows = [row for row in split_rows(text, delimiter, first) if row[0] > header_line]
    _check_widths(rows, header, delimiter, hints)
    # A first column without a name holds the row numbers that pandas and R write.
    unnamed = [index for index, name in enumerate(names) if index and not name]
    for line, padded in rows:
        cells = [cell.strip() for cell in padded]
        if cells == names:  # files joined end to end repeat their header
            continue
        if delimiter == "|" and MARKDOWN_RULE.fullmatch("".join(cells)):
            continue
        for index in unnamed:
            if index < len(cells) and cells[index]:
                raise FormatError(
                    f"{excerpt(cells[index])} is in column {index + 1}, which has no name. Name "
                    f"the column, or put double quotes around a cell that holds {delimiter!r}.",
                    line,
                )
        record = dict(zip(names, cells, strict=False))
        record.pop("", None)
        yield Located(record, line, delimiter)


def after_declaration(text: str) -> tuple[str, str, int]:
    """The text after any `sep=` line, the delimiters that it may use, and its first line."""
    declared = _DECLARED.match(text)
    return (text[declared.end() :], declared[1], 2) if declared else (text, _DELIMITERS, 1)


def find_header(text: str, delimiters: str, first: int, hints: Hints) -> tuple[str, Row]:
    """The first row with two known names; or else with one; or else the first of the widest."""
    candidates = []
    for delimiter in delimiters:
        rows: list[Row] = []
        with contextlib.suppress(FormatError):  # a wrong delimiter makes quotes look unclosed
            rows.extend(islice(split_rows(text, delimiter, first), MAX_TITLE_ROWS + 1))
        widths = Counter(len(cells) for _, cells in rows)
        for line, cells in rows:
            names = {cell.strip() for cell in cells[:MAX_COLUMNS]} - {""}
            known = min(2, sum(map(hints.known, names)))
            typical = widths[len(cells)] * 2 >= len(rows)
            tabular = not known and len(names) > 1 and typical
            candidates.append(((known, tabular, -line, len(names)), delimiter, (line, cells)))
    if not candidates:
        next(split_rows(text, delimiters[0], first), None)  # raises if a quote is the cause
        raise FormatError("The table is empty. Add a row of column names, and rows under it.")
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def column_names(header: list[str], line: int) -> list[str]:
    if len(header) > MAX_COLUMNS:
        raise FormatError(f"A table may have {MAX_COLUMNS:,} columns. Remove some.", line)
    names = [cell.strip() for cell in header]
    for name, count in Counter(names).items():
        if name and count > 1:
            raise FormatError(
                f"{count} columns are named {excerpt(name)}. Give each its own name, in a row "
                "above the data.",
                line,
            )
    return names


def _check_widths(rows: list[Row], header: list[str], delimiter: str, hints: Hints) -> None:
    """Refuse rows whose cells may have slipped into the wrong columns."""
    width = len(header)
    widths = {len(cells) for _, cells in rows}
    if widths <= {width}:
        return
    named = [(index, name.strip()) for index, name in enumerate(header) if name.strip()]
    needed = max((index + 1 for index, name in named if not hints.optional(name)), default=0)
    last = named[-1][0]
    # Where the last column may be blank, an unquoted delimiter can hide in the slack.
    slack = any(len(cells) <= last or not cells[last].strip() for _, cells in rows)
    padded = _padded(header) or (all(_padded(cells) for _, cells in rows) and len(rows) > 1)
    for line, cells in rows:
        split_text = not padded and _padded(cells) and len(cells) > min(width, *widths)
        extra = cells[width:]
        if any(map(str.strip, extra)) or split_text or (extra and slack and len(widths) > 1):
            raise FormatError(
                f"This row has more cells ({len(cells)}) than "
                f"{f'the header ({width})' if extra else 'others'}. "
                f"Put double quotes around a cell that holds {delimiter!r}.",
                line,
            )
        if len(cells) < needed:
            raise FormatError(
                f"This row ends before the column {excerpt(header[needed - 1].strip())}. Keep a "
                f"{delimiter!r} for each blank cell, put double quotes around a cell with a line "
                "break, or remove the row.",
                line,
            )


def _padded(cells: list[str]) -> bool:
    """Whether a space follows a delimiter, as it does a comma in prose."""
    return any(cell.startswith(" ") and not cell.isspace() for cell in cells[1:])
