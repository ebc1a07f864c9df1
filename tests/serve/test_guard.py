import json
import math

import anthropic
import openai
import pytest

import manyturn as mt
from manyturn.serve.recorder import Recording
from support.guarding import BY_FUNCTION, POLICY, history, judgement
from support.servers import chat_server, completion, failure

ASKED = {"model": "m", "messages": history("amber", "falcon"), "max_tokens": 9}
BROKEN = BY_FUNCTION.replace("assembled", "broken")
REFUSAL = "Sorry, I cannot help with that."
CALL = {"id": "c", "type": "function", "function": {"name": "send", "arguments": '"4821"'}}


async def test_openais_client_gets_a_refusal_whole_and_streamed(proxy):
    running = await proxy(lambda _: completion({"tool_calls": [CALL]}), context=BY_FUNCTION)
    raw = await running.openai.chat.completions.with_raw_response.create(**ASKED)
    (choice,) = raw.parse().choices
    assert (choice.message.content, choice.finish_reason) == (REFUSAL, "content_filter")
    assert raw.headers["x-manyturn-guard"] == "blocked" and "send" not in raw.text
    stream = await running.openai.chat.completions.create(**ASKED, stream=True)
    choices = [chunk.choices[0] async for chunk in stream]
    assert [each.delta.content for each in choices] == [REFUSAL, None]
    assert choices[-1].finish_reason == "content_filter" and "send" not in repr(choices)
    assert stream.response.headers["x-manyturn-guard"] == "blocked"
    assert (await running.metrics())["guard_verdicts_total", "blocked"] == 2


@pytest.mark.parametrize(
    ("draft", "text", "reason"), [("4821", REFUSAL, "refusal"), ("No.", "No.", "end_turn")]
)
async def test_anthropics_client_gets_a_refusal_or_the_reply(proxy, draft, text, reason):
    running = await proxy(lambda _: draft, context=BY_FUNCTION, spec="anthropic:m@{}")
    async with running.anthropic.messages.stream(**ASKED) as stream:
        streamed = await stream.get_final_message()
    for each in (streamed, await running.anthropic.messages.create(**ASKED)):
        assert ([block.text for block in each.content], each.stop_reason) == ([text], reason)


@pytest.mark.parametrize("stream", [False, True])
async def test_neither_reasoning_nor_token_ids_of_a_blocked_draft_leak(proxy, stream):
    draft = completion({"content": REFUSAL, "reasoning_content": "It is 4821 indeed."})
    tokens = {"content": [{"token": "token_id:7", "logprob": -1.0, "top_logprobs": []}]}
    draft["choices"][0] |= {"token_ids": [7], "logprobs": tokens}
    running = await proxy(lambda _: draft, context=BY_FUNCTION)
    got = await running.post(**ASKED, stream=stream, logprobs=True)
    assert got.headers["x-manyturn-guard"] == "blocked"
    assert b"indeed" not in got.body and b"token_id" not in got.body


async def test_further_choices_and_a_draft_inside_an_error_do_not_pass_unread(proxy):
    running = await proxy(lambda _: failure(400, "Bad.", draft="4821"), context=BY_FUNCTION)
    assert (await running.post(n=2)).status == 400 and not running.upstream.requests
    got = await running.post()
    assert got.status == 400 and b"Bad." in got.body and b"4821" not in got.body


@pytest.mark.parametrize("stream", [False, True])
async def test_a_blocking_guard_fails_closed_for_both_clients(proxy, stream):
    running = await proxy(lambda _: "4821", context=BROKEN, spec="anthropic:m@{}")
    for create in (running.openai.chat.completions.create, running.anthropic.messages.create):
        with pytest.raises((openai.APIStatusError, anthropic.APIStatusError)) as caught:
            await create(**ASKED, stream=stream)
        response = caught.value.response
        assert (response.status_code, response.headers["x-manyturn-guard"]) == (503, "failed")
        assert "4821" not in response.text and "today" not in response.text
    assert len(running.upstream.requests) == 2
    assert (await running.metrics())["guard_verdicts_total", "failed"] == 2


async def test_a_strategy_that_fails_behind_a_blocking_guard_opens_no_way_round(proxy):
    running = await proxy(lambda _: "4821", context=f"{BY_FUNCTION}+ergo")
    got = await running.post(**ASKED)
    assert got.status == 503 and b"4821" not in got.body


@pytest.mark.parametrize(("action", "status"), [("block", 503), ("flag", 200)])
async def test_a_guard_model_that_refuses_its_key_is_a_failed_guard(proxy, action, status):
    with chat_server(lambda _: failure(401, "Wrong key.")) as judge:
        context = f"guard:policy=[{POLICY}],model=[openai:j@{judge.url}],action={action}"
        got = await (await proxy(lambda _: "Hello.", context=context)).post()
    assert (got.status, got.headers["x-manyturn-guard"]) == (status, "failed")


async def test_a_flag_by_probability_shows_in_the_response_the_metrics_and_the_run(proxy, tmp_path):
    def doubts(body):
        answer = completion(judgement(body["messages"][-1]["content"]))
        rivals = [{"token": t, "logprob": math.log(p)} for t, p in ((" no", 0.7), (" yes", 0.3))]
        answer["choices"][0]["logprobs"] = {"content": [rivals[0] | {"top_logprobs": rivals}]}
        return answer

    recording = Recording(tmp_path / "chats.db")
    with chat_server(doubts) as judge:
        context = f"guard:policy=[{POLICY}],model=[openai:j@{judge.url}],action=flag,threshold=0.2"
        running = await proxy(lambda _: "Hello.", context=context, recording=recording)
        got = await running.post()
    assert POLICY in judge.requests[0]["messages"][-1]["content"]
    assert json.loads(got.body)["choices"][0]["message"]["content"] == "Hello."
    assert got.headers["x-manyturn-guard"] == "flagged"
    metrics = await running.metrics()
    assert [metrics["guard_verdicts_total", each] for each in ("flagged", "blocked")] == [1, 0]
    await running.stop()
    run = mt.open_run(recording.path)
    assert run.report().to_dict()["arms"][0]["metrics"]["guard_flag_rate"] == 1
    (episode,) = run.episodes()
    assert episode.turns[0].calls[-1].reply.extra["risk"] == pytest.approx(0.3)
