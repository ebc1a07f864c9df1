"""Which format a record is in. Its content decides, so one file may mix several."""

from collections.abc import Callable, Iterable, Iterator

from manyturn.core.errors import InputError, suggest
from manyturn.core.messages import Json
from manyturn.runs.logs.conversation import CONVERSATION_ID, Conversation
from manyturn.runs.logs.fields import Fields, as_number, plain_name, spelled
from manyturn.runs.logs.messages import CONTENT, ROLE
from manyturn.runs.logs.readers import (
    anthropic,
    chatgpt,
    episodes,
    lost_in_conversation,
    openai,
    otel,
    replies,
    sharegpt,
    table,
    tau_bench,
)
from manyturn.tasks.formats.values import Item, excerpt

FORMATS: dict[str, Callable[[Fields], bool]] = {
    "episodes": episodes.fits,
    "chatgpt": chatgpt.fits,
    "tau-bench": tau_bench.fits,
    "lost-in-conversation": lost_in_conversation.fits,
    "sharegpt": sharegpt.fits,
    "anthropic": anthropic.fits,
    "openai": openai.fits,
    "otel": otel.fits,
    "table": table.fits,
    "replies": replies.fits,
}
"""In the order in which they are tried."""

READERS: dict[str, Callable[[Fields], Iterable[Conversation]]] = {
    "episodes": episodes.read,
    "chatgpt": chatgpt.read,
    "tau-bench": tau_bench.read,
    "lost-in-conversation": lost_in_conversation.read,
    "sharegpt": sharegpt.read,
    "anthropic": anthropic.read,
    "openai": openai.read,
    "replies": replies.read,
}
"""Of the formats in which a record holds whole conversations."""

_TEXTS = frozenset(CONTENT + replies.REPLY)
_TOTALS = spelled("total totals grand_total subtotal sum average mean gesamt summe")


def check_format(name: str) -> str:
    if known := {plain_name(each): each for each in FORMATS}.get(plain_name(name)):
        return known
    raise InputError(f"There is no format called {name!r}. {suggest(name, FORMATS)}")


def detect(fields: Fields, given: str | None) -> str:
    """The format of a record, which must be the given one if there is one."""
    if given and (openai.fits if given in ("anthropic", "sharegpt") else FORMATS[given])(fields):
        return given
    found = _fitting(fields)
    if found and not given:
        return found
    if found:
        raise InputError(f"This is not in the format {given}, but in {found}. Leave out --format.")
    names = ", ".join(map(excerpt, list(fields.record)[:8])) or "no field"
    raise InputError(
        f"No known format has records with {names}. Give a list of `messages`; or rows of "
        "`conversation_id`, `role` and `content`; or of `prompt` and `response`."
    )


def is_total(item: Item) -> bool:
    """Whether this is a spreadsheet's row of sums: such a word, and then only figures."""
    if not (item.cells and item.value):
        return False
    label, *figures = [cell for cell in item.value.values() if cell.strip()] or [""]
    numbers = (as_number(cell.rstrip(" %")) for cell in figures)
    return bool(figures) and plain_name(label) in _TOTALS and None not in numbers


def records(item: Item) -> Iterator[Item]:
    """The record that an item is, or those that it only wraps."""
    value = item.value
    if item.cells:  # A blank cell is an absent field, though a message may be empty.
        filled = {
            name: cell if cell.strip() or plain_name(name) in _TEXTS else None
            for name, cell in value.items()
        }
        yield item._replace(value=filled)
    elif item.fault:
        yield item
    elif (inner := _wrapped(value) if isinstance(value, dict) else None) is not None:
        for index, each in enumerate(inner, 1):
            yield _as_record(item._replace(value=each, position=index))
    else:
        yield _as_record(item)


def _as_record(item: Item) -> Item:
    if isinstance(item.value, list):
        return item._replace(value={"messages": item.value})
    if isinstance(item.value, dict):
        return item
    found = "null" if item.value is None else excerpt(item.value)
    return item._replace(fault=f"Found {found} where a record should be. Remove it.")


def _fitting(fields: Fields) -> str | None:
    return next((name for name, fits in FORMATS.items() if fits(fields)), None)


def _wrapped(value: dict[str, Json]) -> list[Json] | None:
    """The records in {"data": [...]} and its like, or the conversations in an object by id."""
    if listed := openai.listed(Fields(value)):
        if not isinstance(listed[0], dict):
            return listed if isinstance(listed[0], list) else None
        first = Fields(listed[0])
        if not first.lists(ROLE) or openai.fits(first):
            return listed if _fitting(first) else None
        if first.key(CONVERSATION_ID):
            names = {str(Fields(each).get(CONVERSATION_ID)) for each in listed}
            return listed if len(names) > 1 else None
        return None
    if _fitting(openai.opened(value)):
        return None
    if value.keys() & {"segments", "utterances"}:  # A recogniser lists each word again.
        value = {key: each for key, each in value.items() if key not in ("words", "word_segments")}
    lists = {
        key: each
        for key, each in value.items()
        if isinstance(each, list) and each and isinstance(each[0], dict | list)
    }
    firsts = [Fields(each[0]) for each in lists.values() if isinstance(each[0], dict)]
    if firsts and all(each.lists(ROLE) and not each.lists(table.GROUP) for each in firsts):
        if len(lists) == 1 and len(value) > 1:  # Messages under a name of the log's own.
            return [{"messages" if key in lists else key: each for key, each in value.items()}]
        if len(lists) == len(value) and not lists.keys() & {"chosen", "rejected"}:
            return [{"id": key, "messages": each} for key, each in lists.items()]
    return next(iter(lists.values())) if len(lists) == 1 else None
