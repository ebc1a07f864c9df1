"""The results of an episode's tools, kept among the run's replies."""

from collections.abc import Mapping
from functools import cached_property

import msgspec
from msgspec.structs import replace

from manyturn.core.calls import Reply
from manyturn.core.hashing import digest
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import Task
from manyturn.runs.store import Store


class StoreJournal:
    """Each episode acts on the world for itself, so arms share no results."""

    def __init__(self, store: Store, arm_id: str, task: Task, seed: int) -> None:
        self._store, self._arm_id, self._task, self._seed = store, arm_id, task, seed

    @cached_property
    def _episode(self) -> str:
        # Without what only grades it, so that mending an answer or a scorer repeats no call.
        turns = tuple(replace(turn, answer=None, scorer=None) for turn in self._task.turns)
        played = replace(self._task, answer=None, scorer=None, turns=turns)
        return digest(self._arm_id, played, self._seed)

    def find(self, key: str) -> Json:
        reply = self._store.find_reply(digest(self._episode, key))
        return None if reply is None else msgspec.json.decode(reply.message.text)

    def save(self, values: Mapping[str, Json]) -> None:
        texts = {key: msgspec.json.encode(value).decode() for key, value in values.items()}
        self._store.save_replies(
            {
                digest(self._episode, key): Reply(Message("tool", text))
                for key, text in texts.items()
            }
        )
