"""A conversation that the task writes out turn by turn."""

from manyturn.core.episodes import Score
from manyturn.core.errors import NotApplicableError
from manyturn.core.interfaces import Env, Scorer
from manyturn.core.tasks import Task
from manyturn.envs.dialogue import Dialogue, Steps, finish


def script(task: Task, scorer: Scorer) -> Env:
    """Play the task's own turns, checking each as it happens; score the share passed."""
    if not any(turn.checked for turn in task.turns):
        raise NotApplicableError("it has no `turns` with an answer to check")
    checks = task.checks()

    async def play(chat: Dialogue) -> Steps:
        grades: list[Score] = []
        reward, so_far = 0.0, Score(0.0)
        for turn in task.turns:
            yield chat.say(turn.user, reward=reward, score=so_far)
            reward = 0.0
            if turn.checked:
                grades.append(await chat.grade(checks[len(grades)]))
                reward = grades[-1].value / len(checks)
                so_far = _share_passed(grades, len(checks))
        yield finish(so_far, reward=reward)

    return Dialogue(task, scorer, play, turns=len(task.turns))


def _share_passed(grades: list[Score], checks: int) -> Score:
    return Score(
        sum(grade.value for grade in grades) / checks,
        extracted=[grade.extracted for grade in grades],
        metrics={"all_checks_passed": float(sum(grade.passed for grade in grades) == checks)},
    )
