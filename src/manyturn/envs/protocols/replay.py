"""A logged conversation, put to another model. No tool is run: results come from the log."""

from collections.abc import Sequence
from itertools import count
from typing import Literal

from msgspec.structs import replace

from manyturn.core.episodes import Ending, Score, Step
from manyturn.core.interfaces import Env, Scorer
from manyturn.core.tasks import Task
from manyturn.envs.dialogue import Dialogue, Steps, finish, with_metrics
from manyturn.envs.protocols.logged import Course, LoggedResults, agreement
from manyturn.envs.tools.limits import Limits
from manyturn.scorers.figures import merged_metrics


class _Replay(Dialogue):
    replayable = True  # It offers tools, but runs none.


def replay(
    task: Task,
    scorer: Scorer,
    *,
    history: Literal["logged", "own"] = "logged",
    grade: Literal["each", "last"] | None = None,
) -> Env:
    """Put the user turns of a run's conversations to the model, with the logged or its own history.

    By default each reply is graded; where the task has an answer key, only those that it is for.
    """
    course = Course(task, history=history, grade=grade)
    log, results = course.messages, LoggedResults(course.messages)

    def so_far(grades: Sequence[Score]) -> Score:
        """A reply that has not been reached counts as failed."""
        score = Score(
            sum(each.value for each in grades) / len(course.checks),
            grades[0].extracted
            if len(grades) == len(course.checks) == 1
            else [each.extracted for each in grades if each.extracted is not None] or None,
            merged_metrics(grades),
        )
        return with_metrics(score, unlogged_call_rate=results.unlogged_rate)

    async def play(chat: Dialogue) -> Steps:
        grades: list[Score] = []
        step, sent = Step(tools=course.tools or None), 0
        for first, last in course.spans:
            step = replace(step, messages=step.messages + log[sent:first])
            logged_steps = sum(message.role == "assistant" for message in log[first : last + 1])
            for number in count(1):
                if step.replacement:
                    chat.messages[-1] = step.replacement
                chat.messages += step.messages
                yield replace(step, score=so_far(grades))
                if history == "logged":
                    step = Step(replacement=log[last])
                    break
                step = results.answer(chat.messages[-1], after=first)
                # Where the log itself ends on a call, so does the model's turn.
                if not step.messages or (log[last].tool_calls and number == logged_steps):
                    break
                if number > max(Limits().steps, logged_steps):
                    ending = Ending("truncated", "max_tool_steps")
                    yield replace(step, score=so_far(grades), ending=ending)
            sent = last + 1 if history == "logged" else course.after_results(last)
            if last in course.checks:
                check = course.checks[last]
                grades.append(
                    await chat.grade(check) if check else agreement(chat.messages[-1], log[last])
                )
                step = replace(step, reward=grades[-1].value / len(course.checks))
        yield finish(so_far(grades), reward=step.reward)

    return _Replay(task, scorer, play, turns=len(course.spans))
