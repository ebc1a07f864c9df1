"""A scriptable chat server on the loopback address, for faults and for speed."""

import asyncio
import inspect
import json
import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field

from aiohttp import web


@dataclass
class ChatServer:
    url: str = ""
    requests: list = field(default_factory=list)
    headers: list = field(default_factory=list)
    paths: list = field(default_factory=list)
    bodies: list = field(default_factory=list)
    ports: list = field(default_factory=list)
    abandoned: threading.Event = field(default_factory=threading.Event)
    """Set once a client has hung up in the middle of a stream."""


def completion(message, finish="stop", **fields):
    """The body of an OpenAI-style reply; `message` is text or the message's fields."""
    message = {"content": message} if isinstance(message, str) else message
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
    head = {"id": "c1", "object": "chat.completion", "created": 1, "model": "mock"}
    return head | {"choices": [choice], **fields}


def failure(status, message, headers=None, **fields):
    """An OpenAI-style error response."""
    body = {"error": {"message": message, **fields}}
    return web.json_response(body, status=status, headers=headers)


def event(data):
    """One server-sent event, with its non-ASCII text left raw."""
    name = f"event: {data['type']}\n" if isinstance(data, dict) and "type" in data else ""
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    return f"{name}data: {text}\n\n".encode()


def chunk(delta, finish=None, **fields):
    """One event of an OpenAI-style stream."""
    choice = {"index": 0, "delta": delta, "finish_reason": finish, **fields}
    head = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "mock"}
    return head | {"choices": [choice]}


def closed_port():
    """A loopback port on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]


@contextmanager
def chat_server(handler):
    """Serve `handler(body)`, sync or async, from a background thread.

    It returns the text of a reply, a dict (the whole JSON body), an aiohttp response, or a list
    to stream: of dicts and text (events), bytes (sent as they are), None (drop the connection)
    and `threading.Event`s (wait for it). A generator streams like a list.
    """
    server = ChatServer()

    async def handle(request):
        body = json.loads(await request.read())
        server.requests.append(body)
        server.headers.append(request.headers)
        server.paths.append(request.path_qs)
        server.bodies.append(await request.read())
        server.ports.append(request.transport.get_extra_info("peername")[1])
        result = handler(body)
        if inspect.isawaitable(result):
            result = await result
        if isinstance(result, str):
            result = _text_reply(result, body, request.path)
        if isinstance(result, list) or inspect.isgenerator(result):
            try:
                return await _stream(request, result)
            except (asyncio.CancelledError, ConnectionError):
                server.abandoned.set()
                raise
        return web.json_response(result) if isinstance(result, dict) else result

    with serving(handle, "/v1/chat/completions", "/v1/messages") as server.url:
        yield server


@contextmanager
def serving(handle, *routes):
    """Answer posts to the routes from a background thread. Gives the base URL."""
    loop = asyncio.new_event_loop()

    async def start():
        app = web.Application(client_max_size=2**28)
        app.add_routes(web.post(route, handle) for route in routes)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
        return runner

    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    runner = asyncio.run_coroutine_threadsafe(start(), loop).result()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def _text_reply(text, body, path):
    read, written = len(json.dumps(body["messages"])) // 4, len(text) // 4 + 1
    if path.endswith("/messages"):
        head = {"id": "m1", "type": "message", "role": "assistant", "model": "mock"}
        usage = {"input_tokens": read, "output_tokens": written}
        content = [{"type": "text", "text": text}]
        return head | {"content": content, "stop_reason": "end_turn", "usage": usage}
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    if not body.get("stream"):
        return completion(text, usage=usage)
    pieces = [chunk({"content": text[at : at + 4]}) for at in range(0, len(text), 4)]
    return [*pieces, chunk({}, "stop"), chunk({}) | {"choices": [], "usage": usage}, "[DONE]"]


async def _stream(request, items):
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for item in items:
        if item is None:
            await asyncio.sleep(0.05)  # Lets the client read what came before.
            request.transport.abort()
            break
        if isinstance(item, threading.Event):
            while not item.is_set():
                await asyncio.sleep(0.01)
            continue
        await response.write(item if isinstance(item, bytes) else event(item))
    return response
