"""The `support` protocol: the customer's side, with a reward for each reply."""

from msgspec.structs import replace

from manyturn.core.episodes import Ending, Step
from manyturn.core.interfaces import Env, Model, Scorer
from manyturn.core.tasks import Task
from manyturn.envs.dialogue import Dialogue, Steps
from manyturn.envs.support.case import case_of
from manyturn.envs.support.customer import PATIENCE, ScriptedCustomer
from manyturn.envs.support.simulated import SimulatedCustomer
from manyturn.envs.users.personas import Persona
from manyturn.envs.users.playing import OUT_OF_TURNS, Simulated, required
from manyturn.scorers.adapter import last_reply


def support(
    task: Task, seed: int, scorer: Scorer, user: Model | None, *, persona: Persona | None = None
) -> Env:
    """The customer of a `support` task: a script, or the --user model."""
    case = case_of(task)
    script, simulated = ScriptedCustomer(case), None
    if user or persona:
        simulated = SimulatedCustomer(case, required(user, "A persona"), seed, persona)
    max_replies, turns = PATIENCE * len(case.requests), 1 + 3 * len(case.requests)

    async def speak(chat: Dialogue) -> str | None:
        if simulated:
            return await simulated.answer(chat.messages[-1] if chat.messages else None)
        return script.answer(last_reply(chat.messages)) if chat.messages else script.opening

    async def play(chat: Dialogue) -> Steps:
        yield chat.say(await speak(chat) or "")
        paid = 0.0
        for replies in range(1, max_replies + 1):
            score, words = await chat.grade(), await speak(chat)
            if words is None or replies == max_replies:
                break
            progress = score.metrics.get("progress", paid)
            # An episode that is cut off here has not been seen through, and scores nothing.
            yield chat.say(words, reward=progress - paid, score=replace(score, value=0.0))
            paid = progress
        ending = Ending() if words is None else OUT_OF_TURNS
        yield Step(reward=score.value - paid, score=score, ending=ending)

    if simulated:
        return Simulated(task, scorer, play, simulated.simulator, turns=turns)
    return Dialogue(task, scorer, play, turns=turns)
