import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyturn import InputError, Message
from manyturn.core.messages import split_reasoning

WIRE_MESSAGES = [
    {"role": "user", "content": "hi", "name": "ana"},
    {
        "role": "user",
        "content": [
            {"type": "text", "text": "what is this?"},
            {
                "type": "image_url",
                "image_url": {"url": "data:image/png;base64,AA==", "detail": "low"},
            },
            {"type": "input_audio", "input_audio": {"data": "AA==", "format": "wav"}},
        ],
    },
    {
        "role": "assistant",
        "content": None,
        "reasoning_content": "hm",
        "tool_calls": [
            {
                "id": "c1",
                "type": "function",
                "function": {"name": "f", "arguments": "{broken"},
                "extra_content": {"google": {"thought_signature": "sig"}},
            },
            {"id": "c2", "type": "custom", "custom": {"name": "g", "input": "x"}},
        ],
    },
    {"role": "assistant", "content": "4", "reasoning": "hm", "reasoning_details": [{"a": 1}]},
    {"role": "tool", "content": "", "tool_call_id": "c1"},
]


@pytest.mark.parametrize("data", WIRE_MESSAGES)
def test_a_message_returns_to_the_wire_as_it_came_even_through_storage(data):
    stored = msgspec.json.encode(Message.from_dict(data))
    assert msgspec.json.decode(stored, type=Message).to_dict() == data


def test_real_agent_logs_round_trip(shared_data):
    (path,) = (shared_data / "tau_bench").glob("*.json")
    messages = [m for run in json.loads(path.read_text("utf-8")) for m in run["traj"]]
    assert len(messages) == 1948
    assert [Message.from_dict(message).to_dict() for message in messages] == messages


def test_text_leaves_out_media_and_null_is_not_the_word_none():
    assert [Message.from_dict(data).text for data in WIRE_MESSAGES[1:3]] == ["what is this?", ""]


def test_the_digest_follows_content_and_not_key_order():
    one = Message("user", "a", extra={"x": 1, "y": 2})
    assert one.digest == Message("user", "a", extra={"y": 2, "x": 1}).digest
    assert one.digest != Message("user", "a", extra={"x": 1, "y": 3}).digest


@pytest.mark.parametrize(
    ("text", "reasoning", "answer"),
    [
        ("<think>a</think>b", "a", "b"),
        ("maybe 5\n</think>\n\n4", "maybe 5", "4"),
        ("<think>cut off at 5", "cut off at 5", ""),
        ("Use <think>x</think> tags.", None, "Use <think>x</think> tags."),
    ],
)
def test_inline_reasoning_is_not_answer_text(text, reasoning, answer):
    message = split_reasoning(Message("assistant", text))
    assert (message.reasoning, message.text) == (reasoning, answer)


KEYS = st.sampled_from(["role", "content", "tool_calls", "function", "type", "text", "arguments"])
JSON = st.recursive(
    st.none() | st.integers(-9, 9) | st.sampled_from(["", "text", "user", "function"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(st.dictionaries(KEYS, JSON))
def test_any_json_is_a_usable_message_or_a_clear_error(data):
    try:
        message = Message.from_dict({"role": "user"} | data)
    except InputError:
        return
    assert isinstance(message.text, str)
    assert Message.from_dict(message.to_dict()).text == message.text
