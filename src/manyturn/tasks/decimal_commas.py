"""Answers in semicolon files, which come from places that write three and a half as 3,5."""

import re
from collections.abc import Sequence
from pathlib import Path

from manyturn.core.errors import InputError
from manyturn.core.specs import spec_name
from manyturn.tasks.formats import Located
from manyturn.tasks.names import TASK

_DECIMAL = re.compile(
    r"[-+−]?(\d+|[1-9]\d{0,2}([. '’\xa0\u202f]\d{3})+),\d+([eE][-+]?\d+| ?[%€])?", re.ASCII
)
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}([.,])\d{3}", re.ASCII)


def convert_decimal_commas(rows: Sequence[Located], path: Path) -> None:
    """Rewrite numeric answers with a point, in place, or refuse those that can be read two ways."""
    keys = {key for row in rows for key in row.record}
    columns = {meaning: key for key in sorted(keys) if (meaning := TASK.meaning(key))}
    answers = {
        key: meaning[1]
        for key in sorted(keys)
        if (meaning := TASK.meaning(key)) and meaning[0] in ("answer", "decoy_answer")
    }

    def cell(row: Located, name: str, number: int | None = None) -> str:
        return str(row.record.get(columns.get((name, number), ""), ""))

    def is_numeric(row: Located, number: int | None) -> bool:
        scorer = cell(row, "scorer", number) or cell(row, "scorer")
        has_choices = cell(row, "choices") or cell(row, "choice", 1)
        return spec_name(scorer[:100]) == "number" if scorer else not has_choices

    cells = [
        (row, key, row.record[key])
        for row in rows
        for key, number in answers.items()
        if key in row.record and is_numeric(row, number)
    ]
    if not any(_DECIMAL.fullmatch(value) for _, _, value in cells):
        return
    for row, key, value in cells:
        if grouped := _THOUSANDS.fullmatch(value):
            raise InputError(
                f"{path}, line {row.line}: In a file with semicolons, the answer {value} may be "
                f"a whole number or a decimal. Write {value.replace(grouped[1], '')} for the one, "
                f"or {value}0 for the other."
            )
        if _DECIMAL.fullmatch(value):
            row.record[key] = re.sub(r"[. '’\xa0\u202f](?=\d)", "", value).replace(",", ".")
