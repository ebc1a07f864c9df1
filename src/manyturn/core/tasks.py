"""A task: one request, in the forms that protocols need, with what counts as right."""

from msgspec import Struct

from manyturn.core.media import Part
from manyturn.core.messages import Json


class ScriptTurn(Struct, frozen=True, omit_defaults=True):
    """One user message of a written conversation, checked if it has an answer or a scorer."""

    user: str
    answer: Json = None
    scorer: str | None = None
    choices: tuple[str, ...] = ()
    assistant: str | None = None
    """A written reply. If the turn is checked, the model is asked all the same."""
    metric: str | None = None
    """A name under which the report also gives this check's score."""
    meta: dict[str, Json] = {}
    """For this turn's scorer, over the task's own."""
    attachments: tuple[Part, ...] = ()
    """The images and recordings that go with the message."""

    @property
    def checked(self) -> bool:
        """Internal: whether the reply to this message is scored."""
        return self.answer is not None or self.scorer is not None

    @property
    def fixed(self) -> bool:
        """Internal: whether this is history as written, which the model is not asked for."""
        return self.assistant is not None and not self.checked


class Decoy(Struct, frozen=True, omit_defaults=True):
    """Something that the user says and later takes back."""

    text: str
    answer: Json
    """The answer that would be right if the decoy still held."""
    replaces: int | None = None
    """The shard, from 1, that it stands in for. Without one it is an extra requirement."""
    undo: str | None = None
    """The words that take it back; by default they are made from `text` and the shard."""
    attachments: tuple[Part, ...] = ()
    """Sent with `text`, in place of the shard's own, which then come with the correction."""


class Task(Struct, frozen=True, omit_defaults=True):
    """One request, as a whole `prompt` and as `shards`; or a written conversation of `turns`."""

    id: str
    prompt: str = ""
    shards: tuple[str, ...] = ()
    answer: Json = None
    scorer: str | None = None
    """A scorer's spec. `None` means `number` for a numeric answer and `contains` for others."""
    system: str | None = None
    choices: tuple[str, ...] = ()
    """The candidate answers. A reply that also names a wrong one does not pass."""
    turns: tuple[ScriptTurn, ...] = ()
    decoys: tuple[Decoy, ...] = ()
    cluster: str | None = None
    """Tasks of one cluster count as one unit in intervals."""
    meta: dict[str, Json] = {}
    protocol: str | None = None
    """The spec of the environment that plays it, unless the caller names another."""
    tools: str | None = None
    """The spec of the tools that come with it."""
    temperature: float | None = None
    """Its benchmark's, which holds unless the caller gives one."""
    attachments: tuple[tuple[Part, ...], ...] = ()
    """The images and recordings of each shard in turn, or nothing if no shard has any."""

    def checks(self) -> tuple["Task", ...]:
        """Internal: what gets scored, the task itself or one task for each checked turn."""
        if not self.turns:
            return (self,)
        return tuple(
            Task(
                self.id,
                prompt=turn.user,
                answer=turn.answer,
                scorer=turn.scorer or self.scorer,
                system=self.system,
                choices=turn.choices,
                meta=self.meta | turn.meta,
            )
            for turn in self.turns
            if turn.checked
        )
