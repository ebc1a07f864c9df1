"""Pairs from forks of one episode: at one turn, or over the segment that a judge picks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from manyturn.context.reading import clipped
from manyturn.core.episodes import Episode
from manyturn.core.errors import ManyturnError
from manyturn.data.answers import expected
from manyturn.data.pairing.picking import MESSAGE_TOKENS, numbered, pick
from manyturn.data.sifting import RejectedError
from manyturn.envs.users.asking import Asker
from manyturn.envs.users.audit import SPOILED
from manyturn.runs.player import Job, OnReply, Player
from manyturn.runs.preferences import TIE, Pair, score_of, wording_of
from manyturn.runs.runner import Outcome


@dataclass(slots=True)
class Forker:
    """Forks one episode and its forks, and counts what they cost."""

    player: Player
    job: Job
    on_reply: OnReply
    tokens: int = field(default=0, init=False)

    async def forks(self, parent: Episode, turn: int, count: int) -> list[Episode]:
        """Those that were scored. One that its user spoiled would be spoiled again, so it goes."""
        scored = []
        for number in range(1, count + 1):
            job = self.job.fork(parent, turn, number)
            fork = await self.player.play(job, on_reply=self.on_reply)
            tokens, failure = Outcome.of(fork)
            self.tokens += tokens
            if failure is not None and not failure.startswith(SPOILED):
                raise ManyturnError(failure)
            if failure is None and len(fork.turns) > turn:
                scored.append(fork)
        return scored


async def pair_at_turn(
    forker: Forker, episode: Episode, turn: int, samples: int, continuations: int
) -> Pair:
    """The replies with the highest and the lowest mean score over the ways that the rest goes."""
    by_reply: dict[str, list[Episode]] = defaultdict(list)
    for each in (episode, *await forker.forks(episode, turn, samples)):
        by_reply[wording_of(each.messages[: each.turns[turn].position + 1])].append(each)
    if len(by_reply) == 1:
        raise RejectedError("identical", f"every reply at turn {turn + 1} was the same")
    for played in by_reply.values():
        if len(played[0].turns) > turn + 1:
            played += await forker.forks(played[0], turn + 1, continuations - len(played))
    best, worst = max(by_reply.values(), key=_value), min(by_reply.values(), key=_value)
    if _value(best) - _value(worst) <= TIE:
        raise RejectedError("tie", f"every reply at turn {turn + 1} led to {_value(best):.3g}")
    return Pair(max(best, key=score_of), min(worst, key=score_of), turn, 1)


def _value(played: Sequence[Episode]) -> float:
    return fmean(map(score_of, played))


async def pair_of_segments(forker: Forker, episode: Episode, judge: Asker, samples: int) -> Pair:
    """Segment-level DPO's pairs (Kong et al., 2025)."""
    assert episode.task is not None
    answers = clipped(", ".join(expected(episode.task)), MESSAGE_TOKENS)
    poor = f"A conversation that went badly:\n{numbered(episode)}\n\n"
    poor += f"The right answer was: {answers}\n\n" if answers else ""
    faulty = 1
    if len(episode.turns) > 1:
        question = "Which reply of the assistant first went wrong? Say 0 if none did."
        faulty = await pick(judge, poor + question, range(len(episode.turns) + 1))
    if not faulty:
        raise RejectedError("no_fault", "the judge blamed no reply")
    first = faulty - 1
    best = max([episode, *await forker.forks(episode, first, samples)], key=score_of)
    if score_of(best) - score_of(episode) <= TIE:
        raise RejectedError("no_better", f"no continuation from turn {faulty} scored higher")
    last = faulty
    if min(len(best.turns), len(episode.turns)) > faulty:
        question = (
            f"The same conversation, played again from reply {faulty}, went better:\n"
            f"{numbered(best)}\n\nA run of replies that begins with reply {faulty} made the "
            "difference. Which is the last reply of that run?"
        )
        last = await pick(judge, poor + question, range(faulty, len(best.turns) + 1))
    return Pair(best, episode, first, min(last, len(episode.turns)) - first)
