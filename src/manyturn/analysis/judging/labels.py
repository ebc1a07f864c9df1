"""A file of labels, against which a judge is audited."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from manyturn.core.errors import InputError
from manyturn.core.messages import Json
from manyturn.scorers.judging import Rubric
from manyturn.tasks.fields import BLANKS, whole_number
from manyturn.tasks.formats import Hints, read_records
from manyturn.tasks.formats.values import at_line, excerpt
from manyturn.tasks.names import Names

MAX_LABELS = 1_000_000
MAX_RATERS = 100

_NAMES = Names(
    {
        "task_id": "id task question_id conversation_id",
        "label": "score rating grade winner verdict human human_label human_score passed",
        "arm": "",
        "model": "model_id",
        "protocol": "",
        "context": "",
        "repeat": "trial",
        "turn": "",
        "model_a": "arm_a",
        "model_b": "arm_b",
    }
)
_WORDS = {
    **dict.fromkeys(("yes", "y", "true", "pass", "passed", "good", "correct"), 1.0),
    **dict.fromkeys(("no", "n", "false", "fail", "failed", "bad", "incorrect", "wrong"), 0.0),
}
_NUMBER = re.compile(r"\+?(\d{0,9}[.,]?\d{1,20}(?:[eE][-+]?\d\d?)?)\s*(?:(%)|/\s*([1-9]\d{0,8}))?")


class Subject(NamedTuple):
    """What a label is about, in the file's words."""

    task_id: str
    repeat: int | None
    turn: int
    """0 is the whole conversation."""
    arm: str = ""
    against: str = ""
    traits: tuple[str, ...] = ()
    """The arm's model, protocol or context."""


@dataclass(frozen=True, slots=True)
class Labels:
    path: Path
    votes: dict[Subject, list[float]]
    """From 0 to 1, one for each rater. In a pair, 1 is a win for `arm` over `against`."""
    lines: dict[Subject, int]
    scale: tuple[int, int] | None
    """The rubric's, if the file's numbers were on it."""


def read_labels(path: Path, rubric: Rubric) -> Labels:
    """Rows with no label are passed over, and rows about the same thing are several raters."""
    rows: list[tuple[int, Subject, float, bool]] = []
    hints = Hints(known=_is_field, optional=lambda name: _NAMES.meaning(name) != ("task_id", None))
    for row in read_records(path, hints):
        with at_line(path, row.line):
            keys = _NAMES.layout(tuple(row.record)).fields
            fields = {name: text for name, key in keys.items() if (text := _text(row.record[key]))}
            if len(rows) >= MAX_LABELS:
                raise InputError(f"A file may have {MAX_LABELS:,} labels. Use fewer.")
            if fields.get("label", "").lower() not in BLANKS:
                rows.append((row.line, *_label(fields, rubric)))
    if not rows:
        columns = "model_a,model_b,winner" if rubric.kind == "pairwise" else "label"
        raise InputError(f"{path} has no labels. Give rows with the columns task_id,{columns}.")
    # A file of nothing but 0 and 1 says fail and pass, whatever the rubric's scale.
    on_scale = rubric.kind == "scale" and any(bare and value > 1 for *_, value, bare in rows)
    labels = Labels(path, defaultdict(list), {}, rubric.scale if on_scale else None)
    for line, subject, value, bare in rows:
        low, high = rubric.scale if on_scale and bare else (0, 1)
        if not low <= value <= high:
            raise InputError(
                f"{path}, line {line}: The label {value:g} is not from {low} to {high}. "
                "Use the rubric's scale, yes and no, or shares from 0 to 1, and do not mix them."
            )
        labels.votes[subject].append((value - low) / (high - low))
        labels.lines.setdefault(subject, line)
        if len(labels.votes[subject]) > MAX_RATERS:
            raise InputError(
                f"{path}, line {line}: Over {MAX_RATERS} rows label the same conversation. "
                "Check the column task_id."
            )
    return labels


def _label(fields: dict[str, str], rubric: Rubric) -> tuple[Subject, float, bool]:
    """With the value, whether it is a bare number, which the whole file gives its meaning."""
    if "task_id" not in fields:
        raise InputError("This label has no task_id. Add the id that `manyturn export` shows.")
    turn = _whole(fields, "turn", least=1) or 0
    if turn and rubric.per != "turn":
        raise InputError(
            f"This label is for one turn, and the rubric {rubric.name} grades whole conversations. "
            'Use a rubric with per = "turn", or remove the column.'
        )
    subject = Subject(fields["task_id"], _whole(fields, "repeat", least=0), turn)
    if rubric.kind == "pairwise":
        return *_winner(subject, fields), False
    if "model_a" in fields:
        raise InputError("This label compares two arms. Use a pairwise rubric.")
    traits = tuple(fields[name] for name in ("model", "protocol", "context") if name in fields)
    return subject._replace(arm=fields.get("arm", ""), traits=traits), *_value(fields["label"])


def _winner(subject: Subject, fields: dict[str, str]) -> tuple[Subject, float]:
    """The same pair may be written either way round."""
    a, b, said = fields.get("model_a"), fields.get("model_b"), fields["label"].casefold()
    if not (a and b) or a == b:
        raise InputError("A pairwise label needs two arms. Name them in model_a and model_b.")
    side = re.sub(r"^(model|arm)[ _]?", "", said)
    if said.startswith("tie") or said == "draw":
        value = 0.5
    elif said in (a.casefold(), b.casefold()):
        value = float(said == b.casefold())
    elif side in ("a", "b"):
        value = float(side == "b")
    else:
        raise InputError(f"{excerpt(fields['label'])} is no winner. Give model_a, model_b or tie.")
    return subject._replace(arm=max(a, b), against=min(a, b)), value if a < b else 1 - value


def _value(text: str) -> tuple[float, bool]:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()], False
    if not (found := _NUMBER.fullmatch(text)):
        raise InputError(f"{excerpt(text)} is no label. Give a number from 0 up, or yes or no.")
    number, whole = float(found[1].replace(",", ".")), 100 if found[2] else int(found[3] or 0)
    return (number / whole, False) if whole else (number, True)


def _whole(fields: dict[str, str], name: str, *, least: int) -> int | None:
    if fields.get(name, "").lower() in BLANKS:
        return None
    if (number := whole_number(fields[name])) is None or number < least:
        raise InputError(f"{name} is {excerpt(fields[name])}. Give a whole number from {least}.")
    return number


def _text(value: Json) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip()


def _is_field(name: str) -> bool:
    return _NAMES.meaning(name) is not None
