"""The conversations that every engine plays."""

import random
from dataclasses import dataclass

TURNS, USER_TOKENS, SYSTEM_TOKENS = 6, 30, 400
WORKLOADS = ("plain", "shared", "groups", "single")
_WORDS = (
    "river forest king robot garden winter market castle island doctor mountain teacher ship "
    "bridge village dragon letter storm mirror farmer desert city horse tower secret lake"
)


@dataclass(frozen=True)
class Conversation:
    system: str
    requests: list
    reply_tokens: list

    def opening(self):
        return [{"role": "system", "content": self.system}]


def conversations(workload, tokenizer):
    """Requests ask for long stories, so that nearly every reply runs to its seeded cap."""
    rng = random.Random(0)

    def text(start, tokens):
        words = rng.choices(_WORDS.split(), k=tokens)
        return tokenizer.decode(tokenizer.encode(" ".join([start, *words]))[:tokens])

    def request():
        return text("Write a very long story, of many paragraphs, with the words", USER_TOKENS)

    def lengths():
        return [min(96, 8 + round(rng.expovariate(1 / 25))) for _ in range(TURNS)]

    system = "You write stories."
    if workload in ("shared", "groups"):
        system = text(f"{system} Your readers like", SYSTEM_TOKENS)
    if workload == "groups":  # Caps differ, so the eight part ways as samples would.
        tasks = [[request() for _ in range(TURNS)] for _ in range(4)]
        return [Conversation(system, task, lengths()) for task in tasks for _ in range(8)]
    count = 1 if workload == "single" else 32
    return [
        Conversation(system, [request() for _ in range(TURNS)], lengths()) for _ in range(count)
    ]
