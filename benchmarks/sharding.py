"""The rule's shards of GSM8K problems beside the published shards of the same problems.

python benchmarks/sharding.py [--data FOLDER]

It also damages the published shards, to see how much of that the checks catch.
"""

import argparse
import json
import logging
import re
import sys
from collections import Counter
from pathlib import Path
from statistics import fmean

from manyturn.context.search import terms
from manyturn.data.sharding.checks import fault_in
from manyturn.data.sharding.facts import facts_of
from manyturn.data.sharding.rule import shards_by_rule
from manyturn.suites.lost_in_conversation import lost_in_conversation
from manyturn.tasks.files import read_tasks
from manyturn.tasks.sentences import split_sentences

# Not the rule's own pattern, so that the rule does not mark its own work.
ASKS = re.compile(r"\?|\b(how|what|calculate|find|determine)\b", re.IGNORECASE)


def f1(one, other):
    one, other = set(terms(one)), set(terms(other))
    return 2 * len(one & other) / (len(one) + len(other) or 1)


def figures(tasks, shard_lists):
    numbers = lost = 0
    for task, shards in zip(tasks, shard_lists, strict=True):
        asked = facts_of(task.prompt)
        numbers += len(asked.numbers)
        lost += len(asked.numbers_not_in(facts_of("\n".join(shards))))
    faults = Counter(fault.check for fault in map(fault_in, tasks, shard_lists) if fault)
    return {
        "shards a task": round(fmean(map(len, shard_lists)), 2),
        "numbers a shard": round(
            fmean(len(facts_of(each).numbers) for shards in shard_lists for each in shards), 2
        ),
        "numbers kept": f"{numbers - lost} of {numbers}",
        "question first": sum(bool(ASKS.search(shards[0])) for shards in shard_lists),
        "no number in the first": sum(not facts_of(shards[0]).numbers for shards in shard_lists),
        "pass the checks": len(tasks) - faults.total(),
        "rejected": dict(faults),
    }


def overlap(ours, published):
    """F1 of the words that carry meaning."""
    pairs = list(zip(ours, published, strict=True))
    nearest = [max(f1(each, own) for own in mine) for mine, theirs in pairs for each in theirs]
    return {
        "whole task": round(fmean(f1(" ".join(a), " ".join(b)) for a, b in pairs), 2),
        "first shard": round(fmean(f1(a[0], b[0]) for a, b in pairs), 2),
        "each published shard with our nearest": round(fmean(nearest), 2),
    }


def damaged(task):
    """Each kind of damage, with every way in which it can be done to the task's shards."""
    shards = task.shards
    for at, shard in enumerate(shards):
        before, after = shards[:at], shards[at + 1 :]
        kind = "with" if re.search(r"\d", shard) else "without"
        if at:
            yield f"a shard {kind} digits dropped", (*before, *after)
        if number := re.search(r"\d+", shard):
            changed = shard.replace(number[0], str(int(number[0]) + 1), 1)
            yield "a number raised by one", (*before, changed, *after)
        if name := re.search(r"(?<=[a-z] )[A-Z][a-z]+", shard):
            yield "a name changed", (*before, shard.replace(name[0], "Zelda", 1), *after)
    yield "the question dropped", shards[1:]
    yield "the answer added", (*shards, f"it should come to {task.answer}")


def caught(tasks):
    tried, found = Counter(), Counter()
    for task in (task for task in tasks if not fault_in(task, task.shards)):
        for kind, shards in damaged(task):
            tried[kind] += 1
            found[kind] += fault_in(task, shards) is not None
    return {kind: f"{found[kind]} of {tried[kind]}" for kind in sorted(tried)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared/data")
    data = parser.parse_args().data
    if not data.is_dir():
        print(f"Skipped: no public data in {data}. Pass --data.", file=sys.stderr)
        return
    logging.disable(logging.WARNING)
    tasks = lost_in_conversation(path=str(data / "lost_in_conversation/sharded_instructions.json"))
    published = [task.shards for task in tasks]
    ours = [shards_by_rule(task.prompt) for task in tasks]
    others = read_tasks(data / "gsm8k/train.jsonl")
    found = {
        "tasks": len(tasks),
        "sentences in order": figures(tasks, [[*split_sentences(task.prompt)] for task in tasks]),
        "rule": figures(tasks, ours),
        "published": figures(tasks, published),
        "published and rejected": {
            task.id: fault.detail for task in tasks if (fault := fault_in(task, task.shards))
        },
        "overlap": overlap(ours, published),
        "damage caught": caught(tasks),
        f"rule on {len(others)} training problems": figures(
            others, [shards_by_rule(task.prompt) for task in others]
        ),
    }
    print(json.dumps(found, indent=2))


if __name__ == "__main__":
    main()
