"""The proxy under many streams at once, then many requests beside readers that dawdle."""

import asyncio
import itertools
import json
import re
import socket

import aiohttp
import psutil
from aiohttp import web

from manyturn.models.http.pool import allow_many_sockets
from manyturn.runs.reader import read_episodes
from support.fakes import start_cli
from support.servers import chunk, completion, event, serving

CLIENTS, TURNS, OFFERED_MB = 32, 4, 64
_END = event(chunk({}, "stop")) + event("[DONE]")
_FLOOD = event(chunk({"content": "x" * 50_000}))
_DAWDLE_S, _DEADLINE_S = 20, 1800


class _Echo:
    """Says the last message back. It holds a `wait` halfway, and answers `flood` at length."""

    def __init__(self, streams):
        self.everyone, self.most_sent = asyncio.Barrier(streams), 0

    async def handle(self, request):
        body = json.loads(await request.read())
        said = body["messages"][-1]["content"]
        if not body["stream"]:
            return web.json_response(completion(said))
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(event(chunk({"content": said[:4]})))
        if said.startswith("wait"):
            await self.everyone.wait()
        if said == "flood":
            for sent in range(0, OFFERED_MB * 10**6, len(_FLOOD)):
                await response.write(_FLOOD)
                self.most_sent = max(self.most_sent, sent)
        await response.write_eof(event(chunk({"content": said[4:]})) + _END)
        return response


def load_proxy(folder, *, streams, requests, slow_readers, record):
    allow_many_sockets()
    echo, run = _Echo(streams), folder / "live.db"
    with serving(echo.handle, "/v1/chat/completions") as upstream:
        flags = "--model", f"openai:m@{upstream}", "--port", 0, *(["--record", run] * record)
        with start_cli("serve", *flags) as process:
            try:
                url = process.stdout.readline().split()[-1]
                load = _Load(url, psutil.Process(process.pid))
                figures = asyncio.run(load.run(streams, requests, slow_readers))
                process.terminate()
                notices = process.communicate(timeout=300)[1]
            finally:
                process.kill()
    problems = [f"The proxy said: {notices}"] if process.returncode or notices else []
    if load.wrong:
        problems.append(f"{load.wrong} replies were not the client's own.")
    if echo.most_sent > OFFERED_MB * 10**6 * 0.75:
        problems.append("A slow reader did not hold the server back.")
    if record:
        turns = [len(episode.turns) for episode in read_episodes(run)]
        figures["recorded_turns"] = sum(turns)
        if sorted(turns) != [1] * streams + [TURNS] * (requests // TURNS):
            problems.append(f"The recording has {sum(turns)} turns in {len(turns)} conversations.")
    return figures | {"most_sent_to_a_slow_reader_mb": echo.most_sent / 1e6, "problems": problems}


def _narrow_socket(address):
    """Or the system would take up to 32 MB on a slow reader's behalf, and so be a quick one."""
    opened = socket.socket(*address[:3])
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
    return opened


class _Load:
    def __init__(self, url, process):
        self._url, self._process = url, process
        self.wrong = 0

    async def run(self, streams, requests, slow_readers):
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            raise_for_status=True,
        )
        narrow = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(socket_factory=_narrow_socket), raise_for_status=True
        )
        async with asyncio.timeout(_DEADLINE_S), session as self._session, narrow:
            idle = self._memory_mb()
            waits = ([{"role": "user", "content": f"wait {n}"}] for n in range(streams))
            await asyncio.gather(*(self._ask(messages, stream=True) for messages in waits))
            figures = {"streams": streams, "idle_mb": idle, "after_streams_mb": self._memory_mb()}
            async with asyncio.TaskGroup() as group:
                dawdlers = [group.create_task(self._dawdle(narrow)) for _ in range(slow_readers)]
                tenths, saved = [], []
                async for _ in self._converse(requests // TURNS):
                    tenths.append(self._memory_mb())
                    saved.append(await self._metric('result="saved"}'))
                for each in dawdlers:
                    each.cancel()
            while await self._metric("requests_in_flight"):  # It must notice that they hung up.
                await asyncio.sleep(0.02)
        if any(saved):
            behind = [streams + requests * n // 10 - count for n, count in enumerate(saved, 1)]
            figures["turns_waiting_at_each_tenth"] = behind
        cpu_s = sum(self._process.cpu_times()[:2])
        return figures | {"requests": requests, "mb_at_each_tenth": tenths, "cpu_s": cpu_s}

    async def _converse(self, conversations):
        async def client(numbers):
            for number in numbers:
                messages = []
                for turn in range(TURNS):
                    said = {"role": "user", "content": f"Turn {turn} of conversation {number}."}
                    await self._ask([*messages, said], stream=bool(number % 2))
                    messages += [said, said | {"role": "assistant"}]

        for start, end in itertools.pairwise(conversations * n // 10 for n in range(11)):
            numbers = iter(range(start, end))
            await asyncio.gather(*(client(numbers) for _ in range(CLIENTS)))
            yield

    async def _metric(self, ending):
        async with self._session.get(self._url.replace("/v1", "/metrics")) as response:
            return int(re.search(rf"{ending} (\d+)", await response.text())[1])

    async def _ask(self, messages, *, stream):
        async with self._post(self._session, messages, stream) as response:
            text = await response.text()
        said = "".join(re.findall(r'"content": "(.*?)"', text))
        self.wrong += said != messages[-1]["content"] or stream != text.endswith("[DONE]\n\n")

    async def _dawdle(self, session):
        """Read a little now and then, hang up, and begin again."""
        for _ in range(_DEADLINE_S // _DAWDLE_S):
            async with self._post(
                session, [{"role": "user", "content": "flood"}], True
            ) as response:
                for _ in range(_DAWDLE_S * 10):
                    await response.content.read(256)
                    await asyncio.sleep(0.1)

    def _post(self, session, messages, stream):
        body = {"model": "m", "messages": messages, "stream": stream}
        return session.post(f"{self._url}/chat/completions", json=body)

    def _memory_mb(self):
        return round(self._process.memory_info().rss / 1e6, 1)
