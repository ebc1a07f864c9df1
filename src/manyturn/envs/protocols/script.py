"""A conversation that the task writes out turn by turn."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from msgspec.structs import replace

from manyturn.core.episodes import Score
from manyturn.core.errors import NotApplicableError
from manyturn.core.interfaces import Env, Scorer
from manyturn.core.messages import Message
from manyturn.core.tasks import ScriptTurn, Task
from manyturn.envs.dialogue import Dialogue, Steps, finish
from manyturn.envs.protocols.needs import turn_message
from manyturn.scorers.figures import merged_metrics


def script(task: Task, scorer: Scorer, *, history: Literal["own", "gold"] = "own") -> Env:
    """Play the task's own turns, checking each as it happens; score the share passed.

    With the history `gold`, a reply that has been checked gives way to the turn's written one.
    """
    checked = [turn for turn in task.turns if turn.checked]
    if not checked:
        raise NotApplicableError("it has no `turns` with an answer to check")
    checks = task.checks()
    asked = [at for at, turn in enumerate(task.turns) if not turn.fixed]
    if history == "gold" and all(task.turns[at].assistant is None for at in asked):
        raise NotApplicableError("none of its checked turns has a written reply, as `assistant`")

    async def play(chat: Dialogue) -> Steps:
        grades: list[Score] = []
        reward, gold = 0.0, None
        unsent: tuple[Message, ...] = ()
        for turn in task.turns[: asked[-1] + 1]:
            if gold and not unsent:
                chat.messages[-1] = gold
            step = chat.say(turn_message(turn), reward=reward)
            unsent += step.messages
            written = None if turn.assistant is None else Message("assistant", turn.assistant)
            if written and turn.fixed:
                chat.messages.append(written)
                unsent += (written,)
                continue
            so_far = _share_passed(grades, checked) if grades else Score(0.0)
            yield replace(step, messages=unsent, score=so_far, replacement=gold)
            reward, gold, unsent = 0.0, written if history == "gold" else None, ()
            if turn.checked:
                grades.append(await chat.grade(checks[len(grades)]))
                reward = grades[-1].value / len(checks)
        yield finish(_share_passed(grades, checked), reward=reward)

    return Dialogue(task, scorer, play, turns=len(asked))


def _share_passed(grades: Sequence[Score], checked: Sequence[ScriptTurn]) -> Score:
    """A check that has not been reached counts as failed."""
    named = defaultdict(list)
    for at, turn in enumerate(checked):
        if turn.metric:
            named[turn.metric].append(grades[at].value if at < len(grades) else 0.0)
    metrics = merged_metrics(grades) | {name: fmean(values) for name, values in named.items()}
    metrics["all_checks_passed"] = float(sum(grade.passed for grade in grades) == len(checked))
    return Score(
        sum(grade.value for grade in grades) / len(checked),
        extracted=[grade.extracted for grade in grades],
        metrics=metrics,
    )
