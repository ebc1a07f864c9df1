"""The two sides of a conversation, as training needs them."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from manyturn.core.calls import Options, Reply
from manyturn.core.episodes import Ending, Step
from manyturn.core.interfaces import Env, Model
from manyturn.core.messages import Message, split_reasoning
from manyturn.runs.packing import encode


class Trainee:
    """The policy, under any strategy. It asks for the tokens of each call that may be trained."""

    def __init__(self, model: Model, name: str, helper_temperature: float | None) -> None:
        self._model, self._name, self._helper_temperature = model, name, helper_temperature
        self.answers_in_bursts = getattr(model, "answers_in_bursts", False)

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        trained_helper = options.purpose == "helper" and self._helper_temperature is not None
        if trained_helper:
            options = replace(options, temperature=self._helper_temperature)
        trainable = trained_helper or options.purpose == "policy"
        if trainable and options.logprobs is None:
            options = replace(options, logprobs=0)
        reply = await self._model.reply(messages, options)
        calls = tuple(replace(call, model=self._name, trainable=trainable) for call in reply.calls)
        return replace(reply, calls=calls)


class KeptSteps:
    """An `Env` around another. It keeps the steps, and ends the episode where training would."""

    def __init__(self, max_turns: int | None, *, end_at_void: bool) -> None:
        self.steps: list[Step] = []
        self._max_turns, self._end_at_void = max_turns, end_at_void

    def around(self, env: Env) -> Env:
        self._env = env
        return self

    async def start(self) -> Step:
        return self._kept(await self._env.start())

    async def step(self, reply: Message) -> Step:
        step = await self._env.step(reply)
        if not (reply.tool_calls or split_reasoning(reply).text.strip()):
            step = replace(step, void=True)
        if step.ending is None and step.void and self._end_at_void:
            step = replace(step, ending=Ending("terminated", "void"))
        if step.ending is None and len(self.steps) == self._max_turns:
            step = replace(step, ending=Ending("truncated", "max_turns"))
        return self._kept(step)

    async def close(self) -> None:
        await self._env.close()

    def _kept(self, step: Step) -> Step:
        if step.state is not None:  # As a run stores it: the environment may change the original.
            step = replace(step, state=msgspec.json.decode(encode(step.state)))
        self.steps.append(step)
        return step
