import asyncio
import json
import math

import openai as official
import pytest
from aiohttp import web
from msgspec.structs import replace
from openai.types.chat import ChatCompletion

from manyturn.core.calls import Options, Usage
from manyturn.core.errors import ModelError
from manyturn.core.messages import Message, ToolCall
from manyturn.models.http.openai_wire import OpenAIStream
from manyturn.models.http.providers import openai
from support.servers import chat_server, chunk, completion, failure

HI = [Message("user", "hi")]
ODD_TEXT = "a\u2028b\u0085中文"
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}


async def exchange(answer, messages=HI, pieces=None, **options):
    async def keep(piece):
        pieces.append(piece)

    with chat_server(lambda _: answer) as server:
        options = Options(**options, on_piece=None if pieces is None else keep)
        reply = await openai(f"m@{server.url}").reply(messages, options)
    return reply, server.requests[-1]


def call_piece(arguments, **fields):
    function = {"arguments": arguments} | ({"name": "f"} if "id" in fields else {})
    return chunk({"tool_calls": [{"function": function, **fields}]})


async def test_requests_are_what_the_official_client_sends():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA", "detail": "low"}}
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
    call["extra_content"] = {"google": {"thought_signature": "s"}}
    history = [
        {"role": "user", "content": [{"type": "text", "text": ODD_TEXT}, image]},
        {"role": "assistant", "content": None, "tool_calls": [call], "reasoning_content": "Hm"},
        {"role": "tool", "content": "2", "tool_call_id": "c"},
    ]
    same = {"temperature": 0, "top_p": 0.9, "max_tokens": 5, "stop": ("x",), "tools": (TOOL,)}
    messages = [Message.from_dict(each) for each in history]
    _, sent = await exchange("ok", messages, seed=2**62 + 7, **same)
    with (
        chat_server(lambda _: "ok") as server,
        official.OpenAI(base_url=server.url, api_key="x") as c,
    ):
        c.chat.completions.create(model="m", messages=history, seed=7, **same)
    assert sent == server.requests[0]


async def test_unset_options_are_not_sent_and_missing_usage_is_none():
    reply, sent = await exchange(completion(ODD_TEXT))
    assert sent == {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
    assert reply.message == Message("assistant", ODD_TEXT)
    assert (reply.calls[0].usage, reply.calls[0].tokens, reply.calls[0].model) == (None, None, "m")


async def test_usage_logprobs_and_ids_are_read():
    def entry(p):
        return {"token": "a", "logprob": math.log(p) if p else -9999.0, "bytes": None}

    usage = {"prompt_tokens": 9, "completion_tokens": 4, "total_tokens": 13}
    usage["prompt_tokens_details"] = {"cached_tokens": 3}
    usage["completion_tokens_details"] = {"reasoning_tokens": 2}
    body = completion("a", usage=usage, prompt_token_ids=[1, 2])
    content = [entry(0.5) | {"top_logprobs": [entry(0.5), entry(0.25), entry(0)]}]
    body["choices"][0] |= {"logprobs": {"content": content}, "token_ids": [7]}
    reply, sent = await exchange(ChatCompletion.model_validate(body).model_dump(), logprobs=3)
    call = reply.calls[0]
    assert (sent["logprobs"], sent["top_logprobs"]) == (True, 3)
    assert (call.reply, call.usage) == (Message("assistant", "a"), Usage(9, 4, 3, 2))
    assert (call.tokens.prompt_ids, call.tokens.ids) == ((1, 2), (7,))
    assert call.tokens.logprobs == (math.log(0.5),)
    assert call.tokens.entropy == pytest.approx([math.log(2)])


async def test_reasoning_closed_by_a_lone_tag_is_not_the_answer():
    reply, _ = await exchange("maybe 5\n</think>\n\n4")
    assert (reply.message.reasoning, reply.message.text) == ("maybe 5", "4")
    _, sent = await exchange("ok", [*HI, reply.message, *HI])
    assert "think>" not in str(sent)


async def test_a_cap_spent_on_reasoning_is_a_truncated_reply_and_a_valid_history():
    reply, _ = await exchange(completion({"content": None, "reasoning": "Hm"}, "length"))
    assert (reply.truncated, reply.message.text, reply.message.reasoning) == (True, "", "Hm")
    _, sent = await exchange("ok", [*HI, reply.message, *HI])
    assert sent["messages"][1]["content"] == ""


async def test_broken_calls_are_kept_as_made_and_sent_back_valid():
    calls = [{"function": {"name": "f", "arguments": text}} for text in ('{"a', "")]
    reply, _ = await exchange(completion({"tool_calls": calls}))
    first, second = reply.message.tool_calls
    assert (first.arguments, reply.calls[0].finish) == ('{"a', "tool_calls")
    assert "" != first.id != second.id
    _, sent = await exchange("ok", [*HI, reply.message])
    arguments = [call["function"]["arguments"] for call in sent["messages"][1]["tool_calls"]]
    assert arguments == ['{"invalid_json":"{\\"a"}', "{}"]


async def test_half_a_character_does_not_lose_the_reply():
    body = b'{"choices":[{"message":{"content":"a\\ud83d\xe4"}}],"x":-Infinity}'
    reply, _ = await exchange(web.Response(body=body))
    assert reply.message.digest == Message("assistant", "a?\ufffd").digest


@pytest.mark.parametrize("pieces", [None, []])
async def test_a_prefill_is_continued(pieces):
    reply, sent = await exchange("is 4", pieces=pieces, prefill="It ")
    assert sent["messages"][-1] == {"role": "assistant", "content": "It "}
    assert (sent["continue_final_message"], sent["add_generation_prompt"]) == (True, False)
    assert reply.message.text == "It is 4"
    assert pieces is None or "".join(piece["content"] for piece in pieces) == "It is 4"


async def test_a_stream_adds_up_to_what_the_official_client_makes_of_it():
    usage = {"prompt_tokens": 3, "completion_tokens": 5, "total_tokens": 8}
    deltas = [
        chunk({"role": "assistant", "content": "", "reasoning_content": "H"}),
        chunk({"reasoning_content": "m", "content": None}),
        *(chunk({"content": char}) for char in ODD_TEXT),
        call_piece("", index=0, id="a", type="function"),
        call_piece('{"x"', index=0),
        call_piece("{}", index=1, id="b", type="function"),
        call_piece(": 1}", index=0),
    ]
    last = [chunk({}, "tool_calls"), chunk({}) | {"choices": [], "usage": usage}, "[DONE]"]
    events, pieces = [b": alive\n\n", *deltas, *last], []
    reply, sent = await exchange(events, pieces=pieces)
    with (
        chat_server(lambda _: events) as server,
        official.OpenAI(base_url=server.url, api_key="x") as client,
        client.chat.completions.stream(model="m", messages=[]) as stream,
    ):
        reference, _ = await exchange(stream.get_final_completion().model_dump(exclude_none=True))
    assert replace(reply.calls[0], latency_s=0) == replace(reference.calls[0], latency_s=0)
    assert (reply.message.text, reply.message.reasoning) == (ODD_TEXT, "Hm")
    assert pieces == [event["choices"][0]["delta"] for event in deltas]
    assert sent["stream_options"] == {"include_usage": True}


@pytest.mark.parametrize("indices", [(None, None, None), (3, 3, 4)])
async def test_calls_are_gathered_with_odd_or_missing_indices(indices):
    parts = [("{", {"id": "a"}), ("}", {}), ("{}", {"id": "b"})]
    events = [call_piece(x, index=i, **f) for (x, f), i in zip(parts, indices, strict=True)]
    reply, _ = await exchange([*events, chunk({}, "stop")], pieces=[])
    assert reply.message.tool_calls == (ToolCall("a", "f", "{}"), ToolCall("b", "f", "{}"))


async def test_streamed_reasoning_details_are_joined():
    head = {"type": "reasoning.text", "index": 0, "format": "v1"}
    parts = [{"text": "H"}, {"text": "m"}, {"signature": "s"}]
    events = [chunk({"reasoning_details": [head | part]}) for part in parts]
    reply, _ = await exchange([*events, chunk({}, "stop")], pieces=[])
    assert reply.message.extra == {"reasoning_details": [head | {"text": "Hm", "signature": "s"}]}


async def test_a_server_that_does_not_stream_gives_one_piece():
    pieces = []
    await exchange(completion("whole"), pieces=pieces)
    assert pieces == [{"role": "assistant", "content": "whole"}]


@pytest.mark.parametrize(
    "end",
    [
        [None],
        [],
        [b'data: {"choi'],
        [{"error": {"message": "Oops"}}, "[DONE]"],
        [{"object": "error", "message": "Oops"}, "[DONE]"],
        [chunk({}, "abort"), "[DONE]"],
    ],
)
async def test_a_broken_stream_is_an_error_and_is_not_retried(end):
    with (
        chat_server(lambda _: [chunk({"content": "a"}), chunk({"content": "b"}), *end]) as server,
        pytest.raises(ModelError),
    ):
        await openai(f"m@{server.url}").reply(HI, Options(on_piece=asyncio.Queue().put))
    assert len(server.requests) == 1


async def test_a_stream_is_retried_until_a_piece_has_gone_out():
    answers, pieces = iter([failure(500, "Oops"), [b": alive\n\n", None], "ok"]), asyncio.Queue()
    with chat_server(lambda _: next(answers)) as server:
        reply = await openai(f"m@{server.url}").reply(HI, Options(on_piece=pieces.put))
    assert (reply.message.text, pieces.qsize()) == ("ok", 1)


@pytest.mark.parametrize("kind", [ConnectionResetError, TimeoutError, KeyError])
async def test_the_readers_own_error_is_not_blamed_on_the_server(kind):
    async def leave(piece):
        raise kind

    with chat_server(lambda _: "ok") as server, pytest.raises(kind):
        await openai(f"m@{server.url}").reply(HI, Options(on_piece=leave))


@pytest.mark.parametrize(
    ("top", "choice"),
    [
        ({"usage": {"prompt_tokens": 1}}, {}),
        ({"error": {"message": "no"}}, {}),
        ({"object": "error"}, {}),
        ({}, {"index": 1}),
        ({}, {"finish_reason": "length"}),
        ({}, {"logprobs": {"content": [{"logprob": -1}]}}),
        ({}, {"token_ids": [7]}),
        ({}, {"error": "no"}),
        ({}, {"delta": {"content": "a", "reasoning": "b"}}),
    ],
)
def test_only_a_chunk_of_plain_text_takes_the_short_cut(top, choice):
    stream, plain = OpenAIStream(), {"index": 0, "delta": {"content": "a"}, "finish_reason": None}
    stream.add({"choices": [plain]})
    assert stream.add_text(json.dumps({"choices": [plain]}).encode()) == {"content": "a"}
    assert stream.add_text(json.dumps({"choices": [plain | choice]} | top).encode()) is None
    assert stream.body()["choices"][0]["message"]["content"] == "aa"


def test_streamed_calls_that_share_an_index_are_told_apart_by_id():
    stream = OpenAIStream()
    for name in "ab":
        opening = {"id": name, "function": {"name": name, "arguments": "{"}}
        for piece in (opening, {"function": {"arguments": "}"}}):
            stream.add({"choices": [{"delta": {"tool_calls": [piece | {"index": 0}]}}]})
    calls = stream.body()["choices"][0]["message"]["tool_calls"]
    assert [call["function"] for call in calls] == [{"name": n, "arguments": "{}"} for n in "ab"]


async def test_thinking_that_only_the_total_counts_is_output():
    usage = {"prompt_tokens": 15, "completion_tokens": 9, "total_tokens": 800}
    reply, _ = await exchange(completion("a", usage=usage))
    assert reply.calls[0].usage == Usage(15, 785, reasoning_tokens=776)
