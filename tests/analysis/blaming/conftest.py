import json
from pathlib import Path

import pytest

APPS = Path(__file__).parents[2] / "support" / "faulty_apps.py"
SHARDS = ["How many pets have I?", "I have 20 cats.", "I have 3 dogs.", "I have 100 fish."]


@pytest.fixture
def evaluate(cli):
    """Plays sums with one of the faulty apps, into run.db."""
    Path("apps.py").write_bytes(APPS.read_bytes())

    def play(app, *flags, count=1, protocol="sharded", **fields):
        task = {"shards": SHARDS, "answer": "123"} if "turns" not in fields else {}
        tasks = [{"id": f"t{at}", **task, **fields} for at in range(count)]
        Path("tasks.json").write_text(json.dumps(tasks), "utf-8")
        Path("planting").touch()
        model = "--model", f"py:apps.py:{app}"
        done = cli("eval", "tasks.json", *model, "--protocol", protocol, "--out", "run.db", *flags)
        Path("planting").unlink()
        assert done.status == 0, done.err

    return play


@pytest.fixture
def blame(cli):
    """Blames run.db, and gives the JSON and the number of calls that reached an app."""

    def call(*flags, run="run.db"):
        Path("calls.txt").write_bytes(b"")
        done = cli("blame", run, "--json", *flags)
        done.calls = Path("calls.txt").stat().st_size
        done.json = json.loads(done.out) if done.out else {}
        done.episodes = done.json.get("episodes")
        return done

    return call
