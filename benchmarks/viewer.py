"""How soon `manyturn view` shows a run of 100,000 episodes, in Chromium.

python benchmarks/viewer.py [--runs N] [--keep RUN] [--json]

The run has 50,000 scripted tasks in two arms. The first page is asked for as soon as the server
listens, and the others after it. Each is timed from the one before to the frame that shows it.
"""

import argparse
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil
from _shared import cpu_name
from _wire import MANYTURN, conversation, measure, serving, show
from playwright.sync_api import sync_playwright

import manyturn as mt
from manyturn.runs.store import Origin, open_store

TASKS, TURNS = 50_000, 3
PAGES = {
    "first page": ("overview", "table.forest"),
    "then its curves": ("overview", ".tiles svg"),
    "episodes": ("episodes", "a.opens"),
    "search": ("episodes?q=order+43210", "a.opens[href*='q=']"),
    "one task": ("task?task=t43210", ".column"),
}
QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
_PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def scripted(number):
    """A task in one message and over three turns. Most pass in the one, and half in the other."""
    record, draw = conversation(number, TURNS), random.Random(number)
    task = mt.Task(record["id"], shards=tuple(record["shards"]), answer=record["answer"])
    plays = ("full", [" ".join(task.shards)], 0.9), ("sharded", task.shards, 0.5)
    for protocol, asked, chance in plays:
        passed, messages, turns = draw.random() < chance, (), []
        for text in asked:
            messages += (mt.Message("user", text),)
            reply = mt.Message("assistant", f"In all there are {draw.randint(1, 10**6)}.")
            usage = mt.Usage(40 * len(messages), 9)
            call = mt.Call(messages, reply, "m", usage=usage, latency_s=draw.random())
            turns.append(mt.Turn(len(messages), calls=(call,)))
            messages += (reply,)
        arm, score = mt.Arm(protocol, "m", protocol), mt.Score(float(passed))
        episode = mt.Episode(messages, tuple(turns), mt.Ending(), score, task=task, arm=arm)
        yield Origin("benchmark", task.id), episode


def make_run(path):
    with open_store(path) as store:
        store.replace_from("m", (each for number in range(TASKS) for each in scripted(number)))


def visit(browser, run):
    """Start a server, and at once go through the pages."""
    figures = {}
    with browser.new_page() as page, serving([*MANYTURN, "view", run]) as (url, process):
        server = psutil.Process(process.pid)
        for name, (address, sign) in PAGES.items():
            started, spent = time.perf_counter(), sum(server.cpu_times()[:2])
            page.goto(f"{url.removesuffix('v1')}#/{address}")
            page.wait_for_selector(sign, timeout=300_000)
            page.evaluate(_PAINTED)
            figures[name] = {
                "wall_s": time.perf_counter() - started,
                "server_cpu_s": sum(server.cpu_times()[:2]) - spent,
            }
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="make the run here, unless it is there")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if not (chromium := shutil.which("chromium")):
        sys.exit("This needs chromium on the PATH.")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        run, saved = arguments.keep or Path(folder, "run.db"), Path(folder, "run.html")
        if not run.exists():
            make_run(run)
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        visits = [visit(browser, run) for _ in range(arguments.runs)]
        found = {
            name: {key: median(each[name][key] for each in visits) for key in figures}
            for name, figures in visits[0].items()
        }
        saving, _ = measure([*MANYTURN, "report", run, "--html", saved])
        saving["file_mb"] = saved.stat().st_size / 1e6
    results = {"cpu": cpu_name(), "runs": arguments.runs, "page": found}
    show(results | {"saving": {"report --html": saving}}, as_json=arguments.json)


if __name__ == "__main__":
    main()
