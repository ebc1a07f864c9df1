"""What makes a step well formed, and how two steps differ."""

import math
from collections.abc import Set

import msgspec

from manyturn.core.episodes import Ending, Score, Step
from manyturn.core.messages import ROLES, Json, Message

_EXCERPT_CHARS = 40


def flaw(step: object, reply: Message | None) -> str | None:
    """What is wrong with the step that answers `reply` or opens the episode, and the remedy."""
    if not isinstance(step, Step):
        return f"it is a {type(step).__name__}. Return a manyturn.Step."
    messages: object = step.messages
    if not isinstance(messages, tuple | list) or not all(isinstance(m, Message) for m in messages):
        return 'its messages are not a tuple of Messages. Write (Message("user", text),).'
    for name, kind in (("score", Score), ("ending", Ending), ("replacement", Message)):
        if not isinstance(value := getattr(step, name), kind | None):
            return f"its {name} is {value!r}. Give a manyturn.{kind.__name__}, or None."
    if not isinstance(step.reward, int | float) or not math.isfinite(step.reward):
        return f"its reward is {step.reward!r}. Give a finite float."
    try:
        msgspec.json.decode(frozen(step), type=Step)
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        return f"it cannot be stored ({error}). Use plain JSON values of the declared types."
    if not _survives_storage(step.state):
        return "its state holds a set, NaN or infinity, which JSON cannot. Use lists and numbers."
    return _flaw_in_conversation(step, reply)


def _survives_storage(value: Json) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_survives_storage, value.values() if isinstance(value, dict) else value))
    return math.isfinite(value) if isinstance(value, float) else not isinstance(value, Set)


def _flaw_in_conversation(step: Step, reply: Message | None) -> str | None:
    for message in step.messages:
        if message.role not in ROLES:
            return f"a message has the role {message.role!r}. Use one of {', '.join(ROLES)}."
    if step.ending is not None:
        return None
    if not step.messages and (reply is None or step.prefill is None):
        return "it neither says anything nor ends the episode. Give it a message or an ending."
    if step.messages and reply is not None:
        answered = {message.tool_call_id for message in step.messages if message.role == "tool"}
        for call in (step.replacement or reply).tool_calls:
            if call.id not in answered:
                return (
                    f"the call of {call.name} has no result, which servers refuse. "
                    'Answer each call with Message("tool", text, tool_call_id=call.id).'
                )
    return None


def frozen(step: Step) -> bytes:
    """The step as it is now, without its calls, whose timings vary."""
    return msgspec.json.encode(msgspec.structs.replace(step, calls=()), order="deterministic")


def difference(first: bytes, second: bytes) -> str:
    """The first field in which two frozen steps differ, with both values near that place."""
    one, other = msgspec.json.decode(first), msgspec.json.decode(second)
    name = next(name for name in one if repr(one[name]) != repr(other[name]))
    a, b = repr(one[name]), repr(other[name])
    if name == "messages":
        texts = [repr([each.get("content") for each in step[name]]) for step in (one, other)]
        a, b = texts if texts[0] != texts[1] else (a, b)
    alike = next((at for at, pair in enumerate(zip(a, b, strict=False)) if len(set(pair)) > 1), 0)
    start = max(0, alike - _EXCERPT_CHARS)
    a, b = ("…" * bool(start) + text[start : start + 2 * _EXCERPT_CHARS] for text in (a, b))
    return f"its {name} changed from {a} to {b}"
