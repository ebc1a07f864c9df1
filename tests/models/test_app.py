import pytest

import manyturn as mt
from support.fakes import sum_tasks

HELLO = (mt.Message("user", "hi"),)
SESSION_APP = """
import pathlib, re

class Bot:
    def __init__(self):
        self.total = 0

    def chat(self, messages):
        if "dog" in messages[-1]["content"] and pathlib.Path(__file__).with_name("down").exists():
            raise ConnectionError("down")
        self.total += sum(map(int, re.findall("[0-9]+", messages[-1]["content"])))
        return str(self.total)
"""


def load(tmp_path, source):
    (tmp_path / "app.py").write_text(source, "utf-8")
    return mt.load_model(f"py:{tmp_path}/app.py:app")


@pytest.mark.parametrize(
    "source",
    [
        "def app(messages): return messages[-1]['content'] + '!'",
        "async def app(messages): return {'role': 'assistant', 'content': 'hi!'}",
        "def app(messages): return [*messages, {'content': '<think>a</think>hi!'}]",
        "def app(messages): return [{'role': 'system', 'content': 'Mine.'}, *messages, 'hi!']",
        "def app(messages): yield from ('<think>a</think>h', None, 'i!')",
        "async def app(messages):\n    yield 'hi'\n    yield '!'",
        "class app:\n    async def chat(self, messages): yield 'hi!'",
        "def app(m, temperature=None): return 'hi' + '!' * int(temperature)",
        "class app:\n    async def __call__(self, messages): return 'hi!'",
        "class Bot:\n    async def __call__(self, messages): return 'hi!'\napp = Bot()",
        "from openai.types.chat import ChatCompletionMessage as M\n"
        "def app(messages): return M(role='assistant', content='hi!')",
        "from openai.types.chat import ChatCompletion as C\n"
        "def app(m): return C.construct(choices=[{'message': {'content': 'hi!'}}])",
    ],
)
async def test_every_form_of_app_gives_the_same_reply(tmp_path, source):
    reply = await load(tmp_path, source).reply(HELLO, mt.Options(temperature=1))
    assert (reply.message.text, reply.trace, reply.calls[0].usage) == ("hi!", (), None)


def test_an_apps_own_tool_trace_is_kept_and_shown_to_it_again(tmp_path):
    def agent(messages):
        call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
        result = {"role": "tool", "tool_call_id": "c", "content": "ok"}
        return [{"tool_calls": [call]}, result, str(len(messages))]

    run = mt.evaluate(sum_tasks(1), agent, protocols=["sharded"], out=tmp_path / "r.db")
    (episode,) = run.episodes()
    assert [episode.messages[turn.position].text for turn in episode.turns] == ["1", "5", "9"]


async def test_an_app_cannot_change_the_record(tmp_path):
    message = mt.Message("user", ({"type": "text", "text": "hi"},))
    model = load(tmp_path, "def app(m):\n    m[0]['content'][0].clear()\n    return 'x'")
    await model.reply([message], mt.Options())
    assert message.text == "hi"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return None", "returned None"),
        ("return {'answer': 1}", "Return text"),
        ("return messages", "must end with an assistant message"),
        ("raise KeyError('k')", r"KeyError.*app.py, line 2"),
        ("yield 'half'; raise KeyError('k')", r"KeyError.*app.py, line 2"),
        ("yield {'content': 'a'}", "Yield pieces of text"),
        ("return {'content': 'a', 'source': object()}", "must be valid JSON"),
        ("return chr(0xD83D)", "must be valid JSON"),
        ("raise SystemExit", "SystemExit"),
    ],
)
async def test_a_faulty_app_is_an_error_of_the_episode(tmp_path, body, message):
    with pytest.raises(mt.ModelError, match=message):
        await load(tmp_path, f"def app(messages):\n    {body}").reply(HELLO, mt.Options())


@pytest.mark.parametrize(
    "source", ["app = 3", "def app(): ...", "def app(a, b): ...", "class app: ..."]
)
def test_what_cannot_take_messages_is_refused_at_once(tmp_path, source):
    with pytest.raises(mt.InputError, match="messages"):
        load(tmp_path, source)


def test_a_class_gets_one_instance_an_episode_and_hears_every_turn(tmp_path):
    (tmp_path / "bot.py").write_text(SESSION_APP, "utf-8")
    protocols = ["sharded", "sharded:stop=correct"]
    run = mt.evaluate(
        sum_tasks(5),
        f"py:{tmp_path}/bot.py:Bot",
        protocols=protocols,
        repeats=2,
        out=tmp_path / "r.db",
    )
    assert [episode.score.value for episode in run.episodes()] == [1] * 20


def test_a_broken_session_is_started_again_only_if_declared_replayable(tmp_path):
    (tmp_path / "bot.py").write_text(SESSION_APP, "utf-8")

    def episode(suffix=""):
        spec = f"py:{tmp_path}/bot.py:Bot{suffix}"
        (only,) = mt.evaluate(
            sum_tasks(1), spec, protocols=["sharded"], out=tmp_path / "r.db"
        ).episodes()
        return only

    (tmp_path / "down").touch()
    assert "down" in episode().ending.reason
    (tmp_path / "down").unlink()
    assert "replayable=true" in episode().ending.reason
    assert episode(",replayable=true").score.value == 1


def test_a_bare_address_is_refused_with_the_way_to_name_its_model():
    with pytest.raises(mt.InputError, match="openai:NAME@URL"):
        mt.load_model("http://127.0.0.1:1/v1")


async def test_an_app_that_returns_a_trimmed_conversation_repeats_none_of_it(tmp_path):
    history = (*HELLO, mt.Message("assistant", "a")) * 2 + HELLO
    reply = await load(tmp_path, "def app(m): return [*m[-3:], 'b']").reply(history, mt.Options())
    assert (reply.message.text, reply.trace) == ("b", ())
