"""Server-sent events, read from bytes however the network cuts them."""

import re

# A CR after an LF waits for the next byte, which is mostly the LF that belongs to it.
_BLANK_LINE = re.compile(rb"\n\n|\n\r\n|\n\r(?=.)|\r\r")


def whole_events(data: bytes | bytearray, start: int = 0) -> int:
    """How many bytes of `data` make up whole events, given that none ends before `start`."""
    if data.endswith(b"\n\n"):
        return len(data)
    return max((found.end() for found in _BLANK_LINE.finditer(data, max(0, start - 2))), default=0)


class EventParser:
    """Yields the data of each event. Only CR and LF end a line: U+2028 is legal inside JSON."""

    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._data: list[bytes] = []
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that this chunk completes."""
        if not chunk:
            return []
        if not (self._partial or self._data or self._after_cr) and chunk.endswith(b"\n\n"):
            # Nearly every chunk is whole events of one line each.
            events = (b"\n\n" + chunk[:-2]).split(b"\n\ndata: ")
            if not events[0] and chunk.count(b"\n") == 2 * len(events) - 2 and b"\r" not in chunk:
                return events[1:]
        lines = (chunk.removeprefix(b"\n") if self._after_cr else chunk).splitlines(keepends=True)
        self._after_cr = chunk.endswith(b"\r")
        events = []
        for line in lines:
            self._partial.append(line)
            if not line.endswith((b"\n", b"\r")):
                break
            line = b"".join(self._partial).rstrip(b"\r\n").removeprefix(b"\xef\xbb\xbf")
            self._partial.clear()
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
            elif not line and self._data:
                events.append(b"\n".join(self._data))
                self._data.clear()
        return events

    def end(self) -> list[bytes]:
        """The last event, if the stream stopped without a blank line."""
        return self.feed(b"\n\n\n")
