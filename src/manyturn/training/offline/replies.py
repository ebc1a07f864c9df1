"""The replies of a conversation that carry loss, each with the history to learn it after."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from manyturn.core.calls import Call, Tokens
from manyturn.core.episodes import SUCCESS, Episode, Turn
from manyturn.core.errors import InputError
from manyturn.core.messages import Json, Message, split_reasoning
from manyturn.core.specs import spec_name
from manyturn.models.local.chat import without_reasoning
from manyturn.training.offline.sources import Excerpt
from manyturn.training.recipe import Recipe
from manyturn.training.turns import turn_weights


class Target(NamedTuple):
    turn: int
    """Counted from the first turn of the excerpt."""
    weight: float
    history: tuple[Message, ...]
    reply: Message
    tools: tuple[dict[str, Json], ...]
    finished: bool
    tokens: Tokens | None = None
    """As it was sampled, by whatever model."""


def targets(
    recipe: Recipe, excerpt: Excerpt, masked: Counter[str], *, masks_faults: bool
) -> Iterator[Target]:
    """`masked` counts the replies that are only context, by the reason."""
    episode, span, settings = excerpt.episode, excerpt.turns, recipe.examples
    failed = _failed_turns(episode) if masks_faults else set()
    for turn, share in zip(span, turn_weights(settings, episode, span), strict=True):
        if not share or not _is_an_answer(episode, turn):
            continue
        played = episode.turns[turn]
        weight = share * _own_weight(episode.messages[played.position])
        for target in _of_turn(recipe, episode, played):
            # The transcript may have a script's written reply in place of the one that failed.
            own = not played.calls or any(call.reply == target.reply for call in played.calls)
            target = _tidied(target, reasoning=settings.reasoning)
            faults = {
                "of weight 0": not weight,
                "that failed a check": own and turn in failed,
                "cut off": not (target.finished or settings.cut_off),
                "empty": masks_faults and _is_void(target),
                "void": masks_faults and own and played.void,
            }
            if reason := next(filter(faults.get, faults), None):
                masked[reason] += 1
            else:
                yield target._replace(turn=turn - span.start, weight=weight)


def _of_turn(recipe: Recipe, episode: Episode, turn: Turn) -> Iterator[Target]:
    own = [call for call in turn.calls if call.purpose == "policy"]
    # A strategy may have asked for drafts that it threw away.
    final = ([call for call in own if call.trainable] or own)[-1:]
    if final and recipe.examples.history == "seen":
        helpers = (call for call in turn.calls if call.purpose == "helper" and recipe.train_helpers)
        yield from map(_of_call, (*helpers, *final))
        return
    history, reply = episode.messages[: turn.position], episode.messages[turn.position]
    target = _of_call(final[0] if final else Call(history, reply))
    if (target.reply.text, target.reply.tool_calls) != (reply.text, reply.tool_calls):
        target = target._replace(tokens=None)
    yield target._replace(history=history, reply=reply, finished=not turn.truncated)


def _of_call(call: Call) -> Target:
    tools = tuple(call.request.get("tools") or ())
    return Target(0, 1.0, call.messages, call.reply, tools, call.finish != "length", call.tokens)


def _tidied(target: Target, *, reasoning: bool) -> Target:
    """With reasoning out of the text, so that later turns see it only if the template wants."""

    def tidy(message: Message) -> Message:
        if message.role != "assistant":
            return message
        message = split_reasoning(message)
        return message if reasoning else without_reasoning(message)

    reply = tidy(target.reply)
    tokens = target.tokens if reply == target.reply else None
    return target._replace(history=tuple(map(tidy, target.history)), reply=reply, tokens=tokens)


def _is_an_answer(episode: Episode, turn: int) -> bool:
    """Not a greeting, and not a reply that the next one took the place of."""
    position = episode.turns[turn].position
    end = episode.turns[turn + 1].position if episode.turns[turn + 1 :] else len(episode.messages)
    return position < end and any(each.role == "user" for each in episode.messages[:position])


def _is_void(target: Target) -> bool:
    reply = target.reply
    still_thinking = reply.reasoning and not target.finished
    return not (reply.tool_calls or reply.text.strip() or still_thinking)


def _own_weight(message: Message) -> float:
    given = message.extra.get("weight")
    try:
        weight = 1.0 if given is None else float(given)
    except (TypeError, ValueError, OverflowError):
        weight = math.nan
    if not 0 <= weight <= 1e6:
        raise InputError(f"A message has the weight {given!r:.40}. Give a number from 0 to 1e6.")
    return weight


def _failed_turns(episode: Episode) -> set[int]:
    """In a script, each reply that failed its check, with the tool calls that led to it."""
    task, arm = episode.task, episode.arm
    if not (task and arm and episode.score and spec_name(arm.protocol) == "script"):
        return set()
    checks = sum(line.checked for line in task.turns)
    asked = [line for line in task.turns if not line.fixed]
    answers = [
        at
        for at, turn in enumerate(episode.turns)
        if not any(each.tool_calls for each in episode.messages[turn.position :][:1])
    ]
    return {
        turn
        for line, before, at in zip(asked, [-1, *answers], answers, strict=False)
        if line.checked and episode.turns[at].reward * checks < SUCCESS
        for turn in range(before + 1, at + 1)
    }
