"""The `Env` that puts tools around a protocol."""

from collections.abc import Callable, Sequence, Set
from itertools import count

from msgspec.structs import replace

from manyturn.core.episodes import Ending, Score, Step
from manyturn.core.errors import InputError
from manyturn.core.hashing import digest
from manyturn.core.interfaces import Env, Scorer
from manyturn.core.media import content_of
from manyturn.core.messages import Json, Message, ToolCall
from manyturn.core.tasks import Task
from manyturn.envs.dialogue import with_metrics
from manyturn.envs.tools.desk import Desk
from manyturn.envs.tools.station import Result
from manyturn.envs.tools.toolbox import UserTools, wire_name
from manyturn.scorers.actions.trace import ERROR


class ToolEnv:
    """Runs the calls in a reply. Only a reply without any goes on to the protocol.

    The protocol's scorer is shown the whole transcript and the tools' state. A protocol may have
    `interject()`, which is called after each tool step and gives messages to follow the results;
    and `hashes_state = True`, if the tools' state may be too large to keep with each episode.
    """

    def __init__(
        self, protocol: Callable[[Scorer, UserTools], Env], scorer: Scorer, desk: Desk
    ) -> None:
        self._scorer = scorer
        self._desk = desk
        self._messages: list[Message] = []
        self._ids: set[str] = set()
        self._steps = self._calls = self._failures = 0
        self._score: Score | None = None
        self._earned = 0.0
        self._withheld: Set[str] | None = None
        self._protocol = protocol(self, self)
        self.turns = getattr(self._protocol, "turns", 1)
        self.replayable = self._desk.replayable and getattr(self._protocol, "replayable", True)

    async def start(self) -> Step:
        await self._desk.open()
        return self._note(await self._protocol.start())

    async def step(self, reply: Message) -> Step:
        if not reply.tool_calls:
            self._messages.append(reply)
            self._steps = 0
            return self._note(await self._protocol.step(reply))
        named = self._sendable(reply)
        self._messages.append(named)
        step = await self._tool_step(named, reply.tool_calls)
        return self._note(step if named is reply else replace(step, replacement=named))

    async def close(self) -> None:
        try:
            await self._protocol.close()
        finally:
            await self._desk.close()

    async def score(self, task: Task, messages: Sequence[Message], state: Json) -> Score:
        whole, own = list(self._messages), self._desk.state()
        if whole and messages and whole[-1].role == messages[-1].role == "assistant":
            whole[-1] = messages[-1]  # A protocol may have another text graded in its place.
        return await self._scorer.score(task, tuple(whole), state if own is None else own)

    @property
    def definitions(self) -> tuple[dict[str, Json], ...]:
        return self._desk.definitions(for_user=True)

    async def results(self, reply: Message) -> tuple[Message, ...]:
        return _tool_messages(reply, await self._desk.answer(reply.tool_calls, by_user=True))

    async def _tool_step(self, reply: Message, written: Sequence[ToolCall]) -> Step:
        self._steps += 1
        if self._steps > (cap := self._desk.limits.steps):
            # Answered all the same, so that the transcript stays one that a server accepts.
            refusal = Result(f"Not run: the limit is {cap} tool steps in a row.", failed=True)
            refusals = _tool_messages(reply, [refusal] * len(reply.tool_calls))
            return Step(refusals, ending=Ending("truncated", "max_tool_steps"))
        results = await self._desk.answer(written, by_user=False)
        self._calls += len(results)
        self._failures += sum(result.failed for result in results)
        interjection = tuple(getattr(self._protocol, "interject", tuple)())
        if interjection:
            self._steps = 0
        return Step(_tool_messages(reply, results) + interjection)

    def _sendable(self, reply: Message) -> Message:
        """Give each call an id of its own and a legal name, or servers refuse the history."""
        calls = []
        for call in reply.tool_calls:
            if not call.id or call.id in self._ids:
                # Nine letters or digits, the one form that every provider takes.
                fresh = (f"call{number:05}" for number in count(len(self._ids) + 1))
                call = replace(call, id=next(each for each in fresh if each not in self._ids))
            self._ids.add(call.id)
            calls.append(replace(call, name=wire_name(call.name)))
        return (
            reply if tuple(calls) == reply.tool_calls else replace(reply, tool_calls=tuple(calls))
        )

    def _note(self, step: Step) -> Step:
        """Follow the transcript as `rollout` does, and add the tools' state and figures."""
        if step.tools:
            raise InputError("This environment offers tools of its own. Leave out --tools.")
        if self._messages:
            self._earned += step.reward
            if step.replacement is not None:
                self._messages[-1] = step.replacement
            elif step.prefill is not None and not step.messages and step.ending is None:
                self._messages.pop()
        self._messages += step.messages
        self._ids.update(call.id for message in step.messages for call in message.tool_calls)
        self._score = step.score or self._score
        # On every step, since an episode that outgrows the context ends without another.
        score = self._score or Score(min(1.0, max(0.0, self._earned)))
        score = with_metrics(
            score,
            tool_calls=self._calls,
            tool_error_rate=self._failures / self._calls if self._calls else None,
            **(self._desk.faults.metrics(score.value) if self._desk.faults else {}),
        )
        state = self._desk.state() if step.state is None else step.state
        if getattr(self._protocol, "hashes_state", False):
            state = digest(state)
        changed, self._withheld = self._withheld != self._desk.withheld, self._desk.withheld
        offer = self._desk.definitions(for_user=False) if changed else None
        return replace(step, score=score, state=state, tools=offer)


def _tool_messages(reply: Message, results: Sequence[Result]) -> tuple[Message, ...]:
    return tuple(
        Message("tool", content_of(ERROR * result.failed + result.text, result.media), (), call.id)
        for call, result in zip(reply.tool_calls, results, strict=True)
    )
