"""Faults in the shape of a conversation, which a model should not learn."""

import re
from collections.abc import Sequence

import msgspec

from manyturn.core.episodes import Episode
from manyturn.core.media import attached
from manyturn.core.messages import RESULT_ROLES, SYSTEM_ROLES, Message
from manyturn.data.rejections import Fault
from manyturn.data.selecting.items import said_in

CHECKS = {
    "error": "ending in an error",
    "roles": "roles out of order",
    "empty": "an empty message",
    "tool_calls": "a broken or unpaired tool call",
    "cut_off": "a reply that is cut off",
    "loop": "a loop",
}
MAX_SAME_REPLIES = 2
_MIN_REPEATED_WORDS = 6
_MIN_LOOP_WORDS, _MIN_FRESH_SHARE = 40, 0.3
_MIN_PROSE_CHARS = 200
_FENCE = re.compile(r"^[ \t]*```[^`\n]*$", re.MULTILINE)
_OPEN_SENTENCE = re.compile(r"[A-Z][^\n|]{0,2000}\. [A-Z][a-z]*(?:,? [\w'’$%-]+){2,} [a-z]+")


def structure_fault(episode: Episode, words: Sequence[list[bytes]]) -> Fault | None:
    """The first fault. It may open with a greeting, and end with a user, a result or a call."""
    if episode.status == "error":
        return Fault("error", episode.ending.reason)
    messages = episode.messages
    return _role_fault(messages) or _call_fault(messages) or _reply_fault(episode, words)


def _role_fault(messages: Sequence[Message]) -> Fault | None:
    last, asked, answered = "", False, False
    for number, message in enumerate(messages, 1):
        role = message.role
        if role in SYSTEM_ROLES:
            continue
        if role not in ("user", "assistant", *RESULT_ROLES):
            return Fault("roles", f"message {number} has the role {role!r}")
        # Some clients log a reply's text and its calls as two messages.
        if role == last and role not in RESULT_ROLES and not message.tool_calls:
            return Fault("roles", f"message {number} is the {role}'s second in a row")
        if role == "user" and _is_empty(message):
            return Fault("empty", f"message {number} says nothing")
        asked, answered = asked or role == "user", answered or (asked and role == "assistant")
        last = "" if message.tool_calls else role
    return None if answered else Fault("roles", "no user's message gets a reply")


def _call_fault(messages: Sequence[Message]) -> Fault | None:
    """Ids may repeat or be missing, so a result belongs to the calls just before it."""
    due: list[str] = []
    for number, message in enumerate(messages, 1):
        if message.role in RESULT_ROLES:
            own = message.tool_call_id
            match = next((each for each in due if each == own or not (each and own)), None)
            if match is None:
                return Fault("tool_calls", f"message {number} is the result of no call")
            due.remove(match)
        elif due and not (message.tool_calls and messages[number - 2].tool_calls):
            return Fault("tool_calls", f"a call before message {number} has no result")
        for call in message.tool_calls:
            if _is_learned(message) and not (call.name and _is_object(call.arguments or "{}")):
                return Fault("tool_calls", f"a call in message {number} is not well formed")
            due.append(call.id)
    if due and not messages[-1].tool_calls:
        return Fault("tool_calls", "only some of the last calls have a result")
    return None


def _reply_fault(episode: Episode, words: Sequence[list[bytes]]) -> Fault | None:
    capped = {turn.position for turn in episode.turns if turn.truncated}
    last, same = "", 0
    for at, message in enumerate(episode.messages):
        if message.role != "assistant" or not _is_learned(message):
            continue
        if _is_empty(message):
            return Fault("empty", f"message {at + 1} says nothing")
        if _repeats_itself(words[at]):
            return Fault("loop", f"message {at + 1} repeats itself")
        if at in capped:
            return Fault("cut_off", f"message {at + 1} met the cap on tokens")
        if place := _stops_midway(message.text):
            return Fault("cut_off", f"message {at + 1} stops inside a {place}")
        # "Noted." at every turn is no loop.
        counts = bool(message.tool_calls) or len(words[at]) >= _MIN_REPEATED_WORDS
        said = said_in(message)
        last, same = said, same + 1 if counts and said == last else 1
        if same > MAX_SAME_REPLIES:
            return Fault("loop", f"message {at + 1} is the same reply {same} times in a row")
    return None


def _is_learned(message: Message) -> bool:
    """A reply of weight 0 is there on purpose, as a mistake to recover from."""
    return message.extra.get("weight") != 0


def _is_empty(message: Message) -> bool:
    return not (message.tool_calls or attached(message) or message.text.strip())


def _is_object(arguments: str) -> bool:
    try:
        return isinstance(msgspec.json.decode(arguments), dict)
    except (msgspec.DecodeError, RecursionError):
        return False


def _repeats_itself(words: list[bytes]) -> bool:
    fresh = _MIN_FRESH_SHARE * len(words)
    if len(words) < _MIN_LOOP_WORDS or len(set(words)) >= fresh:
        return False
    return len(set(zip(words, words[1:], words[2:], strict=False))) < fresh


def _stops_midway(text: str) -> str | None:
    """For logs that do not say why a reply ended."""
    if text.count("```") % 2 and len(_FENCE.findall(text)) % 2:
        return "block of code"
    if len(text) < _MIN_PROSE_CHARS or not text[-1].islower():
        return None
    return "sentence" if _OPEN_SENTENCE.fullmatch(text.rpartition("\n")[2]) else None
