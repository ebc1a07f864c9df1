"""Audits a judge on 30 short items of StructFlowBench, against its recorded model-made verdicts.

python benchmarks/judge.py [--data FOLDER] [--model SPEC] [--json]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import manyturn as mt
from manyturn.cli import run
from manyturn.runs.logs.writing import add_episodes

PAIRS = 15


def items(folder: Path) -> list[tuple[str, str, str, str]]:
    """The request, reply, question and verdict of each constraint that needs no earlier turn."""
    return [
        (turn["user prompt"], turn["response"].strip(), rule["content"], verdict["judgement"])
        for path in sorted(folder.glob("*_evaluate.json"))
        for dialogue in json.loads(path.read_bytes())
        for turn in dialogue["whole_conv"]
        for rule, verdict in zip(turn["constraints"], turn["judge result"], strict=True)
        if rule["type"].endswith("Constraint")
    ]


def balanced(everything: list[tuple[str, str, str, str]]) -> list[tuple[str, str, str, str]]:
    """The shortest failures, each with the pass nearest in length, so that length tells nothing."""

    def size(item: tuple[str, ...]) -> int:
        return sum(map(len, item[:3]))

    chosen = sorted((item for item in everything if item[3] == "No"), key=size)[:PAIRS]
    for failure in chosen[:PAIRS]:
        passes = (item for item in everything if item[3] == "Yes" and item not in chosen)
        chosen.append(min(passes, key=lambda item: abs(size(item) - size(failure))))
    return chosen


def audit(folder: Path, flags: list[str], out: Path) -> int:
    chosen, arm = balanced(items(folder)), mt.Arm("recorded", "recorded", "logged")
    episodes = [
        mt.Episode(
            (mt.Message("user", request), mt.Message("assistant", reply)),
            (mt.Turn(1),),
            mt.Ending(),
            task=mt.Task(str(number), meta={"checklist": [question]}),
            arm=arm,
        )
        for number, (request, reply, question, _) in enumerate(chosen)
    ]
    add_episodes(out / "run.db", episodes, "structflowbench")
    rows = "".join(f"{number},{item[3]}\n" for number, item in enumerate(chosen))
    (out / "labels.csv").write_text(f"task_id,label\n{rows}", "utf-8")
    against = ["--rubric", "checklist", "--against", str(out / "labels.csv")]
    return run(["judge", str(out / "run.db"), *against, *flags])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared/data")
    parser.add_argument("--model", default="hf:HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    if not (folder := given.data / "structflowbench").is_dir():
        parser.error(f"there is no {folder}. Name the folder that holds it with --data")
    with tempfile.TemporaryDirectory() as out:
        sys.exit(audit(folder, ["--model", given.model, *["--json"] * given.json], Path(out)))
