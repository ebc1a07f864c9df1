import contextlib
import json
import shutil
import sqlite3

import numpy as np
import pytest
from msgspec.structs import replace

import manyturn as mt
from manyturn.runs.export import episode_lines
from manyturn.runs.reader import episode_reader, read_episode, read_slots
from manyturn.runs.store import Slot, open_store
from manyturn.runs.summary import summarise
from support.fakes import FakeModel, remembers, sum_tasks
from support.needs import ROOT

SAMPLES = ROOT / "tests" / "samples"
TASK, ARM = mt.Task("t", "p", ("p",), "1"), mt.Arm("a", "m", "full")


def rich_episode():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
    asked = mt.Message("user", ({"type": "text", "text": "你好\u2028"}, image))
    acted = mt.Message("assistant", tool_calls=(mt.ToolCall("c", "f", "{"),), reasoning="hm")
    result = mt.Message("tool", "7", tool_call_id="c", extra={"name": "f"})
    policy = mt.Call(
        (mt.Message("user", "rewritten"),),
        acted,
        "m",
        {"seed": 2**62, "tools": [{"type": "function", "function": {"name": "f"}}]},
        trainable=True,
        finish="tool_calls",
        usage=mt.Usage(9, 3, 4, 1, 0.25),
        latency_s=0.5,
        tokens=mt.Tokens((1, 2), (3,), (-0.1,), (1.5,)),
    )
    user = mt.Call((), asked, purpose="user")
    return mt.Episode(
        (asked, acted, result),
        (mt.Turn(1, 0.5, True, (policy, user)),),
        mt.Ending("truncated", "max_turns"),
        mt.Score(0.5, ["x"], {"m": 1.0}),
        state={"cart": [1]},
        opening_calls=(user,),
        task=TASK,
        arm=ARM,
    )


def save(path, *episodes):
    with open_store(path) as store:
        (task,), (arm,) = store.add_tasks({"v": TASK}, "", {"t"}), store.add_arms([ARM], {"m": "1"})
        for episode in episodes:
            store.save_episode(Slot(task, arm, 0, episode.branch), episode, summarise(episode))
    return mt.open_run(path)


def test_tools_images_token_ids_and_forks_come_back_whole(tmp_path):
    episodes = [rich_episode(), replace(rich_episode(), branch="1.0", score=mt.Score(1.0))]
    run = save(tmp_path / "r.db", *episodes)
    assert list(run.episodes()) == episodes
    assert [arm["score"] for arm in run.report().to_dict()["arms"]] == [0.5]


def test_the_stored_sample_of_each_format_still_reads(tmp_path):
    episodes = list(mt.open_run(shutil.copy(SAMPLES / "run-v1.sqlite", tmp_path)).episodes())
    scored, recorded = episodes
    assert scored == rich_episode()
    assert (recorded.status, recorded.messages) == ("unscored", scored.messages)
    exported = (SAMPLES / "episodes-v1.jsonl").read_text("utf-8").splitlines()
    assert list(map(json.loads, episode_lines(episodes))) == list(map(json.loads, exported))


def test_the_sample_has_todays_tables(tmp_path):
    schemas = []
    for path in (shutil.copy(SAMPLES / "run-v1.sqlite", tmp_path), save(tmp_path / "r.db").path):
        with contextlib.closing(sqlite3.connect(path)) as connection:
            schemas.append(
                connection.execute("SELECT sql FROM sqlite_master ORDER BY name").fetchall()
            )
    assert schemas[0] == schemas[1]


def test_numpy_values_from_the_users_code_are_stored_as_numbers(tmp_path):
    score = mt.Score(np.float32(0.5), np.array([1]), {"m": np.float64(2)})
    (episode,) = save(tmp_path / "r.db", replace(rich_episode(), score=score)).episodes()
    assert episode.score == mt.Score(0.5, [1], {"m": 2.0})


def test_space_grows_in_step_with_the_turns(tmp_path):
    sizes = []
    for turns in (100, 400):
        task = {"shards": [f"{i} " + "word " * 50 for i in range(turns)], "answer": "1"}
        run = mt.evaluate(
            [task], FakeModel("x"), protocols=["sharded"], out=tmp_path / f"{turns}.db"
        )
        sizes.append((run.path.stat().st_size, sum(map(len, episode_lines(run.episodes())))))
    assert all(large < 4.5 * small for small, large in zip(*sizes, strict=True))


def change(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text("question,answer\n", "utf-8"), "not a manyturn run"),
        (lambda path: path.write_text("x", "utf-8"), "not a manyturn run"),
        (lambda path: change(path, "PRAGMA application_id = 0"), "not a manyturn run"),
        (lambda path: change(path, "PRAGMA user_version = 99"), "Upgrade manyturn"),
        (lambda path: path.write_bytes(path.read_bytes()[:10_000]), "damaged"),
        (
            lambda path: path.write_bytes(path.read_bytes().replace(b"TABLE", b"T\xffBLE")),
            "damaged",
        ),
    ],
)
def test_a_file_that_is_no_sound_run_is_refused_and_left_alone(tmp_path, spoil, message):
    path = mt.evaluate(sum_tasks(2), FakeModel(remembers), out=tmp_path / "r.db").path
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(mt.InputError, match=message):
        mt.open_run(path).report()
    with pytest.raises(mt.InputError, match=message):
        mt.evaluate(sum_tasks(2), FakeModel(remembers), out=path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM contents",
        "UPDATE histories SET parent = digest",
        "UPDATE episodes SET body = '{}'",
        "UPDATE episodes SET body = 7",
    ],
)
def test_damage_inside_a_record_is_named(tmp_path, statement):
    run = save(tmp_path / "r.db", rich_episode())
    change(run.path, statement)
    with pytest.raises(mt.InputError, match="damaged"):
        list(run.episodes())


def test_a_row_that_disagrees_with_its_index_is_damage_to_a_writer(tmp_path):
    path = tmp_path / "r.db"
    mt.evaluate(sum_tasks(1), FakeModel(remembers), out=path)
    (task,) = {place.task.version for place in read_slots(path).values()}
    path.write_bytes(damaged := path.read_bytes().replace(task.encode(), b"0" * len(task), 1))
    with pytest.raises(mt.InputError, match="damaged"):
        mt.evaluate(sum_tasks(1), FakeModel(remembers), out=path)
    assert path.read_bytes() == damaged


def test_an_episode_that_is_gone_since_it_was_listed_is_named(tmp_path):
    mt.evaluate(sum_tasks(1), FakeModel(remembers), out=(path := tmp_path / "r.db"))
    slot, place = read_slots(path).popitem()
    with contextlib.closing(sqlite3.connect(path)) as sql, sql:
        sql.execute("DELETE FROM episodes")
    with pytest.raises(mt.InputError, match="lacks an episode"):
        read_episode(path, place.arm, place.task, slot.repeat)
    with pytest.raises(mt.InputError, match="lacks an episode"), episode_reader(path) as read:
        read(slot)


def test_a_full_disk_stops_the_run_and_keeps_what_was_saved(tmp_path):
    with open_store(tmp_path / "r.db") as store:
        small, large = (mt.Reply(mt.Message("assistant", "x" * size)) for size in (1, 10**6))
        store.save_replies({"small": small})
        store._connection.execute("PRAGMA max_page_count = 50")
        with pytest.raises(mt.FatalError, match="disk space"):
            store.save_replies({"large": large})
        store._connection.execute("PRAGMA max_page_count = 5000")
        store.save_replies({"large": large})
        assert (store.find_reply("small"), store.find_reply("large")) == (small, large)
