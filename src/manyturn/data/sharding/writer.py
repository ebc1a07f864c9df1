"""A model segments a request and rephrases the pieces. It is an episode, so a run can play it."""

import re

from manyturn.core.episodes import Episode, Score
from manyturn.core.hashing import digest
from manyturn.core.interfaces import Env, Scorer
from manyturn.core.registry import Part
from manyturn.core.tasks import Task
from manyturn.data.rejections import Fault
from manyturn.data.sharding.checks import fault_in
from manyturn.envs.dialogue import Dialogue, Steps, finish

_LIST_ONLY = 'Reply with the list alone, and start each item with "- ".'
_SEGMENT = (
    "<request>\n{prompt}\n</request>\n\n"
    "Do not answer this request. Take it apart: list what it asks for, and then each fact or "
    f"requirement that it gives, one to an item, in its own words. Leave nothing out. {_LIST_ONLY}"
)
_REPHRASE = (
    "Now reword each item as a short message that the person who asks might type in a chat. The "
    "first says only what they want, without the details. Each later one adds one fact. Keep "
    f"every number and name, add none, and work nothing out. {_LIST_ONLY}"
)
_REPAIR = (
    "That list cannot be used: {detail}. Write it again, with two or more items that hold every "
    f"number and name of the request, no others, and not its answer. {_LIST_ONLY}"
)
_BULLET = re.compile(
    r" {0,3}(?:[-*•–] +|\d{1,3}[.)] +|(?=\**(?:shard|message) \d))"
    r"(?:\**(?:shard|message|item|fact|turn) \d{1,3}\**[:.]\** *)?",
    re.IGNORECASE,
)
_WRAPPED = re.compile(r"```\w*\n(.*)\n```", re.DOTALL)


def _rewrite(task: Task, scorer: Scorer) -> Env:
    async def play(chat: Dialogue) -> Steps:
        yield chat.say(_SEGMENT.format(prompt=task.prompt))
        yield chat.say(_REPHRASE)
        if fault := fault_in(task, listed_in(chat.messages[-1].text)):
            yield chat.say(_REPAIR.format(detail=fault.detail))
            fault = fault_in(task, listed_in(chat.messages[-1].text))
        yield finish(Score(float(fault is None)))

    return Dialogue(task, scorer, play, turns=3)


REWRITE: Part[Env] = Part(
    "shard", _rewrite, wants=("task", "scorer"), revision=digest(_SEGMENT, _REPHRASE, _REPAIR)
)


def written_in(episode: Episode) -> tuple[str, ...] | Fault:
    """The shards that the writer ended with. A list that is cut short may lack a fact."""
    if episode.ending.kind == "truncated":
        too_long = episode.ending.reason == "max_tokens"
        return Fault("cut_off", "raise --max-tokens" if too_long else "its context is too short")
    return listed_in(episode.messages[-1].text)


def listed_in(reply: str) -> tuple[str, ...]:
    """The items of a list, once each, without the words around it. Code stays with its item."""
    reply = reply.strip()
    lines = (found[1] if (found := _WRAPPED.fullmatch(reply)) else reply).split("\n")
    items: list[str] = []
    in_code = False
    for line in lines:
        is_fence = line.count("```") % 2 == 1
        if not in_code and (bullet := _BULLET.match(line)):
            items.append(line[bullet.end() :])
        elif items and (in_code or is_fence or line.startswith((" ", "\t"))):
            items[-1] += f"\n{line}"
        in_code ^= is_fence and bool(items)
    plain = (line for line in lines if not line.rstrip().endswith(":"))
    return tuple(dict.fromkeys(filter(None, map(_unquoted, items or plain))))


def _unquoted(item: str) -> str:
    item = item.strip()
    return found[1].strip() if (found := re.fullmatch(r'["“]([^"“”]*)["”],?', item)) else item
