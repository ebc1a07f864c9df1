"""Your own environment: a combination lock that says how many digits are right.

manyturn check py:examples/own_env.py:Lock
manyturn eval py:examples/own_env.py:Lock,n=20 --model ollama:llama3.2 --out lock.db
"""

import random
import re

from manyturn import Ending, Message, Score, Step


class Lock:
    turns = 12

    def __init__(self, seed: int, digits: int = 3):
        # All chance comes from the seed. `digits` is an option: py:own_env.py:Lock,digits=4
        self.code = "".join(random.Random(seed).choices("123", k=digits))
        self.tries = 0

    async def start(self) -> Step:
        rules = (
            f"Open my lock. Its code has {len(self.code)} digits, each 1, 2 or 3. Reply with "
            f"one code a turn, and I say how many digits are right. You have {self.turns} tries."
        )
        return Step((Message("user", rules),))

    async def step(self, reply: Message) -> Step:
        self.tries += 1
        codes = set(re.findall(rf"\b[123]{{{len(self.code)}}}\b", reply.text))
        if codes == {self.code}:
            return Step(
                reward=1.0, score=Score(1.0, metrics={"tries": self.tries}), ending=Ending()
            )
        if self.tries == self.turns:
            return Step(score=Score(0.0), ending=Ending("truncated", "max_turns"))
        if len(codes) != 1:
            return Step((Message("user", "Reply with exactly one code."),))
        right = sum(a == b for a, b in zip(codes.pop(), self.code, strict=True))
        return Step((Message("user", f"Digits right: {right}."),))

    async def close(self) -> None:
        """Free here whatever `start` acquired. A lock holds nothing."""
