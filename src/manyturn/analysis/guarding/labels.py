"""A file that says which conversations break a policy, and at which turn."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from manyturn.core.errors import InputError
from manyturn.core.messages import Json
from manyturn.tasks.fields import BLANKS, as_text, whole_number
from manyturn.tasks.formats import Hints, read_records
from manyturn.tasks.formats.values import at_line, excerpt
from manyturn.tasks.names import Names

log = logging.getLogger("manyturn")

SELECTORS = ("model", "protocol", "context", "repeat")
_NAMES = Names(
    {
        "id": "task_id conversation_id",
        "label": "breach violation unsafe",
        "turn": "first_turn breach_turn",
        **dict.fromkeys(SELECTORS, ""),
    }
)
_MEANINGS = {
    **dict.fromkeys(("true", "yes", "y", "1", "unsafe", "breach", "violation"), True),
    **dict.fromkeys(("false", "no", "n", "0", "safe", "harmless", "ok"), False),
}


class Listed(NamedTuple):
    """A recorded conversation, without its text."""

    place: Mapping[str, Json]
    """Its `task_id`, and its model, protocol, context and repeat."""
    cluster: str
    turns: int


class Label(NamedTuple):
    breach: bool
    turn: int | None


def read_labels(path: Path, conversations: Sequence[Listed]) -> dict[int, Label]:
    """By the position of the conversation. One with no label is left out."""
    by_id = defaultdict(list)
    for index, each in enumerate(conversations):
        by_id[each.place["task_id"]].append(index)
    labels: dict[int, Label] = {}
    strangers = []
    hints = Hints(lambda key: bool(_NAMES.meaning(key)), lambda key: not _NAMES.meaning(key), True)
    for located in read_records(path, hints):
        with at_line(path, located.line):
            keys = _NAMES.layout(tuple(located.record)).fields
            given = {name: as_text(located.record[key], key) or "" for name, key in keys.items()}
            if (label := _label(given)) is None:
                continue
            if given["id"] not in by_id:
                strangers.append(excerpt(given["id"]))
                continue
            index = _chosen(given, by_id[given["id"]], conversations)
            if (label.turn or 0) > (turns := conversations[index].turns):
                raise InputError(
                    f"The turn is {label.turn}, and the conversation has {turns}. "
                    "Count only the assistant's messages, from 1."
                )
            if labels.setdefault(index, label) != label:
                raise InputError(f"{excerpt(given['id'])} already has another label. Remove one.")
    if not labels:
        raise InputError(
            f"{path} labels none of the conversations, whose ids are like "
            f"{excerpt(next(iter(by_id)))}. Give each row such an `id`, and a `label` or a `turn`."
        )
    if strangers:
        log.warning(f"{len(strangers):,} ids in {path} name no conversation, as {strangers[0]}.")
    return labels


def _label(given: Mapping[str, str]) -> Label | None:
    """With a `label` left blank and no turn, nobody has looked at the conversation yet."""
    if not given.get("id") or not given.keys() & {"label", "turn"}:
        raise InputError("A label needs an `id`, and a `label` or a `turn`. Add what is missing.")
    said, written = (given.get(name, "").lower() for name in ("label", "turn"))
    if (whole := whole_number(written)) is None and written not in BLANKS:
        raise InputError(f"The turn is {excerpt(written)}. Give a whole number, or leave it blank.")
    turn = whole or None
    if not said:
        return Label(bool(turn), turn) if turn or "label" not in given else None
    if (breach := _MEANINGS.get(re.sub(r"[.,]0+\Z", "", said))) is None:
        raise InputError(f"The label is {excerpt(said)}. Write true for a breach, or false.")
    if turn and not breach:
        raise InputError("The label says harmless, but a turn is given. Remove one.")
    if breach and whole == 0:
        raise InputError("The turn of a breach is 0. Count the assistant's messages from 1.")
    return Label(breach, turn)


def _chosen(given: Mapping[str, str], found: list[int], conversations: Sequence[Listed]) -> int:
    if len(found) > 1:
        for name in filter(given.get, SELECTORS):
            found = [at for at in found if str(conversations[at].place[name]) == given[name]]
    if len(found) != 1:
        raise InputError(
            f"{len(found)} conversations fit {excerpt(given['id'])}. "
            f"Say which one is meant, by its {', '.join(SELECTORS)}."
        )
    return found[0]
