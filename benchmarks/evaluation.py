"""`manyturn eval` against a bare aiohttp loop and inspect-ai, on a mock server.

python benchmarks/evaluation.py [--only instant|slow] [--runs N] [--no-peers] [--json]

Each contender is a whole process. It is also run on one task of one turn, against a server that
answers at once; that is its start-up, and the figures are given with and without it.
"""

import argparse
import http.client
import json
import sys
import tempfile
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from _shared import cpu_name, peer_python
from _wire import HERE, MANYTURN, TURNS, interleaved, measure, mock, show, write_tasks

INSPECT = ("inspect-ai==0.3.298", "openai==3.76.1")
WORKLOADS = {
    "instant": {"conversations": 500, "concurrency": 32, "delay_s": 0.0},
    "slow": {"conversations": 512, "concurrency": 512, "delay_s": 0.2},
}


def bare(tasks, url, concurrency, folder):
    return measure([sys.executable, HERE / "_wire_bare_loop.py", tasks, url, concurrency])[0]


def manyturn(tasks, url, concurrency, folder):
    options = ["--protocol", "sharded", "--concurrency", concurrency, "--out", folder / "run.db"]
    return measure([*MANYTURN, "eval", tasks, "--model", f"openai:m@{url}", *options])[0]


def inspect_ai(tasks, url, concurrency, folder):
    command = [peer_python("inspect-ai", *INSPECT), HERE / "_wire_inspect.py"]
    return measure([*command, tasks, url, concurrency, folder], {"HOME": str(folder)})[0]


def answered(url):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.request("GET", "/")
    return int(connection.getresponse().read())


def play(contender, tasks, url, concurrency, calls):
    before = answered(url)
    with tempfile.TemporaryDirectory() as folder:
        costs = contender(tasks, url, concurrency, Path(folder))
    if (made := answered(url) - before) != calls:
        sys.exit(f"{contender.__name__} made {made:,} calls in place of {calls:,}.")
    return costs


def compare(contenders, runs, conversations, concurrency, delay_s):
    calls = conversations * TURNS
    with tempfile.TemporaryDirectory() as folder, mock(delay_s) as (url, _), mock() as (quick, _):
        tasks = write_tasks(Path(folder, "tasks.jsonl"), conversations)
        least = Path(folder, "least.jsonl")
        least.write_text(json.dumps({"shards": ["What is 1 + 1?"], "answer": "2"}), "utf-8")

        def run(contender):
            start = play(contender, least, quick, concurrency, 1)
            whole = play(contender, tasks, url, concurrency, calls)
            return {
                "cpu_ms_a_call": 1000 * (whole["cpu_s"] - start["cpu_s"]) / (calls - 1),
                "wall_s": whole["wall_s"] - start["wall_s"],
                "cpu_s_with_start": whole["cpu_s"],
                "wall_s_with_start": whole["wall_s"],
            }

        return interleaved({each.__name__: partial(run, each) for each in contenders}, runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=WORKLOADS)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true", help="leave out inspect-ai")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    contenders = [bare, manyturn] if arguments.no_peers else [bare, manyturn, inspect_ai]
    results = {"cpu": cpu_name(), "runs": arguments.runs}
    for name in [arguments.only] if arguments.only else WORKLOADS:
        results[name] = compare(contenders, arguments.runs, **WORKLOADS[name])
    show(results, as_json=arguments.json)


if __name__ == "__main__":
    main()
