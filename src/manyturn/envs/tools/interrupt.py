"""A user who changes the request while the agent is at work."""

from random import Random

from msgspec.structs import replace

from manyturn.core.episodes import Step
from manyturn.core.errors import NotApplicableError
from manyturn.core.interfaces import Env, Scorer
from manyturn.core.media import kinds_in, parts_of
from manyturn.core.messages import Message
from manyturn.core.tasks import Decoy, Task
from manyturn.envs.dialogue import Dialogue, Steps, finish, with_metrics
from manyturn.envs.protocols.changes import correction, mistake
from manyturn.envs.protocols.needs import Positive, shard_messages


def interrupt(task: Task, scorer: Scorer, seed: int, *, after: Positive = 1) -> Env:
    """The request changes after so many tool steps: a decoy is undone, or the last shard comes."""
    shards = shard_messages(task)
    decoys = [decoy for decoy in task.decoys if decoy.answer != task.answer]
    if not decoys:
        if len(shards) < 2:
            raise NotApplicableError("it has one shard and no `decoys`, so nothing can change")
        return _Interrupted(task, scorer, _joined(shards[:-1]), shards[-1], None, after)
    decoy = Random(seed).choice(decoys)
    if decoy.replaces is None:
        change = f'Wait, please disregard this: "{decoy.text}"'
        shards.insert(1, mistake(task, decoy))
    else:
        truth = task.shards[decoy.replaces - 1]
        change = f'Wait, I was wrong to say "{decoy.text}" I meant: "{truth}"'
        shards[decoy.replaces - 1] = mistake(task, decoy)
    undo = correction(task, decoy, decoy.undo or change)
    return _Interrupted(task, scorer, _joined(shards), undo, decoy, after)


def _joined(shards: list[Message]) -> Message:
    if kinds_in(shards):
        return Message("user", tuple(part for shard in shards for part in parts_of(shard)))
    return Message("user", "\n".join(shard.text for shard in shards))


class _Interrupted(Dialogue):
    def __init__(
        self,
        task: Task,
        scorer: Scorer,
        request: Message,
        change: Message,
        decoy: Decoy | None,
        after: int,
    ) -> None:
        self._change, self._steps_left = change, after
        self._said = False

        async def play(chat: Dialogue) -> Steps:
            yield chat.say(request)
            if not (interrupted := self._said):
                yield self._say_change()
            score = await chat.grade()
            superseded = await chat.grade(replace(task, answer=decoy.answer)) if decoy else None
            stale = None if superseded is None else superseded.passed and not score.passed
            yield finish(with_metrics(score, interrupted_rate=interrupted, stale_rate=stale))

        super().__init__(task, scorer, play, turns=2)

    def interject(self) -> tuple[Message, ...]:
        self._steps_left -= 1
        return () if self._steps_left or self._said else self._say_change().messages

    def _say_change(self) -> Step:
        self._said = True
        return self.say(self._change)
