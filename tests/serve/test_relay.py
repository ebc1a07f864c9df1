"""An OpenAI-style client in front of an OpenAI-style server."""

import asyncio
import gzip
import json
import threading

import openai
import pytest
from aiohttp import web

import manyturn as mt
from manyturn.serve import outlet
from manyturn.serve.recorder import Recording
from support.servers import chunk, closed_port, completion, event, failure

HI = [{"role": "user", "content": "hi"}]
JSON = {"content-type": "application/json"}
USAGE = {"prompt_tokens": 9, "completion_tokens": 4, "total_tokens": 13}


def call_piece(index, arguments, name=None):
    opening = {"id": f"call{index}", "type": "function"} if name else {}
    function = {"arguments": arguments} | ({"name": name} if name else {})
    return chunk({"tool_calls": [{"index": index, **opening, "function": function}]})


TOOL_STREAM = [
    chunk({"role": "assistant", "reasoning": "Two lookups\u2028"}),
    b": still working\n\n",
    call_piece(0, '{"city":', "weather"),
    call_piece(1, '{"zone":', "time"),
    call_piece(0, '"Oslo"}'),
    call_piece(1, '"CET"}'),
    chunk({}, "tool_calls", vendor={"deep": [1]}),
    chunk({}) | {"choices": [], "usage": USAGE},
    "[DONE]",
]


def raw(items):
    return b"".join(item if isinstance(item, bytes) else event(item) for item in items)


async def test_an_unchanged_request_and_its_answer_pass_byte_for_byte(proxy):
    answer = json.dumps(completion({"content": "é", "odd": [1]}, vendor=1), indent=3).encode()
    headers = {"x-request-id": "r1", "set-cookie": "a=b", "content-encoding": "gzip", **JSON}
    running = await proxy(lambda _: web.Response(body=gzip.compress(answer), headers=headers))
    sent = b'{ "model":"m", "x":1.50, "messages":[{"role":"user","content":"\\ud83d","y":{}}]}'
    got = await running.call("POST", "/v1/chat/completions", data=sent, headers=JSON)
    assert (running.upstream.bodies, got.body) == ([sent], answer)
    assert (got.headers["x-request-id"], got.headers["x-manyturn-context"]) == ("r1", "unchanged")
    assert "set-cookie" not in got.headers and "content-encoding" not in got.headers


async def test_a_rewrite_changes_only_messages_and_keeps_the_clients_own_json(proxy):
    running = await proxy(lambda _: "ok", "drops_opening")
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{"}, "sig": "s"}
    kept = [
        {"role": "assistant", "tool_calls": [call], "refusal": None},
        {"role": "tool", "tool_call_id": "c", "content": [{"type": "new", "x": {"y": 1}}]},
    ]
    system = {"role": "system", "content": "Be brief.", "name": "app"}
    said = [{"role": role, "content": "a"} for role in ("user", "assistant", "user")]
    fields = {"model": "m", "max_completion_tokens": 5, "stop": "x", "n": 2, "top_k": None}
    got = await running.post(messages=[system, *said, *kept], **fields)
    expected = [system, {"role": "user", "content": "A"}, *kept]
    assert running.upstream.requests == [fields | {"messages": expected}]
    assert got.headers["x-manyturn-context"] == "rewritten"
    assert got.headers["x-manyturn-messages"] == "kept=3, dropped=3, added=1"


async def test_the_spec_alone_decides_the_model_the_address_and_the_key(
    proxy, monkeypatch, tmp_path
):
    monkeypatch.setenv("OWN", "owners-key")
    running = await proxy(lambda _: "ok", spec='openai:m@{},key_env=OWN,extra=[{"top_k":1}]')
    (code := tmp_path / "x.py").write_text("open(__file__ + '.ran', 'w')", "utf-8")
    for name in (f"py:{code}:f", f"openai:x@http://127.0.0.1:{closed_port()}/v1"):
        await running.openai.chat.completions.create(model=name, messages=HI)
    assert running.upstream.requests == [{"model": "m", "messages": HI, "top_k": 1}] * 2
    assert running.upstream.headers[0]["authorization"] == "Bearer owners-key"
    assert not list(tmp_path.glob("*.ran"))


async def test_a_slow_stream_of_interleaved_tool_calls_is_assembled_as_it_is_directly(proxy):
    seen = threading.Event()
    running = await proxy(lambda _: [*TOOL_STREAM[:4], seen, *TOOL_STREAM[4:]], "drops_opening")
    finals = []
    async with openai.AsyncOpenAI(base_url=running.upstream.url, api_key="k") as direct:
        for client in (running.openai, direct):
            async with client.chat.completions.stream(model="m", messages=HI * 3) as stream:
                async for _ in stream:
                    seen.set()  # Until a chunk has arrived, the server holds the rest back.
                finals.append((await stream.get_final_completion()).model_dump())
    assert finals[0] == finals[1]
    calls = finals[0]["choices"][0]["message"]["tool_calls"]
    assert [c["function"]["arguments"] for c in calls] == ['{"city":"Oslo"}', '{"zone":"CET"}']
    assert finals[0]["usage"]["total_tokens"] == 13


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("size", [7, 10_000])
async def test_a_stream_passes_byte_for_byte_however_it_is_cut(proxy, newline, size):
    sent = raw(["not JSON", *TOOL_STREAM]).replace(b"\n", newline)
    running = await proxy(lambda _: [sent[at : at + size] for at in range(0, len(sent), size)])
    assert (await running.post(stream=True)).body.rstrip() == sent.rstrip()
    assert (await running.metrics())["tokens_total", "reply", "prompt"] == 9


async def test_streams_reuse_the_connection_to_the_server(proxy):
    running = await proxy(lambda _: "some words")
    for _ in range(3):
        await running.post(stream=True)
    assert len(set(running.upstream.ports)) == 1


@pytest.mark.parametrize(
    "ending",
    [
        [None],
        [],
        [b'data: {"choices": [{"del', None],
        [b'data: {"choices": [{"del'],
        [{"error": {"message": "overloaded"}}, "[DONE]"],
        [raw([{"object": "error", "message": "old vLLM"}, "[DONE]"])],
        [raw([chunk({}, "abort"), "[DONE]"])],
    ],
)
async def test_a_broken_stream_ends_in_one_error_and_never_in_a_finish(proxy, ending):
    running = await proxy(lambda _: [chunk({"content": "4"}), chunk({"content": "2"}), *ending])
    text = ""
    with pytest.raises(openai.APIError) as raised:
        chunks = await running.openai.chat.completions.create(model="m", messages=HI, stream=True)
        async for each in chunks:
            text += "".join(choice.delta.content or "" for choice in each.choices or ())
    assert text == "42" and type(raised.value) is openai.APIError
    body = (await running.post(stream=True)).body
    assert body.count(b'"error":') == 1 and b"[DONE]" not in body and b'"stop"' not in body
    assert len(running.upstream.requests) == 2

    async def ignore(_):
        pass

    with pytest.raises(mt.ModelError):
        model = mt.load_model(f"openai:m@{running.url}/v1")
        await model.reply([mt.Message("user", "hi")], mt.Options(on_piece=ignore))


async def test_a_fragment_is_neither_scored_nor_stored(proxy, tmp_path):
    running = await proxy(lambda _: [chunk({"content": "42"}), chunk({"content": "."}), None])
    spec, tasks = f"openai:m@{running.url}/v1,retries=0", [{"prompt": "?", "answer": "42"}]
    for times in (1, 2):
        run = await mt.aevaluate(tasks, spec, protocols=["full"], out=tmp_path / "r.db")
        assert [episode.status for episode in run.episodes()] == ["error"]
        assert len(running.upstream.requests) == times


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("status", [400, 401, 404, 429, 500, 529])
async def test_status_body_and_retry_headers_are_passed_on_without_a_retry(proxy, status, stream):
    headers = {"retry-after": "7", "x-should-retry": "true", "x-ratelimit-reset-tokens": "1s"}
    running = await proxy(lambda _: failure(status, "no", headers, odd=[1]), "drops_opening")
    got = await running.post("a", "b", "c", stream=stream)
    assert (got.status, json.loads(got.body)) == (status, {"error": {"message": "no", "odd": [1]}})
    assert {name: got.headers[name] for name in headers} == headers
    assert (len(running.upstream.requests), got.headers["x-manyturn-context"]) == (1, "rewritten")


@pytest.mark.parametrize("stream", [False, True])
async def test_the_owners_key_is_not_echoed_to_a_client(proxy, monkeypatch, caplog, stream):
    monkeypatch.setenv("OWN", "owners-key")
    answer = (
        [{"error": {"message": "Bad owners-key"}}] if stream else failure(500, "Bad owners-key")
    )
    running = await proxy(lambda _: answer, spec="openai:m@{},key_env=OWN")
    assert b"Bad [key]" in (await running.post(stream=stream)).body
    assert "Bad [key]" in caplog.text


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        (lambda: web.Response(text="<html>", content_type="text/html"), 502),
        (lambda: web.Response(text='{"choices": [', content_type="application/json"), 502),
        (lambda: web.Response(status=302, headers={"location": "/elsewhere"}), 502),
        (list, 502),
        (lambda: {"error": {"message": "inside a 200"}}, 200),
    ],
)
async def test_an_answer_that_is_no_reply_is_an_error(proxy, answer, status):
    got = await (await proxy(lambda _: answer())).post()
    assert (got.status, list(json.loads(got.body))) == (status, ["error"])
    assert got.headers["content-type"].startswith("application/json")


async def test_a_server_that_is_down_or_slow_is_a_gateway_error(proxy):
    down = await proxy(f"openai:m@http://127.0.0.1:{closed_port()}/v1")
    slow = await proxy(lambda _: asyncio.sleep(60), spec="openai:m@{},timeout_s=0.05")
    assert [(await each.post()).status for each in (down, slow)] == [502, 504]


async def test_a_server_that_ignores_the_stream_field_is_still_understood(proxy):
    pieces = [chunk({"content": "a"}), chunk({"content": "b"}, "stop")]
    running = await proxy(lambda body: completion("ab") if body.get("stream") else pieces)
    whole = await running.openai.chat.completions.create(model="m", messages=HI)
    async with running.openai.chat.completions.stream(model="m", messages=HI) as stream:
        streamed = await stream.get_final_completion()
    assert [each.choices[0].message.content for each in (whole, streamed)] == ["ab", "ab"]


async def test_the_server_is_hung_up_on_when_the_reader_leaves(proxy):
    running = await proxy(lambda _: [chunk({"content": "a"}), threading.Event()])
    stream = await running.openai.chat.completions.create(model="m", messages=HI, stream=True)
    await anext(stream)
    await stream.close()
    await running.until(running.upstream.abandoned.is_set)
    metrics = await running.metrics()
    assert (metrics["requests_total", "openai", "499"], metrics["requests_in_flight",]) == (1, 0)


async def test_a_reader_that_stalls_holds_the_server_back_and_is_dropped(proxy, monkeypatch):
    monkeypatch.setattr(outlet, "STALLED_S", 0.5)
    written, passed_on, stream = [], [], outlet.Outlet.stream

    def counted(self, data, **settings):
        passed_on.append(len(data))
        return stream(self, data, **settings)

    monkeypatch.setattr(outlet.Outlet, "stream", counted)

    def endless(_):
        while True:
            written.append(10_000)
            yield chunk({"content": "x" * 10_000})

    running = await proxy(endless)
    body = {"messages": HI, "stream": True}
    async with running.session.post(f"{running.url}/v1/chat/completions", json=body):
        await running.until(running.upstream.abandoned.is_set)
    assert sum(written) < 64 * 2**20  # The system's own buffers take some.
    assert sum(passed_on) < 3 * 2**20  # It is kept in memory. The send buffer alone could take 4.


async def test_many_streams_at_once_each_get_their_own_reply(proxy):
    everyone = threading.Event()

    def echo(body):
        if len(running.upstream.requests) == 200:
            everyone.set()
        return [everyone, chunk({"content": body["messages"][0]["content"]}, "stop"), "[DONE]"]

    running = await proxy(echo, "drops_opening")
    got = await asyncio.gather(*(running.post("", "", f"n{i}.", stream=True) for i in range(200)))
    assert all(f"N{i}.".encode() in each.body for i, each in enumerate(got))


async def test_a_stream_of_parts_and_then_text_is_whole_and_so_is_its_record(proxy, tmp_path):
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "a"}]
    items = [chunk({"content": parts}), chunk({"content": "b"}), chunk({}, "stop"), "[DONE]"]
    running = await proxy(lambda _: items, recording=Recording(tmp_path / "r.db"))
    assert (await running.post(stream=True)).body == raw(items)
    await running.stop()
    assert [each.messages[-1].text for each in mt.open_run(tmp_path / "r.db").episodes()] == ["ab"]
