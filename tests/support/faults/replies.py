"""An evaluation against a server that spoils a share of its replies."""

import asyncio
import json
import random
from collections import Counter

from aiohttp import web

import manyturn as mt
from support.fakes import add_up, sum_tasks
from support.servers import completion, failure, serving

_PAGE = "<html><body><h1>The answer is 0.</h1></body></html>"
_MAX_COMMANDS = 10


def _page(status):
    return web.Response(status=status, text=_PAGE, content_type="text/html")


def _json(data):
    return web.Response(body=data, content_type="application/json")


async def _break(request, sent, *, stall):
    """Send this much of a longer body, or not even a status, then hang up or fall silent."""
    response = web.StreamResponse(headers={"content-length": str(2 * len(sent))})
    if sent:
        await response.prepare(request)
        await response.write(sent)
    await asyncio.sleep(600 if stall else 0)
    request.transport.abort()
    return response


# Each is given the request and the sound body.
FAULTS = {
    "429": lambda request, body: failure(429, "Slow down."),
    "429 with a wait": lambda request, body: failure(429, "Slow down.", {"retry-after": "0.1"}),
    **{
        str(status): lambda request, body, status=status: failure(status, "The answer is 0.")
        for status in (500, 503, 529)
    },
    "HTML in a 502": lambda request, body: _page(502),
    "HTML in a 200": lambda request, body: _page(200),
    "cut JSON": lambda request, body: _json(body[: len(body) * 2 // 3]),
    "empty body": lambda request, body: _json(b""),
    "empty choices": lambda request, body: _json(b'{"choices": []}'),
    "hollow choice": lambda request, body: web.json_response(completion({"content": None}, None)),
    "error in a 200": lambda request, body: failure(200, "The answer is 0."),
    "error as the finish": lambda request, body: web.json_response(completion("It is 0", "error")),
    "dropped at once": lambda request, body: _break(request, b"", stall=False),
    "dropped midway": lambda request, body: _break(request, body[:40], stall=False),
    "stalled at once": lambda request, body: _break(request, b"", stall=True),
    "stalled midway": lambda request, body: _break(request, body[:40], stall=True),
}


def _answer(said):
    """Wrong in one conversation of three, so that a score can be too high as well as too low."""
    total = add_up(said)
    return add_up([total, "1"]) if len(said) == 3 and int(total[14:-1]) % 3 == 0 else total


class _Faulty:
    """The seed, the request and the number of its attempt decide a fault, whatever the timing."""

    def __init__(self, seed, share):
        self._seed, self._share = seed, share
        self.attempts, self.faults = Counter(), Counter()

    async def handle(self, request):
        asked = json.loads(await request.read())
        said = [each["content"] for each in asked["messages"] if each["role"] == "user"]
        self.attempts[asked["seed"]] += 1
        draw = random.Random(f"{self._seed} {asked['seed']} {self.attempts[asked['seed']]}")
        body = json.dumps(completion(_answer(said))).encode()
        if draw.random() >= self._share:
            return _json(body)
        self.faults[kind := draw.choice(list(FAULTS))] += 1
        response = FAULTS[kind](request, body)
        return await response if asyncio.iscoroutine(response) else response


def faulty_replies(folder, *, conversations, seed, timeout_s, share=0.1):
    """Evaluate, and resume while any episode is in error, as a user would."""
    server, tasks, unscored = _Faulty(seed, share), sum_tasks(conversations), []
    with serving(server.handle, "/v1/chat/completions") as url:
        model = f"openai:m@{url},timeout_s={timeout_s}"
        settings = {"protocols": ["sharded"], "concurrency": 256, "progress": False}
        while len(unscored) < _MAX_COMMANDS and unscored[-1:] != [0]:
            run = mt.evaluate(tasks, model, out=folder / "faulty.db", **settings)
            (arm,) = run.report().to_dict()["arms"]
            unscored.append(conversations - arm["episodes"])
    found = [(each.task.id, _outcome(each)) for each in run.episodes()]
    due = {task["id"]: _expected(task) for task in tasks}
    problems = [f"{name} is {outcome}." for name, outcome in found if outcome != due[name]]
    if sorted(name for name, _ in found) != sorted(due):
        problems.append(f"The run has {len(found)} episodes for {len(due)} tasks.")
    if arm["score"] != (score := sum(value for value, _ in due.values()) / conversations):
        problems.append(f"The report's score is {arm['score']}, not {score}.")
    return {
        "conversations": conversations,
        "requests": server.attempts.total(),
        "faults": dict(server.faults),
        "unscored_after_each_command": unscored,
        "problems": problems,
    }


def _outcome(episode):
    replies = [each.text for each in episode.messages if each.role == "assistant"]
    return episode.score and episode.score.value, replies


def _expected(task):
    replies = [_answer(task["shards"][:turn]) for turn in (1, 2, 3)]
    return float(int(task["answer"]) % 3 != 0), replies
