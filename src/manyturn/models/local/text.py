"""A reply's text as it grows: whole characters, stop strings, calls and streamed deltas."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from manyturn.core.messages import Json, Message, split_reasoning
from manyturn.models.calling.markup import certain_words, without_partial
from manyturn.models.calling.replies import CallReader, call_deltas

THINK_TAGS = ("<think>", "</think>")


class ReplyText:
    """Turns sampled ids into text. `opening` is text that the prompt already holds."""

    def __init__(
        self,
        decode: Callable[[Sequence[int]], str],
        stop: Sequence[str] = (),
        opening: str = "",
        context: Sequence[int] = (),
        calls: CallReader | None = None,
    ) -> None:
        self.stopped = False
        self._decode, self._opening, self._calls = decode, opening, calls
        self._stop = [text for text in stop if text]
        self._text = ""
        # A token's text can depend on the one before, so each is decoded after those last read.
        self._read, self._unread = list(context), list[int]()
        self._sent = {"reasoning": "", "content": ""}

    def add(self, token: int) -> None:
        """Take one more token. Part of a character waits for the rest."""
        self._unread.append(token)
        fresh = self._fresh()
        whole = fresh.rstrip("\ufffd")
        text, seen = self._text + whole, len(self._text)
        found = [text.find(stop, max(0, seen - len(stop))) for stop in self._stop]
        if ends := [index for index in found if index >= 0]:
            self._text, self._unread, self.stopped = text[: min(ends)], [], True
        elif fresh and fresh == whole:
            self._text, self._read, self._unread = text, self._unread, []

    def message(self) -> Message:
        """The reply, if it ended here."""
        message = self._split(self._text + self._fresh())
        return self._calls.read(message) if self._calls else message

    def delta(self, *, last: bool) -> dict[str, Json]:
        """What has become certain since the previous delta."""
        if last:
            message = self.message()
        else:
            certain = without_partial(self._text, (*self._stop, *THINK_TAGS))
            message = self._split(certain)
            words = certain_words(message.text) if self._calls else message.text
            # White space may yet prove to precede a think block.
            message = replace(message, content=words if words.strip() else "")
        delta: dict[str, Json] = {"tool_calls": call_deltas(message)} if message.tool_calls else {}
        for key, text in (("reasoning", message.reasoning or ""), ("content", message.text)):
            if fresh := text.removeprefix(self._sent[key]):
                delta[key], self._sent[key] = fresh, text
        return delta

    def _fresh(self) -> str:
        known = self._decode(self._read)
        return self._decode(self._read + self._unread)[len(known) :]

    def _split(self, text: str) -> Message:
        return split_reasoning(Message("assistant", self._opening + text))
