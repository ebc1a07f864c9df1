"""The `support` protocol: the customer's side, with a reward for each reply."""

from msgspec.structs import replace

from manyturn.core.episodes import Ending, Step
from manyturn.core.errors import NotApplicableError
from manyturn.core.interfaces import Env, Model, Scorer
from manyturn.core.tasks import Task
from manyturn.envs.dialogue import Dialogue, Steps, with_metrics
from manyturn.envs.support.case import case_of
from manyturn.envs.support.customer import PATIENCE, ScriptedCustomer, brief
from manyturn.envs.users.personas import Persona
from manyturn.envs.users.simulator import Simulator, Utterance
from manyturn.scorers.adapter import last_reply


def support(
    task: Task, seed: int, scorer: Scorer, user: Model | None, *, persona: Persona | None = None
) -> Env:
    """The customer of a `support` task: a script, or the --user model."""
    case = case_of(task)
    if persona and user is None:
        raise NotApplicableError("a persona needs a model to play it, so add --user")
    script, (goal, facts) = ScriptedCustomer(case), brief(case)
    simulator = Simulator(user, seed, goal=goal, facts=facts, persona=persona) if user else None
    max_replies = PATIENCE * len(case.requests)

    async def speak(chat: Dialogue) -> Utterance:
        if simulator:
            return await simulator.say(chat.messages[-1] if chat.messages else None)
        text = script.answer(last_reply(chat.messages)) if chat.messages else script.opening
        return Utterance(text or "", text is None, ())

    async def play(chat: Dialogue) -> Steps:
        words = await speak(chat)
        yield replace(chat.say(words.text), calls=words.calls)
        paid = 0.0
        for replies in range(1, max_replies + 1):
            score, words = await chat.grade(), await speak(chat)
            score = with_metrics(score, **(simulator.metrics() if simulator else {}))
            if words.done or replies == max_replies:
                break
            progress = score.metrics.get("progress", paid)
            # An episode that is cut off here has not been seen through, and scores nothing.
            step = chat.say(words.text, reward=progress - paid, score=replace(score, value=0.0))
            yield replace(step, calls=words.calls)
            paid = progress
        ending = Ending() if words.done else Ending("truncated", "max_turns")
        yield Step(reward=score.value - paid, score=score, ending=ending, calls=words.calls)

    return Dialogue(task, scorer, play, turns=1 + 3 * len(case.requests))
