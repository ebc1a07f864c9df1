"""The results of an episode's tools, kept among the run's replies."""

from collections.abc import Mapping
from functools import cached_property

import msgspec
from msgspec.structs import replace

from manyturn.core.calls import Reply
from manyturn.core.hashing import digest
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import Task
from manyturn.runs.recording import Recorder


class StoreJournal:
    """Each episode acts on the world for itself, so arms share no results."""

    def __init__(self, recorder: Recorder, arm_id: str, task: Task, seed: int) -> None:
        self._recorder, self._arm_id, self._task, self._seed = recorder, arm_id, task, seed

    @cached_property
    def _episode(self) -> str:
        # Without what only grades it, so that mending an answer or a scorer repeats no call.
        turns = tuple(replace(turn, answer=None, scorer=None) for turn in self._task.turns)
        played = replace(self._task, answer=None, scorer=None, turns=turns)
        return digest(self._arm_id, played, self._seed)

    async def find(self, key: str) -> Json:
        reply = await self._recorder.find(digest(self._episode, key))
        return None if reply is None else msgspec.json.decode(reply.message.text)

    async def save(self, values: Mapping[str, Json]) -> None:
        texts = {key: msgspec.json.encode(value).decode() for key, value in values.items()}
        await self._recorder.save(
            {
                digest(self._episode, key): Reply(Message("tool", text))
                for key, text in texts.items()
            }
        )
