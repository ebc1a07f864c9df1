"""Preference pairs in the form that TRL trains on."""

import contextlib
import json
import logging
from collections.abc import Iterator
from pathlib import Path

import msgspec

from manyturn.core.errors import InputError
from manyturn.core.messages import Json, Message
from manyturn.runs.preferences import Pair, read_pairs, wording_of

log = logging.getLogger("manyturn")


def preference_lines(path: Path) -> Iterator[str]:
    """One line a pair, in TRL's conversational form with an explicit prompt."""
    written = unshared = 0
    for pair in read_pairs(path):
        if (record := _record(pair)) is None:
            unshared += 1
        else:
            written += 1
            yield json.dumps(record, separators=(",", ":")) + "\n"
    remedy = "manyturn data pairs RUN --from turns --out PAIRS"
    if unshared:
        log.warning(
            f"{unshared:,} pairs are left out: their sides open differently, and this format has "
            f"one prompt for both. Forks share theirs: {remedy}"
        )
    if not written:
        raise InputError(
            f"{path} has no pairs to export. A pair is two episodes of one task and protocol with "
            f"different scores. Run eval with more --repeats, or fork: {remedy}"
        )


def _record(pair: Pair) -> dict[str, Json] | None:
    chosen, rejected = pair.chosen.messages, pair.rejected.messages
    better, worse = pair.completion(pair.chosen), pair.completion(pair.rejected)
    prompt = chosen[: better.start]
    if not prompt or wording_of(prompt) != wording_of(rejected[: worse.start]):
        return None
    offered = (
        call.request.get("tools") for call in pair.chosen.calls() if call.purpose == "policy"
    )
    return {
        "prompt": list(map(_trl_message, prompt)),
        "chosen": list(map(_trl_message, chosen[better])),
        "rejected": list(map(_trl_message, rejected[worse])),
        # As text, since a table would merge the schemas of different tools into one.
        "tools": json.dumps(next(filter(None, offered), [])),
    }


def _trl_message(message: Message) -> dict[str, Json]:
    """A message as chat templates take it: with text for content, and a mapping for arguments."""
    parts = list(message.content) if isinstance(message.content, tuple) else None
    data: dict[str, Json] = {"role": message.role, "content": parts or message.text}
    if message.reasoning:
        data["reasoning_content"] = message.reasoning
    if message.tool_call_id:
        data["tool_call_id"] = message.tool_call_id
    for call in message.tool_calls:
        arguments: Json = call.arguments
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            arguments = msgspec.json.decode(call.arguments.strip() or "{}", type=dict[str, Json])
        function = {"name": call.name, "arguments": arguments}
        entry = {"id": call.id, "type": "function", "function": function}
        data.setdefault("tool_calls", []).append(entry)
    return data
