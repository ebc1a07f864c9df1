"""Ten times the usual size: what `eval`, `report`, `export` and `view` cost, and what is refused.

python benchmarks/scale.py [--only many|long|limits] [--episodes N] [--runs N] [--json]

many: 100,000 episodes and a tenth of that, each task in one message and over three turns.
long: one task in one message and over 100 and 1,000 turns.
limits: input past a stated limit, with the address space capped. The server is a mock.
Start-up counts in every figure, and the row of 2 episodes shows what it is.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from _shared import cpu_name
from _wire import MANYTURN, interleaved, measure, mock, show, write_tasks

PARTS = ("many", "long", "limits")
CAP_BYTES = 2**30
COMMANDS = ("eval", "report", "export", "view")


def write_long_task(path, turns):
    facts = [
        f"Shop {at} has {at % 97 + 2} lamps, which the van can collect." for at in range(turns)
    ]
    task = {"shards": [*facts[1:], "How many lamps are there in all?"], "answer": "0"}
    path.write_text(json.dumps(task), "utf-8")
    return path


def view(run):
    """The overview, the list of episodes, and the first episode of several turns."""
    started = time.perf_counter()
    command = [*MANYTURN, "view", run, "--port", "0"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    try:
        url, fetch = process.stdout.readline().split()[-1], build_opener(ProxyHandler({})).open
        for what in ("overview", "listing", "episodes"):
            with fetch(f"{url}api/{what}?{urlencode({'run': run.name, 'key': '1.2.0'})}") as answer:
                if answer.read() == b"[null]":
                    sys.exit("The viewer did not find the episode.")
    finally:
        process.terminate()
    usage = os.wait4(process.pid, 0)[2]
    return _costs(usage, started)


def _costs(usage, started):
    return {
        "cpu_s": usage.ru_utime + usage.ru_stime,
        "wall_s": time.perf_counter() - started,
        "peak_mb": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6,
    }


def run(url, count, turns):
    with tempfile.TemporaryDirectory() as folder:
        tasks, out, lines = (Path(folder, name) for name in ("tasks.jsonl", "run.db", "out.jsonl"))
        write_tasks(tasks, count, turns) if turns <= 10 else write_long_task(tasks, turns)
        options = ["--model", f"openai:m@{url}", "--out", out, "--json"]
        played, printed = measure([*MANYTURN, "eval", tasks, *options])
        if sum(arm["episodes"] for arm in json.loads(printed)["arms"]) != 2 * count:
            sys.exit(f"Not all episodes were scored: {printed}")
        reported = measure([*MANYTURN, "report", out])[0]
        exported = measure([*MANYTURN, "export", out, "--out", lines])[0]
        costs = dict(zip(COMMANDS, (played, reported, exported, view(out)), strict=True))
        return {f"{name}_{key}": value for name in costs for key, value in costs[name].items()} | {
            "run_mb": out.stat().st_size / 1e6,
            "export_mb": lines.stat().st_size / 1e6,
        }


def oversized(folder, url):
    """The arguments of commands that must be refused."""

    def written(name, *pieces):
        with (folder / name).open("w", encoding="utf-8") as file:
            file.writelines(pieces)
        return folder / name

    task, talk = '{"prompt":"a","answer":"b"}\n', {"role": "user", "content": "a"}
    small, huge = written("small.jsonl", task), written("huge.jsonl", task)
    os.truncate(huge, 2**31)
    laughs = [f"k{at + 1}: &k{at + 1} [{f'*k{at}, ' * 9}*k{at}]\n" for at in range(12)]
    line = written("line.jsonl", '{"answer":"b","prompt":"', *["a" * 2**20] * 200, '"}\n')
    deep = written("deep.json", '{"prompt":"a","meta":', "[" * 10**6, "]" * 10**6, "}")
    evaluated = {
        "2 GiB of tasks": [huge],
        "200 MiB line": [line],
        "1,000,001 tasks": [written("many.jsonl", task * (10**6 + 1))],
        "1,000,000 shards": [written("s.json", json.dumps({"shards": ["a"] * 10**6, "answer": 1}))],
        "deep nesting": [deep],
        "YAML aliases": [written("a.yaml", "k0: &k0 a\n", *laughs, "prompt: a\nanswer: *k12\n")],
        "1,000,000 columns": [written("wide.csv", "prompt,answer", ",c" * 10**6, "\na,b\n")],
        "10^9 generated": ["recall:n=1000000000"],
        "10^9 repeats": [small, "--repeats", 10**9],
        "10^9 rounds": [small, "--protocol", "pressure:rounds=1000000000"],
    }
    imported = {
        "log: 2 GiB line": huge,
        "log: deep nesting": deep,
        "log: 10^6 messages": written("chat.json", json.dumps({"messages": [talk] * 10**6})),
    }
    out = ["--out", folder / "run.db"]
    return {
        name: ["eval", *given, "--model", f"openai:m@{url}", *out]
        for name, given in evaluated.items()
    } | {name: ["import", path, *out] for name, path in imported.items()}


def refusal(arguments):
    """`refused` is 1 for exit status 2 with no traceback, and no complaint about the cap itself."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [*MANYTURN, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # Each thread reserves address space.
        preexec_fn=partial(resource.setrlimit, resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES)),
    )
    said = process.stderr.read().decode(errors="replace")
    _, status, usage = os.wait4(process.pid, 0)
    print(said[-300:].strip(), file=sys.stderr)
    cleanly = "Traceback" not in said and "memory" not in said.lower()
    return {"refused": os.waitstatus_to_exitcode(status) == 2 and cleanly} | _costs(usage, started)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--episodes", type=int, default=100_000, help="the most, for many")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    sizes = {
        "many": [(1, 3), (arguments.episodes // 20, 3), (arguments.episodes // 2, 3)],
        "long": [(1, 3), (1, 100), (1, 1_000)],
    }
    results = {"cpu": cpu_name(), "runs": arguments.runs}
    with mock() as (url, _), tempfile.TemporaryDirectory() as folder:
        for part in [arguments.only] if arguments.only else PARTS:
            if part == "limits":
                cases = oversized(Path(folder), url)
                cases = {name: partial(refusal, given) for name, given in cases.items()}
            else:
                cases = {
                    f"{2 * n:,} x {turns}": partial(run, url, n, turns) for n, turns in sizes[part]
                }
            results[part] = interleaved(cases, arguments.runs)
    show(results, as_json=arguments.json)
    if not all(each["refused"] for each in results.get("limits", {}).values()):
        sys.exit("Some input was not refused cleanly.")


if __name__ == "__main__":
    main()
