"""The same evaluation in inspect-ai, with its display and its optional logging off."""

import json
import sys
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageUser
from inspect_ai.scorer import match
from inspect_ai.solver import solver


@solver
def sharded():
    async def solve(state, generate):
        state = await generate(state)
        for shard in state.metadata["later"]:
            state.messages.append(ChatMessageUser(content=shard))
            state = await generate(state)
        return state

    return solve


path, url, concurrency, folder = sys.argv[1:]
samples = [
    Sample(task["shards"][0], target=task["answer"], metadata={"later": task["shards"][1:]})
    for task in map(json.loads, Path(path).read_text("utf-8").splitlines())
]
(log,) = inspect_ai.eval(
    inspect_ai.Task(dataset=samples, solver=sharded(), scorer=match(numeric=True)),
    model="openai-api/mock/m",
    model_base_url=url,
    model_args={"api_key": "none"},
    max_connections=int(concurrency),
    max_samples=int(concurrency),
    log_dir=folder,
    display="none",
    log_realtime=False,
    log_model_api=False,
    score_display=False,
    ctl_server=False,
)
if log.status != "success" or log.results.completed_samples != len(samples):
    sys.exit(f"Not all samples were scored: {log.error}")
