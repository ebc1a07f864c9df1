"""The batches of the packing benchmark: one group of episodes, in random tokens."""

import random
from dataclasses import dataclass
from statistics import fmean, stdev

EPISODES = 8


@dataclass(frozen=True)
class Case:
    shared: int
    own: int = 0
    """The tokens of a prompt that each episode has to itself."""
    turns: int = 6
    user: int = 30
    reply: int = 30


CASES = {"400": Case(400), "2000": Case(2000), "none": Case(0, own=400)}
WARM_UP = Case(2, turns=1, user=2, reply=2)


@dataclass(frozen=True)
class Episode:
    ids: list[int]
    replies: list[range]
    reward: float
    advantage: float


def episodes(case, vocabulary):
    draw = random.Random(0)
    words = range(4, vocabulary)
    shared, turn = draw.choices(words, k=case.shared), case.user + case.reply
    ends = [case.shared + case.own + turn * (number + 1) for number in range(case.turns)]
    rewards = [draw.random() for _ in range(EPISODES)]
    return [
        Episode(
            ids=[*shared, first, *draw.choices(words, k=ends[-1] - case.shared - 1)],
            replies=[range(end - case.reply, end) for end in ends],
            reward=reward,
            advantage=(reward - fmean(rewards)) / (stdev(rewards) + 1e-4),
        )
        for first, reward in zip(draw.sample(words, EPISODES), rewards, strict=True)
    ]
