import json
import subprocess
import sys
from itertools import cycle

import pytest

import manyturn as mt
from manyturn.core.messages import ToolCall
from support.needs import ROOT


def chat(*texts):
    return tuple(map(mt.Message, cycle(["user", "assistant"]), texts))


@pytest.fixture
def focused(wrap, witness):
    async def send(messages):
        await wrap("focus", model := witness()).reply(messages, mt.Options())
        return model.sent[0]

    return send


@pytest.mark.parametrize(
    "said",
    [
        ("How many pets have I?", "I have 2 cats.", "Also, my sister gave me a dog."),
        ("I am planning a trip.", "Oslo is the goal.", "We leave on Monday. Write a packing list."),
        ("I have 2 cats.", "Ann owns 3 dogs.", "How many pets do we have?"),
    ],
)
async def test_the_messages_of_one_request_are_joined(focused, said):
    messages = chat(said[0], "A guess.", said[1], "Another guess.", said[2])
    assert await focused(messages) == chat("\n".join(said))


@pytest.mark.parametrize(
    "following",
    [
        "Shorter.",
        "In French.",
        "Make your second suggestion shorter.",
        "I like number 2.",
        "I get a KeyError.",
        "It does not work.",
        "Yes, I am.",
        "I think so.",
        "My boss will love Zephyr.",
        "I open the door.",
        "Add comments.",
        "What is the capital of Peru?",
        "My cat is sick. What should I do?",
        "Ich habe zwei Katzen.",
    ],
)
async def test_a_reply_stays_if_it_is_taken_up_or_a_new_request_begins(focused, following):
    messages = chat("Write a story for me.", "Zephyr stood at a door.", following)
    assert await focused(messages) == messages


async def test_only_the_ignored_replies_go(focused):
    messages = chat("Name my cat.", "Tom.", "She is a queen.", "Cleo.", "Why that one?")
    assert await focused(messages) == chat(
        "Name my cat.\nShe is a queen.", "Cleo.", "Why that one?"
    )


@pytest.mark.parametrize("last", ["What did you suggest at the start?", "Is Tom a rare name?"])
async def test_a_dropped_reply_comes_back_when_the_user_refers_to_it(focused, last):
    messages = chat("Name my cat.", "Tom.", "She is a queen.", "Cleo.", last)
    assert await focused(messages) == messages


async def test_a_reply_that_used_tools_stays(focused):
    call = mt.Message("assistant", None, (ToolCall("a", "book", "{}"),))
    result = mt.Message("tool", "booked", tool_call_id="a")
    asked, done, told = chat("Book a room for me.", "Done.", "I have a dog.")
    messages = (asked, call, result, done, told)
    assert await focused(messages) == messages


def test_in_public_chats_few_replies_go_and_in_public_shards_many(shared_data):
    command = [sys.executable, ROOT / "benchmarks/focus.py", "--data", shared_data, "--json"]
    sets = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    shares = {name: each["dropped"] / each["turns"] for name, each in sets.items()}
    assert shares["Lost in Conversation, math"] > 0.5
    chats = [share for name, share in shares.items() if not name.startswith("Lost")]
    assert len(chats) == 4 and max(chats) < 0.05
