"""Our own export, which reads back whole."""

from collections.abc import Iterator

from manyturn.runs.export import episode_from
from manyturn.runs.logs.conversation import Conversation
from manyturn.runs.logs.fields import Fields


def fits(fields: Fields) -> bool:
    return {"version", "arm", "calls", "messages"} <= fields.record.keys()


def read(fields: Fields) -> Iterator[Conversation]:
    record = dict(fields.record)
    episode_from(record)
    yield Conversation((), exported=record)
