"""`manyturn serve` against a bare parse-and-forward proxy and LiteLLM, on a mock server.

python benchmarks/proxy.py [--runs N] [--seconds S] [--no-peers] [--json]

32 clients hold conversations of 6 turns. Each proxy is one process, started and warmed before
anything is timed, and only its own CPU time counts.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import secrets
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import aiohttp
import msgspec
import psutil
import uvloop
from _shared import cpu_name, peer_python
from _wire import HERE, MANYTURN, conversation, interleaved, mock, serving, show

CLIENTS = 32
KEY = f"sk-{secrets.token_hex(32)}"  # LiteLLM needs one, so manyturn checks it too.
LITELLM = "litellm[proxy]==1.108.22"
LITELLM_ENV = {
    "LITELLM_MASTER_KEY": KEY,
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_LOG": "ERROR",
    "LITELLM_TELEMETRY_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
}

numbers = itertools.count()


def litellm(upstream, folder):
    model = {"model": "openai/m", "api_base": upstream, "api_key": "none"}
    config = {
        "model_list": [{"model_name": "m", "litellm_params": model}],
        "litellm_settings": {"telemetry": False, "num_retries": 0, "callbacks": []},
        "general_settings": {"disable_spend_logs": True},
    }
    (path := Path(folder, "litellm.yaml")).write_text(json.dumps(config), "utf-8")
    program = peer_python("litellm", LITELLM).with_name("litellm")
    command = [program, "--config", path, "--host", "127.0.0.1"]
    return serving(command, LITELLM_ENV | {"HOME": folder})


def reply_text(data, stream):
    if not stream:
        return msgspec.json.decode(data)["choices"][0]["message"]["content"]
    *events, done = data.strip().split(b"\n\n")
    assert done == b"data: [DONE]", data
    chunks = (msgspec.json.decode(event.removeprefix(b"data: ")) for event in events)
    return "".join(each["delta"].get("content") or "" for c in chunks for each in c["choices"])


async def load(url, stream, seconds):
    """Returns what the proxy says that it did to each request."""
    outcomes, deadline = [], time.perf_counter() + seconds

    async def client(session):
        while time.perf_counter() < deadline:
            messages = []
            for shard in conversation(next(numbers))["shards"]:
                messages.append({"role": "user", "content": shard})
                body = msgspec.json.encode({"model": "m", "messages": messages, "stream": stream})
                async with session.post(f"{url}/chat/completions", data=body) as response:
                    text = reply_text(await response.read(), stream)
                assert len(text.split()) == 32, text
                messages.append({"role": "assistant", "content": text})
                outcomes.append(response.headers.get("x-manyturn-context"))

    headers = {"content-type": "application/json", "authorization": f"Bearer {KEY}"}
    async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as session:
        await asyncio.gather(*(client(session) for _ in range(CLIENTS)))
    assert "failed" not in outcomes
    return outcomes


def cpu_s(pid):
    process = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:2]) for each in [process, *process.children(recursive=True)])


def run(url, process, stream, seconds):
    before, started = cpu_s(process.pid), time.perf_counter()
    outcomes = uvloop.run(load(url, stream, seconds))
    return {
        "requests_a_second": len(outcomes) / (time.perf_counter() - started),
        "cpu_ms_a_request": 1000 * (cpu_s(process.pid) - before) / len(outcomes),
        "share_rewritten": outcomes.count("rewritten") / len(outcomes),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2.0)
    parser.add_argument("--no-peers", action="store_true", help="leave out LiteLLM")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    results = {"cpu": cpu_name(), "runs": arguments.runs}
    with contextlib.ExitStack() as stack:
        upstream, _ = stack.enter_context(mock())
        servers = {"bare": serving([sys.executable, HERE / "_wire_bare_proxy.py", upstream])}
        for context in ("none", "focus", "merge"):
            options = ["--model", f"openai:m@{upstream}", "--context", context]
            command = [*MANYTURN, "serve", *options]
            servers[f"manyturn {context}"] = serving(command, {"MANYTURN_API_KEY": KEY})
        if not arguments.no_peers:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            servers["litellm"] = litellm(upstream, folder)
        proxies = {name: stack.enter_context(server) for name, server in servers.items()}
        for title, stream in (("whole replies", False), ("streams", True)):
            for proxy in proxies.values():
                run(*proxy, stream, seconds=0.2)
            timed = {
                name: partial(run, *proxy, stream, arguments.seconds)
                for name, proxy in proxies.items()
            }
            results[title] = interleaved(timed, arguments.runs)
    show(results, as_json=arguments.json)


if __name__ == "__main__":
    main()
