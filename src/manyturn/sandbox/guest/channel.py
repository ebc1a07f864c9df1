"""Lines of JSON over a socket. Unlike a pickle, nothing in them can run when it is read."""

from __future__ import annotations

import json
import os
import signal

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from typing import Any

MAX_MESSAGE_BYTES = 64 << 20


class Channel:
    """One end of a connection."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._lines = os.fdopen(descriptor, "rb", closefd=False)

    def send(self, message: Any) -> None:
        data = memoryview(json.dumps(message, separators=(",", ":")).encode() + b"\n")
        while data:
            data = data[os.write(self.descriptor, data) :]

    def receive(self) -> Any:
        line = self._lines.readline(MAX_MESSAGE_BYTES)
        if not line.endswith(b"\n"):
            raise EOFError
        return json.loads(line)


def allow_cpu(seconds: float) -> None:
    """End this process once it has computed for so long. Waiting for a core does not count."""
    signal.setitimer(signal.ITIMER_PROF, seconds)
