"""Roles for speakers whom a log calls by their names."""

import unicodedata
from collections.abc import Sequence

from manyturn.core.errors import InputError, suggest
from manyturn.core.messages import Json
from manyturn.runs.logs.fields import Fields, as_name
from manyturn.runs.logs.messages import CONTENT, ROLE, is_role
from manyturn.runs.logs.readers.timed import is_timed

_MAX_NAMES = 1000  # Of those that are kept to suggest.


class Speakers:
    """The named ones are the assistant, and any other who is not called by a role is the user."""

    def __init__(self, assistants: Sequence[str]) -> None:
        self._assistants = {_folded(name): name for name in assistants}
        self._unheard, self._others = dict(self._assistants), set[str]()

    def with_roles(self, record: dict[str, Json]) -> dict[str, Json]:
        """A message, or a record that lists messages. Each keeps its name, as `speaker`."""
        if not self._assistants:
            return record
        return {
            key: list(map(self._message, value)) if isinstance(value, list) else value
            for key, value in self._message(record).items()
        }

    def check(self) -> None:
        """A misspelt name would make the assistant a user."""
        for name in self._unheard.values():
            raise InputError(f"No speaker is called {name!r}. {suggest(name, self._others)}")

    def _message(self, message: Json) -> Json:
        if not isinstance(message, dict):
            return message
        fields = Fields(message)
        written = fields.take(ROLE)
        if not (isinstance(written, str | int) and (fields.lists(CONTENT) or is_timed(fields))):
            return message
        name = as_name(written)
        if is_assistant := _folded(name) in self._assistants:
            self._unheard.pop(_folded(name), None)
        elif len(self._others) < _MAX_NAMES:
            self._others.add(name)
        if not is_assistant and (is_role(name) or not name):
            return message
        rest = {key: value for key, value in message.items() if key != fields.key(ROLE)}
        return {"speaker": name} | rest | {"role": "assistant" if is_assistant else "user"}


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
