import asyncio
import pickle
import socket
import time
import traceback
from email.utils import formatdate

import aiohttp
import pytest
from aiohttp import web

from manyturn.core.calls import Options
from manyturn.core.errors import ContextOverflowError, FatalError, ModelError
from manyturn.core.messages import Message
from manyturn.models.http import answer, pool
from manyturn.models.http.failures import requested_wait_s
from manyturn.models.http.pool import open_pool
from manyturn.models.http.providers import anthropic, openai
from support.servers import chat_server, chunk, closed_port, failure

HI = [Message("user", "hi")]


def ask(url, **settings):
    return openai(f"m@{url}", **settings).reply(HI, Options())


def error(message, **fields):
    return {"error": {"message": message, **fields}}


OVERFLOWS = [
    (400, error("Too long.", code="context_length_exceeded")),
    (400, {"object": "error", "message": "This model's maximum context length is 8 tokens."}),
    (500, error("Too long.", type="exceed_context_size_error", code=500)),
    (400, [error("The input token count exceeds the maximum number of tokens allowed.")]),
    (400, {"type": "error", **error("prompt is too long: 9 tokens > 8 maximum")}),
    (200, error("This endpoint's maximum context length is 8 tokens.", code=400)),
]
FATAL = [
    *((status, error("No.")) for status in (401, 402, 403, 404)),
    (429, error("No.", code="insufficient_quota")),
    (429, error("No.", details={"error_code": "enforced_spend_limit_reached"})),
    (400, error("Your credit balance is too low.")),
    (400, [error("API key not valid. Please pass a valid API key.")]),
    (400, error("m is not a valid model ID")),
    (400, {"error": "model 'm' not found"}),
    (200, error("No.", code=402)),
]
REFUSED = [
    (400, error("Roles must alternate.")),
    (413, error("Too large.")),
    (403, error("Your input was flagged.")),
    (422, {"detail": [{"loc": ["body"], "msg": "Bad.", "input": "maximum context length"}]}),
]
PASSING = [
    *((status, error("Oops.")) for status in (408, 409, 429, 500, 502, 503, 529)),
    (429, error("That exceeds the maximum number of tokens a minute.")),
    (200, error("Provider down.", code=502)),
    (200, {"choices": []}),
    (200, {"choices": [{"message": {"content": "Half"}, "finish_reason": "error"}]}),
]


@pytest.mark.parametrize(
    ("status", "body", "kind", "attempts"),
    [(*case, ContextOverflowError, 1) for case in OVERFLOWS]
    + [(*case, FatalError, 1) for case in FATAL]
    + [(*case, ModelError, 1) for case in REFUSED]
    + [(*case, ModelError, 3) for case in PASSING],
)
async def test_only_what_may_pass_is_retried(status, body, kind, attempts):
    response = lambda _: web.json_response(body, status=status)  # noqa: E731
    with chat_server(response) as server, pytest.raises(kind) as caught:
        await ask(server.url, retries=2)
    assert isinstance(caught.value, ContextOverflowError) == (kind is ContextOverflowError)
    assert (len(server.requests), caught.value.status) == (attempts, status)
    assert caught.value.body == response(None).body


@pytest.mark.parametrize(
    ("status", "headers", "attempts"),
    [
        (500, {"x-should-retry": "false"}, 1),
        (400, {"x-should-retry": "true"}, 6),
        (429, {"retry-after": "3600"}, 1),
    ],
)
async def test_the_servers_advice_on_retrying_is_followed_and_kept(status, headers, attempts):
    with (
        chat_server(lambda _: failure(status, "No.", headers)) as server,
        pytest.raises(ModelError) as caught,
    ):
        await ask(server.url)
    assert len(server.requests) == attempts
    assert headers.items() <= pickle.loads(pickle.dumps(caught.value)).headers.items()


async def test_a_retry_waits_as_long_as_it_is_told():
    times = []

    def handler(_):
        times.append(time.monotonic())
        return failure(429, "Wait.", {"retry-after-ms": "200"}) if len(times) == 1 else "ok"

    with chat_server(handler) as server:
        assert (await ask(server.url)).message.text == "ok"
    assert times[1] - times[0] >= 0.2


def test_every_form_of_retry_after_is_read():
    assert requested_wait_s({"retry-after": "9", "retry-after-ms": "1500"}) == 1.5
    assert requested_wait_s({"retry-after": "0.25", "retry-after-ms": "soon"}) == 0.25
    assert 80 < requested_wait_s({"retry-after": formatdate(time.time() + 100, usegmt=True)}) <= 100
    assert {requested_wait_s({"retry-after": x}) for x in ("nan", "inf", "-1", "soon", "")} == {
        None
    }


async def test_a_thousand_calls_are_in_flight_at_once():
    arrived, everyone = [], asyncio.Event()

    async def handler(body):
        arrived.append(body)
        if len(arrived) == 1200:
            everyone.set()
        await everyone.wait()
        return "ok"

    with chat_server(handler) as server:
        model = openai(f"m@{server.url}", timeout_s=60)
        replies = await asyncio.gather(*(model.reply(HI, Options()) for _ in range(1200)))
    assert {reply.message.text for reply in replies} == {"ok"}


async def test_calls_slow_down_under_429s_outlast_them_and_speed_up_again():
    active, capacity = 0, 4

    async def handler(_):
        nonlocal active
        if active >= capacity:
            return failure(429, "Slow down.")
        active += 1
        await asyncio.sleep(0.01)
        active -= 1
        return "ok"

    with chat_server(handler) as server:
        model = openai(f"m@{server.url}", retries=2)
        await model.reply(HI, Options())
        await asyncio.gather(*(model.reply(HI, Options()) for _ in range(200)))
        limiter = (await open_pool(model.transport)).limiter
        assert len(server.requests) < 600
        assert limiter.limit < 20
        capacity = 1000
        await asyncio.gather(*(model.reply(HI, Options()) for _ in range(300)))
        assert limiter.limit > 50


async def test_a_slow_answer_is_tried_twice_at_most():
    with (
        chat_server(lambda _: asyncio.sleep(60)) as server,
        pytest.raises(ModelError, match=r"tried 2 times.*timeout_s"),
    ):
        await ask(server.url, timeout_s=0.5)


async def test_a_slow_answer_gets_its_retry_also_after_other_failures():
    answers = iter([lambda: failure(500, "Oops."), lambda: asyncio.sleep(60), lambda: "ok"])
    with chat_server(lambda _: next(answers)()) as server:
        assert (await ask(server.url, timeout_s=2)).message.text == "ok"


@pytest.mark.parametrize(
    ("load", "hollow"),
    [
        (openai, {"choices": [{"message": {"content": None}, "finish_reason": None}]}),
        (anthropic, {"content": [], "stop_reason": None}),
    ],
)
async def test_no_text_and_no_reason_for_ending_is_no_reply(load, hollow):
    answers = iter([hollow, ""])
    with chat_server(lambda _: next(answers)) as server:
        reply = await load(f"m@{server.url}").reply(HI, Options())
    assert (reply.message.text, len(server.requests)) == ("", 2)


async def test_a_closed_port_is_fatal_unless_it_once_worked():
    with pytest.raises(FatalError, match=r"refused.*server is running"):
        await ask(f"http://127.0.0.1:{closed_port()}/v1")
    with chat_server(lambda _: "ok") as server:
        model = openai(f"m@{server.url}")
        await model.reply(HI, Options())
    with pytest.raises(ModelError, match="tried 6 times"):
        await model.reply(HI, Options())


@pytest.mark.parametrize(("hangs", "cause"), [(False, "does not resolve"), (True, "in time")])
async def test_a_host_that_cannot_be_reached_is_fatal(hangs, cause, monkeypatch):
    async def resolve(*args, **kwargs):
        await asyncio.sleep(60 if hangs else 0)
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(aiohttp.resolver.DefaultResolver, "resolve", resolve)
    monkeypatch.setattr(pool, "FIRST_CONNECT_S", 0.05 if hangs else 30)
    with pytest.raises(FatalError, match=cause):
        await ask("http://model.invalid/v1")


async def test_a_stall_of_our_own_is_not_blamed_on_the_address(monkeypatch):
    connect = aiohttp.TCPConnector.connect

    async def stalling(*args, **kwargs):
        await asyncio.sleep(0)
        time.sleep(0.7)
        return await connect(*args, **kwargs)

    monkeypatch.setattr(aiohttp.TCPConnector, "connect", stalling)
    monkeypatch.setattr(pool, "FIRST_CONNECT_S", 0.6)
    with chat_server(lambda _: "ok") as server:
        assert (await ask(server.url, retries=0)).message.text == "ok"


async def test_an_address_that_is_not_a_chat_api_is_fatal():
    with chat_server(lambda _: "ok") as server:
        with pytest.raises(FatalError, match="add /v1"):
            await ask(server.url.removesuffix("/v1"))
        with pytest.raises(FatalError, match="TLS"):
            await ask(server.url.replace("http:", "https:"))
    for page in ("<html>Welcome</html>", '{"status": "up"}', "[" * 100_000):
        with (
            chat_server(lambda _, page=page: web.Response(text=page)) as server,
            pytest.raises(FatalError, match="chat API"),
        ):
            await ask(server.url)


async def test_redirects_are_not_followed():
    with chat_server(lambda _: "ok") as other:
        headers = {"location": f"{other.url}/chat/completions"}
        with (
            chat_server(lambda _: web.Response(status=307, headers=headers)) as server,
            pytest.raises(FatalError, match="redirects to"),
        ):
            await ask(server.url)
    assert other.requests == []


@pytest.mark.parametrize("status", [200, 400, 401, 500])
async def test_an_echoed_key_is_hidden(status, monkeypatch):
    key = "sk-hunter2/" + "x" * 30
    monkeypatch.setenv("K", key)
    with (
        chat_server(lambda _: failure(status, f"Bearer {key} is bad. " * 40)) as server,
        pytest.raises((FatalError, ModelError), match=r"Bearer \[key\] is bad") as caught,
    ):
        await ask(server.url, key_env="K")
    shown = [traceback.format_exception(caught.value), vars(caught.value), caught.value.__context__]
    assert "hunter" not in repr(shown)


@pytest.mark.parametrize("reply", ["x" * 5000, [chunk({"content": "x"})] * 100])
async def test_an_oversized_answer_is_refused(reply, monkeypatch):
    monkeypatch.setattr(answer, "MAX_RESPONSE_BYTES", 2000)
    with chat_server(lambda _: reply) as server, pytest.raises(ModelError, match="MiB"):
        await ask(server.url)
    assert len(server.requests) == 1
