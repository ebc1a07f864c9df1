"""Scripted models of six turns whose chance of success is known, as apps for `manyturn eval`.

A task's first message says where its reply is planted. The evaluation runs with the file
`planting` present, which makes every episode fail in the way that its task names.
"""

import random
from pathlib import Path

TURNS = 6
BEFORE, AFTER, FLAT = 0.8, 0.1, 0.2
SLIP = 0.2
"""How often a fork writes the bad reply again."""
CLEAN = (BEFORE - SLIP * AFTER) / (1 - SLIP)


def tasks(count):
    """So many of each sort. The planted turn goes round all six."""
    sorts = [("planted", at % TURNS + 1) for at in range(count)]
    sorts += [("flat", 0)] * count + [("zero", 0)] * count
    return [
        {
            "id": f"{sort}-{turn}-{number}",
            "shards": [f"{sort} {turn} begins.", *(f"Fact {at}." for at in range(2, TURNS + 1))],
            "answer": "7",
        }
        for number, (sort, turn) in enumerate(sorts)
    ]


async def chat(messages, seed):
    sort, planted, *_ = messages[0]["content"].split()
    said = [each["content"] for each in messages if each["role"] == "assistant"]
    turn, draw, planting = len(said) + 1, random.Random(seed).random(), Path("planting").exists()
    if 1 < turn < TURNS or (turn == 1 and "Fact" not in messages[0]["content"]):
        slips = turn == int(planted) and (planting or draw < SLIP)
        return "I will guess." if slips else "Go on."
    if sort != "planted":
        chance = FLAT if sort == "flat" else 0
    elif int(planted) == TURNS:
        chance = BEFORE
    else:
        chance = AFTER if "I will guess." in said else CLEAN
    return "7" if draw < chance and not planting else "8"
