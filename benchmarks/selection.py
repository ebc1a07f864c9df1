"""The time and memory of `data select`, and its near duplicates against exact Jaccard.

python benchmarks/selection.py [--conversations N] [--keep N] [--data FOLDER]

The log is generated: three exchanges of about 250 words in all, under one system prompt, with
planted copies, faults and test problems. Start-up, reading and writing the run all count.
"""

import argparse
import io
import itertools
import json
import tempfile
from collections import Counter
from pathlib import Path
from random import Random

from _shared import cpu_name
from _wire import MANYTURN, measure

from manyturn.core.episodes import Ending, Episode
from manyturn.core.messages import Message
from manyturn.data.selecting.duplicates import JACCARD, duplicates
from manyturn.data.selecting.items import Shelf, conversation_item, words_by_message
from manyturn.data.selecting.words import words_in

WORDS = ["".join(each) for each in itertools.product("bdfgklmnprst", "aeiou", repeat=2)]
SHARES = {
    "fresh": 77,
    "templated": 10,
    "duplicate": 5,
    "near_duplicate": 5,
    "empty": 2,
    "overlap": 1,
}
TESTS = 1000


def write_log(folder, count):
    random = Random(0)
    zipf = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))

    def sentence():
        return " ".join(random.choices(WORDS, cum_weights=zipf, k=14)).capitalize() + "."

    pool = [sentence() for _ in range(max(2000, count // 4))]

    def fresh():
        return [" ".join(random.choices(pool, k=size)) for size in (2, 4, 1, 5, 1, 5)]

    tests = [f"{sentence()} {sentence()} How many of {n}?" for n in range(TESTS)]
    system, template, recent = " ".join(pool[:10]), fresh(), []
    kinds = ["fresh", *random.choices(list(SHARES), list(SHARES.values()), k=count - 1)]
    with (folder / "log.jsonl").open("w", encoding="utf-8") as file:
        for number, kind in enumerate(kinds):
            texts = list(random.choice(recent)) if "duplicate" in kind else fresh()
            if kind == "fresh":
                recent = [*recent[-999:], texts]
            elif kind == "templated":
                texts = [f"{template[0]} My order is {number}.", *template[1:]]
            elif kind == "near_duplicate":
                texts[3] = f"{' '.join(random.choices(WORDS, k=3))} {texts[3]}"
            elif kind == "empty":
                texts[3] = ""
            elif kind == "overlap":
                texts[2] = random.choice(tests)
            roles = ["system", *["user", "assistant"] * 3]
            said = [{"role": r, "content": c} for r, c in zip(roles, [system, *texts], strict=True)]
            file.write(json.dumps({"messages": said, "score": random.random()}) + "\n")
    records = (json.dumps({"prompt": test, "answer": "1"}) + "\n" for test in tests)
    (folder / "test.jsonl").write_text("".join(records), "utf-8")
    return Counter(kinds)


def at_scale(count, keep):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        planted = write_log(folder, count)
        flags = ["--against", folder / "test.jsonl", "--out", folder / "out.db", "--json"]
        flags += ["--keep", keep] if keep else []
        costs, printed = measure([*MANYTURN, "data", "select", folder / "log.jsonl", *flags])
        counts = json.loads(printed)
        return {
            "conversations": count,
            "log_mb": round((folder / "log.jsonl").stat().st_size / 1e6),
            **{key: round(value, 1) for key, value in costs.items()},
            "kept": counts["kept"],
            "planted": dict(planted),
            "rejected": {check: number for check, number in counts["rejected"].items() if number},
        }


def against_jaccard(data):
    """Real prompts and replies, each beside a copy with up to 8% of its words changed or cut."""
    random, shelf, sets = Random(0), Shelf(io.BytesIO()), []
    (path,) = (data / "ifeval").glob("*response*.jsonl")
    for row in map(json.loads, filter(None, path.read_text("utf-8").split("\n"))):
        texts, share = [row["prompt"], row["response"]], random.uniform(0, 0.08)
        edits = (
            [
                random.choice(["", random.choice(WORDS)]) if random.random() < share else word
                for word in text.split()
            ]
            for text in texts
        )
        for ask, reply in (texts, map(" ".join, edits)):
            messages = Message("user", ask), Message("assistant", reply)
            episode = Episode(messages, (), Ending())
            shelf.add(conversation_item("", episode, words_by_message(messages)))
            words = words_in(f"{ask} {reply}")
            sets.append(set(zip(words, words[1:], words[2:], strict=False)))
    true = {
        (earlier, later)
        for earlier, later in itertools.combinations(range(len(sets)), 2)
        if (shared := len(sets[earlier] & sets[later]))
        and shared / (len(sets[earlier]) + len(sets[later]) - shared) >= JACCARD
    }
    alike = {later for _, later in true}
    same_numbers = {later for earlier, later in true if shelf[earlier].facts == shelf[later].facts}
    found = {number for number, _ in duplicates(shelf)}
    return {
        "conversations": len(sets),
        "precision": f"{len(found & alike)} of {len(found)}",
        "recall": f"{len(found & alike)} of {len(alike)}",
        "recall where no number changed": f"{len(found & same_numbers)} of {len(same_numbers)}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--conversations", type=int, default=100_000)
    parser.add_argument("--keep", type=int, help="by default, all that pass are written")
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared/data")
    arguments = parser.parse_args()
    found = {"cpu": cpu_name(), "at scale": at_scale(arguments.conversations, arguments.keep)}
    if arguments.data.is_dir():
        found["against exact Jaccard"] = against_jaccard(arguments.data)
    print(json.dumps(found, indent=2))


if __name__ == "__main__":
    main()
