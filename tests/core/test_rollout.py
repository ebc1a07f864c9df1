import asyncio

import pytest

import manyturn as mt
from support.fakes import FakeModel

END = mt.Ending()


def user(text, **fields):
    return mt.Step((mt.Message("user", text),), **fields)


class ListedEnv:
    def __init__(self, *steps):
        self.steps, self.closed = iter(steps), 0

    async def start(self):
        return next(self.steps)

    async def step(self, reply):
        step = next(self.steps)
        if isinstance(step, Exception):
            raise step
        return step

    async def close(self):
        self.closed += 1


async def test_rewards_belong_to_the_reply_that_earned_them_and_add_up_to_the_score():
    env = ListedEnv(user("a"), user("b", reward=0.25), mt.Step(reward=0.5, ending=END, state=[1]))
    episode = await mt.rollout(FakeModel("x", "y"), env, mt.Options())
    assert [message.text for message in episode.messages] == ["a", "x", "b", "y"]
    assert (episode.rewards, episode.score.value, episode.state) == ([0.25, 0.5], 0.75, [1])
    assert [episode.messages[turn.position].text for turn in episode.turns] == ["x", "y"]
    assert env.closed == 1


async def test_each_turn_and_each_branch_has_its_own_seed():
    model = FakeModel("x")
    for seed in (1, 1, 2):
        env = ListedEnv(user("a"), user("a"), mt.Step(ending=END))
        await mt.rollout(model, env, mt.Options(seed=seed))
    seeds = [options.seed for _, options in model.requests]
    assert seeds[:2] == seeds[2:4]
    assert len(set(seeds)) == 4


async def test_tools_stay_on_offer_and_their_results_enter_the_history():
    tools = ({"type": "function", "function": {"name": "f"}},)
    call = mt.Message("assistant", tool_calls=(mt.ToolCall("c1", "f", "{}"),))
    result = mt.Step((mt.Message("tool", "7", tool_call_id="c1"),))
    model = FakeModel(call, "7")
    env = ListedEnv(user("a", tools=tools), result, mt.Step(ending=END))
    episode = await mt.rollout(model, env, mt.Options())
    assert [options.tools for _, options in model.requests] == [tools, tools]
    assert [message.role for message in episode.messages] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]


async def test_a_replaced_reply_leaves_the_history_but_stays_in_its_call():
    gold = mt.Message("assistant", "gold")
    model = FakeModel("own")
    env = ListedEnv(user("a"), user("b", replacement=gold), mt.Step(ending=END))
    episode = await mt.rollout(model, env, mt.Options())
    assert model.requests[1][0][1] == gold
    assert episode.turns[0].calls[0].reply.text == "own"


async def test_a_prefill_alone_continues_the_last_reply_in_place():
    model = FakeModel("2+2=5", "2+2=4")
    env = ListedEnv(user("a"), mt.Step(prefill="2+2="), mt.Step(ending=END))
    episode = await mt.rollout(model, env, mt.Options())
    assert [options.prefill for _, options in model.requests] == [None, "2+2="]
    assert [message.text for message in episode.messages] == ["a", "2+2=4"]


@pytest.mark.parametrize(
    ("response", "step"),
    [
        (mt.ModelError("down"), None),
        ("x", KeyError("scorer")),
        ("x", mt.Step(reward=float("nan"), ending=END)),
    ],
)
async def test_a_failure_outside_the_model_is_no_score_rather_than_zero(response, step):
    env = ListedEnv(user("a", score=mt.Score(1.0)), step)
    episode = await mt.rollout(FakeModel(response), env, mt.Options())
    assert (episode.status, episode.score, episode.ending.kind) == ("error", None, "error")
    assert env.closed == 1


async def test_overflow_keeps_the_score_earned_so_far():
    env = ListedEnv(user("a"), user("b", score=mt.Score(0.5)))
    episode = await mt.rollout(FakeModel("x", mt.ContextOverflowError()), env, mt.Options())
    assert (episode.score.value, episode.ending) == (
        0.5,
        mt.Ending("truncated", "context_overflow"),
    )


async def test_an_environment_that_never_ends_is_cut_off(monkeypatch):
    monkeypatch.setattr("manyturn.core.rollout.MAX_TURNS", 3)
    episode = await mt.rollout(FakeModel("x"), ListedEnv(*[user("a")] * 9), mt.Options())
    assert (len(episode.turns), episode.ending.reason) == (3, "max_turns")


async def test_fatal_errors_and_cancellation_pass_through_and_close_the_environment():
    env = ListedEnv(user("a"), user("a"))
    with pytest.raises(mt.FatalError):
        await mt.rollout(FakeModel(mt.FatalError("key")), env, mt.Options())
    with pytest.raises(TimeoutError):
        stalls = FakeModel(lambda _: asyncio.sleep(60))
        await asyncio.wait_for(mt.rollout(stalls, env, mt.Options()), 0.01)
    assert env.closed == 2


@pytest.mark.parametrize(
    "step", [None, mt.Step(("Hi.",)), mt.Step(score=1.0, ending=END), mt.Step(ending=True)]
)
async def test_a_malformed_step_names_the_command_that_explains_it(step):
    episode = await mt.rollout(FakeModel("x"), ListedEnv(user("a"), step), mt.Options())
    assert episode.status == "error" and "manyturn check" in episode.ending.reason
