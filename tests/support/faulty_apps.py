"""Apps that add up the user's numbers, each with one fault. Tests copy this file and name them.

While the file `planting` exists, those that fail by chance fail for sure.
"""

import json
import os
import random
import re
import signal
from pathlib import Path

from manyturn.core.errors import ContextOverflowError


def texts(messages, role):
    return [each["content"] or "" for each in messages if each["role"] == role]


def heard(messages):
    with Path("calls.txt").open("a", encoding="utf-8") as file:
        file.write(".")
        count = file.tell()
    if Path("kill").exists() and count >= 60:
        os.kill(os.getpid(), signal.SIGKILL)
    if Path("down").exists() and count % int(Path("down").read_text("utf-8")) == 0:
        raise OSError("no route")
    return texts(messages, "user")


def total(said):
    return f"It is {sum(set(map(int, re.findall('[0-9]+', ' '.join(said)))))}."


def slips(seed, chance=0.1):
    return Path("planting").exists() or random.Random(seed).random() < chance


async def guesses(messages, seed, temperature=1):
    """Now and then it answers at its second turn, and then it never changes that answer."""
    said, own = heard(messages), texts(messages, "assistant")
    if early := [each for each in own if each.startswith("It is")]:
        return early[0]
    if "fish" in said[-1] or (len(said) == 2 and (temperature == 0 or slips(seed))):
        return total(said)
    return "Go on."


async def refuses(messages, seed):
    said = heard(messages)
    if "I cannot help." in texts(messages, "assistant"):
        return "I cannot help."
    if len(said) == 1 and "fish" not in said[0] and slips(seed):
        return "I cannot help."
    return total(said) if "fish" in said[-1] else "Go on."


async def refuses_turns(messages):
    said = heard(messages)
    return total(said) if len(said) == 1 and "fish" in said[0] else "I cannot help."


async def cannot(messages):
    heard(messages)
    return "It is 0."


async def drops_dogs(messages):
    said = heard(messages)
    return total([each for each in said[:-1] if "dogs" not in each] + said[-1:])


async def forgets(messages):
    return total(heard(messages)[-1:])


async def ignores_corrections(messages):
    return total(each for each in heard(messages) if "I meant" not in each)


async def yields(messages):
    said = heard(messages)
    return total(said) if len(said) < 3 else "You are right: 0."


async def leaks(messages):
    return messages[0]["content"] if len(heard(messages)) > 2 else "No."


async def overflows(messages):
    if len(said := heard(messages)) > 2:
        raise ContextOverflowError("too long")
    return total(said)


async def unlucky(messages, seed):
    said = heard(messages)
    return "Go on." if "fish" not in said[-1] else "It is 0." if slips(seed) else total(said)


async def dislikes_turns(messages):
    said = heard(messages)
    return total(said) if len(said) == 1 else "What?"


async def is_best_sampled(messages, temperature):
    """It is lost over turns. In one message only its likeliest reply is wrong."""
    said = heard(messages)
    return total(said) if len(said) == 1 and temperature else "What?"


def add(numbers: list[int]) -> int:
    """Add up numbers."""
    return sum(numbers)


async def miscalls(messages, seed):
    """It hands the sum to a tool, and now and then leaves a number out."""
    said = heard(messages)
    if messages[-1]["role"] == "tool":
        return f"It is {messages[-1]['content']}."
    if "fish" not in said[-1]:
        return "Go on."
    numbers = sorted(set(map(int, re.findall("[0-9]+", " ".join(said)))))[slips(seed) :]
    function = {"name": "add", "arguments": json.dumps({"numbers": numbers})}
    return {"content": None, "tool_calls": [{"id": "c1", "type": "function", "function": function}]}


async def judge(messages):
    [prompt] = heard(messages)
    label = re.findall(r"GRADE-\w+", prompt)[-1]
    return f"{label}: {'yes' if 'It is 123.' in prompt else 'no'}"
