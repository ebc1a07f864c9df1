"""A table with one row a message, or one row an exchange, in any order."""

import contextlib
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain, islice, pairwise

from msgspec import Struct
from msgspec.structs import replace

from manyturn.core.errors import InputError
from manyturn.core.messages import Json, Message
from manyturn.models.http.wire import MALFORMED
from manyturn.runs.logs import conversation as common
from manyturn.runs.logs.conversation import Conversation, described
from manyturn.runs.logs.fields import Fields, as_name, as_number, plain_name, spelled, unpacked
from manyturn.runs.logs.messages import CONTENT, MAX_MESSAGES, ROLE, in_words, paired, read_message
from manyturn.runs.logs.readers import timed
from manyturn.runs.logs.readers.replies import PROMPT, REPLY
from manyturn.runs.logs.spool import Spool
from manyturn.tasks.formats.values import Item, excerpt

log = logging.getLogger("manyturn")

GROUP = common.CONVERSATION_ID + spelled("conversation session thread chat dialogue dialog ticket")
_CALL = spelled("call_id call recording_id recording file_id file file_name")
_ID, _TRIAL = spelled("id"), spelled("trial")
_TURN = spelled(
    "message_index message_number position seq sequence order turn turn_index turn_idx "
    "turn_number turn_id step index"
)
_TIME = spelled("timestamp created_at create_time sent_at created datetime time ts date")
_OF_THE_WHOLE = (common.MODEL, common.REWARD, common.TOOLS, common.TASK_ID, _TRIAL, common.SYSTEM)
_OF_A_MESSAGE = ROLE + CONTENT + _TURN + _TIME + spelled("name tool_calls tool_call_id weight")
_PARTS = re.compile(r'\[\s*\{\s*"type": ?"(text|image)')
_NO_GROUP = "This message names no conversation."
_NAMES_A_GROUP = re.compile(r"(?<!message)(?<!call)(?<!tool)id\Z")


def fits(fields: Fields) -> bool:
    return fields.lists(GROUP if _is_exchange(fields) else ROLE)


def _is_exchange(fields: Fields) -> bool:
    is_message = fields.lists(ROLE) and fields.lists(CONTENT)
    return not is_message and fields.lists(PROMPT) and fields.lists(REPLY)


def is_column(name: str) -> bool:
    return plain_name(name) in GROUP + _ID + ROLE + CONTENT + PROMPT + REPLY + timed.TIMES


class _Row(Struct):
    record: dict[str, Json]
    place: str
    name: str
    fault: str
    array: int


class Table:
    """Gathers the rows of one file."""

    def __init__(self, name: str) -> None:
        self._name, self._rows = name, Spool(_Row)
        self._warned, self._count, self._only_by_id = False, 0, True
        self.arrays: set[int] = set()
        """The JSON arrays that are one conversation each."""

    def add(self, fields: Fields, item: Item) -> None:
        """A row with a fault spoils its conversation, which would be wrong without it."""
        name, key = _group(fields, item)
        self._count += 1
        self._only_by_id &= bool(name) and not fields.lists(GROUP)
        if isinstance(key, int) and key:
            self.arrays.add(key)
        own = fields.key(GROUP)
        record = {column: cell for column, cell in fields.record.items() if column != own}
        self._rows.add(key, _Row(record, item.place(self._name), name, item.fault, item.array))

    def spoil(self, item: Item) -> None:
        """Note a fault among the messages of a JSON array."""
        self._rows.add(item.array, _Row({}, item.place(self._name), "", item.fault, item.array))

    def conversations(self, on_bad: Callable[[str], None]) -> Iterator[Conversation]:
        if self._only_by_id and self._count > 1 and not self._rows.keys_repeat():
            self._regroup_by_array()
        for group in self._rows.groups():
            rows = self._sorted(list(islice(group, MAX_MESSAGES + 1)))
            messages: list[Message] = []
            whole: dict[str, Json] = {"conversation_id": rows[0].name}
            try:
                for row in rows:
                    messages += _read_row(row, whole)
                fields = Fields(whole)
                if (system := fields.take(common.SYSTEM)) and messages[0].role != "system":
                    messages.insert(0, Message("system", str(system)))
                conversation = described(fields, paired(messages))
            except MALFORMED as error:
                on_bad(f"{row.place}: {in_words(error)}")
            else:
                yield replace(conversation, place=rows[0].place)

    def close(self) -> None:
        self._rows.close()

    def _regroup_by_array(self) -> None:
        """No two rows share their `id`, so it names the message, and not the conversation."""
        by_id, self._rows = self._rows, Spool(_Row)
        with contextlib.closing(by_id):
            for row in chain.from_iterable(by_id.groups()):
                if not row.array:
                    raise InputError(f"{row.place}: {_NO_GROUP} Add a column conversation_id.")
                self._rows.add(row.array, replace(row, name=""))

    def _sorted(self, rows: list[_Row]) -> list[_Row]:
        """By turn, then by time, where every row has one; ties stay as they lie."""
        fields = [Fields(row.record) for row in rows]
        turns = [as_number(each.get(_TURN)) for each in fields]
        times = [_moment(each.get(_TIME)) for each in fields]
        starts = [timed.start_of(each) for each in fields]
        columns = [column for column in (turns, starts, times) if None not in column]
        if not columns:
            if len(rows) > 1 and not self._warned and all(each.key(_TIME) for each in fields):
                self._warned = True
                log.warning(
                    f"{rows[0].place}: {excerpt(fields[0].get(_TIME))} is not a time such as "
                    "2025-01-31 14:05:00, so rows are taken in the order of the file."
                )
            return rows
        keys = [tuple(value or 0.0 for value in key) for key in zip(*columns, strict=True)]
        order = list(range(len(rows)))
        if keys[0] > keys[-1] and all(one >= other for one, other in pairwise(keys)):
            order.reverse()  # Newest first.
        return [rows[at] for at in sorted(order, key=keys.__getitem__)]


def _group(fields: Fields, item: Item) -> tuple[str, str | int]:
    """The name of a row's conversation, and a key that all its rows share."""
    if name := as_name(fields.get(GROUP)):
        return name, name
    if task := as_name(fields.get(common.TASK_ID)):
        return "", f"{task} {as_name(fields.get(_TRIAL))}"
    if fields.lists(GROUP):
        raise InputError("This row's conversation id is blank. Fill it in.")
    unknown = [key for key in fields.record if plain_name(key) not in _OF_A_MESSAGE]
    if timed.is_timed(fields):  # A recogniser adds columns, such as its confidence.
        if name := as_name(fields.get(_CALL)):
            return name, name
        unknown = [key for key in unknown if _NAMES_A_GROUP.search(plain_name(key))]
    if item.array and not any(_NAMES_A_GROUP.search(plain_name(key)) for key in unknown):
        return "", item.array
    if name := as_name(fields.get(_ID)):
        return name, name
    if unknown:
        raise InputError(
            f"{_NO_GROUP} If {excerpt(unknown[0])} or another column does, rename it to "
            "conversation_id."
        )
    return "", 0


def _read_row(row: _Row, whole: dict[str, Json]) -> Sequence[Message]:
    """A row's messages. What it says of the whole conversation goes into `whole`."""
    if row.fault:
        raise InputError(row.fault)
    fields = Fields(row.record)
    for names in _OF_THE_WHOLE:
        if (key := fields.key(names)) is not None:
            whole[key] = fields.record[key]
            if names is not common.REWARD:
                fields.take(names)
    if _is_exchange(fields):
        asked, reply = fields.take(PROMPT), fields.take(REPLY)
        answer = fields.rest() | {"role": "assistant", "content": reply}
        question = read_message({"role": "user", "content": asked})
        return question if reply is None else question + read_message(answer)
    record = fields.rest()
    if (key := fields.key(CONTENT)) is None:
        record |= {"content": ""} if fields.lists(CONTENT) or timed.is_timed(fields) else {}
    elif isinstance(record[key], str) and _PARTS.match(record[key]):
        record[key] = unpacked(record[key])
    return read_message(record)


def _moment(value: Json) -> float | None:
    if (number := as_number(value)) is not None or value is None:
        return number
    try:
        moment = datetime.fromisoformat(str(value).strip().replace("/", "-").removesuffix(" UTC"))
    except ValueError:
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
