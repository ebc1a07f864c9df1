"""The remedies side by side on held-out tasks: context strategies, and five ways to train.

python benchmarks/remedies.py [--out FOLDER] [--only NAME]... [--json]

It takes about half an hour on two cores, and resumes.
"""

import argparse
import contextlib
import json
import time
from pathlib import Path

import manyturn as mt
from manyturn.analysis.phrases import points, span
from manyturn.runs.taskset import load_tasks
from manyturn.stats import paired_difference

MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
TRAIN = "shopping:n=96,level=easy,split=train"
SETTINGS = {"temperature": 0, "max_tokens": 32, "concurrency": 96}
HELD_OUT = {f"{items} items": f"shopping:n=32,level=easy,length={items},seed=2" for items in (3, 5)}
UNTRAINED = {"booking": "booking:n=32,level=easy", "follow-up": "follow-up:n=48,level=easy"}


def tasks_of(*specs):
    return [task for spec in specs for task in load_tasks(spec).by_version.values()]


def written_conversations():
    """Ideal replies, which stand in for the transcripts of people or of a stronger model."""
    goods = {item for task in tasks_of(TRAIN) for item in task.answer}

    def ideal(messages):
        said = " ".join(each["content"] for each in messages if each["role"] == "user")
        items = sorted((item for item in goods if f" {item}." in said), key=said.index)
        return f"Your list is: {', '.join(items)}." if items else "What should go on the list?"

    return str(mt.evaluate(TRAIN, ideal, protocols="sharded", out="written.db").path)


def own_pairs():
    """The model's own conversations: those behind `merge` mostly score higher."""
    both = {"protocols": "sharded", "contexts": ["none", "merge"], **SETTINGS}
    return str(mt.evaluate(TRAIN, MODEL, out="own.db", **both).path)


RECIPES = {
    "self-distill": lambda: {"tasks": TRAIN, "examples.epochs": 1},
    "sft": lambda: {
        "data": written_conversations(),
        "examples.epochs": 1,
        "optimiser.learning_rate": 5e-5,
    },
    "grpo": lambda: {
        "tasks": TRAIN,
        "steps": 12,
        "tasks_per_step": 4,
        "sampling": "one-turn",
        "scorer": "set:partial=true",
        "optimiser.learning_rate": 3e-5,
    },
    "distill": lambda: {"tasks": TRAIN, "steps": 12, "optimiser.learning_rate": 5e-5},
    "dpo": lambda: {
        "data": own_pairs(),
        "examples.history": "transcript",
        "optimiser.learning_rate": 5e-6,
    },
}


def trained(name):
    """The CPU minutes that the remedy took, with the making of its data."""
    record = Path(f"{name}.json")
    if not record.exists():
        start = time.process_time()
        settings = {"model": MODEL, "max_tokens": SETTINGS["max_tokens"], **RECIPES[name]()}
        # The table has its own tasks, so the job's check is kept to a token few.
        mt.train(name, out=name, settings=settings | {"held_out.tasks": "shopping:n=2,level=easy"})
        record.write_text(json.dumps((time.process_time() - start) / 60), "utf-8")
    return json.loads(record.read_text("utf-8"))


def measure(name, model, spec, protocols, context="none"):
    """The episodes under each protocol, in the order of their tasks."""
    out = f"{name}-{spec.replace(':', '-')}.db"
    run = mt.evaluate(spec, model, protocols=protocols, contexts=context, out=out, **SETTINGS)
    episodes = sorted(run.episodes(), key=lambda each: each.task.id)
    return {one: [each for each in episodes if each.arm.protocol == one] for one in protocols}


def on_held_out(name, model, context="none"):
    parts = {
        part: measure(name, model, spec, ["full", "sharded"], context)
        for part, spec in HELD_OUT.items()
    }
    joined = {one: [e for part in parts.values() for e in part[one]] for one in ("full", "sharded")}
    return joined | {part: played["sharded"] for part, played in parts.items()}


def change(before, after):
    old, new = ([[each.score.value] for each in episodes] for episodes in (before, after))
    score, paired = sum(value for (value,) in new) / len(new), paired_difference(old, new)
    delta = score - sum(value for (value,) in old) / len(old)
    return {"score": score, "delta": delta, "interval": paired.interval}


def row(before, after, minutes):
    usages = [call.usage for each in after["sharded"] for call in each.calls()]
    tokens = sum(each.prompt_tokens + each.completion_tokens for each in usages)
    figures = {key: change(before[key], after[key]) for key in before}
    return figures | {"cpu_minutes": minutes, "tokens": tokens / len(after["sharded"])}


def elsewhere():
    """What self-distillation does to tasks that it was not trained on."""
    figures = {}
    for family, spec in UNTRAINED.items():
        protocols = ["script"] if family == "follow-up" else ["full", "sharded"]
        before = measure("none", MODEL, spec, protocols)
        after = measure("self-distill", "hf:self-distill", spec, protocols)
        figures |= {f"{family}, {one}": change(before[one], after[one]) for one in protocols}
    return figures


def cell(figure):
    delta, interval = points(figure["delta"], signed=True), span(figure["interval"], signed=True)
    return f"{points(figure['score'])} | {delta} ({interval})"


def show(rows, others):
    print("| Remedy | Over turns | Change | 3 items | 5 items | In one message | Change ", end="")
    print("| CPU minutes | Tokens |\n|---|--:|---|--:|--:|--:|---|--:|--:|")
    for name, each in rows.items():
        lengths = " | ".join(points(each[part]["score"]) for part in HELD_OUT)
        costs = f"{each['cpu_minutes']:.1f} | {each['tokens']:,.0f}"
        print(
            f"| `{name}` | {cell(each['sharded'])} | {lengths} | {cell(each['full'])} | {costs} |"
        )
    print("\n| Tasks | After `self-distill` | Change |\n|---|--:|---|")
    for name, figure in others.items():
        print(f"| {name} | {cell(figure)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/remedies"))
    parser.add_argument("--only", action="append", choices=RECIPES)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(arguments.out):
        minutes = {name: trained(name) for name in arguments.only or RECIPES}
        before = on_held_out("none", MODEL)
        rows = {"none": row(before, before, 0)}
        for context in ("focus", "merge"):
            rows[context] = row(before, on_held_out(context, MODEL, context), 0)
        for name, spent in minutes.items():
            rows[name] = row(before, on_held_out(name, f"hf:{name}"), spent)
        others = elsewhere() if "self-distill" in minutes else {}
    if arguments.json:
        print(json.dumps({"remedies": rows, "elsewhere": others}, indent=2))
    else:
        show(rows, others)


if __name__ == "__main__":
    main()
