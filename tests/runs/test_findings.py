import pytest

import manyturn as mt
from manyturn.runs.findings import read_findings, save_findings
from manyturn.runs.reader import episode_reader, read_slots
from manyturn.runs.store import open_store
from support.fakes import FakeModel, sum_tasks


def test_findings_last_as_long_as_their_episodes(tmp_path):
    def evaluate(tasks):
        mt.evaluate(tasks, FakeModel("3"), out=path, protocols=["full"], progress=False)

    path, tasks = tmp_path / "run.db", sum_tasks(4)
    with pytest.raises(mt.InputError, match="no run"):
        save_findings(path, "note", {})
    evaluate(tasks)
    assert read_findings(path, "note") == {}
    places = read_slots(path)
    kept, replaced, erased, superseded = places
    save_findings(path, "note", {slot: [place.task.id] for slot, place in places.items()})
    save_findings(path, "other", {kept: 1})
    assert list(read_findings(path, "note").values()) == [["t0"], ["t1"], ["t2"], ["t3"]]
    with open_store(path) as store, episode_reader(path) as read:
        store.save_episode(replaced, read(replaced), places[replaced].summary)
        with store.batch() as (sql, _):
            sql.execute("DELETE FROM episodes WHERE task = ?", (erased.task,))
    assert list(read_findings(path, "note")) == [kept, superseded]
    evaluate([*tasks[:3], tasks[3] | {"answer": "7"}])
    assert read_findings(path, "note") == {kept: ["t0"]}
