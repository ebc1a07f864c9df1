import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyturn.core.errors import InputError
from manyturn.core.messages import Message, ToolCall
from manyturn.core.tasks import Task
from manyturn.scorers import TaskScorer

ASK = "Suggest names for my bakery."
SECOND = {"to": [{"reply": 1, "item": 2}]}
NAMES = "1. Crumb Lane\n2. The Velvet Oven Bakery\n3. Rye Society"
SKETCH = "Meet Velvet Oven, a crooked bakery where copper kettles hum and loaves glow until dawn."


async def score(answer, *texts):
    chat = [Message("assistant" if at % 2 else "user", text) for at, text in enumerate(texts)]
    return await TaskScorer().score(Task("t", answer=answer, scorer="refers"), chat, None)


@pytest.mark.parametrize(
    "earlier",
    [
        NAMES,
        "Sure! Here are 3:\n\n1. **Crumb Lane** - cosy\n\n2. **Velvet Oven** - rich\n\nMore?",
        "**1. Crumb Lane**\n   - Warm\n**2. Velvet Oven**\n   - Grand",
        "1) Crumb Lane 2) Velvet Oven 3) Rye Society",
        '- "Crumb Lane"\r\n- "Velvet Oven"',
        "Here you go:\nCrumb Lane\nVelvet Oven\nRye Society",
        "Crumb Lane, Velvet Oven, and Rye Society.",
        "1. crumb lane\n2. velvet oven",
        "<think>1. Dough 2. Crust</think>" + NAMES,
    ],
)
async def test_finds_an_item_however_the_list_is_laid_out(earlier):
    for reply, value in [("It was Velvet Oven.", 1), ("It was Crumb Lane.", 0), (earlier, 0)]:
        assert (await score(SECOND, ASK, earlier, "The second?", reply)).value == value


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ("velvet oven", 1),
        ("**The Velvet Oven Bakery**, not Crumb Lane.", 1),
        ("Velvet Oven. Want more?", 1),
        ("Velvet Oven or Rye Society", 0),
        ("It is not Velvet Oven.", 0),
        ("Velvet", 0),
        ("Which list do you mean?", 0),
    ],
)
async def test_the_item_must_be_named_whole_and_alone(reply, value):
    result = await score(json.dumps(SECOND), ASK, NAMES, "The second?", reply)
    assert (result.value, result.metrics) == (value, {"nothing_to_refer_to": 0})


@pytest.mark.parametrize(
    "earlier", ["", "I cannot help with that.", "1. Crumb Lane", "1. Crumb Lane\n2. My Bakery"]
)
async def test_nothing_to_refer_to_fails_and_is_counted(earlier):
    result = await score(SECOND, ASK, earlier, "The second?", "My Bakery")
    assert (result.value, result.metrics) == (0, {"nothing_to_refer_to": 1})


@pytest.mark.parametrize(
    "earlier",
    ["Velvet Oven", 'Sure! How about "Velvet Oven"?', "Lovely plan! Try **Velvet Oven**.", SKETCH],
)
async def test_a_name_must_be_used_together_with_what_the_request_adds(earlier):
    answer, request = {"to": [{"reply": 1}], "mentions": ["Oslo"]}, "Use it in a line about Oslo."
    replies = ["Velvet Oven's in Oslo.", "Rye Society is in Oslo.", earlier, f"{earlier} {request}"]
    values = [(await score(answer, ASK, earlier, request, reply)).value for reply in replies]
    assert values == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ("Velvet Oven: humming kettles, glowing loaves.", 1),
        ("Sure, here is a much shorter version of it for you:\n\nVelvet Oven glows until dawn.", 1),
        (SKETCH, 0),
        (SKETCH.replace("crooked ", ""), 0),
        ("Rye Society: copper kettles, loaves, dawn.", 0),
        ("Velvet Oven sells fresh bagels, strong coffee, lemon tarts.", 0),
        ("A bakery.", 0),
    ],
)
async def test_a_shorter_version_is_shorter_and_of_the_same_text(reply, value):
    answer = {"to": [{"reply": 1}], "shorter": True}
    assert (await score(answer, ASK, SKETCH, "Shorter.", reply)).value == value


async def test_several_replies_combine_and_other_lists_hold_wrong_names():
    answer = {"to": [{"reply": 1, "item": 1}, {"reply": 3, "item": 2}], "others": [2]}
    chat = [ASK, NAMES, "A cat?", "1. Miso\n2. Pixel", "A dog?", "1. Rufus\n2. Bolt", "Both."]
    replies = ["Bolt guards Crumb Lane.", "Crumb Lane.", "Bolt and Pixel guard Crumb Lane."]
    assert [(await score(answer, *chat, reply)).value for reply in replies] == [1, 0, 0]


async def test_a_tool_call_is_not_counted_as_a_reply():
    chat = [
        Message("user", ASK),
        Message("assistant", "1. Search\n2. Think", (ToolCall("c", "search"),)),
        Message("tool", "Nothing found.", tool_call_id="c"),
        Message("assistant", NAMES),
        Message("user", "The second?"),
        Message("assistant", "Velvet Oven"),
    ]
    assert (await TaskScorer().score(Task("t", answer=SECOND, scorer="refers"), chat, None)).passed


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (None, "no answer"),
        ("second", "Write it like"),
        ({"to": []}, "Write it like"),
        ({"to": [{"reply": 0}]}, "Write it like"),
        (SECOND | {"short": True}, "unknown field"),
        (SECOND | {"mentions": ["?"]}, "no word"),
        ({"to": [{"reply": 1}, {"reply": 2}], "shorter": True}, "Only one"),
    ],
)
def test_an_answer_that_points_nowhere_is_refused(answer, message):
    with pytest.raises(InputError, match=message):
        TaskScorer().check(Task("t", answer=answer, scorer="refers"))


async def test_a_reply_cannot_refer_to_itself():
    with pytest.raises(InputError, match="not an earlier one"):
        await score(SECOND, ASK, NAMES)


PIECES = [
    "1. ",
    "2. ",
    "\n",
    "\n\n",
    "- ",
    "**",
    '"',
    "Zed",
    " of ",
    ", ",
    ":",
    "?",
    "İ",
    "北",
    "ß",
]
TEXTS = st.text() | st.lists(st.sampled_from(PIECES), max_size=30).map("".join)


@given(earlier=TEXTS, reply=TEXTS, shorter=st.booleans(), item=st.none() | st.integers(1, 3))
async def test_any_texts_get_a_score_and_none_passes_without_a_referent(
    earlier, reply, shorter, item
):
    answer = {"to": [{"reply": 1, "item": item}], "shorter": shorter}
    result = await score(answer, ASK, earlier, "Again.", reply)
    assert result.value + result.metrics["nothing_to_refer_to"] <= 1
    assert result.extracted is not None or result.value == 0
