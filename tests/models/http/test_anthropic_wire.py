import asyncio

import anthropic as official
import pytest
from anthropic.types import MessageParam, ToolParam
from msgspec.structs import replace
from pydantic import TypeAdapter

from manyturn.core.calls import Options, Usage
from manyturn.core.errors import ModelError
from manyturn.core.messages import Message, ToolCall
from manyturn.models.http.openai_wire import OpenAIStream, OpenAIWire
from manyturn.models.http.providers import anthropic
from support.servers import chat_server

HI = [Message("user", "hi")]
USAGE = {"input_tokens": 5, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 100}
HEAD = {"id": "m1", "type": "message", "role": "assistant", "model": "m", "content": []}
START = {"type": "message_start", "message": HEAD | {"usage": USAGE | {"output_tokens": 1}}}
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


def text(words):
    return {"type": "text", "text": words}


def block(index, start, *deltas):
    yield {"type": "content_block_start", "index": index, "content_block": start}
    for kind, key, value in deltas:
        delta = {"type": f"{kind}_delta", key: value}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}


def ending(reason):
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 9}}
    yield {"type": "message_stop"}


EVENTS = [
    START,
    {"type": "ping"},
    *block(
        0,
        {"type": "thinking", "thinking": "", "signature": ""},
        ("thinking", "thinking", "Hm"),
        ("signature", "signature", "signed"),
    ),
    *block(1, {"type": "redacted_thinking", "data": "hidden"}),
    *block(2, text(""), ("text", "text", "a\u2028"), ("text", "text", "中")),
    *block(
        3,
        {"type": "tool_use", "id": "t1", "name": "f", "input": {}},
        ("input_json", "partial_json", '{"x":'),
        ("input_json", "partial_json", "1}"),
    ),
    *block(4, {"type": "tool_use", "id": "t2", "name": "g", "input": {}}),
    *ending("tool_use"),
]


async def exchange(answer, messages=HI, pieces=None, **options):
    async def keep(piece):
        pieces.append(piece)

    with chat_server(lambda _: answer) as server:
        options = Options(**options, on_piece=None if pieces is None else keep)
        reply = await anthropic(f"m@{server.url}", cache_marks=False).reply(messages, options)
    return reply, server.requests[-1]


async def test_a_history_becomes_alternating_turns_of_the_official_types():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}
    history = [
        Message("developer", "Be brief."),
        Message("user", (text("See"), text(" "), image)),
        Message("assistant", None, reasoning="unsigned"),
        Message("user", "Go"),
        Message("assistant", "", (ToolCall("f:0", "f", '{"x": 1}'), ToolCall("b", "f", ""))),
        Message("tool", "2", tool_call_id="f:0"),
        Message("tool", "", tool_call_id="b"),
        Message("system", "Stop."),
    ]
    tools = ({"type": "function", "function": {"name": "f"}},)
    _, sent = await exchange("ok", history, seed=1, temperature=0, stop=("x",), tools=tools)
    turns = sent.pop("messages")
    source = {"type": "base64", "media_type": "image/png", "data": "AA"}
    assert [turn["content"] for turn in turns] == [
        [text("See"), {"type": "image", "source": source}],
        [text("(empty)")],
        [text("Go")],
        [
            {"type": "tool_use", "id": "f_0", "name": "f", "input": {"x": 1}},
            {"type": "tool_use", "id": "b", "name": "f", "input": {}},
        ],
        [
            {"type": "tool_result", "tool_use_id": "f_0", "content": [text("2")]},
            {"type": "tool_result", "tool_use_id": "b"},
            text("Stop."),
        ],
    ]
    adapter = TypeAdapter(MessageParam)
    sizes = [len(list(adapter.validate_python(turn)["content"])) for turn in turns]
    assert sizes == [2, 1, 1, 2, 3]
    assert TypeAdapter(ToolParam).validate_python(sent.pop("tools")[0])["name"] == "f"
    assert sent == {
        "model": "m",
        "system": [text("Be brief.")],
        "max_tokens": 4096,
        "temperature": 0,
        "stop_sequences": ["x"],
    }


async def test_a_stream_matches_the_official_client_and_its_blocks_go_back_intact():
    pieces = []
    reply, _ = await exchange(EVENTS, pieces=pieces)
    with (
        chat_server(lambda _: EVENTS) as server,
        official.Anthropic(base_url=server.url.removesuffix("/v1"), api_key="x") as client,
        client.messages.stream(model="m", messages=[], max_tokens=9) as stream,
    ):
        body = stream.get_final_message().model_dump(exclude_none=True)
    reference, _ = await exchange(body)
    call, message = reply.calls[0], reply.message
    assert replace(call, latency_s=0) == replace(reference.calls[0], latency_s=0)
    assert (call.usage, call.finish) == (Usage(125, 9, 20), "tool_calls")

    retold = OpenAIStream()
    for piece in pieces:
        retold.add({"choices": [{"delta": piece}]})
    calls = (ToolCall("t1", "f", '{"x":1}'), ToolCall("t2", "g", "{}"))
    plain = Message("assistant", "a\u2028中", calls, reasoning="Hm")
    assert OpenAIWire(False).parse(retold.body()).message == plain == replace(message, extra={})

    _, sent = await exchange("ok", [*HI, Message.from_dict(message.to_dict())])
    assert sent["messages"][1]["content"] == body["content"]
    _, sent = await exchange("ok", [*HI, replace(message, content="edited")])
    assert "signed" not in str(sent)
    assert "signed" not in str(OpenAIWire(False).request([message], Options()))


@pytest.mark.parametrize("written", [" 4", "4"])
async def test_a_prefill_is_sent_without_its_last_space_and_kept_with_it(written):
    events, pieces = (
        [START, *block(0, text(""), ("text", "text", written)), *ending("max_tokens")],
        [],
    )
    reply, sent = await exchange(events, pieces=pieces, prefill="It is ")
    assert sent["messages"][-1] == {"role": "assistant", "content": [text("It is")]}
    assert reply.message.text == "".join(piece["content"] for piece in pieces) == "It is 4"
    assert reply.truncated


@pytest.mark.parametrize(
    ("events", "attempts"),
    [([START, OVERLOADED], 6), ([*EVENTS[:5], OVERLOADED], 1), (EVENTS[:-1], 1)],
)
async def test_a_broken_stream_is_retried_only_before_its_first_piece(events, attempts):
    with chat_server(lambda _: events) as server, pytest.raises(ModelError):
        await anthropic(f"m@{server.url}").reply(HI, Options(on_piece=asyncio.Queue().put))
    assert len(server.requests) == attempts


async def test_audio_is_refused_rather_than_dropped():
    with pytest.raises(ModelError, match="no audio"):
        await exchange("ok", [Message("user", ({"type": "input_audio", "input_audio": {}},))])
