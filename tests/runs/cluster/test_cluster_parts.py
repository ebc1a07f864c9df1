import os
import pickle
import socket
import sys
import threading
from contextlib import chdir, closing
from pathlib import Path

import pytest

import manyturn as mt
from manyturn.core.errors import ContextOverflowError, ManyturnError
from manyturn.runs.cluster import connection, luggage
from manyturn.runs.cluster.crew import shares
from manyturn.runs.cluster.wire import Outbox, Stream, portable
from support.servers import chat_server, closed_port


async def test_a_message_crosses_once_however_many_turns_hold_it():
    sender, receiver = Stream(1, outbox := Outbox()), Stream(1, Outbox())
    history = ()
    for turn in range(50):
        history += (mt.Message("user", f"{turn} " + "word " * 200),)
        sender.say(history)
    frames = [data for _, data in await outbox.take()]
    assert sum(map(len, frames)) < 60 * 1000
    assert [receiver.hear(data) for data in frames][-1] == (history,)


async def test_a_stream_goes_on_after_what_could_not_be_sent():
    sender, receiver = Stream(1, outbox := Outbox()), Stream(1, Outbox())
    first, second = mt.Message("user", "a"), mt.Message("user", "b")
    sender.say(first)
    with pytest.raises(TypeError):
        sender.say(second, threading.Lock())
    sender.say(second, first)
    assert [receiver.hear(data) for _, data in await outbox.take()] == [(first,), (second, first)]


def test_an_error_keeps_its_words_and_the_kind_that_decides_the_outcome():
    class TooLongError(ContextOverflowError):
        def __init__(self, tokens):
            super().__init__(f"{tokens} tokens")

    copies = [pickle.loads(pickle.dumps(portable(each))) for each in (TooLongError(9), KeyError(1))]
    assert [(type(each), str(each)) for each in copies] == [
        (ContextOverflowError, "9 tokens"),
        (ManyturnError, "KeyError: 1"),
    ]


def test_weights_are_loaded_once_for_each_gpu_or_else_for_each_machine():
    nodes = [{}, {"CPU": 8.0}, {"CPU": 16.0}]
    assert shares(nodes, weights=False) == ({"num_cpus": 1}, 24)
    assert shares(nodes, weights=True) == ({"num_cpus": 8}, 3)
    nodes.append({"CPU": 8.0, "GPU": 2.0})
    assert shares(nodes, weights=True) == ({"num_cpus": 1, "num_gpus": 1}, 2)
    assert shares([{}], weights=False) == ({"num_cpus": 1}, 1)


@pytest.fixture
def packing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(luggage, "_own_modules", lambda: ())  # Or every test would be one.
    return luggage.Packing()


def test_only_the_files_and_variables_that_are_named_travel(packing, monkeypatch):
    named = ["prompt.txt", ".env", "shop.db", "APP_KEY", "PATH"]
    Path("app.py").write_text(f"import helper\nNAMES = {named}", "utf-8")
    for name in ("helper.py", "other.py", "my rubric.yaml", "notes.txt", *named[:3]):
        Path(name).touch()
    names = ("APP_KEY", "OWN_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "BANK_PASSWORD")
    monkeypatch.setattr(os, "environ", dict.fromkeys([*names, "PATH"], "x"))
    packed = packing.pack(
        ["py:app.py:chat", "judge:model=[openai:m,key_env=OWN_KEY],rubric=my rubric.yaml"]
    )
    assert {path.name for path in packed.code} == {"app.py", "helper.py"}
    assert {path.name for path in packed.data} == {"prompt.txt", "my rubric.yaml"}
    assert set(packing.variables()) == set(names[:3])


@pytest.mark.parametrize(("age_s", "read"), [(3600, "The driver's."), (-1, "Another.")])
def test_a_worker_uses_no_stale_file_but_shares_one_that_is_being_written(
    age_s, read, packing, monkeypatch
):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(luggage.usercode, "COPIES", {})
    (prompt := Path("system.txt")).write_text("The driver's.", "utf-8")
    packed = packing.pack(["system:file=system.txt"])
    prompt.write_text("Another.", "utf-8")
    os.utime(prompt, (packed.packed_at - age_s,) * 2)
    with chdir("."), closing(luggage.Quarters()) as quarters:
        quarters.unpack(packed)
        assert prompt.read_text("utf-8") == read


def test_too_much_luggage_is_refused(packing, monkeypatch):
    monkeypatch.setattr(luggage, "MAX_BYTES", 10)
    Path("lessons.json").write_bytes(bytes(11))
    with pytest.raises(mt.InputError, match="Put the data on each machine"):
        packing.pack(["lessons:file=lessons.json"])


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("", "HOST:PORT"),
        ("locall", "HOST:PORT"),
        ("127.0.0.1:99999", "HOST:PORT"),
        (None, "No Ray"),
    ],
)
def test_a_bad_address_is_refused_before_a_run_is_made(address, words, cli):
    address = f"127.0.0.1:{closed_port()}" if address is None else address
    result = cli(
        "eval", "recall:n=2", "--model", "py:json:dumps", "--out", "r.db", "--ray", address
    )
    assert result.status == 2 and words in result.err and not Path("r.db").exists()


@pytest.mark.parametrize("by_variable", [False, True])
def test_an_open_port_that_is_not_ray_is_refused_at_once(by_variable, cli, monkeypatch):
    monkeypatch.setattr(connection, "_KNOCK_S", 0.2)
    command = "eval", "recall:n=2", "--model", "py:json:dumps", "--out", "r.db", "--ray"
    with socket.create_server(("127.0.0.1", 0)) as silent, chat_server(str) as web:
        for address in f"127.0.0.1:{silent.getsockname()[1]}", web.url.split("/")[2]:
            monkeypatch.setenv("RAY_ADDRESS", address if by_variable else "")
            result = cli(*command, "auto" if by_variable else address)
            assert result.status == 2 and f"{address}: the port is open" in result.err
            assert result.err.count("\n") == 1 and not Path("r.db").exists()


def test_without_ray_one_line_says_what_to_install(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    result = cli(
        "eval", "recall:n=2", "--model", "py:json:dumps", "--out", "r.db", "--ray", "local"
    )
    assert result.status == 2 and "'.[ray]'" in result.err and result.err.count("\n") == 1
