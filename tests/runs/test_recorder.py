"""Replies that arrive together share a commit, and lose no guarantee by it."""

import asyncio
import contextlib
import sqlite3

import pytest

import manyturn as mt
from manyturn.runs.budget import Budget
from manyturn.runs.recording import Recorder
from manyturn.runs.store import open_store
from support.fakes import FakeModel


@pytest.fixture
def ask(tmp_path):
    with open_store(tmp_path / "r.db") as store:
        model = FakeModel(lambda messages: messages[0].text.replace("broken", "\ud800"))
        model.answers_in_bursts = True
        recorded = Recorder(store, Budget(None)).wrap(model, "1", "arm")
        yield lambda text: recorded.reply([mt.Message("user", text)], mt.Options())


def committed(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "r.db")) as connection:
        return connection.execute("SELECT count(*) FROM replies").fetchone()[0]


async def test_no_conversation_goes_on_before_its_reply_is_committed(ask, tmp_path):
    async def converse(text):
        await ask(text)
        return committed(tmp_path)

    assert await asyncio.gather(*map(converse, "abc")) == [3, 3, 3]


async def test_a_reply_that_has_arrived_is_saved_though_the_run_is_cancelled(ask, tmp_path):
    asking = asyncio.create_task(ask("a"))
    await asyncio.sleep(0)
    asking.cancel()
    await asyncio.wait([asking])
    assert (asking.cancelled(), committed(tmp_path)) == (True, 1)


async def test_a_reply_that_cannot_be_stored_fails_alone(ask, tmp_path):
    results = await asyncio.gather(*map(ask, ["a", "broken", "c"]), return_exceptions=True)
    assert [isinstance(each, Exception) for each in results] == [False, True, False]
    assert committed(tmp_path) == 2


async def test_no_call_is_made_once_a_reply_has_found_the_disk_full(tmp_path):
    with open_store(tmp_path / "r.db") as store:
        store._connection.execute("PRAGMA max_page_count = 50")
        recorded = Recorder(store, Budget(None)).wrap(model := FakeModel("x" * 10**6), "1", "arm")
        for text in "ab":
            with pytest.raises(mt.FatalError, match="disk space"):
                await recorded.reply([mt.Message("user", text)], mt.Options())
    assert len(model.requests) == 1
