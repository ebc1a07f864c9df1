"""Answers in a table, where every value is text: lists, and numbers with a decimal comma."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from manyturn.core.errors import InputError
from manyturn.tasks.fields import as_list
from manyturn.tasks.formats import Located
from manyturn.tasks.names import TASK

_LIST_OF_TEXTS = re.compile(r"""\[\s*["']""")
_TAKE_LISTS = ("", "contains", "set", "f1")
_DECIMAL = re.compile(
    r"[-+−]?(\d+|[1-9]\d{0,2}([. '’\xa0\u202f]\d{3})+),\d+([eE][-+]?\d+| ?[%€])?", re.ASCII
)
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}([.,])\d{3}", re.ASCII)


def convert_answers(rows: Sequence[Located], path: Path) -> None:
    """Rewrite answers in place as JSON would give them, or refuse those with two readings."""
    numeric = []
    for row, key, scorer, has_choices in _answers(rows):
        if scorer in _TAKE_LISTS and _LIST_OF_TEXTS.match(row.record[key]):
            with contextlib.suppress(InputError):  # not a list after all
                row.record[key] = as_list(row.record[key], key)
        elif row.delimiter == ";" and (scorer == "number" or not (scorer or has_choices)):
            numeric.append((row, key, row.record[key]))
    # Semicolon files come from places that write three and a half as 3,5.
    if not any(_DECIMAL.fullmatch(value) for _, _, value in numeric):
        return
    for row, key, value in numeric:
        if grouped := _THOUSANDS.fullmatch(value):
            raise InputError(
                f"{path}, line {row.line}: In a file with semicolons, the answer {value} may be "
                f"a whole number or a decimal. Write {value.replace(grouped[1], '')} for the one, "
                f"or {value}0 for the other."
            )
        if _DECIMAL.fullmatch(value):
            row.record[key] = re.sub(r"[. '’\xa0\u202f](?=\d)", "", value).replace(",", ".")


def _answers(rows: Sequence[Located]) -> Iterator[tuple[Located, str, str, bool]]:
    """Each answer's row and column, the name of its scorer, and whether it has choices."""
    keys = sorted({key for row in rows for key in row.record})
    meanings = {key: meaning for key in keys if (meaning := TASK.meaning(key))}
    columns = {meaning: key for key, meaning in meanings.items()}

    def cell(row: Located, name: str, number: int | None = None) -> str:
        return str(row.record.get(columns.get((name, number), ""), ""))

    answers = {key: n for key, (name, n) in meanings.items() if name in ("answer", "decoy_answer")}
    for row in rows:
        has_choices = bool(cell(row, "choices") or cell(row, "choice", 1))
        for key, number in answers.items():
            if key in row.record:
                scorer = cell(row, "scorer", number) or cell(row, "scorer")
                yield row, key, scorer.partition(":")[0].strip().lower(), has_choices
