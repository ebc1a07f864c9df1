"""Tools in front of a server, or a model, that knows nothing of them."""

import json

import pytest

import manyturn as mt
from manyturn.core.calls import Tokens
from support.fakes import FakeModel
from support.needs import SMALL_MODEL

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "Get the weather in a city.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": WEATHER}]
ASKED = {"role": "user", "content": "What is the weather in Oslo?"}
CALL = '<tool_call>{"name": "get_weather", "arguments": {"city": "Oslo"}}</tool_call>'


def toolless(body):
    assert not body.keys() & {"tools", "tool_choice"}
    assert all(message.keys() == {"role", "content"} for message in body["messages"])
    return "It snows. " if "Snow." in body["messages"][-1]["content"] else f"Let me see.\n{CALL}"


async def choice(client, streamed, **request):
    request = {"model": "m", "tools": TOOLS, "tool_choice": "auto"} | request
    if not streamed:
        return (await client.chat.completions.create(**request)).choices[0]
    async with client.chat.completions.stream(**request) as stream:
        return (await stream.get_final_completion()).choices[0]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("context", ["text-tools", "window:turns=0+text-tools"])
async def test_a_client_gets_calls_from_a_server_without_tools(proxy, context, streamed):
    running = await proxy(toolless, context=context)
    first = await choice(running.openai, streamed, messages=[ASKED])
    (call,) = first.message.tool_calls
    assert (first.finish_reason, first.message.content) == ("tool_calls", "Let me see.")
    assert (call.function.name, call.function.arguments) == ("get_weather", '{"city": "Oslo"}')
    result = {"role": "tool", "tool_call_id": call.id, "content": "Snow."}
    history = [ASKED, first.message.model_dump(exclude_none=True), result]
    second = await choice(running.openai, streamed, messages=history)
    assert (second.finish_reason, second.message.content) == ("stop", "It snows. ")
    assert running.upstream.requests[-1]["messages"][-2]["content"] == f"Let me see.\n{CALL}"


async def test_an_anthropic_client_gets_a_streamed_call(proxy):
    def answer(body):
        assert "tools" not in body and "get_weather(city: string)" in str(body["system"])
        return f"Let me see.\n{CALL}"

    running = await proxy(answer, context="text-tools", spec="anthropic:m@{}")
    tools = [{"name": "get_weather", "input_schema": SCHEMA}]
    request = {"model": "m", "max_tokens": 50, "messages": [ASKED], "tools": tools}
    async with running.anthropic.messages.stream(**request) as stream:
        words, call = (await stream.get_final_message()).content
    assert (words.text, call.input) == ("Let me see.", {"city": "Oslo"})


async def test_with_no_tools_on_offer_nothing_changes_and_nothing_is_a_call():
    inner, history = FakeModel(CALL), (mt.Message("user", CALL),)
    for options in (mt.Options(), mt.Options(tools=tuple(TOOLS), extra={"tool_choice": "none"})):
        reply = await mt.with_context(inner, "text-tools").reply(history, options)
        assert (reply.message.text, reply.message.tool_calls) == (CALL, ())
        assert inner.requests[-1] == (history, mt.Options())


async def test_a_strategy_before_it_still_finds_the_replys_tokens():
    class Scored:
        async def reply(self, messages, options):
            message = mt.Message("assistant", f"Let me see.\n{CALL}")
            return mt.Reply.of_call(messages, options, message, tokens=Tokens(entropy=(1.0,)))

    model = mt.with_context(Scored(), "ergo+text-tools")
    reply = await model.reply([mt.Message.from_dict(ASKED)], mt.Options(tools=tuple(TOOLS)))
    assert (len(reply.message.tool_calls), reply.calls[-1].finish) == (1, "tool_calls")


@pytest.mark.real_model
async def test_local_weights_stream_a_call_and_none_of_its_markup(proxy):
    client = (await proxy(f"hf:{SMALL_MODEL}")).openai
    got = await choice(client, True, messages=[ASKED], temperature=0, max_tokens=40)
    assert (got.finish_reason, got.message.content or "") == ("tool_calls", "")
    assert json.loads(got.message.tool_calls[0].function.arguments) == {"city": "Oslo"}
