import asyncio
import os
from contextlib import AsyncExitStack
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import anthropic
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from manyturn.serve.server import listening
from support.servers import chat_server

STRATEGIES = Path(__file__).with_name("strategies.py")


@pytest.fixture(autouse=True)
def _no_keys(monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith(("_API_KEY", "_BASE_URL", "_PROXY", "_AUTH_TOKEN")):
            monkeypatch.delenv(name)


class Running:
    """A proxy, the scripted server behind it if there is one, and clients for both."""

    def __init__(self, server, upstream, session):
        self.server, self.upstream, self.session, self.url = server, upstream, session, server.url
        settings = {"api_key": "client-key", "max_retries": 0}
        self.openai = openai.AsyncOpenAI(base_url=f"{self.url}/v1", **settings)
        self.anthropic = anthropic.AsyncAnthropic(base_url=self.url, **settings)

    async def call(self, method, path, **settings):
        async with self.session.request(method, self.url + path, **settings) as response:
            body = await response.read()
            return SimpleNamespace(status=response.status, headers=response.headers, body=body)

    async def post(self, *texts, path="/v1/chat/completions", headers=None, **fields):
        roles = ("user", "assistant")
        messages = [{"role": roles[i % 2], "content": t} for i, t in enumerate(texts or ["hi"])]
        body = {"model": "m", "messages": messages} | fields
        return await self.call("POST", path, json=body, headers=headers)

    async def metrics(self):
        families = text_string_to_metric_families(
            (await self.call("GET", "/metrics")).body.decode()
        )
        return {
            (each.name.removeprefix("manyturn_"), *each.labels.values()): each.value
            for family in families
            for each in family.samples
        }

    async def until(self, condition):
        async with asyncio.timeout(30):
            while not condition():
                await asyncio.sleep(0.01)


@pytest.fixture
async def proxy():
    """Starts a proxy in front of a model's spec, or of a handler for `chat_server`."""
    async with AsyncExitStack() as stack:

        async def start(model, strategy=None, *, context="none", spec="openai:m@{}", **settings):
            upstream = None
            if callable(model):
                upstream = stack.enter_context(chat_server(model))
                model = spec.replace("{}", upstream.url)
            context = f"py:{STRATEGIES}:{strategy}" if strategy else context
            own = await stack.enter_async_context(AsyncExitStack())
            server = await own.enter_async_context(listening(model, context, **settings))
            session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
            running = Running(server, upstream, await own.enter_async_context(session))
            own.push_async_callback(running.openai.close)
            own.push_async_callback(running.anthropic.close)
            running.stop = own.aclose
            return running

        yield start
