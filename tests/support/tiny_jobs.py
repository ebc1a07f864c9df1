"""A few steps of training for a tiny model, whose noise is rewarded so that groups do not tie."""

import json

TASKS = [{"id": f"t{n}", "shards": [f"Keep {n}.", "Say it."], "answer": str(n)} for n in range(5)]
REWARD = """
def noise(episode):
    return sum(map(ord, episode.messages[-1].text)) % 101 / 101
"""


def tiny_recipe(tiny, folder, reward=REWARD, **settings):
    """Each step makes 8 calls: 2 tasks, 2 episodes of each, and 2 turns."""
    (folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, TASKS[:3])))
    (folder / "held.jsonl").write_text("\n".join(map(json.dumps, TASKS[3:])))
    (folder / "reward.py").write_text(reward)
    return {
        "model": f"hf:{tiny.folder}",
        "tasks": str(folder / "tasks.jsonl"),
        "held_out": {"tasks": str(folder / "held.jsonl")},
        "rewards": [f"py:{folder / 'reward.py'}:noise"],
        "steps": 3,
        "tasks_per_step": 2,
        "sampling": "groups:size=2",
        "max_tokens": 4,
        "optimiser": {"learning_rate": 0.003},
    } | settings


def figures_in(out):
    return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
