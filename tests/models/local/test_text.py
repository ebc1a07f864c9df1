import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models

from manyturn.core.messages import Message
from manyturn.models.local.text import ReplyText


def decode(ids):
    return b"".join(ids).decode(errors="replace")


def stream(tokens, decode=decode, **settings):
    """The final message, and the one that a client assembles from the deltas."""
    text, parts = ReplyText(decode, **settings), {"content": "", "reasoning": ""}
    for count, token in enumerate(tokens, 1):
        text.add(token)
        for key, piece in text.delta(last=text.stopped or count == len(tokens)).items():
            parts[key] += piece
        if text.stopped:
            break
    return text.message(), Message(
        "assistant", parts["content"], reasoning=parts["reasoning"] or None
    )


def in_tokens(text, size=1):
    data = text.encode()
    return [data[start : start + size] for start in range(0, len(data), size)]


@given(
    st.text("ab \né中😀", min_size=1), st.text("ab\n中", min_size=1, max_size=3), st.integers(1, 5)
)
def test_deltas_add_up_to_the_text_before_the_stop_string(text, stop, size):
    message, assembled = stream(in_tokens(text, size), stop=[stop])
    assert message == assembled == Message("assistant", text.partition(stop)[0])


@pytest.mark.parametrize(
    ("opening", "text", "reasoning", "content"),
    [
        ("", "\n<think>\nmaybe 5\n</think>\n\n4", "maybe 5", "4"),
        ("<think>", "maybe 5\n</think>\n\n4", "maybe 5", "4"),
        ("<think>", "maybe 5, or", "maybe 5, or", ""),
        ("It is", " 4 <", None, "It is 4 <"),
    ],
)
def test_reasoning_is_kept_apart_in_the_message_and_in_deltas(opening, text, reasoning, content):
    message, assembled = stream(in_tokens(text), opening=opening)
    assert message == assembled == Message("assistant", content, reasoning=reasoning)


def test_spaces_survive_a_tokenizer_that_drops_the_first():
    tokenizer = Tokenizer(models.WordLevel({"▁It": 0, "▁is": 1, "▁so": 2}))
    tokenizer.decoder = decoders.Metaspace()
    assert stream([0, 1, 2], tokenizer.decode)[1].text == "It is so"
    assert stream([1, 2], tokenizer.decode, opening="It", context=[0])[1].text == "It is so"
