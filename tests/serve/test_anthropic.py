"""Both kinds of client in front of an `anthropic:` model."""

import json
import threading

import anthropic
import openai
import pytest
from aiohttp import web

import manyturn as mt
from manyturn.serve.recorder import Recording
from support.servers import chat_server

SPEC = "anthropic:m@{}"
HI = [{"role": "user", "content": "hi"}]
ASK = {"model": "m", "max_tokens": 50, "messages": HI}
BLOCKS = [
    {"type": "thinking", "thinking": "Look it up.", "signature": "sig"},
    {"type": "text", "text": "One moment."},
    {"type": "tool_use", "id": "t1", "name": "weather", "input": {"city": "Oslo"}},
]
HEAD = {"id": "m1", "type": "message", "role": "assistant", "model": "m"}
WHOLE = HEAD | {
    "content": BLOCKS,
    "stop_reason": "tool_use",
    "usage": {"input_tokens": 9, "output_tokens": 4},
    "vendor": {"a": 1},
}


def block_events(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": BLOCKS[index] | start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


EVENTS = [
    {
        "type": "message_start",
        "message": HEAD | {"content": [], "usage": {"input_tokens": 9, "output_tokens": 1}},
    },
    {"type": "ping"},
    *block_events(
        0,
        {"thinking": "", "signature": ""},
        {"type": "thinking_delta", "thinking": "Look it up."},
        {"type": "signature_delta", "signature": "sig"},
    ),
    *block_events(1, {"text": ""}, {"type": "text_delta", "text": "One moment."}),
    *block_events(
        2,
        {"input": {}},
        {"type": "input_json_delta", "partial_json": '{"city":'},
        {"type": "input_json_delta", "partial_json": '"Oslo"}'},
    ),
    {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 4}},
    {"type": "message_stop"},
]


def uses_a_tool(body):
    return EVENTS if body.get("stream") else WHOLE


def blocks_of(message):
    return [block.model_dump(exclude_none=True) for block in message.content]


async def test_a_reply_and_the_beta_header_pass_and_the_clients_key_does_not(proxy):
    running = await proxy(uses_a_tool, spec=SPEC)
    message = await running.anthropic.beta.messages.create(**ASK, betas=["new-thing"])
    assert (blocks_of(message), message.vendor) == (BLOCKS, {"a": 1})
    assert running.upstream.requests == [ASK]
    assert running.upstream.headers[0]["anthropic-beta"] == "new-thing"
    assert "x-api-key" not in running.upstream.headers[0]


async def test_a_stream_with_thinking_and_a_tool_call_is_relayed_as_it_comes(proxy):
    seen = threading.Event()
    running = await proxy(lambda _: [*EVENTS[:4], seen, *EVENTS[4:]], spec=SPEC)
    async with running.anthropic.messages.stream(**ASK) as stream:
        async for _ in stream:
            seen.set()
        message = await stream.get_final_message()
    assert (blocks_of(message), message.id, message.usage.output_tokens) == (BLOCKS, "m1", 4)


@pytest.mark.parametrize("system", ["Be brief.", [{"type": "text", "text": "Be brief.", "x": 1}]])
async def test_a_rewrite_leaves_the_system_prompt_and_an_open_tool_loop_as_they_came(proxy, system):
    running = await proxy(uses_a_tool, "drops_opening", spec=SPEC)
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
    result = {"type": "tool_result", "tool_use_id": "t1", "is_error": True, "content": [image]}
    loop = [
        {"role": "assistant", "content": BLOCKS, "odd": 1},
        {"role": "user", "content": [result | {"cache_control": {"type": "ephemeral"}}, image]},
    ]
    said = [{"role": role, "content": "a"} for role in ("user", "assistant", "user")]
    fields = ASK | {"system": system, "top_k": 3, "tools": [{"name": "f", "input_schema": {}}]}
    got = await running.post(path="/v1/messages", **fields | {"messages": said + loop})
    rewritten = {"role": "user", "content": [{"type": "text", "text": "A"}]}
    assert running.upstream.requests == [fields | {"messages": [rewritten, *loop]}]
    assert got.headers["x-manyturn-context"] == "rewritten"


@pytest.mark.parametrize("context", ["merge", "recap"])
async def test_a_built_in_strategy_streams_a_tool_call_and_drops_void_thinking(proxy, context):
    running = await proxy(uses_a_tool, context=context, spec=SPEC)
    messages = [*HI, {"role": "assistant", "content": BLOCKS[:2]}, *HI]
    asked = ASK | {"messages": messages, "tools": [{"name": "weather", "input_schema": {}}]}
    async with running.anthropic.messages.stream(**asked) as stream:
        assert blocks_of(await stream.get_final_message()) == BLOCKS
    sent = running.upstream.requests[-1]["messages"]
    assert sent != messages and "signature" not in json.dumps(sent)


async def test_a_kept_draft_is_streamed_with_its_signature(proxy):
    running = await proxy(uses_a_tool, "keeps_first_draft", spec=SPEC)
    async with running.anthropic.messages.stream(**ASK) as stream:
        message = await stream.get_final_message()
    assert (blocks_of(message), message.stop_reason) == (BLOCKS, "tool_use")
    assert (message.usage.input_tokens, message.usage.output_tokens) == (9, 4)


async def test_an_edited_reply_goes_without_the_signature_that_it_voids(proxy):
    running = await proxy(uses_a_tool, "shouts", spec=SPEC)
    async with running.anthropic.messages.stream(**ASK) as stream:
        messages = [
            await stream.get_final_message(),
            await running.anthropic.messages.create(**ASK),
        ]
    expected = [{"type": "text", "text": "ONE MOMENT."}, BLOCKS[2]]
    assert list(map(blocks_of, messages)) == [expected, expected]


async def test_deltas_of_an_openai_style_model_become_events(proxy):
    with chat_server(lambda _: "from the other") as other:
        running = await proxy(uses_a_tool, f"routes,model=[openai:o@{other.url}]", spec=SPEC)
        async with running.anthropic.messages.stream(**ASK) as stream:
            assert [text async for text in stream.text_stream] == ["from", " the", " oth", "er"]
            assert (await stream.get_final_message()).stop_reason == "end_turn"


@pytest.mark.parametrize(
    "ending",
    [[None], [], [{"type": "error", "error": {"type": "overloaded_error", "message": "x"}}]],
)
async def test_a_broken_stream_is_an_error_for_both_clients(proxy, ending):
    running = await proxy(lambda _: EVENTS[:8] + ending, spec=SPEC)
    with pytest.raises(anthropic.APIStatusError):
        async with running.anthropic.messages.stream(**ASK) as stream:
            await stream.until_done()
    with pytest.raises(openai.APIError, match="server failed"):
        async with running.openai.chat.completions.stream(**ASK) as stream:
            await stream.until_done()
    assert len(running.upstream.requests) == 2


async def test_a_rate_limit_reaches_both_clients_at_once(proxy):
    body = {"type": "error", "error": {"type": "rate_limit_error", "message": "Slow down."}}
    running = await proxy(
        lambda _: web.json_response(body, status=429, headers={"retry-after": "3"}), spec=SPEC
    )
    for create, error in (
        (running.anthropic.messages.create, anthropic.RateLimitError),
        (running.openai.chat.completions.create, openai.RateLimitError),
    ):
        with pytest.raises(error, match="Slow down") as raised:
            await create(**ASK)
        assert raised.value.response.headers["retry-after"] == "3"
    assert len(running.upstream.requests) == 2


@pytest.mark.parametrize("stream", [False, True])
async def test_an_openai_client_runs_a_tool_loop_and_the_signature_goes_back(proxy, stream):
    running = await proxy(uses_a_tool, spec=SPEC)
    completions = running.openai.chat.completions
    asked = ASK | {
        "tools": [{"type": "function", "function": {"name": "weather"}}],
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "presence_penalty": 0,
        "verbosity": "low",
        "service_tier": "flex",
        "metadata": {"user_id": "u", "session": "s"},
        "extra_body": {"top_k": 3},
    }
    if stream:
        async with completions.stream(**asked) as events:
            (choice,) = (await events.get_final_completion()).choices
    else:
        (choice,) = (await completions.create(**asked)).choices
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", "One moment.")
    assert json.loads(choice.message.tool_calls[0].function.arguments) == {"city": "Oslo"}
    result = {"role": "tool", "tool_call_id": "t1", "content": "3°"}
    await completions.create(**ASK | {"messages": [*HI, choice.message, result]})
    first, second = running.upstream.requests
    assert first["tool_choice"] == {"type": "any", "disable_parallel_tool_use": True}
    assert first.keys() - {"stream"} == {*ASK, "tools", "tool_choice", "top_k", "metadata"}
    assert first["metadata"] == {"user_id": "u"}
    assert second["messages"][1]["content"] == BLOCKS


async def test_a_recorded_tool_loop_is_one_episode(proxy, tmp_path):
    running = await proxy(uses_a_tool, spec=SPEC, recording=Recording(tmp_path / "r.db"))
    async with running.anthropic.messages.stream(**ASK) as stream:
        reply = {"role": "assistant", "content": (await stream.get_final_message()).content}
    result = {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "3"}],
    }
    await running.anthropic.messages.create(**ASK | {"messages": [*HI, reply, result]})
    await running.stop()
    (episode,) = mt.open_run(tmp_path / "r.db").episodes()
    assert [message.role for message in episode.messages] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    assert [turn.position for turn in episode.turns] == [1, 3]


async def test_other_models_refuse_anthropics_client_in_its_own_format(proxy):
    running = await proxy(lambda _: "unused")
    with pytest.raises(anthropic.NotFoundError, match="needs an anthropic: model") as raised:
        await running.anthropic.messages.create(**ASK)
    assert raised.value.body["error"]["type"] == "not_found_error"


@pytest.mark.parametrize(("reason", "sequence"), [("pause_turn", None), ("stop_sequence", "END")])
async def test_a_kept_draft_is_streamed_with_the_servers_ending_and_usage(proxy, reason, sequence):
    usage = {"input_tokens": 5, "cache_creation_input_tokens": 1000, "output_tokens": 2}
    whole = WHOLE | {"stop_reason": reason, "stop_sequence": sequence, "usage": usage}
    running = await proxy(lambda _: whole, "keeps_first_draft", spec=SPEC)
    async with running.anthropic.messages.stream(**ASK) as stream:
        message = await stream.get_final_message()
    assert (message.stop_reason, message.stop_sequence) == (reason, sequence)
    assert message.usage.model_dump().items() >= usage.items()


async def test_an_openai_client_knows_an_overflow_by_its_usual_code(proxy):
    error = {"type": "invalid_request_error", "message": "prompt is too long: 3 tokens > 2"}
    body = {"type": "error", "error": error}
    running = await proxy(lambda _: web.json_response(body, status=400), spec=SPEC)
    with pytest.raises(openai.BadRequestError, match="3 tokens > 2") as raised:
        await running.openai.chat.completions.create(**ASK)
    assert raised.value.code == "context_length_exceeded"
