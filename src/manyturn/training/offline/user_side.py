"""A conversation from the user's side, in the very prompts that a simulated user is sent."""

import asyncio
from collections.abc import Sequence
from itertools import dropwhile, groupby

from msgspec.structs import replace

from manyturn.core.episodes import Episode, Turn
from manyturn.core.messages import Message
from manyturn.envs.users import cues
from manyturn.envs.users.facts import values
from manyturn.envs.users.simulator import Simulator
from manyturn.tasks.sentences import split_sentences
from manyturn.training.overhearing import Interceptor, first_request


def as_the_user(episode: Episode) -> Episode:
    """The user's messages as the replies, and after the assistant's last word the stop marker."""
    lines = _lines(episode.messages)
    if not lines:
        return replace(episode, messages=(), turns=())
    simulator = Simulator(Interceptor(), 0, goal=lines[0].text, facts=_facts(lines))
    opening, _ = asyncio.run(first_request(simulator.say(None)))
    # A cap on turns, and not the user, may have ended it.
    if lines[-1].role == "user" and episode.ending.reason not in ("max_turns", "context_overflow"):
        lines.append(Message("assistant", cues.STOP))
    messages = (*opening, *lines)
    turns = tuple(Turn(at) for at, each in enumerate(messages) if each.role == "assistant")
    return replace(episode, messages=messages, turns=turns, arm=None)


def _lines(messages: Sequence[Message]) -> list[Message]:
    """What the two said aloud from the user's first words on, with their roles swapped."""
    aloud = (
        each
        for each in dropwhile(lambda each: each.role != "user", messages)
        if each.role == "user" or (each.role == "assistant" and not each.tool_calls)
    )
    return [
        Message("assistant", "\n".join(each.text for each in run))
        if role == "user"
        else Message("user", "\n".join(map(cues.heard, run)) or "...")
        for role, run in groupby(aloud, lambda each: each.role)
    ]


def _facts(lines: Sequence[Message]) -> list[str]:
    """The user's later sentences that bring in a number or a code, which no brief could lack."""
    known, facts = values(lines[0].text), []
    for line in lines[1:]:
        for sentence in split_sentences(line.text):
            if line.role == "assistant" and values(sentence) - known:
                facts.append(sentence)
            known |= values(sentence)
    return facts
