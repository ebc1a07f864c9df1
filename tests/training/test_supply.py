import asyncio
import threading
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from manyturn.core.calls import Options
from manyturn.core.errors import FatalError
from manyturn.core.messages import Message
from manyturn.training.learning.learner import Learner
from manyturn.training.model.policy import Policy
from manyturn.training.recipe import Lora, Recipe, Server
from manyturn.training.recipe_file import load_recipe
from manyturn.training.scaling.team import Team
from manyturn.training.supply import make_supply
from manyturn.training.trainer import train
from support.servers import failure
from support.tiny_jobs import figures_in, tiny_recipe
from support.vllm_server import vllm_server

CALLS_PER_STEP = 8


@pytest.fixture
def server():
    with vllm_server() as served:
        yield served


async def trained_on(server, tiny, folder, staleness, steps):
    settings = {"url": server.url, "staleness": staleness}
    recipe = tiny_recipe(tiny, folder, steps=steps, lora={"rank": 2}, server=settings)
    await train(load_recipe(recipe), folder / "out", progress=False)
    assert not server.adapters and not (folder / "out" / "serving").exists()
    return figures_in(folder / "out")


def steps_done(server):
    """Of the adapter behind each completion."""
    return [int(body["model"].rpartition("-")[2]) for body in server.received("completions")]


async def test_at_staleness_zero_the_server_has_the_trainers_weights(server, tiny, tmp_path):
    history = await trained_on(server, tiny, tmp_path, staleness=0, steps=3)
    assert steps_done(server) == sorted([0, 1, 2] * CALLS_PER_STEP)
    for figures in history:
        assert figures["staleness"] == 0
        assert figures["grad_norm"] > 0
        assert figures["sampler_gap"] < 1e-4


@pytest.mark.parametrize("staleness", [1, 2])
async def test_later_steps_are_sampled_during_an_update_and_within_the_bound(
    server, tiny, tmp_path, monkeypatch, staleness
):
    steps, now = 4, SimpleNamespace(updating=0, answered=0)
    answered, update = threading.Condition(), Learner.update

    async def hold_until_an_update_runs(_, choice):
        step = now.answered // CALLS_PER_STEP + 1
        while step > 1 and now.updating < max(1, step - staleness):
            await asyncio.sleep(0.002)
        with answered:
            now.answered += 1
            answered.notify()
        return choice

    def update_once_the_server_is_ahead(learner, samples, step):
        now.updating, ahead = step, min(step + staleness, steps) * CALLS_PER_STEP
        with answered:
            assert answered.wait_for(lambda: now.answered >= ahead, timeout=60)
        assert len(server.received("completions")) == ahead
        return update(learner, samples, step)

    server.edit = hold_until_an_update_runs
    monkeypatch.setattr(Learner, "update", update_once_the_server_is_ahead)
    history = await trained_on(server, tiny, tmp_path, staleness, steps)
    ages = [min(done, staleness) for done in range(steps)]
    assert [figures["staleness"] for figures in history] == ages
    assert steps_done(server) == sorted([n - age for n, age in enumerate(ages)] * CALLS_PER_STEP)
    assert history[0]["sampler_gap"] < 1e-4 < 1e-3 < history[-1]["sampler_gap"]
    assert server.most_adapters <= 3


class OneCall:
    """Stands in for `Rollouts`."""

    def __init__(self):
        self.versions = []

    async def collect(self, step, stage, model, team):
        assert team.size == 1
        self.versions.append(model.version)
        reply = await model.model.reply([Message("user", "Hi")], Options(max_tokens=1))
        return [(model.name, reply.calls[0].model, stage)]


@pytest.fixture
def supplied(server, tiny, tmp_path):
    recipe = Recipe(
        model=f"hf:{tiny.folder}", tasks="", steps=9, lora=Lora(), server=Server(url=server.url)
    )

    @asynccontextmanager
    async def supplied(team=None, rollouts=None):
        with Policy(recipe, Team()) as policy:
            await policy.run(policy.load)
            supply = make_supply(recipe, policy, rollouts or OneCall(), team or Team(), tmp_path)
            try:
                yield supply
            finally:
                await supply.close()

    return supplied


async def test_steps_that_share_weights_keep_their_own_names_and_calls(supplied):
    async with supplied(rollouts=(rollouts := OneCall())) as supply:
        assert await supply.samples(1, 0) == [("step 1", "step 1", 0)]
        assert await supply.samples(2, 0) == [("step 2", "step 2", 0)]
    assert rollouts.versions[0] != rollouts.versions[1]


async def test_a_new_stage_drops_what_was_sampled_ahead(supplied):
    async with supplied() as supply:
        await supply.samples(4, 0)
        assert await supply.samples(5, 1) == [("step 5", "step 5", 1)]
        assert supply.figures() == {"staleness": 0}
        assert await supply.samples(6, 1) == [("step 6", "step 6", 1)]
        assert supply.figures() == {"staleness": 1}


async def test_the_adapters_of_a_killed_job_are_removed_and_no_others(supplied, server, tmp_path):
    for name in ("manyturn-loaded-7", "manyturn-half-written-8"):
        (tmp_path / "serving" / name).mkdir(parents=True)
    server.adapters |= {"manyturn-loaded-7": (), "manyturn-of-another-job-7": ()}
    async with supplied() as supply:
        await supply.samples(6, 0)
        (own,) = (tmp_path / "serving").iterdir()
        assert set(server.adapters) == {own.name, "manyturn-of-another-job-7"}
    assert set(server.adapters) == {"manyturn-of-another-job-7"}


async def test_an_adapter_stays_loaded_while_a_step_samples_from_it(supplied, server):
    async def answer_the_second_after_a_new_load(request, choice):
        while len(steps_done(server)) == 2 and len(server.received("load_lora_adapter")) < 2:
            await asyncio.sleep(0.002)
        await asyncio.sleep(0.02)
        return choice if request["model"] in server.adapters else failure(404, "Unloaded.")

    server.edit = answer_the_second_after_a_new_load
    async with supplied() as supply:
        for step in (1, 2, 3):
            await supply.samples(step, 0)
    assert steps_done(server)[:3] == [0, 0, 1]


async def test_closing_does_not_wait_for_samples_that_nobody_needs(supplied, server):
    async with supplied() as supply:
        server.edit = lambda _, choice: asyncio.Future() if steps_done(server)[1:] else choice
        await supply.samples(1, 0)
    assert not server.adapters
    assert not [task for task in asyncio.all_tasks() if "_collect" in repr(task)]


async def test_a_failure_ahead_surfaces_at_its_own_step(supplied, server):
    server.edit = lambda _, choice: (
        choice | {"token_ids": None} if steps_done(server)[1:] else choice
    )
    async with supplied() as supply:
        await supply.samples(1, 0)
        with pytest.raises(FatalError, match="no token ids"):
            await supply.samples(2, 0)


async def test_only_the_leader_talks_to_the_server(supplied, server, tmp_path):
    class Follower(Team):
        def gather(self, items):
            return [(["the leader's"], 1), *items]

    (leaders := tmp_path / "serving" / "manyturn-leaders-1").mkdir(parents=True)
    async with supplied(Follower(rank=1, size=2)) as supply:
        assert await supply.samples(1, 0) == ["the leader's"]
        assert supply.figures() == {"staleness": 1}
    assert leaders.exists() and not server.log
