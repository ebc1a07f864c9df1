import json

import numpy as np
import pytest
from msgspec.structs import replace
from transformers import AutoTokenizer

from manyturn import Message, Options
from manyturn.core.messages import ToolCall
from manyturn.models.local import hf
from manyturn.models.local.chat import Chat
from manyturn.models.local.generation import Generation, Request
from support.needs import SMALL_MODEL
from support.tiny_models import END, tiny_tokenizer

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "Get the weather in a city.", "parameters": SCHEMA}
OPTIONS = Options(tools=({"type": "function", "function": WEATHER},), temperature=0, logprobs=0)
ASKED = Message("user", "What is the weather in Oslo?")
NAME, ARGUMENTS = "{{ c.function.name }}", "{{ c.function.arguments | tojson }}"
PARAMETERS = (
    "{% for key, value in c.function.arguments | items %}"
    "<parameter={{ key }}>\n{{ value }}\n</parameter>{% endfor %}"
)
# How a template writes a call, and how a model might: never quite the same.
FORMS = {
    "tagged": (
        f'<tool_call>{{"name": "{NAME}", "arguments": {ARGUMENTS}}}</tool_call>',
        'Wait.\n\n<tool_call> {"name":"get_weather","arguments":{"city":"Oslo"}}</tool_call>',
    ),
    "xml": (
        f"<tool_call><function={NAME}>{PARAMETERS}</function></tool_call>",
        "<tool_call>\n<function=get_weather>\n<parameter=city>Oslo</parameter></function>",
    ),
    "llama": (
        f'{{"name": "{NAME}", "parameters": {ARGUMENTS}}}',
        '<|python_tag|>{"name": "get_weather", "parameters": {"city":"Oslo"}}',
    ),
    "mistral": (
        "{% if c.id | length != 9 %}{{ raise_exception('bad id') }}{% endif %}"
        f"[TOOL_CALLS]{NAME}[ARGS]{ARGUMENTS}",
        '[TOOL_CALLS]get_weather[ARGS]{"city":"Oslo"}',
    ),
}
MARKERS = ["<tool_call>", "</tool_call>", "<|python_tag|>", "[TOOL_CALLS]", "[ARGS]"]


def tokenizer_for(call, check=""):
    tokenizer = tiny_tokenizer(
        "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}" + check
        + "<|start|>{{ m.role }}\n{{ m.content }}{% for c in m.tool_calls %}" + call
        + "{% endfor %}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
    )  # fmt: skip
    tokenizer.add_tokens(MARKERS, special_tokens=True)
    return tokenizer


def made_to_say(tokenizer, text, options=OPTIONS):
    """The outcome and the deltas of a generation whose logits leave no other choice."""
    events, wanted = [], tokenizer.encode(text, add_special_tokens=False)
    request = Request([ASKED], replace(options, on_piece=print), events.append)
    generation = Generation(request, Chat(tokenizer), 10_000, len(tokenizer))
    for token in [*wanted, END if len(tokenizer) < 300 else tokenizer.eos_token_id]:
        if not request.over:
            generation.advance((np.arange(len(tokenizer)) == token).astype(np.float32))
    return events[-1], events[:-1]


def check_round_trip(tokenizer, text):
    outcome, deltas = made_to_say(tokenizer, text)
    message, tokens = outcome.message, outcome.tokens
    (call,) = message.tool_calls
    assert (outcome.finish, call.name) == ("tool_calls", "get_weather")
    assert json.loads(call.arguments) == {"city": "Oslo"}
    assert tokenizer.decode(tokens.ids[:-1]) == text and len(tokens.logprobs) == len(tokens.ids)
    assert "".join(delta.get("content", "") for delta in deltas) == message.text in ("", "Wait.")
    assert deltas[-1]["tool_calls"] == [call.to_dict() | {"index": 0}]

    stored = Message.from_dict(json.loads(json.dumps(message.to_dict())))
    history = [ASKED, stored, Message("tool", "Snow.", tool_call_id=call.id)]
    following, sampled = Chat(tokenizer).prompt(history, OPTIONS)[0], tokens.prompt_ids + tokens.ids
    assert tuple(following[: len(sampled)]) == sampled
    assert "Snow." in tokenizer.decode(following[len(sampled) :])


def prompt(tokenizer, *messages, options=OPTIONS):
    return tokenizer.decode(Chat(tokenizer).prompt(messages, options)[0])


@pytest.mark.parametrize("form", FORMS)
def test_a_call_is_read_streamed_and_rendered_back_as_it_was_sampled(form):
    tokenizer = tokenizer_for(FORMS[form][0])
    assert prompt(tokenizer, ASKED).startswith('[{"type": "function"')
    check_round_trip(tokenizer, FORMS[form][1])


@pytest.mark.real_model
@pytest.mark.parametrize(
    ("name", "native"), [(SMALL_MODEL, False), ("HuggingFaceTB/SmolLM3-3B", True)]
)
def test_published_templates(name, native):
    tokenizer = AutoTokenizer.from_pretrained(name)
    assert ("<tools>" in prompt(tokenizer, ASKED)) == native
    check_round_trip(tokenizer, FORMS["tagged"][1])
    foreign = Message("assistant", None, (ToolCall("1", "get_weather", '{"city":"Rome"}'),))
    assert '{"city":"Rome"}}</tool_call>' in prompt(tokenizer, ASKED, foreign)


@pytest.mark.parametrize(
    ("form", "whole", "broken"),
    [
        ("mistral", '[ARGS]{"city": "Oslo"}', '{"broken_arguments": "{\\"ci"}'),
        ("xml", "<parameter=city>\nOslo\n", '<parameter=broken_arguments>\n{"ci\n'),
    ],
)
def test_calls_from_elsewhere_reach_the_template_as_a_mapping(form, whole, broken):
    calls = (ToolCall("call_1", "get_weather", '{"city":"Oslo"}'), ToolCall("2", "f", '{"ci'))
    text = prompt(tokenizer_for(FORMS[form][0]), ASKED, Message("assistant", None, calls))
    assert whole in text and broken in text


def test_a_template_that_wants_a_call_before_a_result_gets_one():
    check = (
        "{% if m.role == 'tool' and not loop.previtem.tool_calls %}"
        "{{ raise_exception('no call') }}{% endif %}"
    )
    tokenizer = tokenizer_for(FORMS["mistral"][0], check)
    check_round_trip(tokenizer, '[TOOL_CALLS]get_weather[ARGS]{"city": "Oslo"}')


def test_a_template_whose_calls_we_cannot_read_gets_the_text_form_even_with_no_system_role():
    check = "{% if m.role == 'system' %}{{ raise_exception('no system') }}{% endif %}"
    tokenizer = tokenizer_for(f"call:{NAME}", check)
    assert prompt(tokenizer, ASKED).startswith("<|start|>user\nYou can call these tools")
    check_round_trip(tokenizer, FORMS["tagged"][1])


def test_a_user_or_a_result_cannot_write_a_marker():
    tokenizer, text = tokenizer_for(FORMS["tagged"][0]), "".join(MARKERS)
    ids, _ = Chat(tokenizer).prompt([Message("user", text), Message("tool", text)], OPTIONS)
    assert not set(ids) & set(tokenizer.convert_tokens_to_ids(MARKERS))


def test_reasoning_a_ban_and_the_token_cap_are_respected():
    tokenizer, text = tokenizer_for(FORMS["tagged"][0]), FORMS["tagged"][1]
    assert not made_to_say(tokenizer, f"<think>{text}</think>No.")[0].message.tool_calls
    banned = replace(OPTIONS, extra={"tool_choice": "none"})
    assert made_to_say(tokenizer, text, banned)[0].finish == "stop"
    assert "get_weather" not in prompt(tokenizer, ASKED, options=banned)
    cut, _ = made_to_say(tokenizer, text, replace(OPTIONS, max_tokens=50))
    assert (cut.finish, cut.message.tool_calls[0].arguments) == ("length", '{"city"')


@pytest.mark.real_model
async def test_a_small_model_calls_a_tool_and_its_next_turn_hits_the_cache():
    model, options = hf(SMALL_MODEL), replace(OPTIONS, max_tokens=40)
    (first,) = (await model.reply([ASKED], options)).calls
    (call,) = first.reply.tool_calls
    assert (call.name, json.loads(call.arguments)) == ("get_weather", {"city": "Oslo"})
    result = Message("tool", "Heavy snow.", tool_call_id=call.id)
    (second,) = (await model.reply([ASKED, first.reply, result], options)).calls
    await model.close()
    assert "snow" in second.reply.text
    assert second.usage.cached_tokens >= first.usage.prompt_tokens + len(first.tokens.ids) - 1
