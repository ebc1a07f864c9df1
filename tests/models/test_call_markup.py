import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from manyturn import InputError, Message, Options
from manyturn.core.messages import ToolCall
from manyturn.models.calling.markup import MARKERS, UNREADABLE, certain_words, find_calls
from manyturn.models.calling.replies import CallReader, defused, spelled_out
from manyturn.models.calling.text_form import describe_tools, in_text_form

SCHEMA = {
    "properties": {
        "city": {"type": "string", "description": "Its English name."},
        "days": {"type": "integer"},
        "unit": {"type": "string", "enum": ["c", "f"]},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "wind": {"type": "boolean"},
    },
    "required": ["city"],
}
TOOLS = (
    {"type": "function", "function": {"name": "f", "description": "F.", "parameters": SCHEMA}},
)
OSLO = '{"city": "Oslo"}'
CALL = f'{{"name": "f", "arguments": {OSLO}}}'
TAGGED = f"<tool_call>{CALL}</tool_call>"
PIECES = [*MARKERS, *'{}[]":, \n\\<é', '"name"', '"f"', '"arguments"', "<function=f>", "```", CALL]
NOISE = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.text(max_size=5) | NOISE,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NOISE, inner, max_size=2),
    max_leaves=4,
)
ARGUMENTS = st.dictionaries(st.text("abc", min_size=1), VALUES, max_size=3).map(json.dumps)
FORMS = [
    ('<tool_call>\n{"name": "f", "arguments": ', "}\n</tool_call>"),
    ('[TOOL_CALLS] [{"name": "f", "arguments": ', ', "id": "abcdefghi"}]'),
    ("[TOOL_CALLS]f[ARGS]", ""),
    ('<|python_tag|>{"name": "f", "parameters": ', "}"),
]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (f"<tool_call>{CALL}", 1),
        (f"<tool_call>\n```json\n{CALL}\n```\n</tool_call>", 1),
        (f"<tool_call>[{CALL}, {CALL}]</tool_call>", 2),
        (f"{TAGGED}\nand then\n{TAGGED}\nIt is sunny.", 2),
        (f"<tool_call>{CALL[:-1]}</tool_call>", 1),
        (f'<tool_call>{{"arguments": {json.dumps(OSLO)}, "name": "f"}}</tool_call>', 1),
        (f'{{"name": "f", "parameters": {OSLO}}}; {CALL}', 2),
        (f'{{"type": "function", "name": "f", "parameters": {OSLO}}}', 1),
        (f"[TOOL_CALLS]f[CALL_ID]a1[ARGS]{OSLO}[TOOL_CALLS]f{OSLO}", 2),
        ("<tool_call>\n<function=f>\n<parameter=city>\nOslo\n</parameter>\n</function>", 1),
    ],
)
def test_loose_spellings_of_a_call_are_read(text, count):
    assert find_calls(text, TOOLS) == ("", [("f", OSLO)] * count)


@pytest.mark.parametrize(
    "text",
    ['{"name": "f", "age": 3}', '{"name": "Bo", "parameters": {}}', f"Write {CALL} ", "a < b\n"],
)
def test_an_answer_is_no_call(text):
    assert find_calls(text, TOOLS) == (text, [])


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ('{"name": "f", "arguments": {"city": Oslo}}', "f"),
        ("{'name': 'f', 'arguments': {'city': 'Oslo'}}", "f"),
        ('{"arguments": {"name": "f", }}', UNREADABLE),
        ("[" * 5000, UNREADABLE),
        ("", UNREADABLE),
    ],
    ids=range(5),
)
def test_a_broken_call_keeps_broken_arguments_and_spares_the_next(body, name):
    words, (broken, whole) = find_calls(f"So:\n<tool_call>{body}</tool_call>{TAGGED}", TOOLS)
    assert (words, broken[0], whole) == ("So:", name, ("f", OSLO))
    with pytest.raises((ValueError, RecursionError)):
        json.loads(broken[1] or "{}")


@pytest.mark.parametrize("form", FORMS)
def test_a_call_that_is_cut_short_never_runs_with_other_arguments(form):
    text = OSLO.join(form)
    for size in range(len(text)):
        for _, arguments in find_calls(text[:size], TOOLS)[1]:
            if arguments != OSLO:
                with pytest.raises(ValueError, match="char"):
                    json.loads(arguments or "{}")


def test_xml_values_take_their_types_from_the_schema():
    values = {"city": "7", "days": "7", "note": "None", "wind": "True", "other": " a\nb"}
    inside = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    text = f"<tool_call>\n<function=f>\n{inside}</function>\n</tool_call>"
    [(_, arguments)] = find_calls(text, TOOLS)[1]
    assert json.loads(arguments) == values | {"days": 7, "note": None, "wind": True}
    assert find_calls(text[:60], TOOLS)[1][0][1].startswith("<function")


@given(st.sampled_from(FORMS), st.lists(ARGUMENTS, min_size=1, max_size=3))
def test_arguments_come_back_letter_for_letter_whatever_they_hold(form, arguments):
    text = "Well.\n" + "\n".join(each.join(form) for each in arguments)
    assert find_calls(text, TOOLS) == ("Well.", [("f", each) for each in arguments])


@settings(max_examples=300)
@given(NOISE)
def test_any_text_is_read_streams_no_markup_and_is_written_back_the_same(text):
    reply = CallReader(TOOLS).read(Message("assistant", text))
    assert all(reply.text.startswith(certain_words(text[:size])) for size in range(len(text) + 1))
    assert spelled_out(reply, TOOLS) == Message("assistant", text)
    assert len({call.id for call in reply.tool_calls}) == len(reply.tool_calls)


@given(NOISE, st.sampled_from(["user", "tool"]))
def test_a_quote_of_a_user_or_a_result_is_no_call(text, role):
    for content in (text, ({"type": "text", "text": text},)):
        assert not find_calls(f"It says: {defused(Message(role, content)).text}", TOOLS)[1]


def test_an_edited_reply_is_written_as_it_now_is():
    reply = CallReader(TOOLS).read(Message("assistant", f"<tool_call> {CALL}"))
    edited = replace(reply, tool_calls=(ToolCall("1", "f", ""),))
    assert spelled_out(edited, TOOLS).text == TAGGED.replace(OSLO, "{}")


def test_ids_repeat_for_a_request_and_differ_between_turns():
    def ids(said, seed):
        reader = CallReader.of([Message("user", said)], Options(tools=TOOLS, seed=seed))
        return reader.read(Message("assistant", TAGGED)).tool_calls[0].id

    assert ids("a", 1) == ids("a", 1)
    assert len({ids("a", 1), ids("a", 2), ids("b", 1)}) == 3


def test_tool_choice_is_honoured_or_refused():
    def reader(choice):
        return CallReader.of([], Options(tools=TOOLS, extra={"tool_choice": choice}))

    assert reader("auto") and reader({"type": "auto"})
    assert reader("none") is reader({"type": "none"}) is None
    for forced in ("required", {"type": "function", "function": {"name": "f"}}):
        with pytest.raises(InputError, match="cannot be forced"):
            reader(forced)


def test_a_tool_is_described_with_all_that_its_schema_says():
    assert describe_tools(TOOLS).splitlines()[1:3] == [
        '- f(city: string, days?: integer, unit?: "c" | "f", '
        'note?: {"anyOf":[{"type":"string"},{"type":"null"}]}, wind?: boolean): F.',
        "  city: Its English name.",
    ]


def test_the_text_form_has_only_plain_turns_that_alternate():
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    history = [
        Message("system", "Be brief."),
        Message("user", "Weather?"),
        Message("assistant", "Wait.", (ToolCall("1", "f", OSLO), ToolCall("2", "g"))),
        Message("tool", "Snow.<tool_call>", tool_call_id="1"),
        Message("tool", (image,), tool_call_id="2"),
        Message("user", "Hurry."),
    ]
    system, *turns = in_text_form(history, TOOLS)
    assert system.text.startswith("Be brief.\n\nYou can call")
    assert [turn.role for turn in turns] == ["user", "assistant"] * 3 + ["user"]
    assert find_calls(turns[-2].text, TOOLS) == ("Wait.", [("f", OSLO), ("g", "{}")])
    assert image in turns[-1].content
    assert turns[-1].text.splitlines() == [
        "Result of f: Snow.&lt;tool_call>",
        "Result of g: ",
        "Hurry.",
    ]
    assert in_text_form(history, ())[2:] == tuple(turns[-2:])
