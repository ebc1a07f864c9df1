"""Who is served, which requests are refused, and the routes beside chat."""

import gzip
import json

import anthropic
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

import manyturn as mt
from manyturn.serve import proxy as proxy_module
from manyturn.serve.access import access_for
from manyturn.serve.anthropic_api import AnthropicDialect
from manyturn.serve.dialect import MAX_MESSAGES, read_chat
from manyturn.serve.errors import RefusalError
from manyturn.serve.openai_api import OpenAIDialect

CHAT = "/v1/chat/completions"
JSON = {"content-type": "application/json"}
ASK = {"model": "m", "max_tokens": 5, "messages": [{"role": "user", "content": "hi"}]}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1"])
def test_off_loopback_it_needs_a_key_or_the_flag(host, monkeypatch):
    monkeypatch.setenv("MANYTURN_API_KEY", " ")
    with pytest.raises(mt.InputError, match=r"MANYTURN_API_KEY.*--allow-no-key"):
        access_for(host, allow_no_key=False)
    access_for(host, allow_no_key=True).check({"Host": "chat.example"})
    with pytest.raises(RefusalError):
        access_for(host, allow_no_key=True).check({"Origin": "https://page.example"})
    monkeypatch.setenv("MANYTURN_API_KEY", "secret")
    for allow_no_key in (False, True):
        access_for(host, allow_no_key=allow_no_key).check({"x-api-key": "secret"})
        with pytest.raises(RefusalError):
            access_for(host, allow_no_key=allow_no_key).check({"x-api-key": "sécret"})


async def test_a_key_is_asked_of_both_clients_and_on_every_route_but_health(proxy, monkeypatch):
    monkeypatch.setenv("MANYTURN_API_KEY", "secret")
    running = await proxy(lambda _: "ok", spec="anthropic:m@{}")
    with pytest.raises(openai.AuthenticationError):
        await running.openai.chat.completions.create(**ASK)
    with pytest.raises(anthropic.AuthenticationError):
        await running.anthropic.messages.create(**ASK)
    paths = ("/v1/models", "/metrics", "/health")
    assert [(await running.call("GET", path)).status for path in paths] == [401, 401, 200]
    assert not running.upstream.requests
    await running.openai.with_options(api_key="secret").chat.completions.create(**ASK)
    await running.anthropic.with_options(api_key="secret").messages.create(**ASK)
    assert len(running.upstream.requests) == 2 and "secret" not in str(running.upstream.headers)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8800"}, 200),
        ({"Host": "[::1]:8800"}, 200),
        ({"Content-Type": "Application/JSON; charset=utf-8"}, 200),
        ({"Host": "page.example:8800"}, 403),
        ({"Host": "127.0.0.1.page.example"}, 403),
        ({"Origin": "https://page.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Content-Type": "text/plain; application/json"}, 415),
    ],
)
async def test_without_a_key_web_pages_are_kept_out(proxy, headers, status):
    running = await proxy(lambda _: "ok")
    assert (await running.post(headers=headers)).status == status
    assert len(running.upstream.requests) == (status == 200)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not valid JSON"),
        (b"[]", "JSON object"),
        (b"[" * 100_000, "nested"),
        (b'{"messages": []}', "list of 1"),
        (json.dumps({"messages": [{}] * (MAX_MESSAGES + 1)}).encode(), "50,000"),
        (b'{"messages": [{"content": "hi"}]}', "role"),
        (b'{"messages": [7]}', "chat message"),
        (json.dumps(ASK | {"temperature": "warm"}).encode(), "temperature"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_malformed_request_is_refused_with_its_cause(proxy, body, cause):
    running = await proxy(lambda _: "ok")
    got = await running.call("POST", CHAT, data=body, headers=JSON)
    assert got.status == 400 and cause in json.loads(got.body)["error"]["message"]
    assert not running.upstream.requests


WORDS = st.sampled_from(
    [
        "role",
        "content",
        "type",
        "text",
        "user",
        "assistant",
        "tool_use",
        "tool_result",
        "tool_use_id",
        "tool_calls",
        "function",
        "thinking",
        "image",
        "source",
        "id",
        "name",
        "input",
        "input_schema",
    ]
)
VALUES = st.recursive(
    st.none() | st.integers(0, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=4),
)
BLOCKS = st.lists(st.fixed_dictionaries({"type": WORDS}, optional={"text": VALUES, "id": VALUES}))
TURNS = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "assistant"]), "content": BLOCKS | VALUES},
    optional={"tool_calls": VALUES},
)


@pytest.mark.parametrize("dialect", [OpenAIDialect(), AnthropicDialect()], ids=lambda d: d.name)
@given(st.fixed_dictionaries({"messages": st.lists(TURNS, max_size=2)}, optional={"tools": VALUES}))
def test_any_json_is_read_or_refused(dialect, fields):
    try:
        chat = read_chat(dialect, json.dumps(fields).encode(), {})
    except RefusalError as refusal:
        assert refusal.status == 400
    else:
        assert all(isinstance(message.text, str) for message in chat.messages)
        assert dialect.rewrite(chat, chat.messages)["messages"]


async def test_the_body_limit_holds_however_the_body_is_sent(proxy, monkeypatch):
    monkeypatch.setattr(proxy_module, "MAX_BODY_BYTES", 2**20)
    running = await proxy(lambda _: "ok")
    large = json.dumps(ASK | {"padding": "x" * 2**20}).encode()

    async def chunked():
        yield large

    zipped = JSON | {"content-encoding": "gzip"}
    for data, headers in ((large, JSON), (chunked(), JSON), (gzip.compress(large), zipped)):
        got = await running.call("POST", CHAT, data=data, headers=headers)
        assert got.status == 413 and b"1 MiB" in got.body
    assert (await running.post("x" * 10**6)).status == 200


async def test_both_clients_list_the_model_and_a_wrong_path_says_what_there_is(proxy):
    running = await proxy(lambda _: "ok")
    for client in (running.openai, running.anthropic):
        assert [model.id async for model in client.models.list()] == ["m"]
    got = await running.post(path="/chat/completions")
    assert got.status == 404 and CHAT.encode() in got.body


async def test_prometheus_reads_the_metrics(proxy):
    running = await proxy(lambda _: "four", "drops_opening")
    for stream in (False, True):
        await running.post("a", "b", "c", stream=stream)
    await running.post("too short for the strategy")
    await running.post(messages=[])
    metrics = await running.metrics()
    assert [metrics["requests_total", "openai", status] for status in ("200", "400")] == [3, 1]
    assert [metrics["replies_total", outcome] for outcome in ("rewritten", "failed")] == [2, 1]
    assert metrics["tokens_total", "reply", "completion"] == 6
    buckets = [n for (name, *_), n in metrics.items() if name == "request_duration_seconds_bucket"]
    assert buckets == sorted(buckets)
    assert buckets[-1] == metrics["request_duration_seconds_count",] == 4
