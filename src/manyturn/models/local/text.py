"""A reply's text as it grows: whole characters, stop strings and streamed deltas."""

from collections.abc import Callable, Iterable, Sequence

from manyturn.core.messages import Json, Message, split_reasoning

THINK_TAGS = ("<think>", "</think>")


class ReplyText:
    """Turns sampled ids into text. `opening` is text that the prompt already holds."""

    def __init__(
        self,
        decode: Callable[[Sequence[int]], str],
        stop: Sequence[str] = (),
        opening: str = "",
        context: Sequence[int] = (),
    ) -> None:
        self.stopped = False
        self._decode, self._opening = decode, opening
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
        return self._split(self._text + self._fresh())

    def delta(self, *, last: bool) -> dict[str, Json]:
        """What has become certain since the previous delta."""
        if last:
            message = self.message()
        else:
            certain = _without_partial(self._text, (*self._stop, *THINK_TAGS))
            message = self._split(certain)
            if not message.text.strip():  # White space may yet prove to precede a think block.
                message = Message("assistant", "", reasoning=message.reasoning)
        delta = {}
        for key, text in (("reasoning", message.reasoning or ""), ("content", message.text)):
            if fresh := text.removeprefix(self._sent[key]):
                delta[key], self._sent[key] = fresh, text
        return delta

    def _fresh(self) -> str:
        known = self._decode(self._read)
        return self._decode(self._read + self._unread)[len(known) :]

    def _split(self, text: str) -> Message:
        return split_reasoning(Message("assistant", self._opening + text))


def _without_partial(text: str, markers: Iterable[str]) -> str:
    """Drop the longest ending of `text` that could grow into one of the markers."""
    sizes = (
        size
        for marker in markers
        for size in range(1, min(len(marker), len(text) + 1))
        if text.endswith(marker[:size])
    )
    return text[: len(text) - max(sizes, default=0)]
