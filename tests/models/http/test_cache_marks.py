import copy

from anthropic.types import TextBlockParam, ToolParam
from pydantic import TypeAdapter

import manyturn as mt
from support.servers import chat_server, failure

MARK = {"type": "ephemeral"}
SYSTEM = mt.Message("system", "Be brief.")
CHAT = [mt.Message("user", "a"), mt.Message("assistant", "b"), mt.Message("user", "c")]
TOOLS = ({"name": "f", "input_schema": {"type": "object"}},)


def marked(body):
    blocks = [block for turn in body["messages"] for block in turn["content"]]
    everything = [*body.get("tools", ()), *body.get("system", ()), *blocks]
    return [each.get("text") or each.get("name") for each in everything if "cache_control" in each]


async def sent(messages, spec="", **options):
    with chat_server(lambda _: "ok") as server:
        model = mt.load_model(f"anthropic:m@{server.url}{spec}")
        await model.reply(messages, mt.Options(**options))
    return server.requests[-1]


async def test_the_system_prompt_and_the_newest_message_are_marked_in_the_official_form():
    body = await sent([SYSTEM, *CHAT], tools=TOOLS)
    assert marked(body) == ["Be brief.", "c"]
    assert TypeAdapter(TextBlockParam).validate_python(body["system"][0])["cache_control"] == MARK
    assert body["messages"][-1]["content"][0]["cache_control"] == MARK


async def test_tools_are_marked_without_a_system_prompt_and_the_callers_own_stay_as_they_were():
    before = copy.deepcopy(TOOLS)
    body = await sent(CHAT, tools=TOOLS)
    assert (marked(body), before) == (["f", "c"], TOOLS)
    assert TypeAdapter(ToolParam).validate_python(body["tools"][0])["cache_control"] == MARK


async def test_neither_a_lone_message_nor_a_prefill_is_marked():
    assert marked(await sent(CHAT[:1], prefill="So")) == []
    assert marked(await sent(CHAT, prefill="So")) == ["c"]


async def test_the_callers_own_marks_or_the_option_leave_ours_out():
    own = mt.Message("user", ({"type": "text", "text": "own", "cache_control": MARK},))
    assert marked(await sent([SYSTEM, own, *CHAT[1:]])) == ["own"]
    result = mt.Message("tool", own.content, tool_call_id="t")
    assert marked(await sent([SYSTEM, *CHAT[:2], result])) == []
    assert marked(await sent(CHAT, extra={"cache_control": MARK})) == []
    assert marked(await sent(CHAT, ",cache_marks=false")) == []


async def test_a_server_that_refuses_marks_gets_none_from_then_on():
    def handler(body):
        return (
            failure(400, "cache_control: Extra inputs are not permitted") if marked(body) else "ok"
        )

    with chat_server(handler) as server:
        model = mt.load_model(f"anthropic:m@{server.url}")
        replies = [await model.reply(CHAT, mt.Options()) for _ in range(2)]
    assert [reply.message.text for reply in replies] == ["ok", "ok"]
    assert list(map(marked, server.requests)) == [["c"], [], []]
