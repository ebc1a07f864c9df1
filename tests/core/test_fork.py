import pytest

import manyturn as mt
from manyturn.core.fork import fork, replay

REPLIES = [mt.Message("assistant", text) for text in "abc"]


class Echo:
    def __init__(self, tools=None, turns=9):
        self.tools, self.turns, self.heard, self.closed = tools, turns, "", False

    async def start(self):
        return mt.Step((mt.Message("user", "Go."),), tools=self.tools)

    async def step(self, reply):
        self.heard += reply.text
        ending = mt.Ending() if len(self.heard) == self.turns else None
        return mt.Step((mt.Message("user", self.heard),), ending=ending)

    async def close(self):
        self.closed = True


async def test_a_fork_goes_on_from_its_parent_s_replies_and_leaves_it_alone():
    parent = await replay(Echo(), REPLIES[:2])
    child = await fork(parent, Echo, REPLIES[:2])
    assert (await child.step(REPLIES[2])).messages[0].text == "abc"
    assert (parent.heard, child.closed) == ("ab", False)


async def test_an_environment_s_own_fork_is_preferred():
    class Forking(Echo):
        async def fork(self):
            return "copy"

    assert await fork(Forking(), None, REPLIES) == "copy"


@pytest.mark.parametrize(
    ("tools", "declared", "refused"),
    [(None, False, True), (({},), None, True), (({},), False, True), (({},), True, False)],
)
async def test_what_may_act_on_the_world_is_replayed_only_if_allowed(tools, declared, refused):
    def make():
        env = Echo(tools)
        if declared is not None:
            env.replayable = declared
        return env

    if refused:
        with pytest.raises(mt.InputError, match="replayable = True"):
            await replay(env := make(), REPLIES)
        assert (env.heard, env.closed) == ("", True)
    assert (await replay(make(), REPLIES, side_effects=refused)).heard == "abc"


async def test_a_replay_that_ends_early_is_refused_and_closed():
    with pytest.raises(mt.InputError, match="after 2 of 3 replies"):
        await replay(env := Echo(turns=2), REPLIES)
    assert env.closed
