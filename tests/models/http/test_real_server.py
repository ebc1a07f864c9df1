"""Against `transformers serve`, a server that we did not write."""

import asyncio
import socket
import subprocess
import sys
import time
from importlib.util import find_spec

import pytest

from manyturn.core.calls import Options
from manyturn.core.errors import ContextOverflowError, FatalError
from manyturn.core.messages import Message
from manyturn.models.http.providers import openai
from support.needs import SMALL_MODEL, need
from support.servers import closed_port

pytestmark = pytest.mark.real_model

QUESTION = [Message("user", "What is the capital of France?")]
GREEDY = Options(temperature=0, max_tokens=20, seed=2**62 + 1)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    need(all(map(find_spec, ("torch", "transformers", "uvicorn"))), "no transformers[serving]")
    port, log = closed_port(), tmp_path_factory.mktemp("serve") / "log"
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", SMALL_MODEL]
    command += ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu", "--dtype", "float32"]
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 300
        while not listening(port):
            alive = process.poll() is None and time.monotonic() < deadline
            assert alive, log.read_text(encoding="utf-8")
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.terminate()
        try:
            process.wait(10)
        finally:
            process.kill()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


async def test_a_streamed_reply_equals_the_plain_one(url):
    model, pieces = openai(f"{SMALL_MODEL}@{url}"), asyncio.Queue()
    plain = await model.reply(QUESTION, GREEDY)
    streamed = await model.reply(QUESTION, Options(**GREEDY.request(), on_piece=pieces.put))
    texts = [pieces.get_nowait().get("content") or "" for _ in range(pieces.qsize())]
    assert "Paris" in plain.message.text
    assert (streamed.message, "".join(texts)) == (plain.message, plain.message.text)
    assert streamed.calls[0].finish == plain.calls[0].finish
    assert streamed.calls[0].usage.prompt_tokens == plain.calls[0].usage.prompt_tokens > 10


async def test_a_later_turn_sees_the_earlier_ones(url):
    model = openai(f"{SMALL_MODEL}@{url}")
    history = [Message("user", "My name is Priya.")]
    first = await model.reply(history, GREEDY)
    history += [first.message, Message("user", "What is my name?")]
    second = await model.reply(history, GREEDY)
    assert "Priya" in second.message.text
    before, after = first.calls[0].usage, second.calls[0].usage
    assert after.prompt_tokens > before.prompt_tokens + before.completion_tokens


async def test_the_cap_truncates_and_a_refused_field_is_dropped(url):
    options = Options(temperature=0, max_tokens=3, logprobs=2)
    reply = await openai(f"{SMALL_MODEL}@{url}").reply(QUESTION, options)
    assert (reply.truncated, reply.calls[0].usage.completion_tokens) == (True, 3)


async def test_a_history_with_an_empty_reply_is_accepted(url):
    history = [*QUESTION, Message("assistant", None), *QUESTION]
    reply = await openai(f"{SMALL_MODEL}@{url}").reply(history, GREEDY)
    assert reply.calls[0].usage.completion_tokens > 0


async def test_its_real_errors_are_recognised(url):
    with pytest.raises(FatalError, match="add /v1"):
        await openai(f"{SMALL_MODEL}@{url.removesuffix('/v1')}").reply(QUESTION, GREEDY)
    with pytest.raises(FatalError, match="prefill"):
        await openai(f"{SMALL_MODEL}@{url}").reply(QUESTION, Options(prefill="It is"))
    with pytest.raises(ContextOverflowError):
        await openai(f"{SMALL_MODEL}@{url}").reply([Message("user", "word " * 9000)], GREEDY)
