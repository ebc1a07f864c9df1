"""The one loop that plays a model against an environment."""

import math

from msgspec.structs import replace

from manyturn.core.calls import Call, Options, Reply
from manyturn.core.episodes import Ending, Episode, Score, Step, Turn
from manyturn.core.errors import ContextOverflowError, FatalError, describe
from manyturn.core.hashing import derive_seed
from manyturn.core.interfaces import Env, Model
from manyturn.core.messages import Json, Message

MAX_TURNS = 10_000


async def rollout(model: Model, env: Env, options: Options) -> Episode:
    """Play one episode to its end. Each turn's seed is derived from `options.seed`.

    A failure of the model's server, the environment or the scorer gives an episode with no
    score. Only `FatalError` and cancellation are raised.
    """
    progress = _Progress(replace(options, session={}))
    try:
        try:
            ending = await _play(model, env, progress)
        finally:
            await env.close()
    except FatalError:
        raise
    except Exception as error:
        ending = Ending("error", describe(error))
    return progress.episode(ending)


async def _play(model: Model, env: Env, progress: "_Progress") -> Ending:
    step = await env.start()
    progress.add_step(step)
    while step.ending is None:
        if len(progress.turns) >= MAX_TURNS:
            return Ending("truncated", "max_turns")
        try:
            reply = await model.reply(tuple(progress.messages), progress.next_options(step))
        except ContextOverflowError:
            return Ending("truncated", "context_overflow")
        progress.add_reply(reply)
        step = await env.step(reply.message)
        progress.add_step(step)
    if step.ending.kind == "terminated" and progress.turns and progress.turns[-1].truncated:
        return Ending("truncated", "max_tokens")
    return step.ending


def _is_well_formed(step: object) -> bool:
    return (
        isinstance(step, Step)
        and isinstance(step.score, Score | None)
        and isinstance(step.ending, Ending | None)
        and isinstance(step.messages, tuple | list)
        and all(isinstance(each, Message) for each in step.messages)
    )


class _Progress:
    """An episode under way."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.messages: list[Message] = []
        self.turns: list[Turn] = []
        self.opening_calls: tuple[Call, ...] = ()
        self.score: Score | None = None
        self.state: Json = None

    def next_options(self, step: Step) -> Options:
        seed = self.options.seed
        if seed is not None:
            seed = derive_seed(seed, len(self.turns), self.options.purpose)
        return replace(self.options, seed=seed, prefill=step.prefill)

    def add_reply(self, reply: Reply) -> None:
        self.messages += (*reply.trace, reply.message)
        position = len(self.messages) - 1
        self.turns.append(Turn(position, truncated=reply.truncated, calls=reply.calls))

    def add_step(self, step: Step) -> None:
        if not _is_well_formed(step):
            raise TypeError("the environment gave a malformed step. To see how: manyturn check")
        if not math.isfinite(step.reward):
            raise ValueError(f"the environment gave the reward {step.reward}")
        if self.turns:
            turn = self.turns[-1]
            calls = turn.calls + step.calls
            self.turns[-1] = replace(turn, reward=float(step.reward), calls=calls, void=step.void)
            if step.replacement is not None:
                self.messages[-1] = step.replacement
            elif step.prefill is not None and not step.messages and step.ending is None:
                self.messages.pop()
        else:
            self.opening_calls = step.calls
        self.messages += step.messages
        if step.tools is not None:
            self.options = replace(self.options, tools=step.tools)
        if step.score is not None:
            self.score = step.score
        if step.state is not None:
            self.state = step.state

    def episode(self, ending: Ending) -> Episode:
        earned = min(1.0, max(0.0, sum(turn.reward for turn in self.turns)))
        score = None if ending.kind == "error" else self.score or Score(earned)
        return Episode(
            tuple(self.messages), tuple(self.turns), ending, score, self.state, self.opening_calls
        )
