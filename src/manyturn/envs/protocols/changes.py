"""A user who changes their mind. Scripts are built backwards, so they end at the task's intent."""

from collections.abc import Sequence
from random import Random

from msgspec.structs import replace

from manyturn.core.errors import NotApplicableError
from manyturn.core.interfaces import Env, Scorer
from manyturn.core.media import content_of
from manyturn.core.messages import Message
from manyturn.core.tasks import Decoy, Task
from manyturn.envs.dialogue import Dialogue, Steps, finish, told, with_metrics
from manyturn.envs.protocols.needs import Count, Positive, shard_messages, shards_of

_NUDGE = "Taking everything I have said into account, what is your final answer?"


def revise(
    task: Task,
    scorer: Scorer,
    seed: int,
    *,
    revisions: Positive = 1,
    retractions: Count = 0,
    nudges: Count = 0,
) -> Env:
    """As sharded, but a value is first given wrongly and corrected at the end."""
    return _change(task, scorer, _pick_decoys(task, seed, revisions, retractions), nudges)


def retract(
    task: Task, scorer: Scorer, seed: int, *, retractions: Positive = 1, nudges: Count = 0
) -> Env:
    """As sharded, with an extra requirement that is withdrawn at the end."""
    return _change(task, scorer, _pick_decoys(task, seed, 0, retractions), nudges)


def _pick_decoys(task: Task, seed: int, revisions: int, retractions: int) -> list[Decoy]:
    shards_of(task)
    usable = [decoy for decoy in task.decoys if decoy.answer != task.answer]
    Random(seed).shuffle(usable)
    one_a_shard = {decoy.replaces: decoy for decoy in usable if decoy.replaces is not None}
    extras = [decoy for decoy in usable if decoy.replaces is None]
    for wanted, found, kind in (
        (revisions, len(one_a_shard), "replace a shard"),
        (retractions, len(extras), "add a requirement"),
    ):
        if found < wanted:
            raise NotApplicableError(
                f"it has {found} of the {wanted} `decoys` needed that {kind} and change the answer"
            )
    return [*one_a_shard.values()][:revisions] + extras[:retractions]


def _change(task: Task, scorer: Scorer, decoys: Sequence[Decoy], nudges: int) -> Env:
    stand_ins = {decoy.replaces: mistake(task, decoy) for decoy in decoys}
    shards = enumerate(shard_messages(task), 1)
    first, *rest = (stand_ins.get(number, shard) for number, shard in shards)
    extras = [mistake(task, decoy) for decoy in decoys if decoy.replaces is None]
    texts = [first, *extras, *rest, *(correction(task, d, _undo(task, d)) for d in decoys)]

    async def play(chat: Dialogue) -> Steps:
        for text in texts:
            yield chat.say(text)
        score = latest = await chat.grade()
        superseded = [await chat.grade(replace(task, answer=decoy.answer)) for decoy in decoys]
        stale = not score.passed and any(grade.passed for grade in superseded)
        score = with_metrics(score, stale_rate=stale)
        replies, reward = 1, score.value
        while not latest.passed and replies <= nudges:
            yield chat.say(_NUDGE, reward=reward, score=score)
            latest, replies, reward = await chat.grade(), replies + 1, 0.0
        if nudges:
            score = with_metrics(
                score,
                success_after_nudges=latest.passed,
                turns_to_success=replies if latest.passed else None,
            )
        yield finish(score, reward=reward)

    return Dialogue(task, scorer, play, turns=len(texts) + nudges)


def mistake(task: Task, decoy: Decoy) -> Message:
    """The message in which the user says a decoy."""
    if decoy.replaces and not decoy.attachments:
        return told(task, decoy.text, [decoy.replaces - 1])
    return Message("user", content_of(decoy.text, decoy.attachments))


def correction(task: Task, decoy: Decoy, text: str) -> Message:
    """The message that undoes a decoy. It brings any attachments that the decoy's stood in for."""
    replaced = [decoy.replaces - 1] if decoy.replaces and decoy.attachments else []
    return told(task, text, replaced)


def _undo(task: Task, decoy: Decoy) -> str:
    if decoy.undo:
        return decoy.undo
    if decoy.replaces is None:
        return f'Please disregard what I said earlier: "{decoy.text}" What is your answer now?'
    truth = task.shards[decoy.replaces - 1]
    return f'I was wrong to say "{decoy.text}" I meant: "{truth}" What is your answer now?'
