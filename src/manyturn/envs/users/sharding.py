"""A request in pieces, with a model as the user (Laban et al., 2025)."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from manyturn.core.episodes import Ending, Score
from manyturn.core.interfaces import Env, Scorer
from manyturn.core.messages import Message
from manyturn.core.tasks import Task
from manyturn.envs.dialogue import Dialogue, Steps, finish, told, with_metrics
from manyturn.envs.users.judging import LABELS, Judge
from manyturn.envs.users.playing import OUT_OF_TURNS, Simulated
from manyturn.envs.users.teller import Teller

TURNS_PER_SHARD = 2


def simulated_shards(
    task: Task,
    scorer: Scorer,
    teller: Teller,
    *,
    until_correct: bool,
    wording: Callable[[Sequence[str], str], str] | None = None,
    recap: Message | None = None,
) -> Env:
    """`wording` makes a message from those that gave earlier shards and the new words."""
    judge = Judge(teller.asker, teller.audit)
    cap = TURNS_PER_SHARD * len(task.shards)

    async def grade(chat: Dialogue) -> Score | None:
        return await (judge.attempt(chat, teller.told) if until_correct else chat.grade())

    async def play(chat: Dialogue) -> Steps:
        score, best, text = Score(0.0), 0.0, task.shards[0]
        given = new = [0]
        for turn in range(1, cap + 1):
            yield chat.say(told(task, text, given if wording else new), score=score)
            over = not teller.hidden or turn == cap
            if until_correct or over:
                score = await grade(chat) or score
                best = max(best, score.value)
            if over or score.passed:
                break
            earlier, hidden = tuple(teller.told), set(teller.hidden)
            teller.hear(chat.messages[-1])
            text = await teller.tell()
            new = list(hidden - teller.hidden.keys())
            given = given + new
            text = wording(earlier, text) if wording else text
        solved = until_correct and score.passed
        ending = OUT_OF_TURNS if teller.hidden and not solved else Ending()
        if recap is not None:
            yield chat.say(recap)
            score, ending = recapped(score, await grade(chat) or Score(0.0)), Ending()
        elif until_correct:
            early = solved and bool(teller.hidden)
            score = with_metrics(score, best_score=best, early_stop_rate=early)
        if until_correct:
            shares = {
                f"{each}_share": judge.labels.count(each) / len(judge.labels) for each in LABELS
            }
            score = with_metrics(score, **shares)
        yield replace(finish(score), ending=ending)

    return Simulated(task, scorer, play, teller, turns=len(task.shards) + (recap is not None))


def recapped(before: Score, after: Score) -> Score:
    """The score after a recap, with what the recap changed."""
    return with_metrics(
        after,
        score_before_recap=before.value,
        repair_rate=None if before.passed else after.passed,
        harm_rate=not after.passed if before.passed else None,
    )
