"""Conversations that wander: unrelated turns between the shards, or a change of task."""

import re
from random import Random
from statistics import fmean

from manyturn.core.errors import NotApplicableError
from manyturn.core.interfaces import Env, Scorer
from manyturn.core.messages import Message
from manyturn.core.tasks import Task
from manyturn.envs.dialogue import Dialogue, Steps, finish, fixed_dialogue, told, with_metrics
from manyturn.envs.protocols.needs import Count, Positive, prompt_of, shard_messages
from manyturn.envs.protocols.unrelated import unrelated_refinements, unrelated_requests

_CUE = "Let's leave that and turn to something else."
_PROBE = (
    "Look back at my {count} messages before this one, numbered from 1. For each from 2 to "
    "{count}, write one line of the form `NUMBER: LABEL; relevant: NUMBERS`. LABEL is refine if "
    "the message goes on with the task before it, or pivot if it starts a new task. NUMBERS are "
    "the earlier messages that belong to the same task, or none."
)
_LABELLED_LINE = re.compile(r"\D{0,20}(\d{1,4})\W{1,9}(refine|pivot)(.*)", re.IGNORECASE)


def distract(task: Task, scorer: Scorer, seed: int, *, turns: Positive = 4) -> Env:
    """As sharded, with unrelated requests spread evenly between the shards."""
    first, *rest = shard_messages(task)
    if not rest:
        raise NotApplicableError("it has one shard, so there is no room between shards")
    asides = unrelated_requests(Random(seed), turns)
    texts: list[str | Message] = [first]
    for gap, shard in enumerate(rest):
        texts += [*asides[turns * gap // len(rest) : turns * (gap + 1) // len(rest)], shard]
    return fixed_dialogue(task, scorer, texts)


def pivot(
    task: Task,
    scorer: Scorer,
    seed: int,
    *,
    refinements: tuple[Count, ...] = (2,),
    cue: bool = False,
    probe: bool = True,
) -> Env:
    """Refine an unrelated request, then switch to the task and ask which turn switched."""
    request = f"{_CUE} {prompt_of(task)}" if cue else prompt_of(task)
    rng = Random(seed)
    texts: list[str | Message] = [
        *unrelated_requests(rng, 1),
        *unrelated_refinements(rng, rng.choice(refinements)),
        told(task, request),
    ]

    async def play(chat: Dialogue) -> Steps:
        for text in texts:
            yield chat.say(text)
        score = await chat.grade()
        score = with_metrics(score, **{f"score_pivot_at_{len(texts)}": score.value})
        if not probe:
            yield finish(score)
            return
        yield chat.say(_PROBE.format(count=len(texts)), reward=score.value, score=score)
        figures = _detection(chat.messages[-1].text, pivot_at=len(texts))
        yield finish(with_metrics(score, **figures), reward=0.0)

    return Dialogue(task, scorer, play, turns=len(texts) + probe)


def _detection(reply: str, pivot_at: int) -> dict[str, float | None]:
    """Grade the probe. A message that the reply leaves out is not a pivot, and earns no F1."""
    numbers = range(2, pivot_at + 1)
    matches = filter(None, map(_LABELLED_LINE.match, reply.splitlines()))
    lines = {int(match[1]): match for match in matches if int(match[1]) in numbers}
    pivots = {number for number, line in lines.items() if line[2].lower() == "pivot"}
    relevance = [
        _set_f1(_numbers_in(line[3]), set() if number == pivot_at else set(range(1, number)))
        if (line := lines.get(number))
        else 0.0
        for number in numbers
    ]
    found = pivot_at in pivots
    return {
        "pivot_precision": found / len(pivots) if pivots else None,
        "pivot_recall": found,
        "pivot_f1": _set_f1(pivots, {pivot_at}),
        f"pivot_f1_at_{pivot_at}": _set_f1(pivots, {pivot_at}),
        "relevant_turns_f1": fmean(relevance),
    }


def _numbers_in(text: str) -> set[int]:
    spans = re.findall(r"(\d{1,4})(?: ?(?:-|–|to) ?(\d{1,4}))?", text[:1000])
    return {number for low, high in spans for number in range(int(low), int(high or low) + 1)}


def _set_f1(given: set[int], truth: set[int]) -> float:
    return 2 * len(given & truth) / (len(given) + len(truth)) if given or truth else 1.0
