"""A scripted policy that gives tokens, and training's rollouts around it."""

import asyncio
import contextlib
from random import Random

from msgspec.structs import replace

import manyturn as mt
from manyturn.core.calls import Tokens
from manyturn.core.hashing import derive_seed
from manyturn.runs.named_models import NamedModel
from manyturn.training.playing.cast import load_cast
from manyturn.training.playing.rollouts import Rollouts
from manyturn.training.recipe import Recipe
from manyturn.training.scaling.team import Team


def any_number(messages, rng):
    return str(rng.randrange(10**9))


class Dice:
    """Says what `say` makes of the messages and the call's seed. A token is a byte."""

    identity = "dice"

    def __init__(self, say=any_number, entropy=lambda messages: 1.0):
        self.say, self.entropy, self.requests = say, entropy, []
        self.waiting = self.most_waiting = 0

    async def reply(self, messages, options):
        self.requests.append((messages, options))
        self.waiting += 1
        self.most_waiting = max(self.most_waiting, self.waiting)
        await asyncio.sleep(0)
        self.waiting -= 1
        said = self.say(messages, Random(derive_seed(options.seed)))
        message = mt.Message("assistant", said) if isinstance(said, str) else said
        ids, tokens = tuple(f"{message.text}\n".encode()), None
        if options.logprobs is not None:
            prompt = tuple("".join(f"{each.text}\n" for each in messages).encode())
            tokens = Tokens(prompt, ids, (-0.5,) * len(ids), (self.entropy(messages),) * len(ids))
        return mt.Reply.of_call(messages, options, message, model="dice", tokens=tokens)


async def by_environment(sample):
    return replace(sample, components=(tuple(sample.episode.rewards),))


async def cast_of(tasks, **settings):
    async with contextlib.AsyncExitStack() as stack:
        return await load_cast(Recipe(model="hf:unused", tasks=str(tasks), **settings), stack)


@contextlib.asynccontextmanager
async def rollouts_of(path, tasks, rewarded=by_environment, **settings):
    recipe = Recipe(model="hf:unused", tasks=str(tasks), **settings)
    async with contextlib.AsyncExitStack() as stack:
        cast = await load_cast(recipe, stack)
        yield stack.enter_context(Rollouts(recipe, cast, path, lambda recorder: rewarded))


def collect(rollouts, model=None, step=1, stage=0, team=None, version="weights"):
    named = NamedModel(f"step {step}", model or Dice(), version)
    return rollouts.collect(step, stage, named, team or Team())


def replies(episode):
    return [message.text for message in episode.messages if message.role == "assistant"]
