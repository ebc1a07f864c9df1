"""What an episode shows turn by turn. A turn here is a reply to the user, not a step with tools."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from manyturn.core.episodes import Episode, Score, Turn
from manyturn.core.errors import InputError
from manyturn.core.messages import Message
from manyturn.core.specs import spec_name
from manyturn.core.tasks import Task
from manyturn.envs.catalogue import PROTOCOLS
from manyturn.envs.protocols.logged import Course
from manyturn.scorers import SCORERS, scorer_name, scorer_spec
from manyturn.scorers.adapter import TextScorer, last_reply
from manyturn.scorers.prose import unmatched

Said: TypeAlias = tuple[Turn, Message]

IN_PIECES = ("sharded", "snowball", "recap", "revise", "retract")
_SHORT_ANSWERS = ("number", "contains", "choice", "set")
_MAX_ANSWER_CHARS = 200
_WORD = re.compile(r"\w+")


class Graded(NamedTuple):
    grades: tuple[float | None, ...] = ()
    first_attempt: int | None = None


def replies(episode: Episode) -> list[Said]:
    """What the model said to the user, also where a written reply then took its place."""
    protocol = episode.arm.protocol if episode.arm else ""
    messages = episode.messages
    said = [
        (turn, messages[turn.position]) for turn in episode.turns if turn.position < len(messages)
    ]
    if _replays_history(protocol):
        return [(turn, _own_reply(turn, message)) for turn, message in said]
    if protocol.startswith("script") and "gold" in protocol:
        said = [(turn, _own_reply(turn, message)) for turn, message in said]
    return [(turn, message) for turn, message in said if not message.tool_calls]


def graded(episode: Episode, said: Sequence[Said]) -> Graded:
    """Each reply's grade, where its protocol gave one or a pure scorer can give it at no cost."""
    task, arm = episode.task, episode.arm
    if task is None or arm is None or episode.score is None or not said:
        return Graded()
    protocol = spec_name(arm.protocol)
    try:
        if protocol == "script":
            return _earned(said, [turn.checked for turn in task.turns if not turn.fixed])
        if protocol == "replay":
            course = Course(task, **_options(arm.protocol))
            return _earned(said, [last in course.checks for _, last in course.spans])
        if protocol in (*IN_PIECES, "pushback") and (scorer := _pure_scorer(scorer_spec(task))):
            texts = [last_reply([message]) for _, message in said]
            scores = [scorer.grade(text, task) for text in texts]
            first = None
            if protocol in IN_PIECES and _shows_wrong_answers(task):
                first = _first_attempt(episode, zip(said, texts, scores, strict=True))
            return Graded(tuple(score.value for score in scores), first)
    except InputError:  # An imported episode may name what was never checked here.
        pass
    return Graded()


def answer_at(task: Task) -> int | None:
    """The last shard, from 1, that states the answer in so many words, as in a test of recall."""
    answer = task.answer
    if not isinstance(answer, str) or not 2 < len(answer) <= _MAX_ANSWER_CHARS or not task.shards:
        return None
    answer = answer.lower()
    having = [at for at, shard in enumerate(task.shards, 1) if answer in shard.lower()]
    if not having or scorer_spec(task).lower().startswith("number"):  # It would be a coincidence.
        return None
    whole = re.compile(rf"(?<!\w){re.escape(answer)}(?!\w)")
    return next((at for at in reversed(having) if whole.search(task.shards[at - 1].lower())), None)


def _shows_wrong_answers(task: Task) -> bool:
    return bool(task.choices) or scorer_name(task) in ("number", "choice")


def _first_attempt(episode: Episode, turns: Iterable[tuple[Said, str, Score]]) -> int:
    """A reply that only repeats what the user has said attempts nothing, unless it is last."""
    assert episode.task is not None
    scorer = scorer_name(episode.task)
    told: set[str] = set()
    heard = 0
    for number, ((turn, _), text, score) in enumerate(turns, 1):
        if score.extracted is None:
            continue
        if scorer in ("contains", "set") and not score.value and score.extracted == unmatched(text):
            continue
        if turn is episode.turns[-1] or scorer == "choice":
            return number
        for message in episode.messages[heard : turn.position]:
            told.update(_WORD.findall(message.text.lower()) if message.role == "user" else ())
        heard = turn.position
        if not told.issuperset(_WORD.findall(str(score.extracted).lower())):
            return number
    return 0


def _earned(said: Sequence[Said], checked: Sequence[bool]) -> Graded:
    """The checks of a written conversation share its reward equally."""
    count = sum(checked)
    return Graded(
        tuple(
            min(1.0, max(0.0, round(turn.reward * count, 9))) if is_checked else None
            for (turn, _), is_checked in zip(said, checked, strict=False)
        )
    )


def _own_reply(turn: Turn, kept: Message) -> Message:
    return next((call.reply for call in reversed(turn.calls) if call.purpose == "policy"), kept)


def _replays_history(protocol: str) -> bool:
    return protocol.startswith("replay") and "own" not in protocol


@lru_cache(maxsize=64)
def _options(protocol: str) -> dict[str, Any]:
    return dict(PROTOCOLS.find(protocol).options)


@lru_cache(maxsize=64)
def _pure_scorer(spec: str) -> TextScorer | None:
    """Only built-in readers of a short answer: no judge is paid, and nobody's code is run."""
    if spec_name(spec) not in _SHORT_ANSWERS:
        return None
    scorer = SCORERS.find(spec).build()
    return scorer if isinstance(scorer, TextScorer) else None
