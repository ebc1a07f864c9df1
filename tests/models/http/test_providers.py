import subprocess
import sys

import pytest

from manyturn.core.calls import Options
from manyturn.core.errors import FatalError, InputError
from manyturn.core.messages import Message
from manyturn.core.registry import Registry
from manyturn.models.http import providers
from support.servers import chat_server, closed_port, completion

HI = [Message("user", "hi")]
NAMES = ("openai", "anthropic", "ollama", "openrouter", "gemini")
REGISTRY = Registry("models", {name: getattr(providers, name) for name in NAMES})


def load(spec):
    return REGISTRY.find(spec).build()


@pytest.mark.parametrize(
    ("name", "url"),
    [
        ("openai", "https://api.openai.com/v1/chat/completions"),
        ("anthropic", "https://api.anthropic.com/v1/messages"),
        ("openrouter", "https://openrouter.ai/api/v1/chat/completions"),
        ("gemini", "https://generativelanguage.googleapis.com/v1beta/openai/chat/completions"),
    ],
)
def test_a_hosted_provider_needs_its_key_and_has_its_address(name, url, monkeypatch):
    with pytest.raises(InputError, match=f"Set {name.upper()}_API_KEY"):
        load(f"{name}:m")
    monkeypatch.setenv(f"{name.upper()}_API_KEY", " sk-very-secret\n")
    model = load(f"{name}:m")
    endpoint = model.transport.endpoint
    assert (endpoint.url, endpoint.key) == (url, "sk-very-secret")
    assert "secret" not in f"{model!r} {endpoint!r} {model.identity}"
    if name != "anthropic":
        with pytest.raises(FatalError, match="prefill"):
            model.wire.request(HI, Options(prefill="So"))


@pytest.mark.parametrize(
    ("spec", "name", "url"),
    [
        ("ollama:llama3.2:3b", "llama3.2:3b", "http://localhost:11434/v1/chat/completions"),
        ("ollama:m@http://box:1", "m", "http://box:1/v1/chat/completions"),
        ("openai:@cf/a/b@2024@http://box/v1/", "@cf/a/b@2024", "http://box/v1/chat/completions"),
        ("openai:m@http://box/v1/chat/completions", "m", "http://box/v1/chat/completions"),
        ("openai:m@http://box/a?api-version=1", "m", "http://box/a/chat/completions?api-version=1"),
        ("anthropic:m@http://box", "m", "http://box/v1/messages"),
        ("anthropic:m@http://box/v1", "m", "http://box/v1/messages"),
    ],
)
def test_targets_split_into_name_and_address(spec, name, url):
    model = load(spec)
    assert (model.name, model.transport.endpoint.url) == (name, url)


@pytest.mark.parametrize(("host", "root"), [("box", "box:11434"), (":7", "localhost:7")])
def test_ollama_host_needs_no_scheme(host, root, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert load("ollama:m").transport.endpoint.url == f"http://{root}/v1/chat/completions"


@pytest.mark.parametrize(
    ("rest", "remedy"),
    [
        ("@http://me:hunter2@box/v1", "key_env"),
        ("@http://box/v1?api_key=hunter2", "key_env"),
        ("@http://box/v1,key_env=sk-hunter2", "must name a variable"),
        ("@http://box/v1,key_env=UNSET_KEY", "Set UNSET_KEY"),
        ("@localhost:8000/v1", "begins with http"),
        ("@ftp://box", "begins with http"),
        ("@http://box:port/v1", "not a valid URL"),
        ("@http://", "not a valid URL"),
        ("@http://box/v1,extra=[[1]]", "JSON object"),
        ('@http://box/v1,extra=[{"stream": true}]', "cannot set stream"),
        ("@http://box/v1,price_in=1", "price_out"),
        ("@http://box/v1,price_in=1.5e-7,price_out=6e-7", "a million tokens"),
        ("@http://box/v1,retries=-1", "retries"),
        ("@http://box/v1,timeout_s=nan", "timeout_s"),
    ],
)
def test_bad_specs_are_refused_without_quoting_secrets(rest, remedy):
    with pytest.raises(InputError, match=remedy) as caught:
        load(f"openai:m{rest}")
    assert "hunter2" not in str(caught.value)


def test_identity_follows_what_changes_replies_and_nothing_else(monkeypatch):
    monkeypatch.setenv("K", "one")
    base = "openai:m@http://box/v1"
    same = [base, f"{base}/,key_env=K,timeout_s=1,retries=0,price_in=1,price_out=2"]
    others = [base.replace(*pair) for pair in [("m@", "n@"), ("box", "b"), ("openai", "anthropic")]]
    assert len({load(spec).identity for spec in same}) == 1
    assert len({load(spec).identity for spec in [base, *others, base + ',extra=[{"a":1}]']}) == 5


async def test_a_key_goes_only_where_it_belongs(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "provider")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "provider")
    monkeypatch.setenv("MINE", "mine")
    with chat_server(lambda body: "ok") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
        for name in ("openai", "anthropic"):
            for rest in (f"@{server.url}", f"@{server.url},key_env=MINE", ""):
                await load(f"{name}:m{rest}").reply(HI, Options())
    keys = [each.get("authorization") or each.get("x-api-key") for each in server.headers]
    assert keys == [None, "Bearer mine", "Bearer provider", None, "mine", "provider"]
    assert server.headers[-1]["anthropic-version"] == "2023-06-01"


async def test_extra_fields_are_sent_and_openrouter_does_not_compress():
    with chat_server(lambda body: "ok") as server:
        model = load(f'openrouter:m@{server.url},extra=[{{"a": [1, 2], "b": 1}}]')
        await model.reply(HI, Options(extra={"b": 2}))
    sent = server.requests[0]
    assert (sent["a"], sent["b"]) == ([1, 2], 2)
    assert sent["plugins"] == [{"id": "context-compression", "enabled": False}]


@pytest.mark.parametrize(
    ("reported", "cost"), [({}, 0.007), ({"cost": 0}, 0), ({"cost": 0.5}, 0.5)]
)
async def test_prices_apply_unless_the_server_states_a_cost(reported, cost):
    usage = {"prompt_tokens": 1000, "completion_tokens": 500, **reported}
    with chat_server(lambda body: completion("ok", usage=usage)) as server:
        reply = await load(f"openai:m@{server.url},price_in=2,price_out=10").reply(HI, Options())
    assert reply.calls[0].usage.cost_usd == pytest.approx(cost)


async def test_the_environments_proxy_is_used_except_for_exempt_hosts(monkeypatch):
    with chat_server(lambda body: "ok") as server:
        monkeypatch.setenv("http_proxy", server.url.removesuffix("/v1"))
        await load("openai:m@http://model.invalid/v1").reply(HI, Options())
        monkeypatch.setenv("no_proxy", "model.invalid")
        assert load("openai:m@http://model.invalid/v1").transport.endpoint.proxy() is None
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{closed_port()}")
        await load(f"openai:m@{server.url}").reply(HI, Options())
    assert server.headers[0]["host"] == "model.invalid"


SCRIPT = """
import asyncio, gc, sys
from manyturn.models.http.providers import openai
assert "aiohttp" not in sys.modules
from manyturn.core.calls import Options
from manyturn.core.messages import Message
ask = lambda model: model.reply([Message("user", "hi")], Options())
model = openai(sys.argv[1])
print(asyncio.run(ask(model)).message.text, asyncio.run(ask(model)).message.text)
async def drop_one():
    await ask(openai(sys.argv[1]))
    gc.collect()
    await ask(model), await model.close(), await model.close(), await ask(model)
asyncio.run(drop_one())
asyncio.new_event_loop().run_until_complete(ask(model))
closed = asyncio.new_event_loop()
closed.run_until_complete(ask(model))
closed.close()
"""


def test_a_model_outlives_event_loops_and_leaves_no_noise():
    with chat_server(lambda body: "ok") as server:
        command = [sys.executable, "-c", SCRIPT, f"m@{server.url}"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr, len(server.requests)) == ("ok ok\n", "", 7)
