import asyncio
import json
import random
import re
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

import manyturn as mt
from manyturn.envs.games import gem
from manyturn.sandbox.permission import confinement
from support.fakes import FakeModel, play, said
from support.needs import need

GUESS = "game:GuessTheNumber-v0-easy"
SLIDES = [rf"\boxed{{{way}}}" for way in ("left", "down", "right", "up") * 13]


@pytest.fixture(autouse=True)
def installed():
    need(find_spec("gem"), f"gem-llm is missing. Run: {gem.INSTALL}")


def bisect(messages):
    low, high = 1, 10
    for message in messages[1:]:
        if hint := re.search(r"is (higher|lower) than (\d+)", message.text):
            low, high = (int(hint[2]) + 1, high) if hint[1] == "higher" else (low, int(hint[2]) - 1)
    return rf"\boxed{{{(low + high) // 2}}}"


async def run(task, *responses):
    return await play(task.protocol, task, FakeModel(*responses))


@pytest.mark.parametrize(
    "game", ["Game2048", "Sokoban", "FifteenPuzzle", "Minesweeper", "Mastermind"]
)
async def test_an_episode_is_the_one_that_gem_itself_gives(game):
    (task,) = gem.tasks(env_id := f"game:{game}-v0-easy", n=1)
    other = gem._gem().make(env_id)
    other.reset(7)
    actions = [other.sample_random_action() for _ in range(50)]
    episode = await run(task, *actions)
    observation, info = other.reset(task.meta["gem_seed"])
    done = False
    for text, action, reward in zip(said(episode), actions, episode.rewards, strict=False):
        assert not done and observation.strip() in text and info.get("suffix", "").strip() in text
        observation, expected, terminated, truncated, info = other.step(action)
        assert reward == expected
        done = terminated or truncated
    assert done


async def test_interleaved_episodes_stay_the_same_and_leave_the_process_alone():
    def slowly(messages):
        random.random()
        return asyncio.sleep(0, SLIDES[len(messages) // 2])

    tasks = gem.tasks("game:Game2048-v0-hard", n=4)
    alone = [await run(task, *SLIDES) for task in tasks]
    random.seed(1), np.random.seed(1)
    together = await asyncio.gather(*(run(task, slowly) for task in tasks))
    assert list(map(said, together)) == list(map(said, alone))
    assert len({episode.state for episode in alone}) == 4
    undisturbed = random.Random(1)
    for _ in range(sum(len(episode.turns) for episode in together)):
        undisturbed.random()
    assert random.random() == undisturbed.random()
    assert np.random.random() == np.random.RandomState(1).random()


async def test_only_a_win_scores_and_gem_s_partial_credit_is_a_metric():
    tasks = gem.tasks(GUESS, n=20)
    assert all([(await run(task, bisect)).score.passed for task in tasks])
    stubborn = [await run(task, r"\boxed{5}") for task in tasks]
    near = [episode for episode in stubborn if len(episode.turns) > 1]
    assert {(each.score.value, each.ending.reason) for each in near} == {(0, "max_turns")}
    assert all(0.4 < each.score.metrics["return"] < 1 for each in near)
    assert (await run(tasks[0], "five")).score == mt.Score(0, metrics={"return": -0.1})


def test_the_splits_share_no_seed():
    train, test = (gem.tasks(GUESS, split=split) for split in ("train", "test"))
    assert len({task.meta["gem_seed"] for task in train + test}) == 200


@pytest.mark.parametrize("env_id", ["code:CodeContest", "eval:CodeContest", "math:GSM8K"])
def test_what_would_run_a_reply_as_code_needs_the_sandbox_turned_off(env_id, monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    for make in (gem.tasks, lambda env_id: gem.GemEnv(env_id, gem.tasks(GUESS)[0])):
        with pytest.raises(mt.InputError, match="--no-sandbox"):
            make(env_id)
        with confinement(False), pytest.raises(mt.InputError, match="needs datasets"):
            make(env_id)


def test_a_misspelt_id_gets_the_nearest():
    with pytest.raises(mt.InputError, match="Did you mean 'game:Sokoban-v0-easy'"):
        gem.tasks("game:sokoban-easy")
    with pytest.raises(mt.InputError, match=r"'Sokoban'\. \w+ [\w ]+:? '?game:Sokoban"):
        gem.tasks("Sokoban")


def test_importing_gem_leaves_logging_and_other_imports_alone():
    code = (
        "import logging, sys; from manyturn.envs.games import gem; gem._gem();"
        "assert not logging.root.handlers and logging.root.level == logging.WARNING;"
        "assert type(sys.modules.get('reasoning_gym', sys)) is type(sys)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_eval_plays_gem(cli, tmp_path):
    (tmp_path / "app.py").write_text("def chat(messages):\n    return r'\\boxed{5}'\n", "utf-8")
    result = cli(
        "eval", f"gem:{GUESS},n=20", "--model", "py:app.py:chat", "--out", "r.db", "--json"
    )
    (arm,) = json.loads(result.out)["arms"]
    assert (result.status, arm["protocol"], arm["episodes"]) == (0, f"gem:{GUESS}", 20)
    assert arm["score"] < 0.4 < arm["metrics"]["return"]
