"""Blaming one episode: the search for its turn, then the tests of its kind."""

from collections.abc import Sequence

from msgspec.structs import replace

from manyturn.analysis.blaming.findings import Blame, Point, Replay
from manyturn.analysis.blaming.forking import Forks, wins
from manyturn.analysis.blaming.kinds import Diagnoser, from_record, reply_number
from manyturn.analysis.blaming.search import Search, Trial
from manyturn.core.episodes import Episode
from manyturn.core.gathering import all_of
from manyturn.runs.forks import Change
from manyturn.stats.drops import HOPELESS

GREEDY_FORKS = 0.7
"""The temperature of the forks of an arm at 0, which would only repeat their episode."""


async def blame_episode(forks: Forks, samples: int, temperature: float | None) -> Blame:
    subject = forks.subject
    if not subject.episode.turns:
        found = from_record(subject.episode, subject.max_tokens)
        kind, evidence = found[:2] if found else ("unexplained", "It ended before any reply.")
        return Blame(kind, evidence, why_no_turn="The model gave no reply.")
    if temperature is None and subject.temperature == 0:
        temperature = GREEDY_FORKS
    change = Change(temperature=None if temperature == subject.temperature else temperature)

    async def sample(wanted: Sequence[tuple[int, int]]) -> list[int]:
        return list(map(wins, await all_of(forks.fresh(at, change, n) for at, n in wanted)))

    search = Search(sample, len(subject.episode.turns), samples)
    trial = await search.run()
    at = trial.at if trial and trial.confirmed else None
    kind, evidence, fact = await Diagnoser(forks, samples, change).diagnose(at)
    curve = [replace(each, turn=reply_number(subject, each.turn - 1)) for each in search.curve()]
    blame = Blame(kind, evidence, tuple(curve), fact=fact, temperature=change.temperature)
    if trial is None or at is None:
        suspect = reply_number(subject, trial.at) if trial else 0
        return replace(blame, why_no_turn=_why_no_turn(curve, trial, suspect))
    return replace(
        blame,
        turn=reply_number(subject, at),
        lift=trial.lift,
        interval=trial.interval,
        replay=_replay(forks.successful(at, change), at),
    )


def _why_no_turn(curve: Sequence[Point], trial: Trial | None, suspect: int) -> str:
    won, tries = sum(each.successes for each in curve), sum(each.tries for each in curve)
    if trial and trial.before > HOPELESS * trial.tries:
        after = "" if trial.after is None else f", and {trial.after} from after it"
        return (
            f"The evidence against reply {suspect} is too weak: {trial.before} of {trial.tries} "
            f"fresh forks succeed from before it{after}."
        )
    if max(curve[0].chance, won / tries) <= HOPELESS:
        return f"It fails from the start: {won} of {tries} forks succeed, wherever they begin."
    return f"No one reply lowers the chance by much: {won} of {tries} forks succeed in all."


def _replay(fork: Episode | None, at: int) -> Replay | None:
    if fork is None or fork.score is None:
        return None
    return Replay(fork.branch, fork.score.value, fork.messages[fork.turns[at].position :])
