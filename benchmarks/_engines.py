"""Plays one workload on one engine, greedily: python _engines.py ENGINE MODEL WORKLOAD.

Prints the seconds that it took, after loading and a warm-up, and each reply with its token count.
"""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from _engine_work import TURNS, conversations
from _shared import BUILD, peer_python

LLAMA = BUILD / "peers/llama"
LLAMA_BUILD = "llama.cpp=9222=cpu*"
WARM_UP = [{"role": "system", "content": "Warm up."}, {"role": "user", "content": "Count to 9."}]


async def play(reply, chats):
    """All conversations at once, each at its own pace. `reply` gives a text and its tokens."""

    async def converse(chat):
        history, replies = chat.opening(), []
        for request, cap in zip(chat.requests, chat.reply_tokens, strict=True):
            history.append({"role": "user", "content": request})
            replies.append(await reply(history, cap))
            history.append({"role": "assistant", "content": replies[-1][0]})
        return replies

    await reply(WARM_UP, 4)
    started = time.perf_counter()
    replies = await asyncio.gather(*map(converse, chats))
    return time.perf_counter() - started, replies


def prompt_ids(tokenizer, history):
    return tokenizer.apply_chat_template(history, add_generation_prompt=True, return_dict=False)


async def manyturn(name, tokenizer, chats, dtype="float32"):
    import manyturn as mt

    model = mt.load_model(f"hf:{name},device=cpu,dtype={dtype}")

    async def reply(history, cap):
        messages = list(map(mt.Message.from_dict, history))
        answer = await model.reply(messages, mt.Options(temperature=0, max_tokens=cap))
        return answer.message.text, answer.calls[0].usage.completion_tokens

    return await play(reply, chats)


def pretrained(name):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(name, dtype="float32").eval()


async def generate(name, tokenizer, chats, batch="8"):
    """It is told the caps beforehand, and batches alike ones, which no real caller could."""
    import torch

    model, histories = pretrained(name), [chat.opening() for chat in chats]
    replies = [[] for _ in chats]

    def run(prompts, caps):
        inputs = tokenizer.pad({"input_ids": prompts}, padding_side="left", return_tensors="pt")
        start = inputs["input_ids"].shape[1]
        with torch.inference_mode():
            rows = model.generate(**inputs, max_new_tokens=max(caps), do_sample=False)
        for row, cap in zip(rows[:, start:].tolist(), caps, strict=True):
            ids = row[: min(cap, [*row, tokenizer.eos_token_id].index(tokenizer.eos_token_id) + 1)]
            yield tokenizer.decode(ids, skip_special_tokens=True), len(ids)

    list(run([prompt_ids(tokenizer, WARM_UP)], [4]))
    started = time.perf_counter()
    for turn in range(TURNS):
        for chat, history in zip(chats, histories, strict=True):
            history.append({"role": "user", "content": chat.requests[turn]})
        order = sorted(range(len(chats)), key=lambda row: chats[row].reply_tokens[turn])
        for at in range(0, len(order), int(batch)):
            rows = order[at : at + int(batch)]
            prompts = [prompt_ids(tokenizer, histories[row]) for row in rows]
            caps = [chats[row].reply_tokens[turn] for row in rows]
            for row, answer in zip(rows, run(prompts, caps), strict=True):
                replies[row].append(answer)
                histories[row].append({"role": "assistant", "content": answer[0]})
    return time.perf_counter() - started, replies


async def continuous(name, tokenizer, chats, page="16"):
    """transformers' own continuous batching, with its prefix sharing on."""
    from transformers import ContinuousBatchingConfig, GenerationConfig

    settings = ContinuousBatchingConfig(
        page_size=int(page), num_blocks=40_000 // int(page), max_batch_tokens=256
    )
    greedy = GenerationConfig(do_sample=False, eos_token_id=tokenizer.eos_token_id)
    batching = pretrained(name).continuous_batching_context_manager
    with batching(greedy, continuous_batching_config=settings) as manager:

        async def reply(history, cap):
            done, request_id = asyncio.get_running_loop().create_future(), os.urandom(8).hex()
            manager.register_result_handler(request_id, done.set_result)
            manager.add_request(prompt_ids(tokenizer, history), request_id, max_new_tokens=cap)
            if (result := await done).error:
                raise RuntimeError(result.error)
            ids = result.generated_tokens
            return tokenizer.decode(ids, skip_special_tokens=True), len(ids)

        return await play(reply, chats)


def gguf_file(name, kind):
    from huggingface_hub import snapshot_download

    if not (LLAMA / "bin/llama-server").exists():
        create = ["micromamba", "create", "-qy", "-p", LLAMA, "-c", "conda-forge", LLAMA_BUILD]
        subprocess.run(create, check=True, stdout=sys.stderr)
    path = BUILD / f"{name.replace('/', '-')}-{kind}.gguf"
    if not path.exists():
        partial = path.with_suffix(".partial")
        if kind == "F32":
            files = ["config.json", "tokenizer.json", "model.safetensors"]
            python = peer_python("gguf", "gguf==0.19.0", "safetensors==0.8.0")
            exporter = Path(__file__).with_name("_gguf.py")
            command = [python, exporter, snapshot_download(name, allow_patterns=files), partial]
        else:
            command = [LLAMA / "bin/llama-quantize", gguf_file(name, "F32"), partial, kind]
        subprocess.run(command, check=True, capture_output=True)
        partial.rename(path)
    return path


async def llama(name, tokenizer, chats, kind="F32", *flags):
    """A slot for each conversation. With float32 weights, keys and values are float32 too."""
    import aiohttp

    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
    threads, states = os.environ.get("OMP_NUM_THREADS", -1), "f32" if kind == "F32" else "f16"
    command = [LLAMA / "bin/llama-server", "-m", gguf_file(name, kind), "--port", port]
    command += ["-np", len(chats), "-c", 1280 * len(chats), "-t", threads, "-tb", threads]
    command += ["-ctk", states, "-ctv", states, "--cache-ram", 0, "--no-webui"]
    command += [word for flag in flags for word in flag.split("=")]
    slots = {}

    async def reply(history, cap):
        body = {"prompt": prompt_ids(tokenizer, history), "n_predict": cap, "cache_prompt": True}
        if history is not WARM_UP:
            body["id_slot"] = slots.setdefault(id(history), len(slots))
        greedy = {"temperature": 0, "samplers": ["top_k"], "top_k": 1, "return_tokens": True}
        async with session.post("/completion", json=body | greedy) as response:
            ids = (await response.json())["tokens"]
        return tokenizer.decode(ids, skip_special_tokens=True), len(ids)

    async def is_up():
        with contextlib.suppress(aiohttp.ClientError):
            async with session.get("/health") as response:
                return response.ok

    log = (BUILD / "llama-server.log").open("wb")
    with log, subprocess.Popen(list(map(str, command)), stderr=log) as server:
        try:
            fresh = aiohttp.TCPConnector(force_close=True)  # The server drops idle connections.
            async with aiohttp.ClientSession(
                f"http://127.0.0.1:{port}", connector=fresh
            ) as session:
                while not await is_up():
                    if server.poll() is not None:
                        sys.exit(f"llama-server did not start: {command}")
                    await asyncio.sleep(0.1)
                return await play(reply, chats)
        finally:
            server.terminate()


def main(engine, name, workload):
    kind, *settings = engine.split(":")
    if kind == "manyturn":  # As the engine would, were torch not imported for the tokenizer.
        from manyturn.models.local.threads import spin_briefly

        spin_briefly()
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    run = {each.__name__: each for each in (manyturn, generate, continuous, llama)}[kind]
    chats = conversations(workload, tokenizer)
    seconds, replies = asyncio.run(run(name, tokenizer, chats, *settings))
    print(json.dumps({"seconds": seconds, "replies": replies}))


if __name__ == "__main__":
    main(*sys.argv[1:])
