"""A viewer in a thread, and runs that hold one of everything that it shows."""

import asyncio
import contextlib
import io
import json
import struct
import threading
import wave
import zlib
from base64 import b64encode
from concurrent.futures import Future

import manyturn as mt
from manyturn.core.calls import Tokens
from manyturn.core.media import audio_part, image_part
from manyturn.core.messages import ToolCall
from manyturn.runs.store import Origin, open_store
from manyturn.viewer.server import listening
from manyturn.viewer.sources import open_sources

MARKUP = '</script><img id="planted" src="x" onerror="document.title = 1"><b>bold</b><!--'
REMOTE = "https://example.invalid/cat.png"
SVG = b'<svg xmlns="http://www.w3.org/2000/svg" onload="document.title = 1"/>'


@contextlib.contextmanager
def viewing(*paths):
    """Yields the address."""
    started = Future()

    async def serve():
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        async with listening(sources, 0) as url:
            started.set_result((url, lambda: loop.call_soon_threadsafe(stop.set)))
            await stop.wait()

    sources = open_sources(paths)
    thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
    thread.start()
    url, stop = started.result(60)
    try:
        yield url
    finally:
        stop()
        thread.join()


def png(width, height):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(bytes((width + 1) * height))
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(pixels) + chunk(b"IEND")


def silence(seconds):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(int(16000 * seconds)))
    return file.getvalue()


def episode(task, *said, score=None, arm="logged", repeat=0, advantages=()):
    """Plain texts take turns as user and assistant."""
    messages = tuple(
        mt.Message(("user", "assistant")[at % 2], each) if isinstance(each, str) else each
        for at, each in enumerate(said)
    )
    replies = [at for at, each in enumerate(messages) if each.role == "assistant"]
    tokens = [Tokens(ids=(1,), advantages=(each,)) for each in advantages] or [None] * len(replies)
    turns = tuple(
        mt.Turn(at, calls=(mt.Call(messages[:at], messages[at], tokens=own),))
        for at, own in zip(replies, tokens, strict=True)
    )
    where = {"task": mt.Task(task), "arm": mt.Arm(arm, arm, "sharded"), "repeat": repeat}
    graded = None if score is None else mt.Score(score)
    return mt.Episode(messages, turns, mt.Ending(), graded, **where)


def write_run(path, episodes):
    """Adds to the run, if it exists."""
    with open_store(path) as store:
        store.replace_from("", [(Origin("test", each.task.id), each) for each in episodes])
    return path


def awkward_episodes():
    svg = f"data:image/png;base64,{b64encode(SVG).decode()}"
    addresses = ({"type": "image_url", "image_url": {"url": url}} for url in (REMOTE, svg))
    parts = image_part(png(12, 7)), audio_part(silence(0.5)) | {"transcript": "Hush."}, *addresses
    call = ToolCall("c1", "look_up", json.dumps({"order": 2**70, "note": "x" * 80}))
    return [
        episode(f"=1+1{MARKUP}", MARKUP, MARKUP, arm=MARKUP),
        episode("media", mt.Message("user", parts), "A black box."),
        episode(
            "tools",
            "Where is my order?",
            mt.Message("assistant", None, (call,), reasoning="Ask the shop."),
            mt.Message("tool", "In Łódź", tool_call_id="c1"),
            "It is on its way. " * 300 + "Goodbye.",
        ),
    ]


def write_training(folder):
    """Two steps of four, each with a better and a worse rollout."""
    folder.mkdir()
    record = {"recipe": {"model": "hf:tiny", "steps": 4, "lora": {"rank": 2}}, "saved_steps": 0}
    (folder / "training.json").write_text(json.dumps(record), "utf-8")
    figures = {"reward": 0.5, "entropy": 2.0, "kl": 0.01, "reply_tokens": 9, "held_out/full": 0.25}
    lines = (json.dumps({"version": 1, "step": step, **figures}) + "\n" for step in (1, 2))
    (folder / "metrics.jsonl").write_text("".join(lines), "utf-8")
    rollouts = (
        episode("t", *"abcd", score=n, arm=f"step {step}", repeat=n, advantages=(n - 0.5, n - 0.75))
        for step in (1, 2)
        for n in (0, 1)
    )
    write_run(folder / "rollouts.db", rollouts)
    write_run(folder / "teacher.db", [episode("taught", "a", "b", score=1)])
    return folder
