"""One episode as the page shows it: the transcript, each call, the verdicts and the blame."""

import contextlib
import json
import sqlite3
from collections.abc import Callable, Iterator
from math import fsum
from pathlib import Path
from statistics import fmean

from msgspec.structs import asdict

from manyturn.analysis.blaming.findings import KINDS, Blame, blame_at
from manyturn.core.calls import Call
from manyturn.core.episodes import Episode, Turn
from manyturn.core.messages import Json, Message, shared_prefix
from manyturn.core.tasks import Task
from manyturn.runs import database
from manyturn.runs.reader import episode_at
from manyturn.runs.store import Slot
from manyturn.runs.verdicts import Judged
from manyturn.viewer.listing import slot_of
from manyturn.viewer.parts import shown_message

_EXCERPT_CHARS = 200


class Conversations:
    """The episodes of an open run, by key. One that has gone since it was listed is `None`."""

    def __init__(self, sql: sqlite3.Connection) -> None:
        self._sql, self._judged = sql, Judged(sql)

    def preview(self, key: str) -> dict[str, Json] | None:
        episode = episode_at(self._sql, self._judged, slot_of(key))
        return _preview(episode) if episode else None

    def whole(self, key: str) -> dict[str, Json] | None:
        slot = slot_of(key)
        episode = episode_at(self._sql, self._judged, slot)
        return self._whole(slot, episode) if episode else None

    def _whole(self, slot: Slot, episode: Episode) -> dict[str, Json]:
        pool = _Pool(episode.messages)
        blame, verdicts = blame_at(self._sql, slot), self._judged.verdicts(slot)
        read = episode.score and episode.score.extracted
        record = {
            "preview": _preview(episode),
            "task": _task(episode.task),
            "read": None if read is None else _in_words(read),
            "metrics": episode.score.metrics if episode.score else {},
            "ending": episode.ending,
            "state": None if episode.state is None else _indented(episode.state),
            "said": len(episode.messages),
            "opening": [_call(call, pool) for call in episode.opening_calls],
            "turns": [_turn(turn, pool) for turn in episode.turns],
            "verdicts": [
                asdict(each) | {"name": name, "score": each.score}
                for name, each in verdicts.items()
            ],
            "blame": blame and _blame(blame, episode, pool.index),
        }
        return record | {"messages": list(map(shown_message, pool.messages)), "tools": pool.tools}


@contextlib.contextmanager
def open_conversations(path: Path) -> Iterator[Conversations]:
    with database.reading(path) as sql:
        sql.execute("BEGIN")
        yield Conversations(sql)


class _Pool:
    """The transcript, and after it each other message once. The rest refers to them by index."""

    def __init__(self, transcript: tuple[Message, ...]) -> None:
        self.transcript, self.messages = transcript, list(transcript)
        self.tools: list[str] = []
        self._offers: list[Json] = []
        self._indexes = {each.digest: at for at, each in reversed(list(enumerate(transcript)))}

    def index(self, message: Message) -> int:
        at = self._indexes.setdefault(message.digest, len(self.messages))
        if at == len(self.messages):
            self.messages.append(message)
        return at

    def offer(self, tools: Json) -> int:
        if tools not in self._offers:
            self._offers.append(tools)
            self.tools.append(_indented(tools))
        return self._offers.index(tools)


def _preview(episode: Episode) -> dict[str, Json]:
    asked = next((each.text for each in episode.messages if each.role == "user"), "")
    replies = (each.text for each in reversed(episode.messages) if each.role == "assistant")
    advantages = [found for turn in episode.turns if (found := _advantage(turn)) is not None]
    return {
        "asked": _excerpt(asked),
        "reply": _excerpt(next(filter(None, replies), "")),
        "reward": fsum(episode.rewards),
        "advantage": fmean(advantages) if advantages else None,
    }


def _excerpt(text: str) -> str:
    return " ".join(text[: 4 * _EXCERPT_CHARS].split())[:_EXCERPT_CHARS]


def _task(task: Task | None) -> dict[str, Json]:
    assert task is not None
    answers = [check.answer for check in task.checks() if check.answer is not None]
    return {
        "answers": list(map(_in_words, answers)),
        "meta": _indented(task.meta) if task.meta else None,
    }


def _turn(turn: Turn, pool: _Pool) -> dict[str, Json]:
    calls = [_call(call, pool) for call in turn.calls]
    return asdict(turn) | {"calls": calls, "advantage": _advantage(turn)}


def _advantage(turn: Turn) -> float | None:
    """The mean over the tokens that carried loss."""
    values = [value for call in turn.calls if call.tokens for value in call.tokens.advantages]
    return fmean(values) if values else None


def _call(call: Call, pool: _Pool) -> dict[str, Json]:
    """The request is the transcript's first `prefix` messages plus `rest`, to stay linear."""
    prefix = shared_prefix(call.messages, pool.transcript)
    tools = call.request.get("tools")
    return {
        "purpose": call.purpose,
        "model": call.model,
        "prefix": prefix,
        "rest": list(map(pool.index, call.messages[prefix:])),
        "reply": pool.index(call.reply),
        "tools": {"count": len(tools), "at": pool.offer(tools)} if tools else None,
        "settings": {
            name: _indented(value, None) for name, value in call.request.items() if name != "tools"
        },
        "finish": call.finish,
        "usage": call.usage,
        "latency_s": round(call.latency_s, 3),
    }


def _blame(blame: Blame, episode: Episode, index: Callable[[Message], int]) -> dict[str, Json]:
    kind, replay = KINDS.get(blame.kind, KINDS["unexplained"]), blame.replay
    shown = replay and {"score": replay.score, "messages": list(map(index, replay.messages))}
    remedy = kind.remedy_under(episode.arm.context) if episode.arm else kind.remedy
    return asdict(blame) | {"title": kind.title, "remedy": remedy, "replay": shown}


def _in_words(answer: Json) -> str:
    if isinstance(answer, list) and answer and all(isinstance(each, str) for each in answer):
        return ", ".join(answer)
    return answer if isinstance(answer, str) else _indented(answer, None)


def _indented(value: Json, indent: int | None = 2) -> str:
    """As text, since a browser would round a long integer."""
    return json.dumps(value, indent=indent, ensure_ascii=False)
