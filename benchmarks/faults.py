"""The fault suite of `tests/support/faults` at full size. It fails if any promise is broken.

python benchmarks/faults.py [replies|kills|interrupts|files|proxy|recording]... [--seed N] [--json]

It needs Linux. With bubblewrap, `files` fills a small disk of its own; without, it caps the size
of files.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.faults import files
from support.faults.forked import TRAINING_MODULES, preload
from support.faults.kills import stop_at_random
from support.faults.load import load_proxy
from support.faults.replies import faulty_replies
from support.faults.workshop import COMMANDS, Workshop

TASKS = 20
KILLS = {"eval": 15, "import": 10, "judge": 10, "train": 15}
KILLS |= dict.fromkeys(
    ("shard", "synth", "pairs", "select", "lessons", "tune", "blame", "guard"), 5
)
LOAD = {"streams": 1000, "requests": 100_000, "slow_readers": 20}
MAX_GROWTH_MB = 20


def proxy(folder, *, record):
    figures = load_proxy(folder, **LOAD, record=record)
    _, second, *later = figures["mb_at_each_tenth"]
    if (growth := max(later) - second) > MAX_GROWTH_MB:
        figures["problems"].append(f"After a fifth of the requests, memory grew {growth:.0f} MB.")
    return figures


def stops(folder, seed, moments, number):
    with Workshop(folder, TASKS).open(training=True) as workshop:
        return stop_at_random(workshop, moments, number, seed)


def check_files(folder, seed):
    """Starts again inside bubblewrap, which gives it a small disk and a read-only view."""
    if "FAULTS_MOUNTS" not in os.environ and shutil.which("bwrap"):
        home, disk, view = (folder / name for name in ("home", "disk", "view"))
        for each in (home, disk, view):
            each.mkdir()
        mounts = "--size", str(files.SMALL_DISK_BYTES), "--tmpfs", disk, "--ro-bind", home, view
        inside = "--setenv", "FAULTS_MOUNTS", folder, sys.executable, __file__
        command = "bwrap", "--die-with-parent", "--dev-bind", "/", "/", *mounts, *inside
        flags = "files", "--seed", str(seed), "--json"
        done = subprocess.run([*command, *flags], stdout=subprocess.PIPE)
        return json.loads(done.stdout)["files"]
    kinds = [files.full_disk, files.spoiled, files.flipped, files.read_only, files.two_at_once]
    if mounted := os.environ.get("FAULTS_MOUNTS"):
        folder = Path(mounted, "home")
        kinds[0] = partial(files.full_disk, disk=Path(mounted, "disk"))
        kinds.append(partial(files.read_only, mount=Path(mounted, "view")))
    with Workshop(folder, TASKS).open(training=True) as workshop:
        faults = dict.fromkeys(kinds, COMMANDS) | {
            files.recording: ["serve"],
            files.viewing: ["view"],
        }
        return files.check_files(workshop, faults, seed) | {"real_mounts": bool(mounted)}


PARTS = {
    "replies": lambda folder, seed: faulty_replies(
        folder, conversations=10_000, seed=seed, timeout_s=10
    ),
    "kills": lambda folder, seed: stops(folder, seed, KILLS, signal.SIGKILL),
    "interrupts": lambda folder, seed: stops(folder, seed, dict.fromkeys(KILLS, 5), signal.SIGINT),
    "files": check_files,
    "proxy": lambda folder, seed: proxy(folder, record=False),
    "recording": lambda folder, seed: proxy(folder, record=True),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"by default all of: {', '.join(PARTS)}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true")
    arguments, results = parser.parse_args(), {}
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)!r}")
    preload(*TRAINING_MODULES)
    for name in arguments.parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            results[name] = PARTS[name](Path(folder), arguments.seed)
        if not arguments.json:
            print(name, *(f"  {key}: {value}" for key, value in results[name].items()), sep="\n")
    if arguments.json:
        print(json.dumps(results, indent=2))
    sys.exit(any(each["problems"] for each in results.values()))


if __name__ == "__main__":
    main()
