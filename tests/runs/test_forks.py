import asyncio
import contextlib
from itertools import count

import pytest

import manyturn as mt
from manyturn.context.resources import Resources
from manyturn.envs.toolset import Toolset
from manyturn.runs.budget import Budget
from manyturn.runs.forks import forked_at
from manyturn.runs.named_models import name_model
from manyturn.runs.plan import make_plan
from manyturn.runs.player import Job, Player
from manyturn.runs.store import open_store
from manyturn.runs.taskset import load_tasks
from support.sampled_play import Dice, replies

TASKS = [{"id": "t", "shards": [f"Part {letter}." for letter in "ABCDE"], "answer": "1"}]
OWN = """
from itertools import count
from manyturn import Ending, Message, Options, Step

class Echo:
    def __init__(self, seed, user):
        self.seed, self.user, self.turn = seed, user, 0
    async def start(self):
        self.turn += 1
        options = Options(seed=self.seed + self.turn, purpose="user", session={})
        said = await self.user.reply([Message("user", "Say something.")], options)
        ending = Ending() if self.turn > 4 else None
        return Step((Message("user", said.message.text),), ending=ending, calls=said.calls)
    async def step(self, reply):
        return await self.start()
    async def close(self): ...

STARTS = count()

class Fickle:
    def __init__(self, fault: str):
        self.fault, self.turn = fault, 0
    async def start(self):
        self.again = next(STARTS) % 2
        return Step((Message("user", "Go."),))
    async def step(self, reply):
        self.turn += 1
        fault = self.fault if self.again and self.turn == 2 else ""
        said = () if fault == "silence" else (Message("user", f"On {fault == 'text'}."),)
        ends = self.turn == 4 or fault == "ending"
        return Step(said, float(fault == "reward"), ending=Ending() if ends else None)
    async def close(self): ...
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN, "utf-8")
    return f"py:{tmp_path / 'own.py'}"


@contextlib.contextmanager
def playing(tmp_path, model, protocol="sharded", context="none", user=None, tools=None):
    tasks = load_tasks(TASKS)
    plan = make_plan(
        *(tasks, [name_model(model)], [protocol], [context], mt.Options(seed=0), 1, Resources()),
        user=user and name_model(user),
        tools=Toolset(tools),
    )
    with open_store(tmp_path / "run.db") as store:
        (task,) = tasks.by_version.values()
        yield Player(plan, store, Budget(None)).play, Job.planned(plan, task, plan.arms[0], 0)


def alike(one, other):
    return [a == b for a, b in zip(one, other, strict=True)]


async def test_a_fork_shares_the_earlier_turns_for_free_and_samples_the_rest(tmp_path):
    with playing(tmp_path, model := Dice()) as (play, job):
        root = await play(job)
        first, second = [await play(job.fork(root, 2, number)) for number in (1, 2)]
        assert len(model.requests) == 5 + 3 + 3
        assert await play(job.fork(root, 2, 1)) == first and len(model.requests) == 11
    assert (first.branch, forked_at(first.branch), forked_at(root.branch)) == ("t3.1", 2, None)
    assert first.turns[:2] == root.turns[:2]
    for one, other in ((root, first), (first, second)):
        assert alike(replies(one), replies(other)) == [True] * 2 + [False] * 3


@pytest.mark.parametrize("turn", range(5))
async def test_a_fork_can_be_forked_at_any_turn(tmp_path, turn):
    with playing(tmp_path, model := Dice()) as (play, job):
        parent = await play(job.fork(await play(job), 2, 1))
        child = await play(job.fork(parent, turn, 1))
    assert child.branch == f"t3.1/t{turn + 1}.1" and len(model.requests) == 8 + 5 - turn
    assert alike(replies(parent), replies(child)) == [True] * turn + [False] * (5 - turn)


async def test_an_episode_of_eval_can_be_forked_from_its_run(tmp_path):
    model = Dice()
    run = await mt.aevaluate(
        TASKS, model, protocols=["sharded"], out=tmp_path / "run.db", progress=False
    )
    (stored,) = run.episodes()
    with playing(tmp_path, model) as (play, job):
        fork = await play(job.fork(stored, 4, 1))
    assert fork.turns[:4] == stored.turns[:4] and len(model.requests) == 6


async def test_a_fork_goes_on_from_the_notes_that_its_parent_had(tmp_path):
    with playing(tmp_path, model := Dice(), context="state") as (play, job):
        root = await play(job)
        before = len(model.requests)
        fork = await play(job.fork(root, 3, 1))
    assert fork.turns[:3] == root.turns[:3]
    assert [options.purpose for _, options in model.requests[before:]] == ["helper", "policy"] * 2
    (old, _), (new, _) = root.turns[3].calls, fork.turns[3].calls
    assert root.turns[2].calls[0].reply.text in new.messages[0].text
    assert new.messages == old.messages and new.reply != old.reply


async def test_the_simulated_user_repeats_itself_until_the_fork_and_no_further(tmp_path, own):
    with playing(tmp_path, Dice(), f"{own}:Echo", user=(user := Dice())) as (play, job):
        root = await play(job)
        fork = await play(job.fork(root, 2, 1))
    assert alike(root.messages, fork.messages) == [True] * 5 + [False] * 4
    assert len(user.requests) == 5 + 2


@pytest.mark.parametrize("fault", ["text", "silence", "reward", "ending"])
async def test_a_replay_that_diverges_is_an_error(tmp_path, own, fault):
    with playing(tmp_path, model := Dice(), f"{own}:Fickle,fault={fault}") as (play, job):
        fork = await play(job.fork(await play(job), 2, 1))
    assert fork.status == "error" and "turn 3, so the environment is not" in fork.ending.reason
    assert fault == "reward" or len(model.requests) == 4


async def test_tools_that_may_act_on_the_world_are_not_forked(tmp_path):
    def refund(order: str) -> str:
        """Refund an order."""

    with playing(tmp_path, Dice(), tools=[refund]) as (play, job):
        root = await play(job)
        with pytest.raises(mt.InputError, match="replayable=true"):
            await play(job.fork(root, 1, 1))


async def test_forks_of_a_replayable_app_each_keep_their_own_session(tmp_path):
    class Counting:
        identity, keeps_session, replayable = "counting", True, True

        async def reply(self, messages, options):
            await asyncio.sleep(0)
            heard = next(options.session.setdefault("turns", count(1)))
            return mt.Reply(mt.Message("assistant", str(heard)))

    with playing(tmp_path, Counting()) as (play, job):
        root = await play(job)
        forks = await asyncio.gather(*(play(job.fork(root, 3, number)) for number in (1, 2)))
    assert list(map(replies, forks)) == [list("12345")] * 2
