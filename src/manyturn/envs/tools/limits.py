"""The caps on an episode's use of tools."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Sets the caps: tool steps in a row, calls in a reply, and each call's time and output."""

    steps: Annotated[int, Meta(ge=1, le=5000)] = 20
    calls: Annotated[int, Meta(ge=1, le=1000)] = 16
    timeout_s: Annotated[float, Meta(gt=0, le=86_400)] = 60
    output_chars: Annotated[int, Meta(ge=100, le=10_000_000)] = 10_000
    parallel: bool = True

    def shorten(self, text: str) -> str:
        """Keep the start and the end, where a program's errors are."""
        if (extra := len(text) - self.output_chars) > 0:
            head = self.output_chars // 2
            text = f"{text[:head]}\n[{extra:,} characters left out]\n{text[head + extra :]}"
        return text.encode(errors="replace").decode()  # Half a character cannot be stored.

    def timed_out(self) -> str:
        return f"No result came within {self.timeout_s:g} s. The call may still have taken effect."
