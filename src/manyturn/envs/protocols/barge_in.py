"""A user who does not hear each reply out."""

from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from manyturn.core.errors import InputError, NotApplicableError
from manyturn.core.interfaces import Env, Scorer
from manyturn.core.messages import Message
from manyturn.core.tasks import Task
from manyturn.envs.dialogue import Dialogue, Steps, finish, with_metrics
from manyturn.envs.protocols.needs import Positive, shard_messages
from manyturn.envs.users.cues import spoken
from manyturn.scorers.figures import pooled
from manyturn.scorers.word_errors import WORD

_MARK = " [interrupted by the user]"


def barge_in(
    task: Task,
    scorer: Scorer,
    *,
    share: Annotated[float, Meta(gt=0, le=1)] | None = None,
    words: Positive | None = None,
    mark: bool = False,
) -> Env:
    """As sharded, but each shard cuts into a reply, and the history keeps only what was heard.

    The user hears half of its words, or that `share`, or so many `words`; and all of the last one.
    """
    if share is not None and words is not None:
        raise InputError("barge-in takes share or words, not both. Remove one.")
    first, *later = shard_messages(task)
    if not later:
        raise NotApplicableError("it has one shard, so the user has nothing to cut in with")

    async def play(chat: Dialogue) -> Steps:
        heard = written = 0
        yield chat.say(first)
        for shard in later:
            text = spoken(chat.messages[-1])
            ends = [word.end() for word in WORD.finditer(text)]
            count = min(len(ends), words or max(1, int(len(ends) * (share or 0.5))))
            heard, written, cut = heard + count, written + len(ends), None
            if count < len(ends):
                cut = Message("assistant", text[: ends[count - 1]] + _MARK * mark)
                chat.messages[-1] = cut
            yield replace(chat.say(shard), replacement=cut)
        yield finish(with_metrics(await chat.grade(), **pooled("heard_share", heard, written)))

    return Dialogue(task, scorer, play, turns=1 + len(later))
