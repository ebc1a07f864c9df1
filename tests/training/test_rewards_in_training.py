import json
from itertools import compress

from pytest import approx

from manyturn.training.recipe_file import load_recipe
from manyturn.training.trainer import train
from support.fakes import sum_tasks

PARTS = """
import re

def judge(messages):
    return re.findall("GRADE-[0-9a-f]+", messages[0]["content"])[-1] + ": 5"

def flaky(episode):
    return 1 / (episode.repeat != 2) * episode.repeat
"""


async def test_rewards_reach_the_exported_tokens_of_a_real_job(tiny, cli, tmp_path):
    (tmp_path / "parts.py").write_text(PARTS, "utf-8")
    (tmp_path / "t.json").write_text(json.dumps(sum_tasks(5)), "utf-8")
    recipe = {
        "model": f"hf:{tiny.folder}",
        "tasks": "t.json",
        "steps": 1,
        "tasks_per_step": 1,
        "sampling": "groups:size=3",
        "max_tokens": 3,
        "credit": "return",
        "rewards": [
            {"use": "information-gain", "weight": 0},
            "judge:model=py:parts.py:judge,rubric=Kind",
            "turn-cost:cost=0.1",
            "py:parts.py:flaky",
        ],
    }
    await train(load_recipe(recipe), tmp_path / "out", progress=False)
    lines = cli("export", "out/rollouts.db", "--format", "tokens").out.splitlines()
    episodes = list(map(json.loads, lines))
    assert [(each["model"], each["repeat"]) for each in episodes] == [
        ("step 1", n) for n in range(3)
    ]
    for episode, returns in zip(episodes, ([0.2, 0.3, 0.4], [1.2, 1.3, 1.4], [0] * 3), strict=True):
        calls = [(row, call) for row in episode["rows"] for call in row["calls"]]
        assert [call["trained"] for _, call in calls] == [any(returns)] * 3
        expected = [returns[c["turn"] - 1] for _, c in calls for _ in range(c["start"], c["end"])]
        rows = episode["rows"]
        assert [a for r in rows for a in compress(r["advantages"], r["loss_mask"])] == approx(
            expected
        )
    kept = json.loads(cli("export", "out/rollouts.db").out.splitlines()[0])["calls"]
    assert [call["purpose"] for call in kept] == [*["policy"] * 3, "judge"]
