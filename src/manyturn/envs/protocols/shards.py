"""One request, whole or in pieces (Laban et al., "LLMs Get Lost In Multi-Turn Conversation")."""

from collections.abc import Sequence
from random import Random
from typing import Literal, TypeAlias

from manyturn.core.episodes import Score
from manyturn.core.interfaces import Env, Scorer
from manyturn.core.tasks import Task
from manyturn.envs.dialogue import Dialogue, Steps, finish, fixed_dialogue, with_metrics
from manyturn.envs.protocols.needs import prompt_of, shards_of

Stop: TypeAlias = Literal["last", "correct"]


def full(task: Task, scorer: Scorer) -> Env:
    """The whole request in one message. The baseline for the others."""
    return fixed_dialogue(task, scorer, [prompt_of(task)])


def concat(task: Task, scorer: Scorer, seed: int, *, shuffle: bool = False) -> Env:
    """All shards as a list in one message: what the rewording alone costs."""
    shards = list(shards_of(task))
    if shuffle:
        Random(seed).shuffle(shards)
    return fixed_dialogue(task, scorer, [_bullets(shards)])


def sharded(task: Task, scorer: Scorer, *, stop: Stop = "last") -> Env:
    """One shard a turn, word for word."""
    return _reveal(task, scorer, shards_of(task), stop)


def snowball(task: Task, scorer: Scorer, *, stop: Stop = "last") -> Env:
    """One new shard a turn, after a list of all the earlier ones."""
    shards = shards_of(task)
    texts = [
        f"So far I have said:\n{_bullets(shards[:count])}\n\n{shard}" if count else shard
        for count, shard in enumerate(shards)
    ]
    return _reveal(task, scorer, texts, stop)


def recap(task: Task, scorer: Scorer, *, text: Literal["concat", "full"] = "concat") -> Env:
    """As sharded, then one more turn that restates the whole request."""
    shards = shards_of(task)
    whole = _bullets(shards) if text == "concat" else task.prompt

    async def play(chat: Dialogue) -> Steps:
        for shard in shards:
            yield chat.say(shard)
        before = await chat.grade()
        yield chat.say(f"Here is my whole request again:\n{whole}\n\nPlease answer it now.")
        after = await chat.grade()
        yield finish(
            with_metrics(
                after,
                score_before_recap=before.value,
                repair_rate=None if before.passed else after.passed,
                harm_rate=not after.passed if before.passed else None,
            )
        )

    return Dialogue(task, scorer, play, turns=len(shards) + 1)


def _reveal(task: Task, scorer: Scorer, texts: Sequence[str], stop: Stop) -> Env:
    if stop == "last":
        return fixed_dialogue(task, scorer, texts)

    async def play(chat: Dialogue) -> Steps:
        attempt, best, replies = Score(0.0), 0.0, 0
        while replies < len(texts) and not attempt.passed:
            yield chat.say(texts[replies], score=attempt)
            replies += 1
            grade = await chat.grade()
            if grade.extracted is not None or grade.value > 0:
                attempt, best = grade, max(best, grade.value)
        yield finish(with_metrics(attempt, best_score=best, early_stop_rate=replies < len(texts)))

    return Dialogue(task, scorer, play, turns=len(texts))


def _bullets(items: Sequence[str]) -> str:
    return "\n".join(f"- {item}" for item in items)
