"""Every context strategy on a real model: its gain on shards, and its harm on follow-ups.

python benchmarks/strategies.py [--out FOLDER] [--json]

It takes about an hour on two cores, and resumes.
"""

import argparse
import contextlib
import json
import sys
from pathlib import Path

import manyturn as mt
from manyturn import cli
from manyturn.analysis.phrases import points, span
from manyturn.cli.demo import MAX_TOKENS, MODEL, demo_tasks
from manyturn.context.consolidating import calibrated_threshold

CHEAP = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
EMBED = "hf:sentence-transformers/all-MiniLM-L6-v2"
SETTINGS = {"temperature": 0, "max_tokens": MAX_TOKENS, "concurrency": 96}


def contexts():
    """Options are tight, or most would leave a chat of four short turns alone."""
    never = "ergo:threshold=inf"
    train = mt.evaluate(
        demo_tasks(8, "train"),
        MODEL,
        out="train.db",
        protocols=["sharded"],
        contexts=[never],
        **SETTINGS,
    )
    threshold = calibrated_threshold(list(train.episodes()))
    with contextlib.redirect_stdout(sys.stderr):
        learn = ["data", "lessons", "train.db", "--model", MODEL, "--out", "lessons.json"]
        if status := cli.run([*learn, "--max-tokens", "60"]):
            sys.exit(status)
    return [
        *("none", "focus", "merge", "user-only", "recap", "window:turns=1", "hide-observations"),
        *("remind:every=2", "pin", "rewrite:max_tokens=60", "summary:tokens=100,max_tokens=60"),
        *("state:max_tokens=60", f"ergo:threshold={threshold:.2f},max_tokens=60", "selective"),
        *("verify:max_tokens=40", f"retrieve:top=1,embed={EMBED}"),
        *(f"memory-tree:top=1,embed={EMBED}", "lessons:path=lessons.json"),
        f"route:cheap={CHEAP},by=uncertainty",
    ]


def against_none(report, protocol):
    """Each context's arm, with its contrast to the same protocol under none."""
    arms = report["arms"]
    rows = {arm["context"]: arm for arm in arms if arm["protocol"] == protocol}
    for contrast in report["contrasts"]:
        if arms[contrast["a"]] is rows["none"] and arms[contrast["b"]]["protocol"] == protocol:
            context = arms[contrast["b"]]["context"]
            rows[context] = rows[context] | {"contrast": contrast}
    return rows


def cells(arm):
    change = "–"
    if contrast := arm.get("contrast"):
        interval = span(contrast["interval"], signed=True)
        change = f"{points(contrast['delta'], signed=True)} ({interval})"
    return f"{points(arm['score'])} | {change}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/strategies"))
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(arguments.out):
        specs, tasks = contexts(), demo_tasks(24)
        mt.evaluate(tasks, MODEL, out="shards.db", protocols=["full"], **SETTINGS)
        for spec in specs:
            both = {"contexts": [spec], **SETTINGS}
            shards = mt.evaluate(tasks, MODEL, out="shards.db", protocols=["sharded"], **both)
            chats = mt.evaluate("follow-up:n=48,level=easy", MODEL, out="follow-up.db", **both)
    report = shards.report().to_dict()
    gains, harms = against_none(report, "sharded"), against_none(chats.report().to_dict(), "script")
    full = report["arms"][0]
    if arguments.json:
        print(json.dumps({"full": full, "sharded": gains, "follow-up": harms}, indent=2))
        return
    print(f"In one message: {points(full['score'])} ({span(full['interval'])})\n")
    print("| Strategy | Sharded | Change | Gap won back | Tokens | Follow-up | Change |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    lost = gains["none"]["score"]
    for spec in sorted(specs, key=lambda each: -gains[each]["score"]):
        arm = gains[spec]
        back = (arm["score"] - lost) / (full["score"] - lost)
        tokens = (arm["prompt_tokens"] + arm["completion_tokens"]) / arm["episodes"]
        print(f"| `{spec}` | {cells(arm)} | {back:z.0%} | {tokens:,.0f} | {cells(harms[spec])} |")


if __name__ == "__main__":
    main()
