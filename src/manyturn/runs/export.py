"""Episodes as JSON Lines, and back."""

import json
from collections.abc import Callable, Iterable, Iterator

import msgspec
from msgspec.structs import asdict, replace

from manyturn.core.calls import Call
from manyturn.core.episodes import Episode, Turn
from manyturn.core.errors import InputError
from manyturn.core.media import kind_of
from manyturn.core.messages import Json, Message, shared_prefix

EXPORT_VERSION = 1
_SAME_AS = "manyturn_media"
_WORTH_A_REFERENCE_BYTES = 256


def episode_lines(episodes: Iterable[Episode]) -> Iterator[str]:
    """One line an episode, in ASCII, so that no locale or line splitter can damage it."""
    for episode in episodes:
        yield json.dumps(_media_once(episode_record(episode)), separators=(",", ":")) + "\n"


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
                {"position": turn.position, "truncated": turn.truncated}
                | ({"void": True} if turn.void else {})
                for turn in episode.turns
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


def episode_from(record: dict[str, Json]) -> Episode:
    """The episode of an exported line. Damage is a `LookupError`, `TypeError` or `ValueError`."""
    if record["version"] != EXPORT_VERSION:
        raise InputError(
            f"This line has format {record['version']!r}, and this manyturn reads "
            f"{EXPORT_VERSION}. Upgrade manyturn to import it."
        )
    record = _media_restored(record)
    messages = tuple(map(Message.from_dict, record["messages"]))
    calls: dict[int, list[Call]] = {number: [] for number in range(len(record["turns"]) + 1)}
    for call in record["calls"]:
        calls[call["turn"]].append(_call_from(call, messages))
    turns = tuple(
        replace(msgspec.convert(turn | {"reward": reward}, Turn), calls=tuple(calls[number]))
        for number, (turn, reward) in enumerate(
            zip(record["turns"], record["rewards"], strict=True), 1
        )
    )
    grade = {
        "value": record["score"],
        "extracted": record["extracted"],
        "metrics": record["metrics"],
    }
    rest = {key: record[key] for key in ("ending", "state", "task", "arm", "repeat", "branch")}
    rest |= {"messages": (), "turns": (), "score": None if record["score"] is None else grade}
    episode = msgspec.convert(rest, Episode)
    if not (episode.task and episode.arm and 0 <= episode.repeat < 2**31):
        raise InputError("This episode lacks its `task`, `arm` or `repeat`. Export it again.")
    if not all(0 <= turn.position <= len(messages) for turn in turns):
        raise InputError("A turn's `position` is outside `messages`. Export the episode again.")
    return replace(episode, messages=messages, turns=turns, opening_calls=tuple(calls[0]))


def _media_once(record: dict[str, Json]) -> dict[str, Json]:
    """Where the task and the calls repeat an image or recording of `messages`, give its place."""
    shown = [
        (part, [at, index])
        for at, message in enumerate(record["messages"])
        if isinstance(message["content"], list | tuple)
        for index, part in enumerate(message["content"])
        if kind_of(part) and len(msgspec.json.encode(part)) > _WORTH_A_REFERENCE_BYTES
    ]

    def refer(value: dict[str, Json]) -> Json:
        if place := next((place for part, place in shown if part == value), None):
            changed[_SAME_AS] = True
        return place and {_SAME_AS: place}

    changed: dict[str, Json] = {}
    for key in ("task", "calls") if shown else ():
        changed[key] = _swapped(record[key], refer)
    return record | changed


def _media_restored(record: dict[str, Json]) -> dict[str, Json]:
    def find(value: dict[str, Json]) -> Json:
        if value.keys() != {_SAME_AS}:
            return None
        at, index = value[_SAME_AS]
        return record["messages"][at]["content"][index]

    if _SAME_AS not in record:
        return record
    return record | {key: _swapped(record[key], find) for key in ("task", "calls")}


def _swapped(value: Json, swap: Callable[[dict[str, Json]], Json]) -> Json:
    if isinstance(value, dict):
        return swap(value) or {key: _swapped(item, swap) for key, item in value.items()}
    return [_swapped(item, swap) for item in value] if isinstance(value, list | tuple) else value


def _call_from(record: dict[str, Json], transcript: tuple[Message, ...]) -> Call:
    sent = transcript[: record["prefix"]] + tuple(map(Message.from_dict, record["messages"]))
    call = msgspec.convert(
        record | {"messages": (), "reply": Message.from_dict(record["reply"])}, Call
    )
    return replace(call, messages=sent)


def _call_record(call: Call, turn: int, transcript: tuple[Message, ...]) -> dict[str, Json]:
    """The request is the transcript's first `prefix` messages plus `messages`, to stay linear."""
    prefix = shared_prefix(call.messages, transcript)
    return asdict(call) | {
        "turn": turn,
        "prefix": prefix,
        "messages": [message.to_dict() for message in call.messages[prefix:]],
        "reply": call.reply.to_dict(),
    }
