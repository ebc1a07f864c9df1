import asyncio

import pytest
from aiohttp import web

from manyturn.core.calls import Options
from manyturn.core.errors import FatalError, ModelError
from manyturn.core.messages import Message
from manyturn.models.http.providers import anthropic, openai
from support.servers import chat_server, failure

HI = [Message("user", "hi", extra={"name": "Ada"})]


async def test_concurrent_calls_all_adapt_and_later_ones_need_not(caplog):
    def strict(body):
        if "max_tokens" in body:
            return failure(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.")
        if "temperature" in body:
            return failure(400, "Unsupported value: 'temperature' does not support 0.2.")
        return failure(400, 'Unknown name "seed": Cannot find field.') if "seed" in body else "ok"

    options = Options(max_tokens=9, temperature=0.2, seed=1, top_p=0.5)
    with chat_server(strict) as server:
        model = openai(f"m@{server.url}", retries=0)
        await asyncio.gather(*(model.reply(HI, options) for _ in range(30)))
        server.requests.clear()
        await model.reply(HI, options)
    messages = [HI[0].to_dict()]
    assert server.requests == [
        {"model": "m", "messages": messages, "max_completion_tokens": 9, "top_p": 0.5}
    ]
    [warning] = [record for record in caplog.records if record.name == "manyturn"]
    assert "temperature=0.2" in warning.getMessage()


async def test_returned_reasoning_and_empty_replies_are_adapted():
    def strict(body):
        if "reasoning" in body["messages"][1]:
            problem = {"loc": ["messages", 1, "reasoning"], "msg": "Extra inputs are not permitted"}
            return web.json_response({"detail": [problem]}, status=422)
        return "ok" if body["messages"][1]["content"] else failure(400, "Content must not be empty")

    history = [*HI, Message("assistant", None, reasoning="Hm"), *HI]
    with chat_server(strict) as server:
        await openai(f"m@{server.url}").reply(history, Options())
    assert server.requests[-1]["messages"][1] == {"role": "assistant", "content": "(empty)"}


async def test_voided_thinking_is_left_out_of_finished_turns():
    blocks = [
        {"type": "thinking", "thinking": "Hm", "signature": "s"},
        {"type": "text", "text": "A"},
    ]
    history = [*HI, Message("assistant", "A", extra={"anthropic_content": blocks}), *HI]

    def strict(body):
        void = len(body["messages"][1]["content"]) == 2
        return failure(400, "Invalid `signature` in `thinking` block") if void else "ok"

    with chat_server(strict) as server:
        await anthropic(f"m@{server.url}").reply(history, Options())
    assert [sent["messages"][1]["content"] for sent in server.requests] == [blocks, blocks[1:]]


@pytest.mark.parametrize(
    ("reason", "options", "extra", "kind"),
    [
        ("temperature must be between 0 and 1", Options(temperature=2), None, ModelError),
        ("Unsupported parameter: seed", Options(), None, ModelError),
        ("Unsupported parameter: seed", Options(extra={"seed": 1}), None, ModelError),
        ("Unsupported parameter: top_k", Options(), '{"top_k": 1}', FatalError),
        ("Unknown parameter: continue_final_message", Options(prefill="So"), None, FatalError),
    ],
)
async def test_what_was_asked_for_is_not_dropped(reason, options, extra, kind):
    with chat_server(lambda _: failure(400, reason)) as server, pytest.raises(kind, match=reason):
        await openai(f"m@{server.url}", extra=extra).reply(HI, options)
    assert len(server.requests) == 1
