"""The order of a run's requests, as a server with a prefix cache sees it."""

import json
from collections import OrderedDict

import pytest

import manyturn as mt
from support.fakes import sum_tasks
from support.servers import chat_server, completion


def tasks(count):
    return [task | {"system": f"This is {task['id']}."} for task in sum_tasks(count)]


def caching_server(room):
    """Remembers its latest `room` conversations. A message counts as one token."""
    held = OrderedDict()

    def handler(body):
        messages = body["messages"]
        cached = held.pop(json.dumps(messages[:-1]), 0)
        held[json.dumps([*messages, {"role": "assistant", "content": "ok"}])] = len(messages) + 1
        while len(held) > room:
            held.popitem(last=False)
        usage = {"prompt_tokens": len(messages), "completion_tokens": 1}
        return completion("ok", usage=usage | {"prompt_tokens_details": {"cached_tokens": cached}})

    return chat_server(handler)


@pytest.mark.parametrize("concurrency", [1, 4])
def test_no_more_conversations_are_open_than_the_concurrency(tmp_path, concurrency):
    with chat_server(lambda body: "ok") as server:
        settings = {"protocols": ["sharded"], "concurrency": concurrency, "out": tmp_path / "r.db"}
        mt.evaluate(tasks(20), f"openai:m@{server.url}", **settings)
    unfinished = 0
    for body in server.requests:
        unfinished += {2: 1, 4: 0, 6: -1}[len(body["messages"])]
        assert unfinished <= concurrency
    assert (len(server.requests), unfinished) == (60, 0)


def test_each_turn_finds_all_the_earlier_ones_cached_and_the_report_says_so(tmp_path):
    with caching_server(room=1) as server:
        run = mt.evaluate(tasks(5), f"openai:m@{server.url}", concurrency=1, out=tmp_path / "r.db")
    full, sharded = run.report().to_dict()["arms"]
    assert (full["cached_tokens"], full["prompt_tokens"]) == (0, 5 * 2)
    assert (sharded["cached_tokens"], sharded["prompt_tokens"]) == (5 * (3 + 5), 5 * (2 + 4 + 6))
    assert "cached" in repr(run.report()) and "67%" in repr(run.report())


def test_a_server_that_counts_nothing_gives_no_figure(tmp_path):
    with chat_server(lambda body: completion("ok")) as server:
        report = mt.evaluate(tasks(2), f"openai:m@{server.url}", out=tmp_path / "r.db").report()
    assert [arm["cached_tokens"] for arm in report.to_dict()["arms"]] == [None, None]
    assert "cached" not in repr(report)
