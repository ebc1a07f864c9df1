"""What the benchmarks over HTTP have in common: conversations, processes and medians."""

import contextlib
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

HERE = Path(__file__).resolve().parent
MANYTURN = [sys.executable, "-m", "manyturn"]
TURNS = 6

_GOODS = ("lamps", "chairs", "kettles", "rugs", "clocks", "desks", "mirrors", "stools", "vases")
_TOWNS = ("Lyon", "Porto", "Ghent", "Turin", "Leeds", "Graz", "Malmo", "Brno", "Cork", "Split")


def conversation(number, turns=TURNS):
    """Facts, then a question. No two messages are alike, so no cache gets an easy time."""
    draw = random.Random(number)
    goods, counts = draw.choice(_GOODS), [draw.randint(2, 99) for _ in range(turns - 1)]
    facts = [
        f"Our shop in {town} has {count} {goods} in stock for order {number}, "
        f"and the van can collect from there on day {draw.randint(1, 28)} of the month."
        for town, count in zip(draw.sample(_TOWNS, len(counts)), counts, strict=True)
    ]
    question = f"How many {goods} do our shops have in stock for order {number} in all?"
    return {"id": f"t{number}", "shards": [*facts, question], "answer": str(sum(counts))}


def write_tasks(path, count, turns=TURNS):
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(conversation(number, turns)) + "\n" for number in range(count))
    return path


def _environment(extra):
    """Nothing of the user's, so no key and no proxy setting reaches a program under test."""
    kept = {name: os.environ[name] for name in ("PATH", "HOME", "LANG") if name in os.environ}
    return kept | (extra or {})


def measure(command, env=None):
    """Run a program to its end. Returns its costs, and what it printed."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=errors, env=_environment(env)
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0), errors.seek(0)
        if process.returncode:
            sys.exit(f"{process.args} failed:\n{errors.read().decode()[-3000:]}")
        peak_mb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        costs = {"cpu_s": usage.ru_utime + usage.ru_stime, "wall_s": wall_s, "peak_mb": peak_mb}
        return costs, output.read().decode()


@contextlib.contextmanager
def serving(command, env=None):
    """Run a server that takes `--port`. Yields its base URL and its process."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    arguments = [*map(str, command), "--port", str(port)]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(arguments, stdout=log, stderr=log, env=_environment(env)) as process,
    ):
        try:
            while not _is_open(port):
                if process.poll() is not None:
                    log.seek(0)
                    sys.exit(f"{arguments} failed:\n{log.read().decode()[-3000:]}")
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}/v1", process
        finally:
            process.terminate()


def _is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def mock(delay_s=0.0):
    return serving([sys.executable, HERE / "_wire_mock.py", "--delay-s", delay_s])


def interleaved(contenders, runs):
    """Call each in turn, `runs` times over. Returns the median of each figure of each."""
    results = {name: [] for name in contenders}
    for run in range(runs):
        for name, contender in contenders.items():
            results[name].append(figures := contender())
            shown = ", ".join(f"{key} {value:.4g}" for key, value in figures.items())
            print(f"run {run + 1}, {name}: {shown}", file=sys.stderr)
    return {
        name: {key: median(each[key] for each in found) for key in found[0]}
        for name, found in results.items()
    }


def show(results, *, as_json):
    """Print `results`, whose tables are dicts of rows."""
    if as_json:
        print(json.dumps(results, indent=2))
        return
    for title, value in results.items():
        if not isinstance(value, dict):
            print(f"{title}: {value}")
            continue
        print(f"\n{title:<18}" + "".join(f"{key:>22}" for key in next(iter(value.values()))))
        for name, row in value.items():
            print(f"{name:<18}" + "".join(f"{cell:>22,.3f}" for cell in row.values()))
