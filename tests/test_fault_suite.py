"""The fault suite at a small size. `benchmarks/faults.py` runs all of it."""

import os
import signal
import sqlite3
import subprocess
import sys

import pytest

import manyturn as mt
from manyturn.core.whole_file import write_whole
from manyturn.models.http import transport
from manyturn.runs import database
from support.faults import files
from support.faults.forked import preload
from support.faults.kills import stop_at_random
from support.faults.load import load_proxy
from support.faults.replies import FAULTS, faulty_replies
from support.faults.workshop import Workshop
from support.needs import need


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    need(sys.platform == "linux", "the fault suite needs Linux")
    preload()
    with Workshop(tmp_path_factory.mktemp("faults"), tasks=12).open() as opened:
        yield opened


def test_faulty_replies_lose_no_conversation_and_change_no_score(tmp_path, monkeypatch):
    monkeypatch.setattr(transport, "FIRST_WAIT_S", 0.005)
    result = faulty_replies(tmp_path, conversations=300, seed=0, timeout_s=2)
    assert result["problems"] == []
    assert result["faults"].keys() == FAULTS.keys()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_command_resumes_to_the_same_result(workshop, number):
    moments = dict.fromkeys(("eval", "import", "judge", "shard", "synth", "pairs"), 1)
    assert stop_at_random(workshop, moments, number, seed=0)["problems"] == []


@pytest.mark.parametrize(
    ("fault", "commands"),
    [
        (files.spoiled, ["import", "export"]),
        (files.read_only, ["eval", "report"]),
        (files.full_disk, ["judge"]),
        (files.two_at_once, ["judge"]),
        (files.recording, ["serve"]),
    ],
)
def test_a_fault_of_the_files_is_explained_and_harms_nothing(workshop, fault, commands):
    result = files.check_files(workshop, {fault: commands}, seed=0)
    assert result["cases"] and result["problems"] == []


def test_the_proxy_serves_and_records_everyone_beside_a_slow_reader(tmp_path):
    result = load_proxy(tmp_path, streams=100, requests=400, slow_readers=1, record=True)
    assert (result["problems"], result["recorded_turns"]) == ([], 500)


def test_a_lock_that_is_handed_over_midway_still_keeps_others_out(tmp_path, monkeypatch):
    run, connect = tmp_path / "r.db", sqlite3.connect
    (first := database.sole_writer(run)).__enter__()

    def connect_as_the_first_leaves(*arguments, **settings):
        monkeypatch.undo()
        connection = connect(*arguments, **settings)
        first.__exit__(None, None, None)
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_as_the_first_leaves)
    with database.sole_writer(run), pytest.raises(mt.InputError, match="Another manyturn"):
        database.sole_writer(run).__enter__()


def test_an_empty_file_is_no_run_yet_and_a_pipe_can_be_none(cli, tmp_path):
    (tmp_path / "r.db").touch()
    assert "There is no run" in cli("report", "r.db").err
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(mt.InputError, match="pipe"), database.writing(tmp_path / "pipe"):
        pass
    assert (tmp_path / "pipe").is_fifo()


def test_only_the_partial_files_of_ended_processes_are_cleared(tmp_path):
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as ended:
        pass
    kept = {f"a.json.{os.getppid()}.partial", "a.json.old.partial", f"b.json.{ended.pid}.partial"}
    for name in (*kept, f"a.json.{ended.pid}.partial"):
        (tmp_path / name).touch()
    write_whole(tmp_path / "a.json", ["{}"])
    assert {path.name for path in tmp_path.iterdir()} == {*kept, "a.json"}
