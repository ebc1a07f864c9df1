"""`manyturn eval py:env.py:CLASS`."""

from pathlib import Path

import pytest

import manyturn as mt
from manyturn.runs.taskset import load_tasks
from support.fakes import FakeModel

SOURCE = """
import manyturn as mt

class Echo:
    def __init__(self, seed, split="none", size: int = 1):
        self.text = f"{seed} {split} {size + 1}"

    async def start(self):
        return mt.Step((mt.Message("user", self.text),))

    async def step(self, reply):
        return mt.Step(reward=1.0, ending=mt.Ending())

    async def close(self): ...

class Gym:
    def step(self, action): ...

def records():
    return [{"prompt": "Hi.", "answer": "Hello"}]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("env.py").write_text(SOURCE, "utf-8")


def openings(options, out, **settings):
    run = mt.evaluate(f"py:env.py:Echo,{options}", FakeModel("Hi."), out=out, **settings)
    return [tuple(episode.messages[0].text.split()) for episode in run.episodes()]


def test_each_task_is_one_instance_in_every_repeat_and_whatever_the_runs_seed():
    said = openings("n=3,size=4", "a.db", repeats=2)
    assert said[::2] == said[1::2] == openings("n=5,size=4", "b.db", seed=9)[:3]
    assert len(set(said)) == 3
    assert said[0][1:] == ("test", "5")


def test_the_splits_share_no_seed_and_seeds_fit_numpy():
    test, train = (
        {int(seed) for seed, _, _ in openings(f"n=20,split={split}", f"{split}.db")}
        for split in ("test", "train")
    )
    assert len(test | train) == 40
    assert max(test | train) < 2**32


def test_there_are_100_by_default_and_a_function_still_gives_records():
    assert len(load_tasks("env.py:Echo").by_version) == 100
    assert [task.prompt for task in load_tasks("py:env.py:records").by_version.values()] == ["Hi."]


@pytest.mark.parametrize(
    ("spec", "words"),
    [("Echo,n=0", "n=0"), ("Echo,sise=2", "Did you mean 'size'"), ("Gym", "async def start")],
)
def test_mistakes_are_refused(spec, words):
    with pytest.raises(mt.InputError, match=words):
        mt.evaluate(f"py:env.py:{spec}", FakeModel("Hi."), out="run.db")


def test_the_class_may_lie_in_a_folder_whose_name_reads_as_an_option():
    Path("size=2").mkdir()
    Path("env.py").rename("size=2/env.py")
    run = mt.evaluate("py:[size=2/env.py:Echo],n=1", FakeModel("Hi."), out="run.db")
    assert [episode.score.value for episode in run.episodes()] == [1]


def test_a_scorer_that_the_environment_never_calls_is_pointed_out(caplog):
    openings("n=1", "a.db")
    assert "--scorer" not in caplog.text
    openings("n=1", "b.db", scorer="repetition")
    assert "--scorer does nothing" in caplog.text
