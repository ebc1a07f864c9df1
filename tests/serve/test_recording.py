import json
import os
import random
import re
import sqlite3
import subprocess
import threading
from types import SimpleNamespace

import pytest

import manyturn as mt
from manyturn.runs import conversations
from manyturn.runs.export import episode_record
from manyturn.runs.redaction import Redactor
from manyturn.serve import recorder
from manyturn.serve.metrics import Metrics
from manyturn.serve.recorder import Recording, open_recorder
from support.fakes import FakeModel, remembers, sum_tasks
from support.judges import as_spec, judging
from support.servers import chunk, completion, event, failure


@pytest.fixture
def path(tmp_path):
    return tmp_path / "chats.db"


def echo(body):
    return f"re {body['messages'][-1]['content']}".lower()


def transcripts(path):
    return [([m.text for m in e.messages], len(e.turns)) for e in mt.open_run(path).episodes()]


def bytes_on_disk(path):
    """Read by another process: closing a file here would drop SQLite's locks on it."""
    return subprocess.run(["cat", *path.parent.iterdir()], capture_output=True).stdout


def record(recording, *histories, metrics=None):
    with open_recorder(recording, "model", "none", metrics or Metrics()) as recorder:
        for texts in histories:
            said = [mt.Message(("user", "assistant")[i % 2], t) for i, t in enumerate(texts)]
            recorder.add(said[:-1], mt.Reply.of_call(said[:-1], mt.Options(), said[-1]), 0)


async def test_requests_are_joined_by_their_prefix_also_across_a_restart(proxy, path):
    running = await proxy(echo, recording=Recording(path))
    for texts in (["a"], ["b"], ["a", "re a", "c"]):
        await running.post(*texts)
    await running.stop()
    running = await proxy(f"openai:m@{running.upstream.url}", recording=Recording(path))
    await running.post("b", "re b", "d", stream=True)
    await running.post("a", "re a", "c", "re c", "e")
    await running.post("a", "re a", "edited")
    await running.stop()
    assert transcripts(path) == [
        (["a", "re a", "c", "re c", "e", "re e"], 3),
        (["b", "re b", "d", "re d"], 2),
        (["a", "re a", "edited", "re edited"], 1),
    ]


def test_conversations_that_open_alike_stay_apart(path):
    record(Recording(path), "ab", "ab", "abcd", "abef", "abcdgh")
    assert sorted(transcripts(path)) == [(list("abcdgh"), 3), (list("abef"), 2)]


async def test_a_reply_is_known_again_however_the_client_sends_it_back(proxy, path):
    said = {"content": "<think>hm</think>Yes. ", "refusal": None, "odd": 1}
    running = await proxy(lambda _: completion(said), recording=Recording(path))
    echoes = [said, {"content": "Yes."}, {"content": [{"type": "text", "text": "Yes."}]}]
    messages = [{"role": "user", "content": "?"}]
    await running.post(messages=messages)
    for each in echoes:
        messages += [{"role": "assistant", **each}, messages[0]]
        await running.post(messages=messages)
    await running.stop()
    assert [turns for _, turns in transcripts(path)] == [4]


async def test_the_transcript_is_the_clients_and_the_calls_are_as_sent(proxy, path):
    running = await proxy(echo, "asks_helper", recording=Recording(path))
    await running.post("a", temperature=0.5)
    await running.stop()
    (episode,) = mt.open_run(path).episodes()
    assert [message.text for message in episode.messages] == ["a", "re re help"]
    calls = [(c.purpose, c.messages[0].text, c.request, c.trainable) for c in episode.calls()]
    assert calls == [
        ("helper", "help", {}, False),
        ("policy", "re help", {"temperature": 0.5}, True),
    ]


async def test_failures_and_fragments_are_not_recorded(proxy, path):
    def broken(body):
        return [chunk({"content": "half"}), None] if body["stream"] else failure(500, "no")

    running = await proxy(broken, recording=Recording(path))
    for stream in (False, True):
        await running.post(stream=stream)
    await running.stop()
    assert transcripts(path) == []


async def test_report_and_export_show_conversations_without_scores_and_without_errors(
    proxy, path, cli
):
    running = await proxy(echo, recording=Recording(path))
    for texts in (["a"], ["b"], ["a", "re a", "c"]):
        await running.post(*texts)
    await running.stop()
    run = mt.open_run(path)
    (arm,) = run.report().to_dict()["arms"]
    assert (arm["unscored"], arm["episodes"], arm["errors"], arm["score"]) == (2, 0, 0, None)
    assert arm["completion_tokens"] == 6 and arm["latency_s"]["p50"] > 0
    assert cli("report", path, "--json").status == 0  # Nothing is in error, or not run.
    text = cli("report", path).text
    assert "2 conversations with 3 turns" in text and "Incomplete" not in text
    lines = list(map(json.loads, cli("export", path).out.splitlines()))
    assert lines == json.loads(json.dumps(list(map(episode_record, run.episodes()))))
    assert {(e["status"], e["score"], e["protocol"]) for e in lines} == {("unscored", None, "live")}


@pytest.mark.parametrize("existing", [False, True])
async def test_the_file_and_its_side_files_are_the_owners_alone(proxy, path, existing):
    mask = os.umask(0)
    try:
        if existing:
            record(Recording(path), "ab")
            path.chmod(0o644)
        running = await proxy(echo, recording=Recording(path))
    finally:
        os.umask(mask)
    await running.post()
    await running.until(lambda: running.server.proxy.metrics.recorded["saved"])
    modes = {file.name: file.stat().st_mode & 0o777 for file in path.parent.iterdir()}
    assert modes == {f"chats.db{end}": 0o600 for end in ("", "-wal", "-shm", "-lock")}


def test_an_evaluation_or_another_file_is_refused_and_left_as_it_is(path):
    other = path.with_name("notes.txt")
    other.write_text("notes", "utf-8")
    mt.evaluate(sum_tasks(1), FakeModel(remembers), out=path)
    for file, cause in ((path, "holds an evaluation"), (other, "not a manyturn run")):
        before = file.read_bytes(), file.stat().st_mode
        with pytest.raises(mt.InputError, match=cause):
            record(Recording(file))
        assert (file.read_bytes(), file.stat().st_mode) == before


def test_an_eval_of_the_same_model_does_not_hide_the_recording(path):
    record(Recording(path), "ab")
    run = mt.evaluate(sum_tasks(1), FakeModel(remembers, name="model"), out=path)
    assert [episode.status for episode in run.episodes()] == ["unscored", "done", "done"]


@pytest.mark.parametrize("alike", [False, True])
def test_a_sample_is_of_whole_conversations_also_across_a_restart(path, monkeypatch, alike):
    monkeypatch.setattr(recorder, "random", SimpleNamespace(Random=lambda: random.Random(0)))
    chats = [["hi" if alike else f"hi {i}", "hello", f"q{i}", "a", "more", "b"] for i in range(400)]
    for length in (2, 4, 6):
        record(Recording(path, sample=0.25), *(chat[:length] for chat in chats))
    kept = transcripts(path)
    assert 70 < len(kept) < 130 and all(chat in chats and turns == 3 for chat, turns in kept)


async def test_redacted_text_reaches_the_model_but_never_the_disk(proxy, path):
    recording = Recording(path, redactor=Redactor([r"ACME-\d+"]))
    running = await proxy(echo, recording=recording)
    first = "ann@example.com"
    await running.post(first, user="bob@example.com")
    await running.post(first, f"re {first}", "order ACME-991", stream=True)
    await running.until(lambda: running.server.proxy.metrics.recorded["saved"] == 2)
    assert b"ann@example.com" in running.upstream.bodies[1]
    assert b"[email]" in (disk := bytes_on_disk(path))
    assert b"example.com" not in disk and b"ACME-991" not in disk
    assert transcripts(path) == [
        (["[email]", "re [email]", "order [redacted]", "re order acme-991"], 2)
    ]


def test_erasing_leaves_no_byte_of_the_old_and_all_of_the_new(path, monkeypatch):
    rng, clock = random.Random(0), SimpleNamespace(time=None)
    monkeypatch.setattr(conversations, "time", clock)
    kept = []
    with conversations.open_conversations(path, mt.Arm("a", "m", "live")) as store:
        for number in range(600):
            age = rng.randrange(4)
            clock.time = lambda age=age: age
            said = mt.Message("user", f"age-{age}-{number}." * rng.choice([1, 9, 40, 900]))
            messages = (mt.Message("system", "shared"), said, mt.Message("assistant", "ok"))
            call = mt.Call(messages[:2], messages[2], request={"user": f"age-{age}-"})
            store.extend(None, str(number), messages, mt.Turn(2, calls=(call,)))
            kept += [messages] * (age == 3)
        reading = mt.open_run(path).episodes()
        next(reading)
        for age in range(3):
            assert f"age-{age}-".encode() in bytes_on_disk(path)
            store.forget_before(age + 0.5)
            assert f"age-{age}-".encode() not in bytes_on_disk(path)
        assert all(episode.messages in kept for episode in reading)
    assert [episode.messages for episode in mt.open_run(path).episodes()] == kept


async def test_an_idle_proxy_erases_what_has_grown_old(proxy, path):
    running = await proxy(echo, recording=Recording(path, days=0.3 / 86_400))
    await running.post("forget me")
    await running.until(lambda: running.server.proxy.metrics.recorded["saved"])
    await running.until(lambda: b"forget me" not in bytes_on_disk(path))
    assert transcripts(path) == []


def test_space_grows_in_step_with_the_turns(tmp_path):
    sizes = []
    for turns in (50, 200):
        texts = [f"{i} " + "word " * 50 for i in range(2 * turns)]
        record(
            Recording(path := tmp_path / f"{turns}.db"), *(texts[: 2 * n + 2] for n in range(turns))
        )
        sizes.append(path.stat().st_size)
    assert sizes[1] < 4.5 * sizes[0]


async def test_a_slow_or_full_disk_costs_turns_but_no_reply(proxy, path, monkeypatch, caplog):
    writing = threading.Event()

    def full(*_):
        writing.wait(30)
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(conversations.Conversations, "extend", full)
    monkeypatch.setattr(recorder, "MAX_WAITING_BYTES", 1)
    running = await proxy(echo, recording=Recording(path))
    assert [(await running.post()).status for _ in range(3)] == [200] * 3
    writing.set()
    await running.stop()
    counts = running.server.proxy.metrics.recorded
    assert (counts["failed"], counts["dropped"]) == (1, 2) and "disk is full" in caplog.text


def test_a_backlog_is_given_way_to_but_a_stuck_disk_only_once(tmp_path, monkeypatch):
    freed, metrics, pauses = threading.Event(), Metrics(), []
    monkeypatch.setattr(conversations.Conversations, "extend", lambda *_: freed.wait())
    with recorder.open_recorder(Recording(tmp_path / "r.db"), "m", "none", metrics) as keeping:
        monkeypatch.setattr(keeping._moved_on, "wait", pauses.append)
        keeping._moved_on.set()  # As after a turn that was saved.
        for _ in range(300):
            keeping.add([mt.Message("user", "hi")], mt.Reply(mt.Message("assistant", "ok")), 1)
        freed.set()
    assert (len(pauses), metrics.recorded["saved"]) == (1, 300)


async def test_a_long_stream_that_speaks_of_errors_is_recorded_whole(proxy, tmp_path):
    pieces = ["An error", " is not [DONE]", *(f" {number}" for number in range(2000))]
    events = [*(chunk({"content": piece}) for piece in pieces), chunk({}, "stop"), "[DONE]"]
    running = await proxy(lambda _: events, recording=Recording(tmp_path / "r.db"))
    assert (await running.post(stream=True)).body == b"".join(map(event, events))
    await running.stop()
    (episode,) = mt.open_run(tmp_path / "r.db").episodes()
    assert episode.messages[-1].text == "".join(pieces)


def test_what_a_judge_said_of_a_conversation_is_erased_with_it(cli, tmp_path, monkeypatch):
    (tmp_path / "run").mkdir()
    path = tmp_path / "run/chats.db"
    for moment, secret in enumerate(["old-secret", "new-secret"]):
        monkeypatch.setattr(conversations, "time", SimpleNamespace(time=lambda at=moment: at))
        record(Recording(path), [secret, "Noted."])
    quoting = judging(lambda prompt: f"yes\nThe judge read {re.search('...-secret', prompt)[0]}")
    command = "judge", path, "--model", as_spec(quoting), "--rubric", "consistency"
    assert cli(*command).status == 0 and b"The judge read old-secret" in bytes_on_disk(path)
    with conversations.open_conversations(path, mt.Arm("a", "model", "live")) as store:
        store.forget_before(0.5)
    left = bytes_on_disk(path)
    assert b"old-secret" not in left and b"The judge read new-secret" in left
    assert cli(*command).status == 0 and len(quoting.requests) == 2
