import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyturn import Arm
from manyturn.analysis.arms import ArmResult
from manyturn.analysis.race import hold_race, pareto_front
from manyturn.runs.reader import ArmRecord, TaskRef
from manyturn.runs.summary import Summary

FIELD = [f"s{number}" for number in range(15)]
RUNS = 400


class SimulatedTrack:
    """200 tasks with binary scores. `spread` is how far a task's own chance may lie from 0.5."""

    def __init__(self, seed, gains, harms=None, spread=0.0):
        self.random, self.gains, self.harms = random.Random(seed), gains, harms or {}
        self.chances = {
            stage: {
                TaskRef(f"{stage}{index}", "", None): 0.5 + self.random.uniform(-spread, spread)
                for index in range(count)
            }
            for stage, count in {"race": 100, "confirm": 100, "follow-up": 48}.items()
        }
        self.played = {}

    async def play(self, stage, contexts, *, tasks_share, budget_share):
        tasks = list(self.chances[stage].items())
        for context in contexts:
            played = self.played.setdefault((stage, context), {})
            shift = (self.harms if stage == "follow-up" else self.gains).get(context, 0)
            for task, chance in tasks[len(played) : round(tasks_share * len(tasks))]:
                played[task] = {0: Summary(float(self.random.random() < chance + shift), "")}
        return {
            context: ArmResult(ArmRecord(Arm("", "", "", context), self.played[stage, context]))
            for context in contexts
        }


async def recommended(gains, **settings):
    tracks = (SimulatedTrack(seed, gains, **settings) for seed in range(RUNS))
    return [(await hold_race(FIELD, track)).best for track in tracks]


@pytest.mark.parametrize("spread", [0, 0.25])
async def test_among_equals_a_winner_is_claimed_in_at_most_5_percent_of_races(spread):
    share = 1 - (await recommended({}, spread=spread)).count("none") / RUNS
    print(f"false claims: {share:.1%}")
    assert share <= 0.05


@pytest.mark.parametrize("spread", [0, 0.25])
async def test_a_gain_of_25_points_is_found_in_at_least_80_percent_of_races(spread):
    # The last in the field, which loses every tie.
    share = (await recommended({FIELD[-1]: 0.25}, spread=spread)).count(FIELD[-1]) / RUNS
    print(f"found: {share:.1%}")
    assert share >= 0.8


async def test_losers_drop_out_early():
    track = SimulatedTrack(0, {})
    await hold_race(FIELD, track)
    counts = [len(track.played["race", context]) for context in FIELD]
    assert sorted(counts) == [25] * 7 + [50] * 4 + [100] * 4


async def test_of_two_that_tie_the_one_that_harms_follow_ups_less_wins():
    outcome = await hold_race(FIELD, SimulatedTrack(0, {"s0": 1, "s9": 1}, {"s0": -1}))
    assert outcome.best == "s9"


async def test_a_winner_that_is_clearly_worse_than_none_is_not_recommended():
    outcome = await hold_race(["s0"], SimulatedTrack(0, {"s0": -0.4}))
    assert outcome.gain.settled
    assert outcome.best == "none"


async def test_a_strategy_that_fails_on_the_hard_tasks_does_not_win_by_it():
    class Failing(SimulatedTrack):
        async def play(self, stage, contexts, **shares):
            results = await super().play(stage, contexts, **shares)
            if "s0" in results:
                baseline = results["none"].summaries
                kept = {
                    task: {0: Summary(repeats[0].score or None, "failed")}
                    for task, repeats in baseline.items()
                }
                results["s0"] = ArmResult(ArmRecord(results["s0"].arm, kept))
            return results

    assert (await hold_race(["s0", "s1"], Failing(0, {"s1": 0.3}))).best == "s1"


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1))
def test_the_front_holds_an_equal_or_better_for_every_point_and_rises_with_cost(pairs):
    names = pareto_front({str(index): {"task": pair} for index, pair in enumerate(pairs)})
    front = sorted({pairs[int(name)] for name in names})
    assert all(any(s >= score and c <= cost for s, c in front) for score, cost in pairs)
    assert [cost for _, cost in front] == sorted({cost for _, cost in front})
    assert len({score for score, _ in front}) == len(front)


def test_a_strategy_that_played_only_the_cheap_tasks_is_judged_on_those():
    points = {"finalist": {1: (1, 10), 2: (0, 900)}, "dropped": {1: (1, 20)}}
    assert pareto_front(points) == ["finalist"]
