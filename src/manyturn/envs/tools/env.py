"""The `Env` that puts tools around a protocol."""

from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace

from manyturn.core.episodes import Ending, Score, Step
from manyturn.core.errors import describe
from manyturn.core.interfaces import Env, Scorer
from manyturn.core.messages import Json, Message, ToolCall
from manyturn.core.tasks import Task
from manyturn.envs.tools.toolbox import Tool, Toolbox, ToolError, UserTools

MAX_STEPS = 20


class ToolEnv:
    """Runs the calls in a reply. Only a reply without any goes on to the protocol.

    The protocol's scorer is shown the whole transcript and the tools' state.
    """

    def __init__(
        self, protocol: Callable[[Scorer, UserTools], Env], scorer: Scorer, toolbox: Toolbox
    ) -> None:
        self._scorer, self._toolbox = scorer, toolbox
        self._tools: Sequence[Tool] = ()
        self._messages: list[Message] = []
        self._steps = 0
        self._protocol = protocol(self, self)
        self.turns = getattr(self._protocol, "turns", 1)

    async def start(self) -> Step:
        self._tools = await self._toolbox.open()
        offered = tuple(tool.definition() for tool in self._tools if not tool.for_user)
        return self._note(replace(await self._protocol.start(), tools=offered))

    async def step(self, reply: Message) -> Step:
        self._messages.append(reply)
        self._steps = self._steps + 1 if reply.tool_calls else 0
        if not reply.tool_calls:
            return self._note(await self._protocol.step(reply))
        if self._steps > MAX_STEPS:
            return Step(ending=Ending("truncated", "max_tool_steps"))
        return self._note(Step(tuple([await self._run(call, False) for call in reply.tool_calls])))

    async def close(self) -> None:
        try:
            await self._protocol.close()
        finally:
            await self._toolbox.close()

    async def score(self, task: Task, messages: Sequence[Message], state: Json) -> Score:
        return await self._scorer.score(task, tuple(self._messages), self._toolbox.state())

    @property
    def definitions(self) -> tuple[dict[str, Json], ...]:
        return tuple(tool.definition() for tool in self._tools if tool.for_user)

    async def results(self, reply: Message) -> tuple[Message, ...]:
        return tuple([await self._run(call, True) for call in reply.tool_calls])

    def _note(self, step: Step) -> Step:
        self._messages += step.messages
        return replace(step, state=self._toolbox.state()) if step.state is None else step

    async def _run(self, call: ToolCall, by_user: bool) -> Message:
        try:
            if call.name not in [tool.name for tool in self._tools if tool.for_user == by_user]:
                raise ToolError(f"There is no tool {call.name!r}.")
            arguments = msgspec.json.decode(call.arguments.strip() or "{}", type=dict[str, Json])
            text = await self._toolbox.call(call.name, arguments)
        except Exception as error:
            text = f"Error: {error if isinstance(error, ToolError) else describe(error)}"
        return Message("tool", text, tool_call_id=call.id)
