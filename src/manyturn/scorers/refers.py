"""The `refers` scorer: the last reply must build on something that the model said earlier."""

from collections.abc import Sequence, Set
from typing import Annotated, TypeAlias

import msgspec
from msgspec import Meta, Struct

from manyturn.core.episodes import Score
from manyturn.core.errors import InputError
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import Task
from manyturn.scorers.adapter import last_reply, required_answer
from manyturn.scorers.mentions import Phrase, Words, phrase
from manyturn.scorers.offers import COMMON, body, list_items, names
from manyturn.scorers.prose import unmatched

MAX_REPLY_CHARS = 20_000
MAX_LENGTH_SHARE = 0.8
MIN_KEPT_WORDS = 2
MIN_ECHO_WORDS = 5
_STEM_LETTERS = 5

_Place: TypeAlias = Annotated[int, Meta(ge=1)]


class _Target(Struct, frozen=True, forbid_unknown_fields=True):
    reply: _Place
    item: _Place | None = None


class _Reference(Struct, frozen=True, forbid_unknown_fields=True):
    to: Annotated[tuple[_Target, ...], Meta(min_length=1)]
    others: tuple[_Place, ...] = ()
    shorter: bool = False
    mentions: tuple[str, ...] = ()


class _Refers:
    async def score(self, task: Task, messages: Sequence[Message], state: Json) -> Score:
        wanted = _reference(task)
        asked, replies = _exchanges(messages)
        last = max(*(target.reply for target in wanted.to), *wanted.others, 0)
        if last >= len(replies):
            raise InputError(f"The answer refers to reply {last}, which is not an earlier one.")
        given = {word for text in asked for word in Words(text).folded}
        texts = [_referent(replies[target.reply - 1], target.item) for target in wanted.to]
        found = [names(text, given) for text in texts]
        reply, words = replies[-1], Words(replies[-1])
        if wanted.shorter:
            there = len(_own_stems(texts[0], given)) >= MIN_KEPT_WORDS
            right = there and _shortens(body(reply), texts[0], given)
        else:
            there = all(found)
            lists = {*wanted.others, *(target.reply for target in wanted.to if target.item)}
            listed = [item for at in lists for item in list_items(replies[at - 1])]
            rivals = {name for item in listed for name in names(item, given)[:1]}
            right = there and _names_only(words, {each[0] for each in found}, rivals)
        mentions = all(words.find([phrase(text)]) for text in wanted.mentions)
        requests = [Words(text).folded for text in asked]
        echoes = words.find(tuple(each) for each in requests if len(each) >= MIN_ECHO_WORDS)
        return Score(
            float(right and mentions and not echoes),
            unmatched(reply) or (reply.strip() if right else None),
            {"nothing_to_refer_to": float(not there)},
        )

    def check(self, task: Task) -> None:
        _reference(task)


def refers() -> _Refers:
    """The reply names or shortens the part of an earlier reply that the answer points to."""
    return _Refers()


def _reference(task: Task) -> _Reference:
    answer = required_answer(task)
    try:
        if isinstance(answer, str):
            wanted = msgspec.json.decode(answer, type=_Reference)
        else:
            wanted = msgspec.convert(answer, _Reference)
    except msgspec.DecodeError as error:
        raise InputError(
            f"The answer does not point to an earlier reply: {error}. "
            'Write it like {"to": [{"reply": 1, "item": 2}]}.'
        ) from error
    if wanted.shorter and len(wanted.to) > 1:
        raise InputError("Only one text can be made shorter. Leave one entry in `to`.")
    if not all(map(phrase, wanted.mentions)):
        raise InputError("An entry of `mentions` has no word to look for. Remove it.")
    return wanted


def _exchanges(messages: Sequence[Message]) -> tuple[list[str], list[str]]:
    """What the model was told, and its last reply to each user message, after any tool calls."""
    replies: list[str] = []
    for message in messages:
        if message.role == "user":
            replies.append("")
        elif message.role == "assistant" and replies:
            replies[-1] = last_reply([message])[:MAX_REPLY_CHARS]
    return [each.text for each in messages if each.role in ("system", "user")], replies


def _referent(reply: str, item: int | None) -> str:
    if item is None:
        return body(reply)
    items = list_items(reply)
    return items[item - 1] if item <= len(items) else ""


def _names_only(words: Words, right: Set[Phrase], rivals: Set[Phrase]) -> bool:
    return {each.phrase for each in words.affirmed(words.find(right | rivals))} == right


def _shortens(reply: str, original: str, given: Set[str]) -> bool:
    """Whether the reply is plainly shorter, keeps a name, and is mostly the original's words."""
    if len(Words(reply).folded) > MAX_LENGTH_SHARE * len(Words(original).folded):
        return False
    used = _own_stems(reply, given)
    kept = used & _own_stems(original, given)
    named = _own_stems(" ".join(word for name in names(original, given) for word in name), given)
    return len(kept) >= max(MIN_KEPT_WORDS, len(used) / 2) and bool(kept & named or not named)


def _own_stems(text: str, given: Set[str]) -> set[str]:
    """The words that the model chose itself, cut short so that their endings do not matter."""
    own = (word for word in Words(text).folded if word not in given and word not in COMMON)
    return {word.removesuffix("s")[:_STEM_LETTERS] for word in own if not word.isdigit()}
