"""Delimited text as rows of cells.

The `csv` module either swallows an unclosed quote or, when strict, refuses padding after a quote.
"""

import re
from collections.abc import Iterator
from typing import TypeAlias

from manyturn.tasks.formats.values import FormatError, excerpt

Row: TypeAlias = tuple[int, list[str]]

_BLANK_LINES = re.compile(r"\s*\n")


def split_rows(text: str, delimiter: str, line: int = 1) -> Iterator[Row]:
    """Each row that is not blank, with its first line. Unquoted cells keep their padding."""
    stop = re.escape(delimiter)
    pad = rf"[^\S\n{stop}]*+"
    cell = re.compile(rf'(?:{pad}"([^"]*+(?:""[^"]*+)*+)"{pad}|([^{stop}\n]*+))({stop}|\n|\Z)')
    position = 0
    while position < len(text):
        end = text.find("\n", position) + 1 or len(text)
        if blank := _BLANK_LINES.match(text, position):
            line += blank[0].count("\n")
            position = blank.end()
            continue
        source = text[position:end]
        if '"' in source:
            cells = []
            for match in cell.finditer(text, position):
                quoted, bare, after = match.groups()
                if bare and bare.lstrip().startswith('"') and bare.count('"') % 2:
                    raise FormatError(
                        f"The quote that opens {excerpt(bare.strip())} is not closed at the end of "
                        'its cell. Close it, and write a quote inside a quoted cell as "".',
                        line + text.count("\n", position, match.start()),
                    )
                cells.append(bare if quoted is None else quoted.replace('""', '"').strip())
                if after != delimiter:
                    end = match.end()
                    break
        else:
            cells = source.removesuffix("\n").split(delimiter)
        if any(map(str.strip, cells)):
            yield line, cells
        line += text.count("\n", position, end)
        position = end
