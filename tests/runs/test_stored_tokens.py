import json
import sqlite3

from hypothesis import given
from hypothesis import strategies as st

import manyturn as mt
from manyturn.core.calls import Call, Tokens
from manyturn.core.episodes import Turn
from manyturn.runs.packing import Packer, Unpacker

IDS = st.lists(st.integers(0, 1), max_size=4).map(tuple)


def stored(*calls):
    reply = mt.Message("assistant", "a")
    turns = tuple(Turn(0, calls=(Call((), reply, purpose=p, tokens=t),)) for p, t in calls)
    episode = mt.Episode((reply,), turns, mt.Ending(), mt.Score(1.0))
    sql = sqlite3.connect(":memory:")
    sql.execute("CREATE TABLE contents (digest PRIMARY KEY, body)")
    sql.execute("CREATE TABLE histories (digest PRIMARY KEY, parent, message)")
    body = Packer(sql).episode(episode)
    assert Unpacker(sql).episode(body) == episode
    sql.close()
    return [turn["calls"][0] for turn in json.loads(body)["turns"]]


@given(
    st.lists(
        st.tuples(st.sampled_from(["policy", "helper"]), st.none() | st.builds(Tokens, IDS, IDS)),
        max_size=6,
    )
)
def test_any_prompts_read_back_as_they_were(calls):
    assert len(stored(*calls)) == len(calls)


def test_a_prompt_is_stored_as_what_it_adds_to_the_last_call_of_its_purpose():
    calls = stored(
        ("policy", Tokens((1, 2), (3,))),
        ("helper", Tokens((9,), (8,))),
        ("policy", Tokens((1, 2, 3, 4), (5,))),
        ("policy", Tokens((1, 2, 7), (6,))),
    )
    assert [(call.get("prompt"), call["tokens"]) for call in calls] == [
        (None, {"prompt_ids": [1, 2], "ids": [3]}),
        (None, {"prompt_ids": [9], "ids": [8]}),
        ([3, [4]], {"ids": [5]}),
        ([2, [7]], {"ids": [6]}),
    ]
