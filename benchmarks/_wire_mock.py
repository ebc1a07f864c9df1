"""A chat server that costs next to nothing. Each reply has 32 words and is unlike any other."""

import argparse
import asyncio

import msgspec
import uvloop
from aiohttp import web

WORDS = (
    "Thank you, I have made a note of everything so far and will keep the figures together "
    "until the rest arrives. Going by what is known now, the running total is"
)
TOKEN_GAP_S = 0.001  # Without a gap, a whole stream would arrive as one read.

encode = msgspec.json.encode
answered = 0


async def handle(request):
    global answered
    if request.method == "GET":
        return web.json_response(answered)
    data = await request.read()
    asked = msgspec.json.decode(data)
    answered += 1
    text = f"{WORDS} {answered}."
    head = {"id": f"chatcmpl-{answered}", "created": 1, "model": asked["model"]}
    prompt = len(data) // 4
    usage = {"prompt_tokens": prompt, "completion_tokens": 32, "total_tokens": prompt + 32}
    if settings.delay_s:
        await asyncio.sleep(settings.delay_s)
    if asked.get("stream"):
        return await stream(request, head | {"object": "chat.completion.chunk"}, text, usage)
    message = {"role": "assistant", "content": text}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    body = head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    return web.Response(body=encode(body), content_type="application/json")


async def stream(request, head, text, usage):
    def event(delta, finish=None, **more):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return b"data: %b\n\n" % encode(head | {"choices": [choice]} | more)

    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    await response.write(event({"role": "assistant", "content": ""}))
    for word in text.split():
        await asyncio.sleep(TOKEN_GAP_S)
        await response.write(event({"content": f"{word} "}))
    await response.write_eof(event({}, "stop", usage=usage) + b"data: [DONE]\n\n")
    return response


async def main():
    server = web.Server(handle, access_log=None)
    await asyncio.get_running_loop().create_server(server, "127.0.0.1", settings.port, backlog=4096)
    await asyncio.Event().wait()


parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int)
parser.add_argument("--delay-s", type=float)
settings = parser.parse_args()
uvloop.run(main())
