"""A client's mistake is never reported as the proxy's failure, which clients would retry."""

import copy

import pytest

SCHEMA = {"type": "object", "properties": {}}
PICTURE = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
OPENAI = {
    "model": "m",
    "messages": [
        {"role": "system", "content": "Be brief."},
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "What is this?"},
                {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
            ],
        },
        {
            "role": "assistant",
            "tool_calls": [
                {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
            ],
        },
        {"role": "tool", "tool_call_id": "1", "content": "A cat."},
        {
            "role": "assistant",
            "content": "A cat.",
            "anthropic_content": [{"type": "text", "text": "A cat."}],
        },
        {"role": "user", "content": "And its colour?"},
    ],
    "tools": [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}],
    "tool_choice": {"type": "function", "function": {"name": "f"}},
    "parallel_tool_calls": False,
    "response_format": {"type": "json_schema", "json_schema": {"name": "r", "schema": SCHEMA}},
    "thinking": {"budget_tokens": 1024},
    "stop": ["."],
    "max_tokens": 9,
    "temperature": 0,
    "stream_options": {"include_usage": True},
}
ANTHROPIC = {
    "model": "m",
    "system": [{"type": "text", "text": "Be brief."}],
    "messages": [
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "What is this?"},
                {"type": "image", "source": PICTURE},
            ],
        },
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Look.", "signature": "s"},
                {"type": "tool_use", "id": "1", "name": "f", "input": {}},
            ],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "1", "content": "A cat."}],
        },
        {"role": "assistant", "content": "A cat."},
        {"role": "user", "content": "And its colour?"},
    ],
    "tools": [{"name": "f", "input_schema": SCHEMA}],
    "tool_choice": {"type": "tool", "name": "f"},
    "thinking": {"type": "enabled", "budget_tokens": 1024},
    "metadata": {"user_id": "u"},
    "stop_sequences": ["."],
    "max_tokens": 9,
}
REQUESTS = {"/v1/chat/completions": OPENAI, "/v1/messages": ANTHROPIC}
WRONG = (None, 7, "x", [], [7], {}, {"type": 7})


def spoiled(value):
    """Copies in which one value, at any depth, is missing or of another type."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            without = copy.copy(value)
            del without[key]
            yield f"/{key} left out", without
            for where, other in (*((f" = {w}", w) for w in WRONG), *spoiled(value[key])):
                changed = copy.copy(value)
                changed[key] = other
                yield f"/{key}{where}", changed


@pytest.mark.parametrize("context", ["none", "merge"])
@pytest.mark.parametrize(
    ("path", "wire"),
    [
        ("/v1/chat/completions", "openai"),
        ("/v1/chat/completions", "anthropic"),
        ("/v1/messages", "anthropic"),
    ],
)
async def test_a_malformed_request_is_answered_or_refused(proxy, path, wire, context):
    running = await proxy(lambda _: "ok", spec=f"{wire}:m@{{}}", context=context)
    statuses = {
        how: (await running.call("POST", path, json=body)).status
        for how, body in spoiled(REQUESTS[path])
    }
    assert {how: status for how, status in statuses.items() if status not in (200, 400)} == {}
    assert set(statuses.values()) == {200, 400}


async def test_audio_for_a_server_that_takes_none_is_the_clients_mistake(proxy):
    running = await proxy(lambda _: "ok", spec="anthropic:m@{}")
    audio = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
    answer = await running.post([audio])
    assert (answer.status, running.upstream.requests) == (400, []) and b"no audio" in answer.body
