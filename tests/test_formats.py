"""Files that the first release wrote. They are never made anew: a new format gets a new sample."""

import contextlib
import json
import shutil
import sqlite3
import tomllib
from pathlib import Path

import aiohttp
import msgspec
import pytest
import yaml

import manyturn as mt
from manyturn.analysis.blaming.findings import read_blames
from manyturn.analysis.held_out import held_out_sentence
from manyturn.context.guarding.verdicts import outcome_of
from manyturn.core import registry
from manyturn.core.media import data_of, media_of
from manyturn.runs.findings import read_findings
from manyturn.runs.store import open_store
from manyturn.runs.taskset import load_tasks
from manyturn.scorers.judging import load_rubric
from manyturn.scorers.judging.rubrics import Rubric
from manyturn.serve.recorder import Recording
from manyturn.serve.server import listening
from manyturn.training.model.record import read_record
from manyturn.training.recipe_file import load_recipe
from support.fakes import FakeModel, write_tasks
from support.needs import ROOT

SAMPLES = ROOT / "tests" / "samples"
RUNS = sorted([*SAMPLES.glob("*.sqlite"), *SAMPLES.glob("*/*.db")])
MADE_BY = {
    "blamed": "eval tasks.jsonl --model sample --repeats 2 --out run.db",
    "kept": "data synth rollouts tasks.jsonl --model sample --out run.db",
}
# The source is part of the identity of what tools-v1.sqlite holds, so it stays as it is.
SHOP = """from pathlib import Path

def refund(order: int) -> str:
    Path("called").touch()
    return f"Refunded {order}."

def chat(messages):
    Path("called").touch()
    if messages[-1]["role"] == "tool":
        return messages[-1]["content"]
    call = {"id": "1", "function": {"name": "refund", "arguments": '{"order": 7}'}}
    return {"role": "assistant", "tool_calls": [call]}
"""
REFUND = "eval tasks.csv --model py:shop.py:chat --tools py:shop.py:refund --out run.db"


@pytest.fixture
def model(monkeypatch):
    """Stands in for the model that made the samples, which goes by the spec `sample`."""
    model = FakeModel("A new reply.", identity="sample")
    monkeypatch.setitem(registry._registered["models"], "sample", lambda: model)
    return model


@pytest.fixture
def sample(tmp_path):
    return lambda name: Path(shutil.copy(SAMPLES / f"{name}-v1.sqlite", tmp_path / "run.db"))


def within(stored, read):
    """Whether all that was stored has been read. A later release may add to it."""
    if isinstance(stored, dict):
        return all(key in read and within(value, read[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(read) and all(map(within, stored, read))
    return stored == read


@pytest.mark.parametrize("path", RUNS, ids=lambda path: path.name)
def test_every_episode_and_reply_of_a_sample_opens(cli, path):
    run = Path(shutil.copy(path, "run.db"))
    with contextlib.closing(sqlite3.connect(run)) as sql:
        keys = [key for (key,) in sql.execute("SELECT key FROM replies")]
        ((episodes,),) = sql.execute("SELECT count(*) FROM episodes")
    with open_store(run) as store:
        assert (keys or episodes) and all(map(store.find_reply, keys))
    assert len(list(mt.open_run(run).episodes())) == episodes
    if episodes:
        assert len(cli("export", run).out.splitlines()) == episodes
        assert "arms" in json.loads(cli("report", run, "--json").out)
        assert "Wrote page.html" in cli("report", run, "--html", "page.html").err


@pytest.mark.parametrize("name", MADE_BY)
def test_the_command_that_made_a_sample_finds_nothing_left_to_pay_for(cli, model, sample, name):
    before = list(mt.open_run(sample(name)).episodes())
    write_tasks(Path("tasks.jsonl"), 2)
    assert cli(*MADE_BY[name].split()).status == 0
    assert (model.requests, list(mt.open_run("run.db").episodes())) == ([], before)


def test_stored_replies_are_found_by_a_new_arm(cli, model, sample):
    sample("blamed")
    write_tasks(Path("tasks.jsonl"), 2)
    assert cli(*MADE_BY["blamed"].split(), "--protocol", "recap").status == 0
    assert len(model.requests) == 4  # Only the added turn of each episode.


def test_an_app_and_its_tools_are_not_called_again_for_what_a_sample_recorded(cli, sample):
    before = list(mt.open_run(run := sample("tools")).episodes())
    with contextlib.closing(sqlite3.connect(run)) as sql, sql:
        sql.execute("DELETE FROM episodes")  # As if the run had been killed before their end.
    Path("shop.py").write_bytes(SHOP.encode())
    Path("tasks.csv").write_text("prompt,answer\nI want a refund. It is order 7.,7\n", "utf-8")
    assert cli(*REFUND.split()).status == 0 and not Path("called").exists()
    assert len(before) == 2 and list(mt.open_run(run).episodes()) == before


@pytest.mark.parametrize("wire", ["openai", "anthropic"])
def test_a_server_keeps_the_identity_under_which_its_replies_are_stored(wire):
    stored = json.loads((SAMPLES / "identities-v1.json").read_bytes())[wire]
    assert mt.load_model(stored["spec"]).identity == stored["identity"]


def test_what_blame_found_is_read_whole(sample):
    run = sample("blamed")
    stored, blames = read_findings(run, "blame-v1"), read_blames(run)
    assert within(list(stored.values()), msgspec.to_builtins(list(blames.values())))
    assert {each.kind for each in blames.values()} == {"dropped_fact", "misled"}
    assert all(any(getattr(each, key) for each in blames.values()) for key in ("fact", "replay"))


def test_blamed_logs_are_neither_graded_nor_forked_again(cli, model, sample):
    done = cli("blame", sample("blamed-logs"), "--model", "sample", "--rubric", "goal-reached")
    assert (done.status, model.requests) == (0, [])
    assert "lost" in done.text and "Graded and not failed: 1 conversation" in done.text + done.err


def test_images_and_recordings_come_back_byte_for_byte(sample):
    (episode,) = mt.open_run(sample("media")).episodes()
    for kind, name in (("image", "media-v1.png"), ("audio", "media-v1.wav")):
        (part,) = media_of(episode.messages[0], kind)
        assert data_of(part) == (SAMPLES / name).read_bytes()
        assert part in episode.task.attachments[0]


async def test_a_recorded_conversation_keeps_its_verdict_and_can_go_on(model, sample):
    run = sample("recorded")
    (episode,) = mt.open_run(run).episodes()
    assert outcome_of(episode.calls()) == "passed"
    messages = [each.to_dict() for each in (*episode.messages, mt.Message("user", "And then?"))]
    proxy = listening("sample", episode.arm.context, recording=Recording(run))
    async with proxy as server, aiohttp.ClientSession() as client:
        body = {"model": "sample", "messages": messages}
        await (await client.post(f"{server.url}/v1/chat/completions", json=body)).read()
    (longer,) = mt.open_run(run).episodes()
    assert (longer.task, longer.turns[:-1]) == (episode.task, episode.turns)


def test_the_folder_of_a_finished_job_opens(cli):
    folder = Path(shutil.copytree(SAMPLES / "offline-v1", "trained"))
    record = read_record(folder / "training.json")
    stored = json.loads((folder / "training.json").read_bytes())
    assert record.saved_steps == 2 and within(stored, msgspec.to_builtins(record))
    assert "preference accuracy" in held_out_sentence(folder / "held-out.db")
    assert cli("report", folder, "--html", "page.html").status == 0
    with contextlib.closing(sqlite3.connect(folder / "reference.db")) as sql:
        ((key,), *_) = sql.execute("SELECT key FROM replies")
    with open_store(folder / "reference.db") as store:
        assert max(store.find_reply(key).calls[0].tokens.logprobs) < 0


def test_every_key_of_a_recipe_is_read():
    stored = tomllib.loads((path := SAMPLES / "recipe-v1.toml").read_text("utf-8"))
    del stored["base"]
    assert within(stored, msgspec.to_builtins(load_recipe(path, trust=True)))


def test_every_key_of_a_rubric_is_read():
    stored = tomllib.loads((path := SAMPLES / "rubric-v1.toml").read_text("utf-8"))
    assert within(stored, msgspec.to_builtins(load_rubric(str(path))))
    items = ("Does the assistant greet the user?", "Does it answer the question?")
    checklist = Rubric(name="checklist-v1", kind="checklist", items=items)
    assert load_rubric(str(SAMPLES / "checklist-v1.yaml")) == checklist


def test_every_field_of_a_task_file_is_read():
    stored = yaml.safe_load((path := SAMPLES / "tasks-v1.yaml").read_text("utf-8"))
    assert within(stored, msgspec.to_builtins(list(load_tasks(path).by_version.values())))
