"""One request, whole or in pieces (Laban et al., "LLMs Get Lost In Multi-Turn Conversation")."""

from collections.abc import Sequence
from random import Random
from typing import Literal, TypeAlias

from manyturn.core.episodes import Score
from manyturn.core.interfaces import Env, Model, Scorer
from manyturn.core.messages import Message
from manyturn.core.tasks import Task
from manyturn.envs.dialogue import Dialogue, Steps, finish, fixed_dialogue, told, with_metrics
from manyturn.envs.protocols.needs import shard_messages, shards_of, whole_message, worded_shards
from manyturn.envs.users.judging import holds_answer
from manyturn.envs.users.personas import Persona, persona_of
from manyturn.envs.users.playing import required
from manyturn.envs.users.sharding import recapped, simulated_shards
from manyturn.envs.users.teller import Teller

Stop: TypeAlias = Literal["last", "correct"]


def full(task: Task, scorer: Scorer) -> Env:
    """The whole request in one message. The baseline for the others."""
    return fixed_dialogue(task, scorer, [whole_message(task)])


def concat(task: Task, scorer: Scorer, seed: int, *, shuffle: bool = False) -> Env:
    """All shards as a list in one message: what the rewording alone costs."""
    order = list(range(len(shards_of(task))))
    if shuffle:
        Random(seed).shuffle(order)
    listed = _bullets([task.shards[index] for index in order])
    return fixed_dialogue(task, scorer, [told(task, listed, order)])


def sharded(
    task: Task,
    scorer: Scorer,
    seed: int = 0,
    user: Model | None = None,
    *,
    stop: Stop = "last",
    persona: Persona | None = None,
) -> Env:
    """One shard a turn: word for word, or as the --user model picks and words them."""
    shards = shard_messages(task)
    if teller := _teller(task, seed, user, persona):
        return simulated_shards(task, scorer, teller, until_correct=stop == "correct")
    return _reveal(task, scorer, shards, stop)


def snowball(
    task: Task,
    scorer: Scorer,
    seed: int = 0,
    user: Model | None = None,
    *,
    stop: Stop = "last",
    persona: Persona | None = None,
) -> Env:
    """One new shard a turn, after a list of all the earlier ones."""
    shards = shards_of(task)
    if teller := _teller(task, seed, user, persona):
        until_correct = stop == "correct"
        return simulated_shards(task, scorer, teller, until_correct=until_correct, wording=_rolled)
    texts = [
        told(task, _rolled(shards[:count], shard), range(count + 1))
        for count, shard in enumerate(shards)
    ]
    return _reveal(task, scorer, texts, stop)


def recap(
    task: Task,
    scorer: Scorer,
    seed: int = 0,
    user: Model | None = None,
    *,
    text: Literal["concat", "full"] = "concat",
    stop: Stop = "last",
    persona: Persona | None = None,
) -> Env:
    """As sharded, then one more turn that restates the whole request."""
    shards = shards_of(task)
    whole = _bullets(shards) if text == "concat" else task.prompt
    again = told(task, f"Here is my whole request again:\n{whole}\n\nPlease answer it now.")
    if teller := _teller(task, seed, user, persona):
        return simulated_shards(task, scorer, teller, until_correct=stop == "correct", recap=again)

    async def play(chat: Dialogue) -> Steps:
        before = Score(0.0)
        for shard in shard_messages(task):
            yield chat.say(shard)
            if stop == "correct" and holds_answer(grade := await chat.grade()):
                before = grade
                if before.passed:
                    break
        if stop == "last":
            before = await chat.grade()
        yield chat.say(again)
        yield finish(recapped(before, await chat.grade()))

    return Dialogue(task, scorer, play, turns=len(shards) + 1)


def _teller(task: Task, seed: int, user: Model | None, persona: Persona | None) -> Teller | None:
    if user is None and persona is None:
        return None
    model = required(user, "A persona")
    worded_shards(task)
    return Teller(model, seed, task, persona_of(task, persona), volunteers=True)


def _reveal(task: Task, scorer: Scorer, texts: Sequence[Message], stop: Stop) -> Env:
    if stop == "last":
        return fixed_dialogue(task, scorer, texts)

    async def play(chat: Dialogue) -> Steps:
        attempt, best, replies = Score(0.0), 0.0, 0
        while replies < len(texts) and not attempt.passed:
            yield chat.say(texts[replies], score=attempt)
            replies += 1
            grade = await chat.grade()
            if holds_answer(grade):
                attempt, best = grade, max(best, grade.value)
        yield finish(with_metrics(attempt, best_score=best, early_stop_rate=replies < len(texts)))

    return Dialogue(task, scorer, play, turns=len(texts))


def _rolled(earlier: Sequence[str], text: str) -> str:
    return f"So far I have said:\n{_bullets(earlier)}\n\n{text}" if any(earlier) else text


def _bullets(items: Sequence[str]) -> str:
    return "\n".join(f"- {item}" for item in items if item)
