"""The protocols that only a simulated user can play."""

from msgspec.structs import replace

from manyturn.core.episodes import Ending, Score
from manyturn.core.errors import NotApplicableError
from manyturn.core.interfaces import Env, Model, Scorer
from manyturn.core.tasks import Task
from manyturn.envs.dialogue import Dialogue, Steps, finish, told
from manyturn.envs.protocols.needs import Positive, worded_shards
from manyturn.envs.tools.toolbox import UserTools
from manyturn.envs.users import cues
from manyturn.envs.users.judging import Judge, has_short_answer, holds_answer
from manyturn.envs.users.personas import Persona, persona_of
from manyturn.envs.users.playing import OUT_OF_TURNS, USER_STOPPED, Simulated, required
from manyturn.envs.users.simulator import Simulator
from manyturn.envs.users.teller import Teller
from manyturn.scorers import TaskScorer

MAX_CHECKLIST = 50


def hidden_context(
    task: Task,
    seed: int,
    user: Model | None,
    *,
    turns: Positive = 10,
    persona: Persona | None = None,
) -> Env:
    """A vague opening, and facts that only specific questions bring out. Needs --user."""
    model, shards = required(user, "hidden-context"), worded_shards(task)
    if len(shards) < 2:
        raise NotApplicableError("it has one shard, so there is no fact to hide")
    checklist = _checklist(task)
    size = len(checklist or shards[1:])
    teller = Teller(model, seed, task, persona_of(task, persona), volunteers=False)
    judge = Judge(teller.asker, teller.audit)

    async def play(chat: Dialogue) -> Steps:
        if checklist:
            await judge.prove(shards[0])
        unticked, ticked = checklist, 0
        yield chat.say(told(task, shards[0], [0]))
        for turn in range(1, turns + 1):
            teller.hear(chat.messages[-1])
            hidden = set(teller.hidden)
            said = told(task, await teller.tell(), hidden - teller.hidden.keys())
            unticked = [item for item in unticked if not await judge.holds(teller.lines, item)]
            before, ticked = ticked, size - len(unticked if checklist else teller.hidden)
            step = chat.say(said, reward=(ticked - before) / size, score=Score(ticked / size))
            ending = Ending() if ticked == size else OUT_OF_TURNS if turn == turns else None
            yield replace(step, ending=ending)

    # It asks for no scorer, and never calls this one, so its tasks need no answer.
    return Simulated(task, TaskScorer(), play, teller, turns=turns)


def _checklist(task: Task) -> list[str]:
    items = task.meta.get("checklist") or []
    if isinstance(items, str):  # A table's cell.
        items = [item.strip() for item in items.replace("|", "\n").splitlines() if item.strip()]
    if not isinstance(items, list | tuple) or not all(isinstance(i, str) and i for i in items):
        raise NotApplicableError("its meta.checklist is not a list of sentences")
    if len(items) > MAX_CHECKLIST:
        raise NotApplicableError(f"its meta.checklist has over {MAX_CHECKLIST} items")
    return list(items)


def converse(
    task: Task,
    scorer: Scorer,
    seed: int,
    user: Model | None,
    user_tools: UserTools | None,
    *,
    turns: Positive = 10,
    persona: Persona | None = None,
) -> Env:
    """Free talk with a user whose goal is the first shard, and who knows the rest. Needs --user."""
    model = required(user, "converse")
    goal, *facts = worded_shards(task)
    simulator = Simulator(
        model,
        seed,
        goal=goal,
        facts=facts,
        persona=persona_of(task, persona),
        secret=task.answer,
        tools=user_tools,
    )
    reads_reply = user_tools is None or has_short_answer(task)

    async def standing(chat: Dialogue, thanked: Score | None) -> Score:
        """A goodbye must not take the place of the answer that was thanked for."""
        score = await chat.grade()
        if thanked is None or score.value > thanked.value:
            return score
        takes_leave = cues.is_farewell(cues.spoken(chat.messages[-1]))
        return thanked if takes_leave or not holds_answer(score) else score

    async def play(chat: Dialogue) -> Steps:
        thanked: Score | None = None
        said = await simulator.say(None)
        for turn in range(1, turns + 1):
            # Free talk does not say which fact it gives, so the opening has every attachment.
            yield chat.say(told(task, said.text) if turn == 1 else said.text, score=thanked)
            if turn == turns:
                break
            said = await simulator.say(chat.messages[-1])
            if said.done:
                break
            thanked = await standing(chat, thanked) if reads_reply and said.thanks else None
        ending = USER_STOPPED if said.done else OUT_OF_TURNS
        yield replace(finish(await standing(chat, thanked)), ending=ending)

    return Simulated(task, scorer, play, simulator, turns=turns)
