"""Time and memory of `manyturn import` on a large log in which no two messages are alike.

python benchmarks/importing.py [--conversations 100000] [--form lines|array|table]
"""

import argparse
import csv
import gzip
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from _shared import cpu_name

TURNS = 4
NAMES = {"lines": "log.jsonl", "array": "log.json.gz", "table": "log.csv"}


def conversations(count):
    draw = random.Random(0)
    text = " ".join("".join(draw.choices("etaoinshrd", k=draw.randint(2, 9))) for _ in range(9999))

    def message(role, number, size):
        start = draw.randrange(len(text) - size)
        return {"role": role, "content": f"{number} {text[start : start + size]}"}

    for number in range(count):
        sizes = [("user", 100), ("assistant", 400)] * TURNS
        yield {"id": f"c{number}", "messages": [message(r, number, size) for r, size in sizes]}


def write_log(path, form, count):
    if form == "array":
        with gzip.open(path, "wt", encoding="utf-8", compresslevel=1) as file:
            for number, each in enumerate(conversations(count)):
                file.write(("," if number else "[") + json.dumps(each))
            file.write("]")
        return
    with path.open("w", encoding="utf-8", newline="") as file:
        if form == "lines":
            file.writelines(json.dumps(each) + "\n" for each in conversations(count))
            return
        table = csv.writer(file)
        table.writerow(["conversation_id", "role", "content"])
        for each in conversations(count):
            table.writerows([each["id"], *message.values()] for message in each["messages"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=100_000)
    parser.add_argument("--form", choices=NAMES, default="lines")
    settings = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        log, run = Path(folder, NAMES[settings.form]), Path(folder, "run.db")
        write_log(log, settings.form, settings.conversations)
        started = time.monotonic()
        command = [sys.executable, "-m", "manyturn", "import", log, "--out", run, "--json"]
        counts = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        wall_s, used = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        peak_mb = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        print(
            f"{cpu_name()}\n"
            f"{counts['added']:,} conversations from {log.stat().st_size / 1e6:.0f} MB "
            f"({settings.form}) into {run.stat().st_size / 1e6:.0f} MB: peak {peak_mb:.0f} MB, "
            f"{used.ru_utime + used.ru_stime:.0f} CPU s, {wall_s:.0f} s in all"
        )


if __name__ == "__main__":
    main()
