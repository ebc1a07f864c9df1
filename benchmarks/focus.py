"""How often `focus` drops a reply, in public conversations and in those of chats.jsonl.

python benchmarks/focus.py [--data FOLDER] [--show] [--json]

No model runs. Where users spread one request over turns, the share should be high; where they
follow up on replies, low.
"""

import argparse
import asyncio
import json
import sys
from itertools import cycle
from pathlib import Path

import manyturn as mt


class Echo:
    async def reply(self, messages, options):
        return mt.Reply.of_call(messages, options, mt.Message("assistant", ""))


def lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines() if line.strip()]


def alternating(turns, user, assistant):
    return [
        mt.Message(role, turn[key])
        for turn in turns
        for role, key in (("user", user), ("assistant", assistant))
    ]


def conversations(data):
    """Each set's name, with its conversations."""
    shards = json.loads((data / "lost_in_conversation/sharded_instructions.json").read_bytes())
    for kind in ("math", "actions", "code"):
        sets = (record["shards"] for record in shards if record["task"] == kind)
        chats = ([each | {"reply": "…"} for each in turns] for turns in sets)
        yield f"Lost in Conversation, {kind}", [alternating(c, "shard", "reply") for c in chats]
    raw = data / "mt_eval/raw_data"
    chats = (record["conversation"] for record in lines(raw / "mt-bench_extended.jsonl"))
    yield "MT-Eval, follow-up", [alternating(chat, "user", "sys") for chat in chats]
    chats = lines(raw / "refinement_multi_inst.jsonl")
    yield "MT-Eval, refinement", [alternating(chat, "user", "sys") for chat in chats]
    flows = json.loads((data / "structflowbench/StructFlowBench.json").read_bytes())
    chats = (flow["whole_conv"] for flow in flows)
    yield "StructFlowBench", [alternating(c, "user prompt", "assistant answer") for c in chats]
    roles = {"user": "user", "agent": "assistant"}
    chats = (task["input"] for task in lines(data / "mtrag/mtragun_reference.jsonl"))
    messages = [[mt.Message(roles[m["speaker"]], m["text"]) for m in chat] for chat in chats]
    yield "MTRAG-UN", messages
    runs = json.loads((data / "tau_bench/gpt-4o-airline.json").read_bytes())
    yield "tau-bench, airline", [list(map(mt.Message.from_dict, run["traj"])) for run in runs]
    for kind in ("ordinary", "spread"):
        records = lines(Path(__file__).with_name("chats.jsonl"))
        yield f"Model-written, {kind}", [written(each) for each in records if each["kind"] == kind]


def written(record):
    system = [mt.Message("system", record["system"])] if "system" in record else []
    return [*system, *map(mt.Message, cycle(["user", "assistant"]), record["turns"])]


async def dropped(chats):
    """For each user message after a reply: its text, and whether any reply was left out."""
    model = mt.with_context(Echo(), "focus")
    for chat in chats:
        for end in range(2, len(chat)):
            if chat[end].role == "user":
                sent = (await model.reply(chat[: end + 1], mt.Options())).calls[0].messages
                yield chat[end].text, len(sent) <= end


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared/data")
    parser.add_argument("--show", action="store_true", help="print the messages that were joined")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if not arguments.data.is_dir():
        print(f"Skipped: no public data in {arguments.data}. Pass --data.", file=sys.stderr)
        return
    results = {}
    for name, chats in conversations(arguments.data):
        turns = [turn async for turn in dropped(chats)]
        joined = [text for text, was_dropped in turns if was_dropped]
        results[name] = {"turns": len(turns), "dropped": len(joined)}
        if not arguments.json:
            print(f"{name}: {len(joined)} of {len(turns)} ({len(joined) / len(turns):.0%})")
            print("".join(f"    {text[:200]!r}\n" for text in joined * arguments.show), end="")
    if arguments.json:
        print(json.dumps(results, indent=2))


if __name__ == "__main__":
    asyncio.run(main())
