"""The floor for `eval`: it plays the conversations, and neither scores nor saves them."""

import asyncio
import json
import sys
from pathlib import Path

import aiohttp
import uvloop


async def converse(session, url, tasks):
    for task in tasks:
        messages = []
        for shard in task["shards"]:
            messages.append({"role": "user", "content": shard})
            async with session.post(url, json={"model": "m", "messages": messages}) as response:
                messages.append((await response.json())["choices"][0]["message"])


async def main(path, url, concurrency):
    tasks = map(json.loads, Path(path).read_text("utf-8").splitlines())
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        url = f"{url}/chat/completions"
        await asyncio.gather(*(converse(session, url, tasks) for _ in range(int(concurrency))))


uvloop.run(main(*sys.argv[1:]))
