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
        ("How many pets have I?", "I have 2 cats.", "Also, my sister gave me 1 dog."),
        (
            "I am planning a trip.",
            "Oslo is the goal.",
            "We leave on Monday. Write my packing list.",
        ),
        ("I have 3 apples.", "I buy 4 more.", "Can you say how many apples I have?"),
    ],
)
async def test_the_facts_for_one_request_are_gathered(focused, said):
    messages = chat(said[0], "A guess.", said[1], "A bad guess.", said[2])
    assert await focused(messages) == chat("\n".join(said))


BRIEFING = ("I have a cat.", "Tom is a fine name.", "My cat is a queen.", "Cleo, then.")


@pytest.mark.parametrize(
    "last",
    [
        "Shorter.",
        "In French.",
        "Why?",
        "The tone is a bit stiff.",
        "What is the capital of Peru?",
        "What did you suggest for my cat?",
        "Would my cat like the name from earlier?",
        "Is Tom or Cleo right for my cat?",
    ],
)
async def test_a_message_that_is_no_request_about_the_facts_changes_nothing(focused, last):
    assert await focused(chat(*BRIEFING, last)) == chat(*BRIEFING, last)


@pytest.mark.parametrize(
    ("reply", "following"),
    [
        ("How many pills have you taken?", "I took about twelve."),
        ("We have Tuesday or Thursday.", "Thursday works for me."),
        ("A) Rest B) Water", "I like B."),
        ("Try zinc.", "My wife hates zinc."),
        ("Run ```pip install x```", "I got a segfault."),
        ("Lie down.", "It does not work."),
        ("Lie down.", "I already did."),
        ("Lie down.", "Impossible."),
    ],
)
async def test_a_reply_that_the_user_may_have_taken_up_stays_in_its_place(
    focused, reply, following
):
    first, last = "I have a headache.", "What is best for my headache?"
    sent = await focused(chat(first, reply, following, "Noted.", last))
    assert sent == chat(first, reply, f"{first}\n{following}\n{last}")


@pytest.mark.parametrize(
    "texts",
    [
        ("I have a cat.", "Nice.", "What is my cat to eat?"),
        (
            "Write a poem.",
            "V1",
            "The tone is stiff.",
            "V2",
            "The end is weak.",
            "V3",
            "End my poem.",
        ),
        (
            "I need a letter.",
            "V1",
            "I am a nurse.",
            "V2",
            "I am 30.",
            "V3",
            "Sign the letter for me.",
        ),
        ("I open the door.", "A troll.", "I draw my sword.", "He runs.", "I follow with 2 dogs."),
        ("Wat is een goede naam?", "Max.", "De hond is 2 jaar.", "Bo.", "De hond is 3 kilo."),
    ],
    ids=["one statement", "feedback", "a wish", "role-play", "Dutch"],
)
async def test_ordinary_chat_is_left_alone(focused, texts):
    assert await focused(chat(*texts)) == chat(*texts)


async def test_what_came_before_the_facts_stays_as_it_is(focused):
    messages = chat("Is Lima in Peru?", "Yes.", *BRIEFING, "What should my cat eat?")
    sent = await focused(messages)
    assert (sent[:2], len(sent)) == (messages[:2], 3)


async def test_inputs_to_be_handled_one_by_one_tools_and_other_speakers_are_left_alone(focused):
    messages = chat(*BRIEFING, "What should my cat eat?")
    assert len(await focused(messages)) == 1
    call = mt.Message("assistant", None, (ToolCall("a", "book", "{}"),))
    for changed in (
        (mt.Message("system", "Translate into French."), *messages),
        (*chat("What is the mood of each text I send?", "Go on."), *messages),
        (*messages[:3], call, mt.Message("tool", "booked", tool_call_id="a"), *messages[3:]),
        (*messages[:-1], mt.Message("user", messages[-1].text, extra={"name": "bob"})),
    ):
        assert await focused(changed) == changed


async def test_merged_speakers_keep_their_names(wrap, witness):
    ann, bob = (mt.Message("user", "Hi.", extra={"name": name}) for name in ("ann", "bob"))
    await wrap("merge", model := witness()).reply((ann, *chat("", "Hello.")[1:], bob), mt.Options())
    assert model.sent == [chat("ann: Hi.\nbob: Hi.")]


def test_in_public_chats_few_replies_go_and_in_public_shards_many(shared_data):
    command = [sys.executable, ROOT / "benchmarks/focus.py", "--data", shared_data, "--json"]
    sets = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    shares = {name: each["dropped"] / each["turns"] for name, each in sets.items()}
    assert shares["Lost in Conversation, math"] > 0.4
    chats = [share for name, share in shares.items() if not name.startswith("Lost")]
    chats.remove(shares["Model-written, spread"])
    assert len(chats) == 6 and max(chats) < 0.02
