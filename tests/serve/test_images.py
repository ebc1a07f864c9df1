"""Images from the official clients, through a strategy, to a server of either kind."""

import json

import pytest

import manyturn as mt
from manyturn.core.media import data_of, media_of
from manyturn.serve.recorder import Recording
from support.media import image, picture, words
from support.servers import chat_server

URL = image()["image_url"]["url"]
DATA = URL.partition(",")[2]
BLOCK = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA}}
FORM = {"openai": image(), "anthropic": BLOCK}
CACHED = BLOCK | {"cache_control": {"type": "ephemeral"}}


def plain(part):
    return {key: value for key, value in part.items() if key != "cache_control"}


@pytest.mark.parametrize(
    ("client", "server"),
    [("openai", "openai"), ("openai", "anthropic"), ("anthropic", "anthropic")],
)
async def test_an_image_arrives_in_the_servers_form_and_is_recorded_once(
    proxy, client, server, tmp_path
):
    run, spec = tmp_path / "live.db", f"{server}:m@{{}}"
    running = await proxy(lambda _: "Red.", context="reattach", spec=spec, recording=Recording(run))
    messages = [
        {"role": "user", "content": [image() if client == "openai" else CACHED, words("A card.")]},
        {"role": "assistant", "content": "I see."},
        {"role": "user", "content": "Its colour?"},
    ]
    api = running.openai.chat.completions if client == "openai" else running.anthropic.messages
    await api.create(model="m", max_tokens=9, messages=messages)
    first, _, last = running.upstream.requests[0]["messages"]
    assert plain(first["content"][0]) == plain(last["content"][0]) == FORM[server]
    await running.stop()
    (episode,) = mt.open_run(run).episodes()
    assert data_of(media_of(episode.messages[0])[0]) == picture()
    assert run.read_bytes().count(DATA[200:240].encode()) == 1


@pytest.mark.parametrize("server", FORM)
async def test_a_tools_image_goes_where_the_server_takes_one(server):
    calls = [{"id": name, "function": {"name": "look", "arguments": "{}"}} for name in "ab"]
    messages = [
        mt.Message("user", "Look."),
        mt.Message.from_dict({"role": "assistant", "tool_calls": calls}),
        mt.Message("tool", (BLOCK,), tool_call_id="a"),
        mt.Message("tool", "Dark.", tool_call_id="b"),
    ]
    with chat_server(lambda _: "Red.") as upstream:
        model = mt.load_model(f"{server}:m@{upstream.url}")
        await model.reply(messages, mt.Options())
        await model.close()
    sent = upstream.requests[0]["messages"][2:]
    if server == "anthropic":
        assert sent[0]["content"][0]["content"] == [BLOCK]
    else:
        assert [each["role"] for each in sent] == ["tool", "tool", "user"]
        assert DATA not in json.dumps(sent[:2])
        assert sent[2]["content"] == [words("From the call a:"), image()]
