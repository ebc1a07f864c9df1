"""A fork is its episode played again: with the same seeds before one turn, and new ones from it.

The run's stored replies therefore answer the shared turns, and a context strategy, a simulated
user and the tools all arrive where they were. The branch `t2.1/t4.3` is fork 3 at the fourth turn
of fork 1 at the second.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

from msgspec import Struct
from msgspec.structs import replace

from manyturn.core.calls import Options, Reply
from manyturn.core.episodes import Ending, Episode, Step
from manyturn.core.errors import InputError, ManyturnError
from manyturn.core.fork import check_replayable
from manyturn.core.hashing import derive_seed
from manyturn.core.interfaces import Env, Model
from manyturn.core.messages import Message
from manyturn.envs.making import make_env
from manyturn.envs.tools.env import ToolEnv
from manyturn.runs.named_models import NamedModel
from manyturn.runs.plan import Plan


def branch_name(parent: str, turn: int, number: int) -> str:
    """The name of a fork that samples afresh from the turn with this index."""
    return f"{parent}/t{turn + 1}.{number}".lstrip("/")


def forked_at(branch: str) -> int | None:
    """The index of the first turn that a branch does not share with its parent."""
    return int(branch.rpartition("t")[2].partition(".")[0]) - 1 if branch else None


class Change(Struct, frozen=True, omit_defaults=True):
    """What a fork does otherwise from its first fresh turn on. The transcript shows none of it."""

    temperature: float | None = None
    max_tokens: int | None = None
    reminder: str = ""
    """Goes before the last thing that the user had said."""
    stand_ins: tuple[str, ...] = ()
    """These take the places, in turn, of the shared replies that call no tool."""
    recited: bool = False
    """The shared replies are the parent's own and no model is asked, as when it is a log."""

    def applied(self, messages: Sequence[Message], shared: int) -> Sequence[Message]:
        """A request, of which so many messages were there when the fork began."""
        changed = list(messages)
        said = [at for at, message in enumerate(changed[:shared]) if message.role == "user"]
        if self.reminder and said:
            changed[said[-1]] = _opened_with(self.reminder, changed[said[-1]])
        own = (at for at, each in enumerate(messages[:shared]) if each.role == "assistant")
        spoken = (at for at in own if not messages[at].tool_calls)
        for at, text in zip(spoken, cycle(self.stand_ins)):
            changed[at] = Message("assistant", text)
        return tuple(changed)


UNCHANGED = Change()


def _opened_with(text: str, message: Message) -> Message:
    if isinstance(message.content, tuple):
        return replace(message, content=({"type": "text", "text": text}, *message.content))
    return replace(message, content=f"{text}\n\n{message.text}")


class Fork:
    """One fork under way. It gives each call its seed, and checks the replay against the parent."""

    def __init__(self, parent: Episode, branch: str, change: Change = UNCHANGED) -> None:
        links = branch.split("/")
        names = ["/".join(links[: count + 1]) for count in range(len(links))]
        self._starts = [(forked_at(name) or 0, name) for name in names]
        self._parent, self._shared = parent, self._starts[-1][0]
        self._change, self._shared_messages = change, 0
        self._turn = -1
        """The turn under way, which includes the user's answer to its reply."""

    def assistant(self, model: Model) -> Model:
        return _Reseeded(self, model, takes_turns=True)

    def user(self, model: Model) -> Model:
        return _Reseeded(self, model, takes_turns=False)

    def checked(self, episode: Episode) -> Episode:
        """The finished fork, in error if it did not repeat the shared turns."""
        shared = self._shared
        repeated = (
            self._turn >= shared and episode.rewards[:shared] == self._parent.rewards[:shared]
        )
        if repeated or episode.ending.kind == "error":
            return episode
        return replace(episode, ending=Ending("error", _diverged(shared)), score=None)

    async def take_turn(self, model: Model, messages: Sequence[Message], options: Options) -> Reply:
        self._turn += 1
        options, change = self.reseeded(options), self._change
        if self._turn <= self._shared:
            self._check(messages)
            self._shared_messages = len(messages)
        if self._turn < self._shared:
            if change.recited:
                return Reply(self._parent.messages[self._parent.turns[self._turn].position])
            return await model.reply(messages, options)
        if change.temperature is not None:
            options = replace(options, temperature=change.temperature)
        if change.max_tokens is not None:
            options = replace(options, max_tokens=change.max_tokens)
        return await model.reply(change.applied(messages, self._shared_messages), options)

    def _check(self, messages: Sequence[Message]) -> None:
        before = self._parent.messages[: self._parent.turns[self._turn].position]
        # All that may come between a request and its reply is an app's own trace.
        trace = before[len(messages) :]
        if tuple(messages) != before[: len(messages)] or (trace and trace[0].role != "assistant"):
            raise ManyturnError(_diverged(self._turn))

    def reseeded(self, options: Options) -> Options:
        begun = [name for start, name in self._starts if start <= self._turn]
        if not begun or options.seed is None:
            return options
        return replace(options, seed=derive_seed(options.seed, begun[-1]))


@dataclass(frozen=True, slots=True)
class _Reseeded:
    fork: Fork
    model: Model
    takes_turns: bool

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        if self.takes_turns:
            return await self.fork.take_turn(self.model, messages, options)
        return await self.model.reply(messages, self.fork.reseeded(options))


def _diverged(turn: int) -> str:
    return (
        f"A fork did not repeat its episode as far as turn {turn + 1}, so the environment is not "
        "deterministic. To find out why, run: manyturn check"
    )


async def check_forkable(plan: Plan) -> None:
    """Refuse a plan whose episodes may not be played again. It asks no model."""
    user = plan.user.model if plan.user else None
    for arm in plan.arms:
        check_sessions(arm.model, plan.user)
        played = (task for task in plan.tasks.by_version.values() if task.id in arm.turns)
        for task in {task.tools: task for task in played}.values():
            env = make_env(arm.protocol, task, 0, plan.tasks.scorer, user=user, tools=plan.tools)
            silent = arm.protocol.revision and not hasattr(env, "replayable")
            free = not (user and "user" in arm.protocol.wants)
            check_env_replayable(env, await _opening(env) if silent and free else None)


def check_sessions(*models: NamedModel | None) -> None:
    for each in filter(None, models):
        keeps_session = getattr(each.model, "keeps_session", False)
        if keeps_session and not getattr(each.model, "replayable", False):
            raise InputError(
                f"{each.name} keeps a session, and a fork would repeat whatever it did. "
                "If that is harmless, add ,replayable=true to its spec."
            )


def check_env_replayable(env: Env, step: Step | None) -> None:
    try:
        check_replayable(env, step)
    except InputError as error:
        if not isinstance(env, ToolEnv):
            raise
        raise InputError(f"{error} Or add ,replayable=true to the spec of the tools.") from error


async def _opening(env: Env) -> Step | None:
    """Only its steps show whether the user's own `Env` offers tools."""
    with contextlib.suppress(Exception):  # Its episodes will say what is wrong with it.
        try:
            return await env.start()
        finally:
            await env.close()
    return None
