import base64
import contextlib
import json
from pathlib import Path

import openai
import pytest
from aiohttp import web
from openai.types.chat import ChatCompletionContentPartInputAudioParam
from pydantic import TypeAdapter

import manyturn as mt
from manyturn.core.media import audio_part, media_of
from manyturn.runs.budget import Budget
from manyturn.runs.player import Job, Player
from manyturn.runs.rebuilding import Rebuilder, Renamed
from manyturn.runs.store import open_store
from manyturn.serve.server import listening
from support.calls import HAS_ESPEAK
from support.fakes import FakeModel, play, remembers, said, sum_tasks
from support.needs import need
from support.servers import chat_server, serving

# A voice whose samples are its letters, and an ear that mishears every 1 as a 7.
PARTS = """
import io, pathlib, numpy, soundfile

def note(what):
    with pathlib.Path(__file__).with_name(what).open("a") as file:
        file.write(".")

def mouth(text):
    note("said")
    soundfile.write(file := io.BytesIO(), numpy.int16([*text.encode()]), 16000, format="WAV")
    return file.getvalue()

def ear(data):
    note("heard")
    samples, _ = soundfile.read(io.BytesIO(data), dtype="int16")
    return bytes(samples.tolist()).decode().replace("1", "7")
"""
MOUTH, EAR = "py:parts.py:mouth", "transcribe:model=[py:parts.py:ear]"


@pytest.fixture
def parts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("parts.py").write_text(PARTS, "utf-8")
    exec(PARTS, names := {"__file__": str(tmp_path / "elsewhere" / "parts.py")})
    Path("elsewhere").mkdir()
    return names


def times(what):
    return Path(what).stat().st_size


def run(model, tasks=None, **settings):
    settings = {"protocols": ["sharded"], "out": "run.db", "progress": False} | settings
    return mt.evaluate(tasks or sum_tasks(4), model, **settings)


def test_text_and_speech_are_paired_with_the_word_error_rate_beside_them(parts):
    settings = {"speak": [MOUTH, "none"], "contexts": [EAR], "repeats": 2}
    report = run(FakeModel(remembers), **settings).report()
    speech, text = report.to_dict()["arms"]
    assert (speech["settings"], speech["score"]) == ({"voice": MOUTH}, 0)
    assert speech["metrics"] == {"word_error_rate": pytest.approx(1 / 13)}
    assert (text["settings"], text["score"], text["metrics"]) == ({}, 1, {})
    (contrast,) = report.to_dict()["contrasts"]
    assert (contrast["a"], contrast["b"], contrast["delta"], contrast["tasks"]) == (1, 0, -1, 4)
    assert "(text)" in repr(report)
    assert times("said") == times("heard") == 6  # The distinct turns of 24.

    run(model := FakeModel(remembers), **settings | {"repeats": 3})
    assert times("said") == times("heard") == 6 and len(model.requests) == 4 * 4


def test_speech_added_to_a_plain_run_is_set_against_its_text(parts):
    run(FakeModel(remembers))
    contrasts = (
        run(FakeModel(remembers), speak=MOUTH, contexts=[EAR]).report().to_dict()["contrasts"]
    )
    assert [(each["a"], each["b"], each["delta"]) for each in contrasts] == [(0, 1, -1)]


@pytest.mark.parametrize("context", ["none", "merge", "summary", "recap"])
def test_a_server_gets_openais_audio_parts_and_none_of_the_words(parts, context):
    need(HAS_ESPEAK, "espeak-ng is not installed")
    task = sum_tasks(1)[0] | {"system": "Be brief."}
    with chat_server(lambda body: "3") as server:
        done = run(f"openai:m@{server.url}", [task], speak="espeak", contexts=[context])
    assert not any(word in body for body in server.bodies for word in (b" cats", b"transcript"))
    system, *_, asked = server.requests[-1]["messages"]
    assert system == {"role": "system", "content": "Be brief."}
    part = next(each for each in asked["content"] if each["type"] == "input_audio")
    assert TypeAdapter(ChatCompletionContentPartInputAudioParam).validate_python(part) == part
    assert base64.b64decode(part["input_audio"]["data"])[:4] == b"RIFF"
    (episode,) = done.episodes()
    assert said(episode) == task["shards"] and episode.score.passed


def test_a_simulated_user_reads_the_words(parts):
    user = FakeModel("And how many is that?", identity="user", name="user")
    model = FakeModel("Tell me more.")
    (episode,) = run(model, sum_tasks(1), speak=MOUTH, user=user).episodes()
    assert all(media_of(each) for each in episode.messages if each.role == "user")
    assert not any(each.text for asked, _ in model.requests for each in asked[::2])
    assert "pets" in str(user.requests) and "input_audio" not in str(user.requests)


async def test_a_rebuilt_fork_repeats_the_noisy_turns(parts):
    need(HAS_ESPEAK, "espeak-ng is not installed")
    voice = "espeak:snr_db=10,hesitations=0.3,corrections=1"
    Path("app.py").write_text("def chat(messages, seed):\n    return str(seed)\n", "utf-8")
    settings = {"protocols": ["sharded"], "speak": voice, "repeats": 2, "progress": False}
    done = await mt.aevaluate(sum_tasks(1), "py:app.py:chat", out="run.db", **settings)
    parent, other = done.episodes()
    assert parent.messages[0] != other.messages[0]
    async with contextlib.AsyncExitStack() as stack:
        plan = await Rebuilder(done.path, stack, Renamed(trust=True)).plan(parent.arm)
        player = Player(plan, stack.enter_context(open_store(done.path)), Budget(None))
        fork = await player.play(Job.planned(plan, parent.task, plan.arms[0], 0).fork(parent, 1, 1))
    assert fork.status == "done" and fork.messages[::2] == parent.messages[::2]
    assert fork.messages[1] == parent.messages[1] and fork.messages[3] != parent.messages[3]


def test_a_replay_hears_the_same_recordings_and_still_knows_their_words(parts):
    run(FakeModel(remembers), speak=MOUTH)
    model = FakeModel(remembers)
    replay = run(model, "run.db", protocols=[], contexts=[EAR], out="replay.db")
    assert model.requests[-1][0][-1].content == "I have 7 dog."
    assert replay.report().to_dict()["arms"][-1]["metrics"]["word_error_rate"] == 1 / 13


def test_own_recordings_are_shards_and_their_transcripts_are_withheld(parts):
    Path("a.wav").write_bytes(parts["mouth"]("I have 1 dog."))
    shards = ["I have 2 cats.", {"audio": {"path": "a.wav", "transcript": "I have one dog."}}]
    Path("t.jsonl").write_text(json.dumps({"shards": shards, "answer": "3"}), "utf-8")
    model = FakeModel(remembers)
    (arm,) = run(model, "t.jsonl", contexts=[EAR]).report().to_dict()["arms"]
    assert model.requests[-1][0][-1].content == "I have 7 dog."
    assert arm["metrics"] == {"word_error_rate": 0.25}


def test_a_model_that_takes_no_audio_is_refused_before_anything_is_spent(parts):
    with chat_server(lambda body: "3") as server, pytest.raises(mt.InputError, match="transcribe"):
        run(f"anthropic:m@{server.url}", speak=MOUTH)
    assert not server.requests and not Path("said").exists()


def test_a_turn_too_long_to_say_is_an_error_and_no_zero(parts):
    (episode,) = run(
        FakeModel("1"), [{"shards": ["a " * 4000], "answer": 1}], speak=MOUTH
    ).episodes()
    assert episode.status == "error" and "6,000 characters" in episode.ending.reason


async def test_the_proxy_has_a_server_transcribe_each_recording_once(parts):
    forms = []

    async def transcriptions(request):
        form = await request.post()
        data = form["file"].file.read()
        forms.append((form["model"], form["language"], form["file"].filename))
        return web.json_response({"text": parts["ear"](data)})

    with (
        serving(transcriptions, "/v1/audio/transcriptions") as url,
        chat_server(lambda body: "Noted.") as server,
    ):
        context = f"transcribe:model=[openai:ear@{url}],language=en"
        async with (
            listening(f"openai:m@{server.url}", context, port=0) as proxy,
            openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key="k") as client,
        ):
            history = []
            for text in ("Two cats.", "A dog."):
                history.append({"role": "user", "content": [audio_part(parts["mouth"](text))]})
                reply = await client.chat.completions.create(model="m", messages=history)
                history.append({"role": "assistant", "content": reply.choices[0].message.content})
    sent = [message["content"] for message in server.requests[-1]["messages"]]
    assert sent == ["Two cats.", "Noted.", "A dog."]
    assert forms == [("ear", "en", "turn.wav")] * 2


@pytest.mark.parametrize(
    ("protocol", "kept", "share"),
    [
        ("barge-in", "One two\nthree", 0.5),
        ("barge-in:share=0.1", "One", 1 / 6),
        ("barge-in:words=2,mark=true", "One two [interrupted by the user]", 1 / 3),
        ("barge-in:words=9", "One two\nthree four five six.", 1),
    ],
)
async def test_after_a_barge_in_the_history_keeps_what_was_heard(protocol, kept, share):
    whole = "One two\nthree four five six."
    model = FakeModel(whole)
    episode = await play(protocol, mt.Task("t", "", ("A.", "B.", "C."), "six"), model)
    assert [each.text for each in model.requests[-1][0]] == ["A.", kept, "B.", kept, "C."]
    assert episode.messages[-1].text == episode.turns[0].calls[0].reply.text == whole
    assert episode.score.passed and episode.score.metrics["heard_share"] == pytest.approx(share)
