"""`manyturn serve` as a process."""

import contextlib
import re
import signal
import socket
import threading
import time

import openai
import pytest

import manyturn as mt
from support.fakes import start_cli
from support.servers import chat_server, chunk, closed_port

HI = [{"role": "user", "content": "hi"}]


@contextlib.contextmanager
def serving(upstream, *flags):
    with start_cli("serve", "--model", f"openai:m@{upstream.url}", "--port", 0, *flags) as process:
        try:
            url = re.search(r" at (http://127\.0\.0\.1:\d+/v1)$", process.stdout.readline())[1]
            with openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client:
                yield process, client
        finally:
            process.kill()


def held_until(gate):
    return lambda _: [chunk({"content": "a"}), gate, chunk({"content": "b"}, "stop"), "[DONE]"]


def test_sigterm_lets_a_stream_finish_and_records_it(tmp_path):
    gate, path = threading.Event(), tmp_path / "r.db"
    with chat_server(held_until(gate)) as upstream, serving(upstream, "--record", path) as running:
        process, client = running
        stream = client.chat.completions.create(model="m", messages=HI, stream=True)
        next(stream)
        process.send_signal(signal.SIGTERM)
        assert "requests in flight (1)" in process.stderr.readline()
        with pytest.raises((openai.APIConnectionError, openai.InternalServerError)):
            client.chat.completions.create(model="m", messages=HI)
        gate.set()
        assert [each.choices[0].finish_reason for each in stream] == ["stop"]
        assert (process.wait(30), process.stderr.read()) == (0, "")
    assert [episode.messages[-1].text for episode in mt.open_run(path).episodes()] == ["ab"]
    assert list(tmp_path.iterdir()) == [path]


def test_a_second_signal_stops_at_once_and_the_client_sees_no_finish():
    with chat_server(held_until(threading.Event())) as upstream, serving(upstream) as running:
        process, client = running
        stream = client.chat.completions.create(model="m", messages=HI, stream=True)
        next(stream)
        process.send_signal(signal.SIGINT)
        process.stderr.readline()
        process.send_signal(signal.SIGINT)
        with pytest.raises(Exception, match=r"[Cc]onnection"):
            next(stream)
        assert process.wait(30) == 3 and "Traceback" not in process.stderr.read()


def test_a_recording_survives_kill_9_and_its_conversations_go_on(tmp_path):
    path, messages = tmp_path / "r.db", []
    with chat_server(lambda _: "ok") as upstream:
        for turns in (1, 2):
            with serving(upstream, "--context", "none", "--record", path, "--redact") as (
                _,
                client,
            ):
                messages.append({"role": "user", "content": "ann@example.com"})
                reply = client.chat.completions.create(model="m", messages=messages)
                messages.append(reply.choices[0].message)
                deadline = time.monotonic() + 30
                while [len(each.turns) for each in mt.open_run(path).episodes()] != [turns]:
                    assert time.monotonic() < deadline
    (episode,) = mt.open_run(path).episodes()
    assert [message.text for message in episode.messages] == ["[email]", "ok"] * 2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--host 0.0.0.0", "MANYTURN_API_KEY"),
        ("--host=", "not an address"),
        ("--port 70000", "no port"),
        ("--port {taken}", "already in use"),
        ("--context nnone", "Did you mean 'none'"),
        ("--redact", "Add --record"),
        ("--record r.db --record-sample 10", "up to 1"),
        ("--record r.db --record-days 0", "above 0"),
        ("--record r.db --redact-pattern (", "not a regular expression"),
        ("--record .", "is a folder"),
    ],
)
def test_a_wrong_setting_is_one_line(cli, tmp_path, flags, cause):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = flags.format(taken=taken.getsockname()[1]).split()
        result = cli("serve", "--model", f"openai:m@http://127.0.0.1:{closed_port()}/v1", *flags)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert cause in result.err and not list(tmp_path.iterdir())


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_proxy_that_would_call_itself_does_not_start(cli, monkeypatch, host):
    port = closed_port()
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://{host}:{port}/v1")
    result = cli("serve", "--model", "openai:m", "--port", port)
    assert (result.status, result.out) == (2, "") and "this proxy's own" in result.err
