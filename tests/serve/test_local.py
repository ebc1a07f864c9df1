"""Models that run in the proxy's own process."""

import openai
import pytest

import manyturn as mt
from support.needs import SMALL_MODEL

HI = [{"role": "user", "content": "hi"}]
APP = """
def chat(messages, tools=None):
    if messages[-1]["content"] == "fail":
        raise ValueError("a private detail")
    if tools and messages[-1]["role"] == "user":
        call = {"id": "c", "function": {"name": tools[0]["function"]["name"], "arguments": "{}"}}
        return {"tool_calls": [call]}
    return "You said " + messages[-1]["content"]
"""


@pytest.fixture
def app(tmp_path):
    (tmp_path / "app.py").write_text(APP, "utf-8")
    return f"py:{tmp_path / 'app.py'}:chat"


async def pieces(client, **request):
    chunks = await client.chat.completions.create(model="any", stream=True, **request)
    return [
        text async for each in chunks if each.choices and (text := each.choices[0].delta.content)
    ]


async def test_an_app_answers_whole_or_streamed_and_calls_tools(proxy, app):
    client = (await proxy(app)).openai
    whole = await client.chat.completions.create(model="any", messages=HI)
    assert (
        [whole.choices[0].message.content] == await pieces(client, messages=HI) == ["You said hi"]
    )
    tools = [{"type": "function", "function": {"name": "f"}}]
    async with client.chat.completions.stream(model="any", messages=HI, tools=tools) as stream:
        (choice,) = (await stream.get_final_completion()).choices
    assert (choice.finish_reason, choice.message.tool_calls[0].function.name) == ("tool_calls", "f")


async def test_an_apps_exception_goes_to_the_log_and_not_to_the_client(proxy, app, caplog):
    got = await (await proxy(app)).post("fail")
    assert (got.status, got.headers["x-manyturn-context"]) == (500, "unchanged")
    assert b"private" not in got.body and "a private detail (app.py, line 4)" in caplog.text


async def test_several_choices_are_refused_where_they_cannot_be_made(proxy, app):
    got = await (await proxy(app)).post(n=2)
    assert got.status == 400 and b"one choice" in got.body


async def test_local_weights_stream_by_the_token_and_refuse_what_does_not_fit(proxy, tmp_path):
    from support.tiny_models import save_tiny_model

    save_tiny_model(tmp_path)
    client = (await proxy(f"hf:{tmp_path}")).openai
    request = {"messages": HI, "temperature": 0, "max_completion_tokens": 30}
    whole = await client.chat.completions.create(model="any", logprobs=True, **request)
    (choice,), streamed = whole.choices, await pieces(client, **request)
    assert len(streamed) > 5 and "".join(streamed) == choice.message.content
    assert (choice.finish_reason, len(choice.logprobs.content)) == ("length", 30)
    assert whole.usage.completion_tokens == 30
    for refused, code in [
        ({"messages": [{"role": "user", "content": "x" * 3000}]}, "context_length_exceeded"),
        ({"messages": HI, "temperature": -1}, None),
    ]:
        with pytest.raises(openai.BadRequestError) as raised:
            await pieces(client, **refused)
        assert raised.value.code == code


@pytest.mark.real_model
async def test_a_real_model_streams_and_scores_the_same_through_the_proxy(proxy, tmp_path):
    spec = f"hf:{SMALL_MODEL},dtype=float32"
    running = await proxy(spec, context="merge")
    question = [{"role": "user", "content": "What is the capital of France?"}]
    streamed = await pieces(running.openai, messages=question, temperature=0, max_tokens=12)
    assert len(streamed) > 4 and "Paris" in "".join(streamed)

    tasks = [
        {"shards": [f"I am going to {country}.", "What is its capital?"], "answer": city}
        for country, city in [("Japan", "Tokyo"), ("Italy", "Rome")]
    ]
    settings = {"protocols": ["sharded"], "temperature": 0, "max_tokens": 16}
    direct = await mt.aevaluate(tasks, spec, contexts=["merge"], out=tmp_path / "a.db", **settings)
    served = await mt.aevaluate(
        tasks, f"openai:m@{running.url}/v1", out=tmp_path / "b.db", **settings
    )
    results = [[(each.messages, each.score) for each in run.episodes()] for run in (direct, served)]
    assert results[0] == results[1] and any(score.passed for _, score in results[0])
