"""Strategies with calls of their own, strategies that read drafts, and strategies that fail."""

import json
import re
import threading

import openai
import pytest

import manyturn as mt
from manyturn.context import CONTEXTS
from support.fakes import add_up, sum_tasks
from support.servers import chat_server, chunk, completion, failure

HI = [{"role": "user", "content": "hi"}]
TOOLS = [{"type": "function", "function": {"name": "f"}}]
CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}


def costing(message, tokens, **fields):
    return completion(message, usage={"prompt_tokens": tokens, "completion_tokens": 0}, **fields)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_helper_gets_none_of_the_clients_fields_and_its_tokens_are_told(proxy, stream):
    def answer(body):
        return costing("note", 11) if body["messages"][0]["content"] == "help" else "done"

    running = await proxy(answer, "asks_helper")
    fields = {"tools": TOOLS, "response_format": {"type": "json_object"}, "stream": stream}
    got = await running.post(**fields)
    assert running.upstream.requests == [
        {"model": "m", "messages": [{"role": "user", "content": "help"}]},
        {"model": "m", "messages": [{"role": "user", "content": "note"}], **fields},
    ]
    assert got.headers["x-manyturn-extra-tokens"] == "11" and b"manyturn" not in got.body
    assert (await running.metrics())["tokens_total", "strategy", "prompt"] == 11


async def test_the_tokens_of_another_model_are_told_too(proxy):
    with chat_server(lambda _: costing("note", 11)) as other:
        running = await proxy(lambda _: "done", f"asks_another,model=[openai:o@{other.url}]")
        assert (await running.post()).headers["x-manyturn-extra-tokens"] == "11"
        body = (await running.post(stream=True)).body
    assert b": x-manyturn-extra-tokens: 11\n\n" in body and body.endswith(b"data: [DONE]\n\n")


async def test_a_model_that_the_spec_names_is_counted_before_the_stream_begins(proxy):
    with chat_server(lambda _: costing("One request.", 11)) as other:
        running = await proxy(lambda _: "done", context=f"rewrite:model=[openai:o@{other.url}]")
        got = await running.post("a", "b", "c", stream=True)
    assert got.headers["x-manyturn-extra-tokens"] == str(11 * len(other.requests)) != "0"
    assert b"manyturn" not in got.body


def needs_no_option(name):
    options = CONTEXTS.options(CONTEXTS.factory(name)).values()
    return all(option.default is not option.empty for option in options)


# text-tools sends no tools to the server, and guard needs something to check with.
@pytest.mark.parametrize(
    "name", sorted(set(filter(needs_no_option, CONTEXTS.builtin)) - {"text-tools", "guard"})
)
async def test_each_built_in_strategy_serves_a_tool_call_whole_and_streamed(proxy, name):
    def answer(body):
        top = [{"token": "a", "logprob": -0.1}]
        whole = completion(
            {"content": "Fine.", "tool_calls": [CALL]} if "tools" in body else "Yes."
        )
        whole["choices"][0]["logprobs"] = {"content": [top[0] | {"top_logprobs": top}]}
        delta = {"role": "assistant", "content": "Fine.", "tool_calls": [CALL | {"index": 0}]}
        return [chunk(delta, "tool_calls"), "[DONE]"] if body.get("stream") else whole

    running = await proxy(answer, context=name)
    messages = [{"role": ("user", "assistant")[i % 2], "content": f"Part {i}."} for i in range(31)]
    asked = {"model": "m", "messages": messages, "tools": TOOLS}
    async with running.openai.chat.completions.stream(**asked) as stream:
        streamed = await stream.get_final_completion()
    for each in (streamed, await running.openai.chat.completions.create(**asked)):
        message = each.choices[0].message
        assert (message.content, message.tool_calls[0].function.name) == ("Fine.", "f")
    assert (await running.metrics())["strategy_failures_total",] == 0


async def test_a_draft_that_is_kept_comes_back_as_the_server_wrote_it(proxy):
    first = costing({"content": None, "tool_calls": [CALL]}, 5, vendor={"a": 1})
    running = await proxy(
        lambda b: first if "logprobs" in b else costing("no", 3), "keeps_first_draft"
    )
    got = await running.post(tools=TOOLS, max_completion_tokens=50, odd=1)
    assert json.loads(got.body) == first and got.headers["x-manyturn-extra-tokens"] == "3"
    drafts = running.upstream.requests
    assert [(d["odd"], d["tools"], d["max_completion_tokens"]) for d in drafts] == [
        (1, TOOLS, 50),
        (1, TOOLS, 7),
    ]
    assert drafts[0]["top_logprobs"] == 2 and "max_tokens" not in drafts[1]

    settings = {"model": "m", "messages": HI, "stream_options": {"include_usage": True}}
    async with running.openai.chat.completions.stream(**settings) as stream:
        final = await stream.get_final_completion()
    (choice,) = final.choices
    assert (choice.finish_reason, choice.message.tool_calls[0].id) == ("tool_calls", "c")
    assert final.usage.prompt_tokens == 5
    assert not any({"stream", "stream_options"} & draft.keys() for draft in drafts)


@pytest.mark.parametrize("stream", [False, True])
async def test_an_edited_reply_is_what_the_client_gets(proxy, stream):
    got = await (await proxy(lambda _: costing("quiet", 5), "shouts")).post(stream=stream)
    assert b"QUIET" in got.body and b"quiet" not in got.body
    assert got.headers["x-manyturn-context"] == "replaced"


async def test_another_models_deltas_reach_the_client(proxy):
    with chat_server(lambda _: "from the other") as other:
        running = await proxy(lambda _: "unused", f"routes,model=[openai:o@{other.url}]")
        chunks = await running.openai.chat.completions.create(
            model="m", messages=HI, stream=True, tools=TOOLS, tool_choice="none"
        )
        texts = [each.choices[0].delta.content async for each in chunks]
    assert texts == ["from", " the", " oth", "er", None] and not running.upstream.requests
    assert (other.requests[0]["tools"], other.requests[0]["tool_choice"]) == (TOOLS, "none")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("strategy", "error"),
    [
        ("raises", "KeyError"),
        ("returns_nothing", "TypeError"),
        ("sends_nonsense", "TypeError"),
        ("asks_helper", "UpstreamFatalError"),
        ("keeps_first_draft", "UpstreamModelError"),
    ],
)
async def test_a_failing_strategy_forwards_the_original_and_says_so(
    proxy, caplog, strategy, error, stream
):
    def answer(body):
        if body["messages"][0]["content"] == "help":
            return failure(401, "no")
        return failure(400, "logprobs are not supported") if "logprobs" in body else "fine"

    running = await proxy(answer, strategy)
    got = await running.post(stream=stream)
    assert got.status == 200 and b"fine" in got.body
    assert running.upstream.requests[-1] == {"model": "m", "messages": HI, "stream": stream}
    assert (got.headers["x-manyturn-context"], got.headers["x-manyturn-error"]) == ("failed", error)
    assert "The strategy failed" in caplog.text
    assert (await running.metrics())["strategy_failures_total",] == 1


@pytest.mark.parametrize("stream", [False, True])
async def test_a_failure_after_the_reply_does_not_pay_for_it_twice(proxy, stream):
    running = await proxy(lambda _: "fine", "raises_afterwards")
    got = await running.post(stream=stream)
    assert got.body.count(b"fine") == len(running.upstream.requests) == 1
    assert b"error" not in got.body and got.body.endswith(b"[DONE]\n\n") == stream


async def test_a_failure_after_bytes_have_gone_out_is_an_error_and_no_second_reply(proxy):
    running = await proxy(lambda _: "fine", "raises_midway")
    with pytest.raises(openai.APIError):
        async with running.openai.chat.completions.stream(model="m", messages=HI) as stream:
            await stream.until_done()
    assert not running.upstream.requests


async def test_eval_through_the_proxy_scores_as_eval_with_the_strategy(proxy, tmp_path):
    def reads_the_last_message(body):
        text = body["messages"][-1]["content"]
        return add_up([text]) if not re.search(r"[37] cats", text) else "No idea."

    running = await proxy(reads_the_last_message, context="merge")
    settings = {"tasks": sum_tasks(8), "protocols": ["sharded"]}
    direct = await mt.aevaluate(
        model=f"openai:m@{running.upstream.url}",
        contexts=["none", "merge"],
        out=tmp_path / "a.db",
        **settings,
    )
    sent = len(running.upstream.requests)
    served = await mt.aevaluate(
        model=f"openai:m@{running.url}/v1", out=tmp_path / "b.db", **settings
    )
    before, relayed = running.upstream.requests[:sent], running.upstream.requests[sent:]
    assert relayed and all(request in before for request in relayed)
    scores = [arm["score"] for run in (direct, served) for arm in run.report().to_dict()["arms"]]
    assert scores == [0, 0.75, 0.75]
    merged = [each.messages for each in direct.episodes() if each.arm.context == "merge"]
    assert merged == [each.messages for each in served.episodes()]


async def test_a_strategy_that_reads_logprobs_works_with_a_server_that_knows_no_token_ids(proxy):
    answer, token = completion("ok"), {"token": "ok", "logprob": -0.1}
    answer["choices"][0]["logprobs"] = {"content": [token | {"top_logprobs": [token]}]}
    running = await proxy(
        lambda b: (
            failure(400, "Unrecognized: return_token_ids") if "return_token_ids" in b else answer
        ),
        context="ergo",
    )
    assert (await running.post("a", "b", "c")).headers["x-manyturn-context"] == "unchanged"
    assert running.upstream.requests[0]["logprobs"]


async def test_a_helpers_tokens_count_when_the_client_leaves(proxy):
    stalled = [chunk({"content": "a"}), threading.Event()]
    running = await proxy(lambda b: stalled if b.get("stream") else costing("a", 7), "asks_helper")
    stream = await running.openai.chat.completions.create(model="m", messages=HI, stream=True)
    await stream.close()
    await running.until(lambda: not running.server.proxy.metrics.in_flight)
    assert (await running.metrics())["tokens_total", "strategy", "prompt"] == 7


async def test_a_kept_draft_is_streamed_with_its_logprobs_if_the_client_asked(proxy):
    answer = completion("ok")
    answer["choices"][0]["logprobs"] = {"content": [{"token": "ok", "logprob": -0.1}]}
    running = await proxy(lambda _: answer, "keeps_first_draft")
    for asked in (True, False):
        assert (b"-0.1" in (await running.post(stream=True, logprobs=asked)).body) == asked
