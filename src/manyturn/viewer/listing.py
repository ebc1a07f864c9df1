"""A short row for every episode of a run, which the page filters and sorts by itself."""

import re
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from manyturn.analysis.blaming.findings import BLAME, KINDS
from manyturn.analysis.phrases import arm_labels
from manyturn.core.episodes import SUCCESS, Arm
from manyturn.core.errors import InputError
from manyturn.core.messages import Json
from manyturn.runs import database
from manyturn.runs.findings import findings_in
from manyturn.runs.packing import decode
from manyturn.runs.store import Slot
from manyturn.runs.summary import Summary
from manyturn.runs.verdicts import Judged

_KEY = re.compile(r"(\d{1,15})\.(\d{1,15})\.(\d{1,15})(?::(.+))?", re.DOTALL)
_ROWS = """
SELECT task, arm, repeat, branch, tasks.id, status, summary
FROM episodes CROSS JOIN tasks ON tasks.number = task CROSS JOIN arms ON arms.number = arm
WHERE tasks.current AND arms.current AND status != 'pending' ORDER BY 1, 2, 3, 4
"""


class Row(NamedTuple):
    """`page/data.js` reads the fields in this order."""

    key: str
    task: str
    arm: int
    """An index of `Listing.arms`."""
    repeat: int
    outcome: str
    score: float | None
    turns: int
    tokens: int | None
    ending: str
    kind: str | None
    blamed_turn: int | None


class Listing(Struct):
    arms: list[dict[str, Json]]
    kinds: dict[str, str]
    rows: list[Row]


class _Blamed(Struct):
    kind: str
    turn: int | None = None


def key_of(slot: Slot) -> str:
    """How links name an episode."""
    return f"{slot.task}.{slot.arm}.{slot.repeat}{f':{slot.branch}' if slot.branch else ''}"


def slot_of(key: str) -> Slot:
    if not (found := _KEY.fullmatch(key)):
        raise InputError(f"{key[:80]!r} names no episode. Choose one from the list of episodes.")
    return Slot(int(found[1]), int(found[2]), int(found[3]), found[4] or "")


def read_listing(path: Path) -> Listing:
    """Every episode that ran, forks too, task by task."""
    with database.reading(path) as sql:
        sql.execute("BEGIN")
        stored = sql.execute("SELECT number, body FROM arms WHERE current ORDER BY number")
        arms = {number: decode(body, Arm) for number, body in stored}
        places = {number: index for index, number in enumerate(arms)}
        judged, blamed, rows = Judged(sql), dict(findings_in(sql, BLAME, _Blamed)), []
        for task, arm, repeat, branch, task_id, status, body in sql.execute(_ROWS):
            slot = Slot(task, arm, repeat, branch)
            each, blame = judged.summary(slot, decode(body, Summary)), blamed.get(slot)
            spent = each.prompt_tokens and each.prompt_tokens + (each.completion_tokens or 0)
            rows.append(
                Row(
                    *(key_of(slot), task_id, places[arm], repeat),
                    status if each.score is None else _outcome(each.score),
                    *(each.score, len(each.latencies_s), spent or None, each.reason[:200]),
                    *((blame.kind, blame.turn) if blame else (None, None)),
                )
            )
    labels = arm_labels(list(arms.values()))
    return Listing(
        [
            {"id": arm.id, "label": label, "model": arm.model}
            for arm, label in zip(arms.values(), labels, strict=True)
        ],
        {name: kind.title for name, kind in KINDS.items()},
        rows,
    )


def _outcome(score: float) -> str:
    return "passed" if score >= SUCCESS else "failed"
