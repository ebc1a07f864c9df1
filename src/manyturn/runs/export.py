"""Episodes as JSON Lines."""

import json
from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import asdict

from manyturn.core.calls import Call
from manyturn.core.episodes import Episode
from manyturn.core.messages import Json, Message

EXPORT_VERSION = 1


def episode_lines(episodes: Iterable[Episode]) -> Iterator[str]:
    """One line an episode, in ASCII, so that no locale or line splitter can damage it."""
    for episode in episodes:
        yield json.dumps(episode_record(episode), separators=(",", ":")) + "\n"


def episode_record(episode: Episode) -> dict[str, Json]:
    """Everything that a run holds about an episode."""
    task, arm, score = episode.task, episode.arm, episode.score
    assert task is not None and arm is not None
    record: dict[str, Json] = msgspec.to_builtins(
        {
            "task_id": task.id,
            "model": arm.model,
            "protocol": arm.protocol,
            "context": arm.context,
            "repeat": episode.repeat,
            "status": episode.status,
            "score": score.value if score else None,
            "rewards": episode.rewards,
            "messages": [message.to_dict() for message in episode.messages],
            "extracted": score.extracted if score else None,
            "metrics": score.metrics if score else {},
            "ending": episode.ending,
            "state": episode.state,
            "branch": episode.branch,
            "version": EXPORT_VERSION,
            "task": task,
            "arm": arm,
            "turns": [
                {"position": turn.position, "truncated": turn.truncated} for turn in episode.turns
            ],
            "calls": [
                _call_record(call, number, episode.messages)
                for number, calls in enumerate(
                    [episode.opening_calls, *(turn.calls for turn in episode.turns)]
                )
                for call in calls
            ],
        }
    )
    return record


def _call_record(call: Call, turn: int, transcript: tuple[Message, ...]) -> dict[str, Json]:
    """The request is the transcript's first `prefix` messages plus `messages`, to stay linear."""
    prefix = 0
    for sent, said in zip(call.messages, transcript, strict=False):
        if sent is not said and sent != said:
            break
        prefix += 1
    return asdict(call) | {
        "turn": turn,
        "prefix": prefix,
        "messages": [message.to_dict() for message in call.messages[prefix:]],
        "reply": call.reply.to_dict(),
    }
