"""The names in what manyturn prints and serves, found by running each command on a small case."""

import asyncio
import contextlib
import inspect
import json
import os
import re
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import aiohttp

from manyturn import cli
from manyturn.analysis.blaming.findings import Fact
from manyturn.serve import exchange
from manyturn.serve.server import listening

APP = r"""
import re

def chat(messages, seed=0):
    said = [each["content"] for each in messages if each["role"] == "user"]
    if label := re.search(r"GRADE-\w+", said[-1]):
        return f"{label[0]}: {'yes' if seed % 2 else 'no'}"
    if len(said) == 3 and seed % 2:
        return "The answer is 0."
    return f"The answer is {sum(map(int, re.findall('[0-9]+', ' '.join(said))))}."

def risk(messages):
    return len(messages) > 3
"""
MODEL = "py:app.py:chat"
TASKS = [
    {"id": f"t{n}", "shards": ["How many pets?", f"{n + 2} cats.", "1 dog."], "answer": n + 3}
    for n in range(12)
]
COMMANDS = {
    "eval": f"tasks.json --model {MODEL} --limit 4 --repeats 3 --out run.db",
    "eval --protocol pressure": f"rules:n=2 --model {MODEL} --out pressure.db",
    "report": "blamed.db",
    "blame": "run.db --samples 4 --limit 1",
    "compare": "run.db run.db",
    "import": "log.jsonl --out log.db",
    "judge": f"log.db --model {MODEL} --rubric consistency --against labels.json",
    "judge --rubric pairwise": f"run.db --model {MODEL} --limit 1 --against wins.json",
    "guard": "log.db --context guard:classifier=py:app.py:risk --against labels.json",
    "tune": f"tasks.json --model {MODEL} --context merge --out tune.db",
    "check": "tasks.json --limit 1 --protocol full",
    "data shard": f"prompts.json --check {MODEL} --decoys --out shards.json",
    "data synth": f"rollouts tasks.json --model {MODEL} --limit 2 --out synth.db",
    "data select": "run.db --out select.db",
    "data pairs": "run.db --out pairs.db",
    "data lessons": f"run.db --model {MODEL} --limit 1 --out lessons.json",
    "list": "models",
}
EXPORTS = dict.fromkeys(("episodes", "openai", "sharegpt", "preference"), "run.db")
EXPORTS |= {"tokens": "sampled.db"}
SAMPLES = Path(__file__).parents[1] / "tests" / "samples"
# The keys of these come from the data.
OPEN = {"endings", "pass_at_k", "pass_hat_k", "metrics", "formats", "examples", "options", "meta"}


def surface(printed):
    """`printed` runs a command with `--json`, and returns the value."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        mock.patch.dict(os.environ, XDG_STATE_HOME=folder, MANYTURN_API_KEY="key"),
    ):
        write_inputs()
        found = {name: printed(*f"{name} {words}".split()) for name, words in COMMANDS.items()}
        found |= {f"export {name}": exported(name) for name in EXPORTS}
        cli.run(["report", "run.db", "--csv", "arms.csv"])
        columns = Path("arms.csv").read_text("utf-8").splitlines()[0].split(",")
        served = asyncio.run(served_names())
    seen = set()
    for name, value in found.items():
        for path, keys in keys_in(value, "", {}).items():
            if not path or (path, *keys) not in seen:  # Several commands print a report's arms.
                yield f"json {name}{path}: {' '.join(keys)}"
            seen.add((path, *keys))
    yield f"json blame.episodes.fact: {' '.join(Fact.__struct_fields__)}"
    yield f"csv report: {' '.join(columns)}"
    yield from served


def write_inputs():
    prompts = [{"prompt": "I have 2 cats. I have 1 dog. How many pets have I?", "answer": 3}]
    labels = [{"id": f"c{n}", "label": n % 2} for n in range(4)]
    wins = [{"id": "t0", "repeat": 0, "model_a": "full", "model_b": "sharded", "winner": "model_a"}]
    files = {"tasks": TASKS, "prompts": prompts, "labels": labels, "wins": wins}
    for name, records in files.items():
        Path(f"{name}.json").write_text(json.dumps(records), "utf-8")
    with Path("log.jsonl").open("w", encoding="utf-8") as log:
        for n in range(4):
            turn = [{"role": role, "content": f"Hi {n}."} for role in ("user", "assistant")]
            print(json.dumps({"id": f"c{n}", "messages": turn * 2}), file=log)
    Path("app.py").write_text(APP, "utf-8")
    shutil.copy(SAMPLES / "blamed-v1.sqlite", "blamed.db")
    shutil.copy(SAMPLES / "run-v1.sqlite", "sampled.db")


def exported(form):
    cli.run(["export", EXPORTS[form], "--format", form, "--out", "lines.jsonl"])
    return list(map(json.loads, Path("lines.jsonl").read_text("utf-8").splitlines()))


def keys_in(value, path, found):
    """Add the keys of every object to `found`, by its path. The items of a list share theirs."""
    if isinstance(value, list):
        for item in value:
            keys_in(item, path, found)
    elif isinstance(value, dict) and value:
        found.setdefault(path, {}).update(dict.fromkeys(value))
        for key, inner in value.items():
            if key not in OPEN:
                keys_in(inner, f"{path}.{key}", found)
    return found


async def served_names():
    headers = {"authorization": "Bearer key"}
    async with listening(MODEL, "none") as server, aiohttp.ClientSession(headers=headers) as client:
        refusal = await (await client.get(f"{server.url}/nothing")).text()
        body = {"model": "m", "messages": [{"role": "user", "content": "Hi."}]}
        await (await client.post(f"{server.url}/v1/chat/completions", json=body)).read()
        metrics = await (await client.get(f"{server.url}/metrics")).text()
    names = {
        "route": re.findall(r"(?:GET|POST) [\w/]+", refusal),
        "header": sorted(set(re.findall(r"x-manyturn-[\w-]+", inspect.getsource(exchange)))),
        "metric": re.findall(r"# TYPE (.+)", metrics),
        "labels": sorted(set(re.findall(r"^\w+{.*}", re.sub('=".*?"', "", metrics), re.MULTILINE))),
    }
    return [f"serve {kind} {name}" for kind, each in names.items() for name in each]
