import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from manyturn.training.recipe_file import load_recipe
from manyturn.training.trainer import train
from support.needs import need
from support.servers import closed_port
from support.tiny_jobs import figures_in, tiny_recipe

REWARD = """
import os

def noise(episode):
    with open(__file__ + ".ranks", "a") as ranks:
        print(os.environ.get("RANK", "alone"), file=ranks)
    if episode.arm.model == "step 2" and episode.task.id == "t0":
        return 0.0
    return sum(map(ord, episode.messages[-1].text)) % 101 / 101
"""


def toml_lines(table, prefix=""):
    for key, value in table.items():
        if isinstance(value, dict):
            yield from toml_lines(value, f"{key}.")
        else:
            yield f"{prefix}{key} = {json.dumps(value)}"


def weights_in(folder):
    weights = load_file(Path(folder, "model.safetensors"))
    return torch.cat([weights[name].flatten() for name in sorted(weights)])


async def test_two_processes_train_the_weights_that_one_does(tiny, tmp_path):
    need(sys.platform == "linux", "the processes meet on Linux's loopback")
    # Three groups make minibatches of two and of one, and step 2 resamples a single group. So the
    # second process has no group in every other optimiser step, and in one round of sampling.
    settings = {"tasks_per_step": 3, "resample": 1, "kl": 0.1}
    recipe = tiny_recipe(tiny, tmp_path, REWARD, **settings)
    recipe["optimiser"]["minibatches"] = 2
    await train(load_recipe(recipe), tmp_path / "one", progress=False)

    (tmp_path / "recipe.toml").write_text("\n".join(toml_lines(recipe)))
    launch = f"--multi_gpu --num_processes 2 --main_process_port {closed_port()}"
    command = "-m manyturn train recipe.toml --out two --trust --json"
    on_cpus = {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo", "HF_HOME": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-m", "accelerate.commands.launch", *launch.split(), *command.split()],
        cwd=tmp_path,
        env=os.environ | on_cpus,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["arms"]  # One report, from the leader.

    ranks = (tmp_path / "reward.py.ranks").read_text().split()
    assert ranks.count("alone") == ranks.count("0") + ranks.count("1")
    assert ranks.count("0") > ranks.count("1") > 0
    one, two = figures_in(tmp_path / "one"), figures_in(tmp_path / "two")
    assert [figures["episodes"] for figures in two] == [6, 8, 6]
    for alone, shared in zip(one, two, strict=True):
        # Adam's step would hide a gradient of the wrong size.
        for name in ("episodes", "trained_tokens", "reward", "loss", "grad_norm"):
            assert shared[name] == pytest.approx(alone[name], rel=1e-3, abs=1e-5)
    start, alone, shared = map(weights_in, (tiny.folder, tmp_path / "one", tmp_path / "two"))
    assert (shared - alone).norm() < 1e-4 * (alone - start).norm()
