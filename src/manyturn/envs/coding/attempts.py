"""A user who runs each attempt, and says what happened."""

from msgspec.structs import replace

from manyturn.core.episodes import Score
from manyturn.core.errors import NotApplicableError
from manyturn.core.interfaces import Env, Scorer
from manyturn.core.tasks import Task
from manyturn.envs.dialogue import Dialogue, Steps, finish, told, with_metrics
from manyturn.envs.protocols.needs import Positive, prompt_of, shards_of
from manyturn.scorers import SCORERS, scorer_spec
from manyturn.scorers.adapter import last_reply
from manyturn.scorers.running.trial import RunningScorer, Trial

NEARLY = 0.5
"""The most that an attempt which does not pass can be worth."""


def run_attempts(
    task: Task, scorer: Scorer, *, attempts: Positive = 3, sharded: bool = False
) -> Env:
    """Run each reply to a code or sql task and say how it fared, up to `attempts` times.

    With `sharded`, the shards come one a turn, and attempts are counted from the last of them.
    """
    requests = shards_of(task) if sharded else (prompt_of(task),)
    runner = _runner(task)
    nothing = f"I found no code. Put it in a ```{runner.language} block."

    async def play(chat: Dialogue) -> Steps:
        start = await _starting_progress(runner, task)
        standing, feedback, worth, reward = Trial(Score(0.0)), "", 0.0, 0.0
        score, void = standing.score, False
        for turn in range(chat.turns):
            if turn < len(requests):
                text = f"{feedback}\n\n{requests[turn]}" if feedback else requests[turn]
            else:
                text = f"{feedback or nothing}\nThat is not right yet. Try again."
            given = () if turn >= len(requests) else [turn] if sharded else None
            yield replace(chat.say(told(task, text, given), reward=reward, score=score), void=void)
            reply, used = last_reply(chat.messages), turn + 2 - len(requests)
            trial = await runner.run(task, reply)
            # Until the last shard has come, it is right to wait or to ask.
            void = used > 0 and trial.score.extracted is None
            # A reply without code leaves the last attempt standing.
            standing = standing if trial.score.extracted is None else trial
            feedback, passed = trial.feedback, standing.score.passed
            reward = (now := _worth(standing, start)) - worth
            worth = now
            score = with_metrics(
                standing.score,
                progress=worth,
                first_attempt_rate=passed and used <= 1,
                attempts_to_pass=used if passed and used > 0 else None,
            )
            if passed and used > 0:
                break
            # An example may rest on a requirement that has not been given yet.
            if feedback and 0 < used < attempts:
                feedback = f"{feedback}\n{await runner.examples(task, reply)}".strip()
        yield replace(finish(score, reward=reward), void=void)

    return Dialogue(task, scorer, play, turns=len(requests) + attempts - 1)


def _runner(task: Task) -> RunningScorer:
    spec = scorer_spec(task).strip().lower()
    if spec.partition(":")[0] not in ("code", "sql"):
        raise NotApplicableError("its scorer is neither code nor sql, so there is nothing to run")
    runner = SCORERS.find(spec).build()
    if not isinstance(runner, RunningScorer):
        raise NotApplicableError(f"the scorer {spec} is not the built-in one")
    return runner


async def _starting_progress(runner: RunningScorer, task: Task) -> float:
    """What the code that came with the task achieves, which earns nothing."""
    starter = task.meta.get("starter")
    return (await runner.run(task, f"```\n{starter}\n```")).progress if starter else 0.0


def _worth(trial: Trial, start: float) -> float:
    if trial.score.passed:
        return 1.0
    return NEARLY * (trial.progress - start) / (1 - start) if trial.progress > start else 0.0
