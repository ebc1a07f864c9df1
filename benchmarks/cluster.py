"""What a Ray cluster costs: two workers against two plain processes, and the one writer's ceiling.

python benchmarks/cluster.py [--runs N] [--step-ms X] [--json]

The cluster is a head and two nodes of one CPU each, on loopback. Each figure is taken after a
warm-up, so starting is counted apart. CPU time is that of every process, Ray's own included.
"""

import argparse
import asyncio
import multiprocessing
import os
import secrets
import sys
import tempfile
import time
from contextlib import AsyncExitStack, ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil
from _shared import cpu_name
from _wire import interleaved, show
from aiohttp import web

import manyturn as mt
from manyturn.context.resources import Resources
from manyturn.runs.budget import Budget
from manyturn.runs.cluster import on_ray
from manyturn.runs.cluster.node import LOOPBACK, Node
from manyturn.runs.named_models import model_loader
from manyturn.runs.plan import make_plan
from manyturn.runs.progress import Progress
from manyturn.runs.runner import run_plan
from manyturn.runs.settings import sampling
from manyturn.runs.store import open_store
from manyturn.runs.taskset import load_tasks

TURNS = 5
WORK_S = 10
"""The CPU time that the environments of one run take in all."""
REPLY = "word " * 100
PARTS = f"""
import time
import manyturn as mt

async def model(messages):
    return f"{{hash(messages[-1]['content'])}} {REPLY}"

class Busy:
    def __init__(self, task, step_ms: float = 0.0):
        self.task, self.step_s, self.turn = task, step_ms / 1000, 0

    async def start(self):
        return mt.Step(messages=(mt.Message("user", f"{{self.task.id}} {{self.turn}}"),))

    async def step(self, reply):
        until, self.turn = time.thread_time() + self.step_s, self.turn + 1
        while time.thread_time() < until:
            sum(range(2000))
        return await self.start() if self.turn < {TURNS} else mt.Step(reward=1, ending=mt.Ending())

    async def close(self):
        pass
"""


def family_cpu_s(pids):
    total = 0.0
    for root in map(psutil.Process, pids):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:2])
    return total


async def play(model, step_ms, episodes, concurrency, *, address=None, nodes=(), together=None):
    """Warm up, then time the episodes."""
    protocols = [f"py:parts.py:Busy,step_ms={step_ms}"]
    async with AsyncExitStack() as stack:
        stack.enter_context(on_ray(address))
        out = Path(stack.enter_context(tempfile.TemporaryDirectory()), "run.db")
        store, named = stack.enter_context(open_store(out)), model_loader(stack)(model)

        async def run(name, count):
            tasks = [{"id": f"{name}{n}", "prompt": "Go."} for n in range(count)]
            task_set = replace(load_tasks(tasks, protocols=protocols), source=name)
            options = sampling(None, None, 0)
            plan = make_plan(task_set, [named], protocols, [], options, 1, Resources(), stage=name)
            quiet = Progress(visible=False)
            await run_plan(
                plan, store, concurrency=concurrency, budget=Budget(None), progress=quiet
            )

        def clocks():
            others = family_cpu_s(nodes)
            return time.perf_counter(), time.thread_time(), time.process_time(), others

        started = time.perf_counter()
        await run("warm", 2)
        start_s = time.perf_counter() - started
        await asyncio.sleep(2)  # The second worker may have been a moment later.
        before = clocks()
        await asyncio.sleep(2)
        idle_s, _, *burnt = (b - a for a, b in zip(before, clocks(), strict=True))
        if together:
            together.wait()
        before = clocks()
        await run("timed", episodes)
        wall_s, loop_s, own_s, others_s = (b - a for a, b in zip(before, clocks(), strict=True))
        if sum(each.status == "done" for each in mt.open_run(out).episodes()) < episodes:
            sys.exit("Not all episodes were played.")
    took = {"start": start_s, "wall": wall_s, "loop": loop_s, "own": own_s, "others": others_s}
    return took | {"idle": sum(burnt) / idle_s}


def half(step_ms, episodes, together, results):
    results.put(asyncio.run(play("py:parts.py:model", step_ms, episodes, 16, together=together)))


def plain(step_ms, episodes):
    spawning = multiprocessing.get_context("spawn")
    given = step_ms, episodes // 2, spawning.Barrier(2), (results := spawning.Queue())
    processes = [spawning.Process(target=half, args=given) for _ in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    halves = [results.get(timeout=1) for _ in processes]
    wall_s, cpu_s = max(each["wall"] for each in halves), sum(each["own"] for each in halves)
    return busy_figures(episodes, wall_s, cpu_s, max(each["start"] for each in halves), 0.0)


def spread(step_ms, episodes, **cluster):
    took = asyncio.run(play("py:parts.py:model", step_ms, episodes, 32, **cluster))
    cpu_s = took["own"] + took["others"]
    return busy_figures(episodes, took["wall"], cpu_s, took["start"], took["idle"])


def busy_figures(episodes, wall_s, cpu_s, start_s, idle_cores):
    turns = episodes * TURNS
    return {
        "turns_per_s": turns / wall_s,
        "cpu_ms_a_turn": 1000 * cpu_s / turns,
        "of_which_idle_ms": 1000 * idle_cores * wall_s / turns,
        "start_s": start_s,
    }


def writer(url, episodes, concurrency, **cluster):
    """The ceiling counts Ray's threads in the driver too, as if it had only one core."""
    took = asyncio.run(play(f"openai:mock@{url}", 0, episodes, concurrency, **cluster))
    calls = episodes * TURNS
    return {
        "loop_ms_a_call": 1000 * took["loop"] / calls,
        "driver_ms_a_call": 1000 * took["own"] / calls,
        "ceiling_calls_per_s": calls / took["own"],
    }


def serve(ports):
    async def answer(request):
        message = {"role": "assistant", "content": f"{hash(await request.read())} {REPLY}"}
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})

    async def listen():
        app = web.Application()
        app.router.add_post("/v1/chat/completions", answer)
        await (runner := web.AppRunner(app, access_log=None)).setup()
        await web.TCPSite(runner, LOOPBACK, 0, backlog=1024).start()
        ports.put(runner.addresses[0][1])
        await asyncio.Event().wait()

    asyncio.run(listen())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--step-ms", type=float, default=20.0, help="CPU time of an Env's step")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    step_ms = arguments.step_ms
    episodes = 2 * round(500 * WORK_S / step_ms / TURNS)
    os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with ExitStack() as stack:
        os.chdir(stack.enter_context(tempfile.TemporaryDirectory()))
        Path("parts.py").write_text(PARTS, "utf-8")
        spawning = multiprocessing.get_context("spawn")
        server = spawning.Process(target=serve, args=(ports := spawning.Queue(),), daemon=True)
        server.start()
        nodes = [stack.enter_context(closing(Node(cpus=0)))]
        address = nodes[0].address()
        nodes += [stack.enter_context(closing(Node(join=address, cpus=1))) for _ in range(2)]
        for node in nodes[1:]:
            node.address()
        cluster = {"address": address, "nodes": [node.process.pid for node in nodes]}
        contenders = {
            "two processes": partial(plain, step_ms, episodes),
            "two workers": partial(spread, step_ms, episodes, **cluster),
        }
        busy = interleaved(contenders, arguments.runs)
        url = f"http://{LOOPBACK}:{ports.get()}/v1"
        loads = {
            "1 a worker": partial(writer, url, 80, 2, **cluster),
            "8 a worker": partial(writer, url, 300, 16, **cluster),
            "64 a worker": partial(writer, url, 800, 128, **cluster),
        }
        ceilings = interleaved(loads, 1)
    alone, on_cluster = busy.values()
    results = {
        "cpu": cpu_name(),
        "runs": arguments.runs,
        "step_ms": step_ms,
        "throughput_ratio": round(on_cluster["turns_per_s"] / alone["turns_per_s"], 3),
        "cpu_time_ratio": round(alone["cpu_ms_a_turn"] / on_cluster["cpu_ms_a_turn"], 3),
    }
    show(results | {"CPU-bound": busy, "episodes at once": ceilings}, as_json=arguments.json)


if __name__ == "__main__":
    main()
