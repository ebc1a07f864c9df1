import pytest

import manyturn as mt
from manyturn.context import CONTEXTS
from manyturn.core.media import content_of, media_of
from manyturn.core.messages import ToolCall
from support.media import audio, image, words

ANN, BOB, FIXED, SEEN, NEW = map(image, range(5))
OK = mt.Message("assistant", "Fine.")
LOOK = mt.Message("assistant", None, (ToolCall("c", "look", "{}"),))


def user(text, *media):
    return mt.Message("user", content_of(text, media))


CARDS = (user("This is Ann's card.", ANN), OK, user("This is Bob's card.", BOB), OK)


async def sent(spec, history, wrap, witness):
    await wrap(spec, model := witness()).reply(history, mt.Options())
    return model.sent[-1]


def media(messages):
    return [part for message in messages for part in media_of(message)]


@pytest.mark.parametrize("name", CONTEXTS.builtin)
async def test_no_strategy_garbles_media_or_loses_any_unless_that_is_its_job(
    name, tight_specs, wrap, witness
):
    clip = FIXED if name == "transcribe" else audio()  # It turns audio into words.
    asides = [each for n in range(4) for each in (user(f"I have {n} cats."), OK)]
    history = (
        *(*CARDS, user("", clip), OK, *asides),
        *(user("Do my cats like this?", NEW), LOOK, mt.Message("tool", (SEEN,), tool_call_id="c")),
    )
    for spec in tight_specs[name]:
        got = media(await sent(spec, history, wrap, witness))
        assert all(part in media(history) for part in got) and got[-1] == SEEN
        if name == "recent-images":
            assert got == [audio(), SEEN]
        elif name in ("window", "retrieve"):
            assert NEW in got
        else:
            assert [part for at, part in enumerate(got) if part not in got[:at]] == media(history)


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ([user("What is on Ann's card?")], [ANN]),
        ([user("What is on Bob's card?")], [BOB]),
        ([user("What was it?")], [BOB]),
        (
            [user("Sorry, that was the wrong file for Ann's card.", FIXED), OK, user("Ann's?")],
            [FIXED],
        ),
        ([user("Is this Ann's card?", NEW)], [NEW]),
    ],
)
async def test_reattach_brings_back_the_image_that_the_request_names(
    later, expected, wrap, witness
):
    history = (*CARDS, *later)
    *before, request = await sent("reattach", history, wrap, witness)
    assert tuple(before) == history[:-1] and media([request]) == expected
    assert request.text.endswith(history[-1].text)


async def test_reattach_keeps_several_in_their_order_each_with_its_words(wrap, witness):
    request = (await sent("reattach:top=2", (*CARDS, user("Bob's?")), wrap, witness))[-1]
    assert request.content[::2] == (ANN, BOB, words("Bob's?"))
    assert "Ann's card" in request.content[1]["text"]


@pytest.mark.parametrize(("keep", "expected"), [(0, 1), (1, 1), (2, 2), (3, 3), (9, 4)])
async def test_recent_images_marks_what_it_hides_and_never_an_unseen_one(
    keep, expected, wrap, witness
):
    history = (user("Two.", ANN, BOB), LOOK, mt.Message("tool", (SEEN,), tool_call_id="c"), OK)
    got = await sent(f"recent-images:keep={keep}", (*history, user("And?", NEW)), wrap, witness)
    assert media(got) == [ANN, BOB, SEEN, NEW][-expected:] and got[0].text.endswith("Two.")
    assert sum(each.text.count("[Old image hidden.]") for each in got) == 4 - expected
