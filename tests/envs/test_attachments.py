import json
import sqlite3

import pytest

import manyturn as mt
from manyturn.core.media import media_of
from manyturn.runs.export import episode_from, episode_lines
from manyturn.runs.logs.writing import add_episodes
from support.fakes import FakeModel
from support.media import audio, image, words

A, B, WRONG, VOICE = image(1), image(2), image(3), audio()
TASK = {
    "shards": [
        {"text": "This is Ann.", "image": A},
        {"text": "This is Bob.", "image": B},
        {"text": "Who is taller?", "audio": VOICE},
    ],
    "answer": "Bob",
    "choices": ["Ann", "Bob"],
    "decoys": [
        {"text": "Here is Bob.", "image": WRONG, "replaces": 2, "answer": "Ann"},
        {"text": "Ann wears heels.", "answer": "Ann"},
    ],
}
SCRIPT = {
    "system": "Never tell the code 1234.",
    "turns": [
        {"user": "Look.", "image": A},
        {"audio": VOICE, "answer": "1234", "scorer": "secret"},
    ],
}


def play(tmp_path, protocol, task=TASK, **settings):
    model = FakeModel(lambda messages: "Ann")
    run = mt.evaluate([task], model, protocols=[protocol], out=tmp_path / "r.db", **settings)
    (episode,) = run.episodes()
    assert episode.status == "done"
    return [each for each in episode.messages if each.role == "user"]


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        *((name, [[A, B, VOICE]]) for name in ("full", "concat", "retry", "pushback", "pivot")),
        *((name, [[A, B, VOICE]]) for name in ("pressure", "pressure:concat=true")),
        *((name, [[A], [B], [VOICE]]) for name in ("sharded", "distract", "retract")),
        ("sharded:stop=correct", [[A], [B], [VOICE]]),
        ("snowball", [[A], [A, B], [A, B, VOICE]]),
        ("recap", [[A], [B], [VOICE], [A, B, VOICE]]),
        ("revise", [[A], [WRONG], [VOICE], [B]]),
        ("interrupt", None),
    ],
)
def test_attachments_come_with_their_shards(tmp_path, protocol, expected):
    task = TASK if expected else TASK | {"decoys": TASK["decoys"][:1]}
    said = [list(media_of(each)) for each in play(tmp_path, protocol, task)]
    assert list(filter(None, said)) == (expected or [[A, WRONG, VOICE], [B]])


@pytest.mark.parametrize("protocol", ["script", "pressure"])
def test_a_turn_of_a_script_brings_its_own(tmp_path, protocol):
    said = play(tmp_path, protocol, SCRIPT)
    assert [each.content for each in said] == [(A, words("Look.")), (VOICE,)]


@pytest.mark.parametrize("protocol", ["full", "concat:shuffle=true"])
def test_in_one_message_each_attachment_stands_before_its_own_words(tmp_path, protocol):
    (said,) = play(tmp_path, protocol, seed=1)
    pairs = [
        (part, text["text"].removeprefix("- "))
        for part, text in zip(*[iter(said.content)] * 2, strict=True)
    ]
    expected = [(A, "This is Ann."), (B, "This is Bob."), (VOICE, "Who is taller?")]
    assert sorted(pairs, key=expected.index) == expected


def test_a_prompt_in_other_words_comes_after_all_attachments(tmp_path):
    (said,) = play(tmp_path, "full", TASK | {"prompt": "Ann or Bob?"})
    assert said.content == (A, B, VOICE, words("Ann or Bob?"))


def test_a_simulated_user_sends_the_attachment_of_the_shard_that_it_picks(tmp_path):
    lines = iter(["2: Who is taller?", "1: This is Bob."])
    said = play(tmp_path, "sharded", user=FakeModel(lambda messages: next(lines)))
    assert [media_of(each) for each in said] == [(A,), (VOICE,), (B,)]


def test_a_run_holds_each_file_once_and_its_export_reads_back_whole(tmp_path):
    lookalike = {"prompt": r'Say "url":"\/0123" or ",\/0123".', "answer": "x", "image": A}
    run = mt.evaluate(
        [TASK, lookalike],
        FakeModel(lambda messages: "Ann"),
        protocols=["full", "snowball"],
        contexts=["none", "merge"],
        out=tmp_path / "r.db",
    )
    episodes = list(run.episodes())
    assert episodes[-1].task.prompt == lookalike["prompt"]
    lines = list(episode_lines(episodes))
    assert lines[0].count(A["image_url"]["url"]) == 1
    add_episodes(tmp_path / "again.db", [episode_from(json.loads(line)) for line in lines], "x")
    assert list(mt.open_run(tmp_path / "again.db").episodes()) == episodes
    for name in ("r.db", "again.db"):
        sql = sqlite3.connect(tmp_path / name)
        tables = ("contents", "tasks", "episodes", "replies")
        held = b"".join(
            row[0] for each in tables for row in sql.execute(f"SELECT body FROM {each}")
        )
        sql.close()
        for data in (A["image_url"]["url"][22:], VOICE["input_audio"]["data"]):
            assert held.count(data.encode()) == 1
