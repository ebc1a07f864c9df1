"""Keeping the traffic as episodes, in a thread, so that a stuck disk holds up no client."""

import contextlib
import math
import queue
import random
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from manyturn.core.calls import Reply
from manyturn.core.episodes import Arm, Turn
from manyturn.core.errors import InputError, describe
from manyturn.core.hashing import digest
from manyturn.core.media import attached
from manyturn.core.messages import Json, Message, split_reasoning
from manyturn.runs.conversations import LIVE, Conversations, open_conversations
from manyturn.runs.redaction import Redactor
from manyturn.serve.metrics import Metrics

MAX_WAITING_BYTES = 64 * 2**20

_DAY_S = 86_400
_MAX_SWEEP_GAP_S = 3600.0
_OVERHEAD_BYTES = 2000
_BACKLOG = 256
_PAUSE_S = 0.002


@dataclass(frozen=True, slots=True)
class Recording:
    """Where traffic is kept, how much of it, and for how long."""

    path: Path
    sample: float = 1.0
    days: float | None = None
    redactor: Redactor | None = None

    def __post_init__(self) -> None:
        if not 0 < self.sample <= 1:
            raise InputError(
                f"--record-sample cannot be {self.sample:g}. Give a share above 0 and up to 1."
            )
        if self.days is not None and not 0 < self.days < math.inf:
            raise InputError(f"--record-days cannot be {self.days:g}. Give a number above 0.")


class _Exchange(NamedTuple):
    messages: Sequence[Message]
    reply: Reply
    size: int


@contextlib.contextmanager
def open_recorder(
    recording: Recording, model: str, context: str, metrics: Metrics
) -> Iterator["Recorder"]:
    """Record while the block runs. All that was added is saved before it ends."""
    names = model.strip(), LIVE, context.strip()
    with open_conversations(recording.path, Arm(digest(names)[:16], *names)) as conversations:
        recorder = Recorder(recording, conversations, metrics)
        try:
            yield recorder
        finally:
            recorder.stop()


class Recorder:
    def __init__(
        self, recording: Recording, conversations: Conversations, metrics: Metrics
    ) -> None:
        self._recording, self._conversations, self._metrics = recording, conversations, metrics
        self._waiting: queue.SimpleQueue[_Exchange | None] = queue.SimpleQueue()
        self._added_bytes = self._done_bytes = 0  # Each has one writer, so needs no lock.
        self._random, self._moved_on = random.Random(), threading.Event()
        self._thread = threading.Thread(target=self._work, name="manyturn-recorder", daemon=True)
        self._thread.start()

    def add(self, messages: Sequence[Message], reply: Reply, request_bytes: int) -> None:
        """Queue a finished exchange, or drop it if the disk has fallen too far behind."""
        if self._added_bytes - self._done_bytes > MAX_WAITING_BYTES:
            self._metrics.recorded["dropped"] += 1
            self._metrics.warn("behind", "The recording cannot keep up, and is leaving turns out.")
            return
        size = request_bytes + len(reply.message.text) + _OVERHEAD_BYTES
        self._added_bytes += size
        self._waiting.put(_Exchange(messages, reply, size))
        self._give_way()

    def _give_way(self) -> None:
        """A busy loop starves the thread, which must win the interpreter back after each query."""
        for _ in range(2):  # Two turns out for one in, so that it catches up.
            # A thread that is stuck on the disk is not waited for again until it has moved on.
            if self._waiting.qsize() > _BACKLOG and self._moved_on.is_set():
                self._moved_on.clear()
                self._moved_on.wait(_PAUSE_S)

    def stop(self) -> None:
        self._waiting.put(None)
        self._thread.join()

    def _work(self) -> None:
        days, next_sweep = self._recording.days, 0.0
        while True:
            if days and time.monotonic() >= next_sweep:
                self._sweep(days * _DAY_S)
                next_sweep = time.monotonic() + min(max(0.1, days * _DAY_S / 10), _MAX_SWEEP_GAP_S)
            wait_s = max(0.0, next_sweep - time.monotonic()) if days else None
            try:
                exchange = self._waiting.get(timeout=wait_s)
            except queue.Empty:
                continue
            if exchange is None:
                return
            try:
                result = "saved" if self._save(exchange.messages, exchange.reply) else "unsampled"
            except Exception as error:  # Serving matters more than recording.
                result = "failed"
                self._metrics.warn("record", f"A turn was not recorded: {describe(error)}")
            self._metrics.recorded[result] += 1
            self._done_bytes += exchange.size
            self._moved_on.set()

    def _sweep(self, age_s: float) -> None:
        try:
            self._conversations.forget_before(time.time() - age_s)
        except Exception as error:
            self._metrics.warn("sweep", f"Old conversations are not yet erased: {describe(error)}")

    def _save(self, messages: Sequence[Message], reply: Reply) -> bool:
        transcript, calls = (*messages, reply.message), reply.calls
        if redactor := self._recording.redactor:
            transcript = tuple(map(redactor.message, transcript))
        keys = list(accumulate(map(_gist, transcript), digest, initial=self._conversations.arm.id))
        tips = [
            key for key, said in zip(keys[1:], messages, strict=False) if said.role == "assistant"
        ]
        conversation = self._conversations.find(tips[::-1])
        if not (
            conversation.kept if conversation else self._random.random() < self._recording.sample
        ):
            self._conversations.pass_over(conversation, keys[-1])
            return False
        if redactor:
            calls = tuple(map(redactor.call, calls))
        turn = Turn(len(messages), truncated=reply.truncated, calls=calls)
        self._conversations.extend(conversation, keys[-1], transcript, turn)
        return True


def _gist(message: Message) -> Json:
    """What is left of a message however a client sends it back."""
    if message.role == "assistant":
        message = split_reasoning(message)
    media = [
        {key: value for key, value in part.items() if key != "cache_control"}
        for part in attached(message)
    ]
    calls = [(call.id, call.name) for call in message.tool_calls]
    return message.role, message.text.strip(), media, calls, message.tool_call_id
