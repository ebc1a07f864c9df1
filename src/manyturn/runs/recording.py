"""A model whose replies are saved as they return, and never paid for twice."""

import asyncio
from collections.abc import Mapping, Sequence

from manyturn.core.calls import Options, Reply
from manyturn.core.errors import FatalError, ModelError
from manyturn.core.hashing import digest
from manyturn.core.interfaces import Model
from manyturn.core.messages import Message
from manyturn.runs.budget import Budget
from manyturn.runs.packing import history_digests
from manyturn.runs.store import Store


class Recorder:
    """What the recorded models of one run share."""

    def __init__(self, store: Store, budget: Budget) -> None:
        self.store = store
        self._budget = budget
        self._in_flight: dict[str, asyncio.Event | None] = {}
        """The event is made by the first episode that has to wait."""
        self._unsaved: dict[str, Reply] = {}
        self._cannot_save = ""

    def wrap(self, model: Model, version: str, arm_id: str) -> Model:
        """Record a model. `version` is a hash of all that decides its replies."""
        if getattr(model, "keeps_session", False):
            # A session must hear every turn itself, so arms cannot share its calls.
            return _RecordedSession(self, model, digest(version, arm_id))
        return _Recorded(self, model, version)

    async def find(self, key: str) -> Reply | None:
        return self.store.find_reply(key)

    async def save(self, replies: Mapping[str, Reply]) -> None:
        self.store.save_replies(replies)

    async def stored(self, key: str) -> Reply | None:
        """The reply under this key, waiting for it if another episode has just asked."""
        while key in self._in_flight:
            settled = self._in_flight[key] = self._in_flight[key] or asyncio.Event()
            await settled.wait()
        return self.store.find_reply(key)

    async def fresh(
        self, key: str, model: Model, messages: Sequence[Message], options: Options
    ) -> Reply:
        """Ask the model, and save its reply."""
        self._budget.check()
        if self._cannot_save:  # Work that waits for its siblings would go on paying for nothing.
            raise FatalError(self._cannot_save)
        self._in_flight[key] = None
        try:
            reply = await reply_with_calls(model, messages, options)
            self._budget.charge(reply.calls)
            try:
                if getattr(model, "answers_in_bursts", False):
                    await self._save_with_others(key, reply)
                else:
                    self.store.save_replies({key: reply})
            except FatalError as error:
                self._cannot_save = str(error)
                raise
            return reply
        finally:
            if settled := self._in_flight.pop(key):
                settled.set()

    async def _save_with_others(self, key: str, reply: Reply) -> None:
        """Replies that one pass of the event loop finds share a commit, and none goes on before."""
        self._unsaved[key] = reply
        try:
            await asyncio.sleep(0)
        finally:  # A reply is paid for, so it is saved even if the run has just been cancelled.
            if key in self._unsaved:
                try:
                    self.store.save_replies(self._unsaved)
                    self._unsaved.clear()
                except Exception:  # Each then tries alone, so that only the one at fault fails.
                    self.store.save_replies({key: self._unsaved.pop(key)})


async def reply_with_calls(model: Model, messages: Sequence[Message], options: Options) -> Reply:
    """A model of the user's may report no call, and then counts as having made one."""
    reply = await model.reply(messages, options)
    if reply.calls:
        return reply
    return Reply.of_call(messages, options, reply.message, trace=reply.trace)


class _Recorded:
    def __init__(self, recorder: Recorder, model: Model, version: str) -> None:
        self.recorder = recorder
        self.model = model
        self.version = version
        self.weighs_choices = getattr(model, "weighs_choices", False)

    def key(self, messages: Sequence[Message], options: Options) -> str:
        history = history_digests(messages)[-1]
        return digest(self.version, history, options.request(), options.purpose)

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        key = self.key(messages, options)
        stored = await self.recorder.stored(key)
        return stored or await self.recorder.fresh(key, self.model, messages, options)


class _RecordedSession(_Recorded):
    """An episode of an app that keeps a session is either all stored or all live."""

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        assert options.session is not None
        key = self.key(messages, options)
        live = options.session.get(self, getattr(self.model, "replayable", False) or None)
        if not live and (stored := await self.recorder.stored(key)):
            options.session[self] = False
            return stored
        if live is False:
            raise ModelError(
                "This conversation stopped midway, and the app's session is gone. Starting it "
                "again would repeat whatever the app did; if that is harmless, add "
                ",replayable=true to the model's spec."
            )
        options.session[self] = True
        return await self.recorder.fresh(key, self.model, messages, options)
