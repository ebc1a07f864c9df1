"""Logs of Lost in Conversation, whose traces mix messages with the harness's own entries."""

from collections.abc import Iterator

from msgspec.structs import replace

from manyturn.core.episodes import Ending
from manyturn.core.messages import Json
from manyturn.runs.logs.conversation import LOGGED, Conversation, described
from manyturn.runs.logs.fields import Fields, as_list, as_name, as_number, plain_name, spelled
from manyturn.runs.logs.messages import ROLE, read_messages

_TRACE, _KIND, _SCORE = spelled("trace"), spelled("conv_type"), spelled("score")


def fits(fields: Fields) -> bool:
    return fields.key(_TRACE) is not None and fields.lists(_KIND + spelled("conv_id"))


def read(fields: Fields) -> Iterator[Conversation]:
    """Each entry is kept in `log`, with the number of messages that came before it."""
    said: list[Json] = []
    log: list[dict[str, Json]] = []
    for entry in as_list(fields.take(_TRACE), "trace"):
        if plain_name(str(Fields(entry).get(ROLE))) == "log":
            log.append({"position": len(said)} | entry)
        else:
            said.append(entry)
    kinds = [entry["content"].get("type") for entry in log if isinstance(entry["content"], dict)]
    protocol = as_name(fields.take(_KIND)) or LOGGED
    conversation = described(fields, read_messages(said))
    yield replace(
        conversation,
        # `is_correct` may be null beside a score. With no attempt at an answer there is no score.
        reward=as_number(fields.get(_SCORE)) if fields.lists(_SCORE) else conversation.reward,
        metrics={"attempts": float(kinds.count("answer-evaluation"))},
        protocol=protocol,
        ending=Ending("truncated", "max_turns") if "max_turns_exceeded" in kinds else Ending(),
        fields=conversation.fields | {"log": log},
    )
