"""The floor for `serve`: it parses each request and each whole reply, and forwards them.

A stream's bytes are passed on unread.
"""

import argparse
import asyncio

import aiohttp
import uvloop
from aiohttp import web


async def main(upstream, port):
    async def forward(request):
        body = await request.json()
        async with session.post(f"{upstream}/chat/completions", json=body) as answer:
            if not body.get("stream"):
                return web.json_response(await answer.json())
            response = web.StreamResponse(headers={"content-type": "text/event-stream"})
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
            return response

    app = web.Application()
    app.router.add_post("/v1/chat/completions", forward)
    await (runner := web.AppRunner(app, access_log=None)).setup()
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        await asyncio.Event().wait()


parser = argparse.ArgumentParser()
parser.add_argument("upstream")
parser.add_argument("--port", type=int)
uvloop.run(main(**vars(parser.parse_args())))
