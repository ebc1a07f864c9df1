"""Asking a judge to pick one reply of a conversation by its number."""

import re

from manyturn.context.reading import clipped, transcript
from manyturn.core.episodes import Episode
from manyturn.core.errors import ContextOverflowError
from manyturn.core.messages import Message
from manyturn.data.sifting import RejectedError
from manyturn.envs.users.asking import NUDGES, Asker
from manyturn.envs.users.cues import spoken

MESSAGE_TOKENS = 400

_NUMBER = re.compile(r"(?<![\w.-])\d{1,6}(?!\w|\.\d)")
_BEFORE_REASONS = re.compile(
    r"\W*(?:(?:reply|turn)\W+)?(\d{1,6})\**(?:[:\n]|\.\s|,? because)", re.I
)


async def pick(judge: Asker, question: str, allowed: range) -> int:
    """A verdict that cannot be read is rejected with its text, and never taken for a number."""
    prompt, said = f"{question} Answer with one number from {allowed[0]} to {allowed[-1]}.", ""
    for nudge in NUDGES:
        try:
            said = await judge.as_judge(prompt + nudge)
        except ContextOverflowError as error:
            raise RejectedError("no_verdict", "it does not fit the judge's context") from error
        leading = _BEFORE_REASONS.match(said)
        numbers = {int(leading[1])} if leading else set(map(int, _NUMBER.findall(said)))
        if len(numbers) == 1 and min(numbers) in allowed:
            return min(numbers)
    raise RejectedError("no_verdict", repr(said))


def numbered(episode: Episode) -> str:
    """Lines within a message are indented, so that its text cannot pose as another reply."""
    numbers = {turn.position: number for number, turn in enumerate(episode.turns, 1)}
    lines = []
    for index, message in enumerate(episode.messages):
        aloud = Message(message.role, spoken(message), message.tool_calls, message.tool_call_id)
        text = "\n    ".join(clipped(transcript([aloud]), MESSAGE_TOKENS).splitlines())
        lines.append(f"[reply {numbers[index]}] {text}" if index in numbers else text)
    return "\n".join(lines)
