"""The local engine's throughput on conversations, as a ratio to its peers'.

python benchmarks/engine.py [--model M] [--workload W]... [--engine E]... [--runs N] [--json]

Each run of an engine is a new process. Engines take turns, and medians are shown. It needs
micromamba for llama.cpp, and an otherwise idle machine.
"""

import argparse
import json
import os
import sys
import time
from statistics import median

from _engine_work import WORKLOADS, conversations
from _engines import prompt_ids
from _shared import cpu_name, timed

OURS = "manyturn"
# After a colon: our dtype, generate's batch size, a page size, or llama.cpp's format and flags.
ENGINES = (
    *(OURS, "manyturn:bfloat16", "manyturn:int8"),
    *("generate:8", "continuous:16", "llama:F32:-fa=off", "llama:Q8_0:-fa=off"),
)


def run_once(engine, model, workload):
    return timed(f"{workload}, {engine}", sys.executable, "_engines.py", engine, model, workload)


def matmul_flops():
    """The best float32 rate of a large square product, by either of PyTorch's back ends."""
    import torch

    size = 2048
    matrix = torch.randn(size, size)
    products = [lambda: matrix @ matrix]
    if hasattr(torch.ops.mkldnn, "_reorder_linear_weight"):
        packed = torch.ops.mkldnn._reorder_linear_weight(matrix, size)
        linear = torch.ops.mkldnn._linear_pointwise
        products.append(lambda: linear(matrix, packed, None, "none", [], ""))

    def seconds(product):
        started = time.perf_counter()
        product()
        return time.perf_counter() - started

    return max(2 * size**3 / median(seconds(each) for _ in range(9)) for each in products)


def useful_flops(model, workload, replies):
    """Each distinct prefix once, with its attention, and logits for each distinct choice."""
    from transformers import AutoConfig, AutoTokenizer

    config, tokenizer = AutoConfig.from_pretrained(model), AutoTokenizer.from_pretrained(model)
    prefixes, choices = set(), set()
    for chat, answers in zip(conversations(workload, tokenizer), replies, strict=True):
        history = chat.opening()
        for request, (text, _) in zip(chat.requests, answers, strict=True):
            history.append({"role": "user", "content": request})
            prompt = prompt_ids(tokenizer, history)
            key, said = 0, tokenizer.encode(text, add_special_tokens=False)
            for length, token in enumerate(prompt + said[:-1], 1):
                prefixes.add((length, key := hash((key, token))))
                choices.update([key] * (length >= len(prompt)))
            history.append({"role": "assistant", "content": text})
    width, layers = config.hidden_size, config.num_hidden_layers
    queries = config.num_attention_heads * config.head_dim
    states = config.num_key_value_heads * config.head_dim
    weights = layers * width * (2 * queries + 2 * states + 3 * config.intermediate_size)
    attention = 2 * layers * queries * sum(length for length, _ in prefixes)
    return 2 * (weights * len(prefixes) + attention + width * config.vocab_size * len(choices))


def measure(model, workload, engines, runs):
    rounds, peaks = [], []
    for _ in range(runs):
        peaks.append(matmul_flops())
        rounds.append({each: run_once(each, model, workload) for each in engines})
    reference = [reply for chat in rounds[0][OURS]["replies"] for reply in chat]
    rows = {}
    for engine in engines:
        replies = [reply for chat in rounds[0][engine]["replies"] for reply in chat]
        seconds = [each[engine]["seconds"] for each in rounds]
        rate = sum(tokens for _, tokens in replies) / median(seconds)
        rows[engine] = {
            "seconds": seconds,
            "tokens_per_s": rate,
            "ours_to_it": rows[OURS]["tokens_per_s"] / rate if rows else 1.0,
            "same_replies": sum(a == b for a, b in zip(replies, reference, strict=True)),
        }
    rate = useful_flops(model, workload, rounds[0][OURS]["replies"]) / median(rows[OURS]["seconds"])
    return {
        "replies": len(reference),
        "engines": rows,
        "useful_gflops": rate / 1e9,
        "matmul_gflops": median(peaks) / 1e9,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--workload", action="append", choices=WORKLOADS)
    parser.add_argument("--engine", action="append", help=f"by default: {' '.join(ENGINES)}")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", str(len(os.sched_getaffinity(0))))  # For all alike.
    engines = list(dict.fromkeys([OURS, *(arguments.engine or ENGINES)]))
    workloads = {
        workload: measure(arguments.model, workload, engines, arguments.runs)
        for workload in arguments.workload or WORKLOADS
    }
    machine = {"cpu": cpu_name(), "threads": int(os.environ["OMP_NUM_THREADS"])}
    if arguments.json:
        print(json.dumps(machine | {"model": arguments.model, "workloads": workloads}, indent=2))
        return
    print(f"{arguments.model} on {machine['threads']} threads of {machine['cpu']}")
    for workload, result in workloads.items():
        share = result["useful_gflops"] / result["matmul_gflops"]
        print(f"\n{workload}: {share:.0%} of a matmul rate of {result['matmul_gflops']:.0f} GFLOPS")
        for engine, row in result["engines"].items():
            print(
                f"  {engine:24}{row['tokens_per_s']:7.1f} tokens/s   ours {row['ours_to_it']:.2f}x"
                f"   {row['same_replies']} of {result['replies']} replies the same"
            )


if __name__ == "__main__":
    main()
