"""The `tau2` protocol: an agent and a simulated user, both with tools, until the user leaves."""

from msgspec.structs import replace

from manyturn.core.episodes import Step
from manyturn.core.errors import InputError, NotApplicableError
from manyturn.core.interfaces import Env, Model, Scorer
from manyturn.core.messages import Message
from manyturn.core.tasks import Task
from manyturn.envs.dialogue import Dialogue, Steps, finish
from manyturn.envs.protocols.needs import Positive
from manyturn.envs.tau2.case import case_of
from manyturn.envs.tau2.grading import grade
from manyturn.envs.tau2.world import check_tools, gold_state, set_up
from manyturn.envs.tools.desk import Desk
from manyturn.envs.tools.toolbox import UserTools
from manyturn.envs.users.playing import OUT_OF_TURNS, USER_STOPPED, Simulated, required
from manyturn.envs.users.scenario import ScenarioUser


class _Conversation(Simulated):
    hashes_state = True


def tau2(
    task: Task,
    seed: int,
    scorer: Scorer,
    user: Model | None,
    user_tools: UserTools | None,
    desk: Desk | None,
    *,
    turns: Positive = 50,
) -> Env:
    """The customer of a `tau2` task, who acts out its scenario. Needs --user and --tools."""
    case = case_of(task)
    checks, past = case.criteria.checks(), case.start.past()
    if not checks:
        raise NotApplicableError("it has nothing to check")
    if desk is None:
        raise InputError(
            "tau2 needs the domain's tools, which its files do not hold. Add --tools "
            "py:FILE:CLASS. For the domain mock, that is py:examples/tau2_mock.py:Mock"
        )
    check_tools(task, case, desk)
    scenario = case.user_scenario.text()
    customer = ScenarioUser(required(user, "tau2"), seed, scenario, tools=user_tools, past=past)

    async def play(chat: Dialogue) -> Steps:
        goal = await gold_state(task, case, desk) if "DB" in checks else None
        await set_up(task, case, desk)
        chat.messages += [Message("system", task.system)] * bool(task.system) + past
        if not past or past[-1].role == "assistant":
            chat.messages.append(Message("user", (await customer.open()).text))
        step = Step(tuple(chat.messages))
        for _ in range(turns):
            yield step
            said = await customer.say(chat.messages[-1])
            if said.done:
                yield replace(finish(await grade(case, chat, desk, goal)), ending=USER_STOPPED)
            step = chat.say(said.text)
        yield Step(ending=OUT_OF_TURNS)  # Whatever the state, it has not been seen through.

    return _Conversation(task, scorer, play, customer, turns=turns)
