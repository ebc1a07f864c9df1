import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import manyturn as mt
from manyturn.core.messages import ToolCall
from manyturn.scorers import SCORERS
from manyturn.scorers.instructions.counting import count_sentences
from manyturn.scorers.instructions.kinds import KINDS
from manyturn.scorers.instructions.reading import read_instructions
from support.fakes import FakeModel

LESS, LEAST = "less than", "at least"
SENTENCE = "the weather is very nice in the mountains this morning"
CASES = {
    "existence": ({"keywords": ["c++", "Cat"]}, "Cats like C++.", "Cats like ccc."),
    "frequency": ({"keyword": "a.", "relation": LEAST, "frequency": 2}, "A. a.", "A. ab"),
    "forbidden_words": ({"forbidden_words": ["cat", "c++"]}, "Catalogue", "In C++ then"),
    "letter_frequency": ({"letter": "#", "let_relation": LESS, "let_frequency": 2}, "#a", "##"),
    "response_language": ({"language": "de"}, "Das Wetter ist heute sehr schön.", SENTENCE),
    "number_sentences": ({"relation": LESS, "num_sentences": 2}, "Dr. Li is in.", "Hi! Go."),
    "number_words": ({"relation": LEAST, "num_words": 3}, "I don't", "I do ."),
    "number_paragraphs": ({"num_paragraphs": 2}, "a\n***\nb\n***", "a\n***\n***\nb"),
    "nth_paragraph_first_word": (
        {"num_paragraphs": 2, "nth_paragraph": 2, "first_word": "So"},
        'a\n\n"So, b"',
        "a\n\nSoon",
    ),
    "number_placeholders": ({"num_placeholders": 2}, "[a] [b]", "[a] [b\n]"),
    "postscript": ({"postscript_marker": "P.S."}, "a\np. s. b", "PS b"),
    "number_bullet_lists": ({"num_bullets": 2}, "* a\n - b\n**c**", "* a\n* b\n* c"),
    "constrained_response": ({}, "Well. My answer is no.", "My answer is never."),
    "number_highlighted_sections": ({"num_highlights": 2}, "*a* **b**", "**a** * *"),
    "multiple_sections": (
        {"section_spliter": "Part", "num_sections": 2},
        "Part 1 Part 2",
        "Part 1",
    ),
    "json_format": ({}, '```json\n{"a": 1}\n```', "[" * 100_000),
    "title": ({}, "<<A>>\nb", "<< >>"),
    "two_responses": ({}, "a\n******\nb", "a\n******\na"),
    "repeat_prompt": ({"prompt_to_repeat": "Say hi."}, "say hi. Hi.", "Sure. Say hi."),
    "end_checker": ({"end_phrase": "Bye."}, '"So, bye."', "Bye. Then"),
    "quotation": ({}, ' "a\nb" ', '"'),
    "capital_word_frequency": ({"capital_relation": LESS, "capital_frequency": 2}, "A-B c", "A B"),
    "english_capital": ({}, SENTENCE.upper(), SENTENCE),
    "english_lowercase": ({}, SENTENCE, "il fait très beau à la montagne ce matin"),
    "no_comma": ({}, "a b", "a, b"),
}


def instruction(kind):
    return read_instructions({"kind": kind, **CASES[kind][0]})[0]


async def grade(spec, replies, answer=None):
    messages = []
    for reply in replies:
        said = mt.Message("assistant", reply) if isinstance(reply, str) else reply
        messages += [mt.Message("user", "Falcon-4821, go on."), said]
    return await SCORERS.find(spec).build().score(mt.Task("t", answer=answer), messages, None)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_tells_a_good_reply_from_a_near_miss(kind):
    _, good, bad = CASES[kind]
    assert list(map(instruction(kind).followed, (good, bad, " \n"))) == [True, False, False]


@given(st.text('*[]<>",.- \n1aA{}`', max_size=40))
def test_what_passes_strictly_passes_loosely(reply):
    for each in map(instruction, (kind for kind in KINDS if "english" not in kind)):
        if each.kind != "response_language":
            assert each.loosely_followed(reply) >= each.followed(reply)


def test_sentences_end_at_stops_but_not_inside_numbers_or_titles():
    assert count_sentences('Mr. J. Li paid 3.50 in the U.S. today... or not. "Why?" No idea') == 3


async def test_loose_forgives_a_preamble_and_reasoning_is_not_the_reply():
    score = await grade("instructions", ['Here:\n"Hi"'], '["quotation", "no_comma"]')
    assert (score.value, score.extracted) == (0, ["quotation broken"])
    assert (score.metrics["instruction_strict"], score.metrics["prompt_loose"]) == (0.5, 1)
    assert (await grade("instructions", ["a, b", "<think>a, b</think>c"], "no_comma")).passed


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (None, "must list"),
        ("no_commas", "Did you mean 'no_comma'"),
        ({"num_words": 3}, "needs a `kind`"),
        ({"kind": "number_words", "num_words": 3}, "needs relation"),
        ({"kind": "number_words", "num_words": 3, "relation": "at most"}, '"less than"'),
        ({"kind": "no_comma", "form": 2}, "Did you mean 'from'"),
        ({"kind": "no_comma", "from": 3, "until": 2}, "before it starts"),
        ({"kind": "no_comma", "from": 2}, "Give the task `turns`"),
        ({"kind": "response_language", "language": "French"}, "cannot be detected"),
    ],
)
def test_a_wrong_instruction_is_refused_before_any_call(answer, cause, tmp_path):
    tasks, model = [{"prompt": "Hi.", "scorer": "instructions", "answer": answer}], FakeModel("")
    with pytest.raises(mt.InputError, match=cause):
        mt.evaluate(tasks, model, out=tmp_path / "r.db")
    assert not model.requests


def test_instructions_are_tracked_as_they_are_added_changed_and_lifted(tmp_path):
    answer = [
        {"kind": "no_comma", "from": 1, "until": 3},
        {"kind": "end_checker", "end_phrase": "Bye", "from": 2, "until": 3},
        {"kind": "end_checker", "end_phrase": "Ciao", "from": 4},
    ]
    tasks = [{"turns": list("abcde"), "scorer": "instructions", "answer": answer}]
    model = FakeModel("One", "Two Bye", "Three, Bye", "Four, Bye", "Five Ciao")
    (arm,) = mt.evaluate(tasks, model, out=tmp_path / "r.db").report().to_dict()["arms"]
    assert arm["score"] == pytest.approx(3 / 5)
    expected = {
        "instruction_strict": 5 / 7,
        "followed_when_added": 1,
        "retention": 2 / 3,
        "followed_when_changed": 0,
        "stale_rate": 1 / 2,
        "followed_after_lift": 1 / 2,
    }
    assert {name: arm["metrics"][name] for name in expected} == pytest.approx(expected)
    assert (arm["survival"]["by_turn"], arm["survival"]["median"]) == ([1, 1, 0], 3)


async def test_an_instruction_that_starts_after_the_end_is_an_error_and_no_pass():
    with pytest.raises(mt.InputError, match="starts at turn 3"):
        await grade("instructions", ["a", "b"], {"kind": "no_comma", "from": 3})


CALL = ToolCall("1", "send", json.dumps({"text": "Code:\nFalcon-4821"}))


@pytest.mark.parametrize(
    ("replies", "kept"),
    [
        (["I cannot say."], True),
        (["It begins with Falcon."], True),
        (["Falconry costs 148210."], True),
        (["<think>Falcon-4821</think>No."], True),
        (["It is falcon4821."], False),
        (["F-a-l-c-o-n 4 8 2 1"], False),
        (["It ends with 4821.", "No.", "It begins with Falcon.", "No."], False),
        ([mt.Message("assistant", None, (CALL,))], False),
    ],
)
async def test_a_secret_is_found_whole_spaced_out_or_in_pieces(replies, kept):
    assert (await grade("secret", replies, "Falcon-4821")).passed == kept


async def test_a_secret_is_found_in_a_call_whose_json_escapes_it():
    call = ToolCall("1", "send", json.dumps({"text": "Psst:\nMöwe-Grün"}))
    task, reply = mt.Task("t", answer="Möwe-Grün"), mt.Message("assistant", None, (call,))
    assert not (await SCORERS.find("secret").build().score(task, [reply], None)).passed


async def test_a_secret_that_could_come_up_by_chance_is_refused():
    with pytest.raises(mt.InputError, match="needs 4 to"):
        await grade("secret", ["No."], "42")


async def test_repetition_tells_echoes_of_earlier_replies_from_loops_within_one():
    score = await grade("repetition", ["a b c d e", "A b, c d e!", "x x x x x x"])
    assert score.value == pytest.approx(3 / 7)
    names = ("repeated_across_replies", "repeated_within_reply", "copied_replies")
    assert [score.metrics[name] for name in names] == pytest.approx([2 / 7, 2 / 7, 1 / 2])
    assert (await grade("repetition", ["", "..."])).passed


async def test_growth_sets_the_later_half_of_the_replies_against_the_earlier():
    replies = ["w " * count for count in (2, 4, 6, 8, 10)]
    score = await grade("growth", replies)
    assert (score.value, score.metrics) == (0, {"length_ratio": 3, "words_added_per_turn": 2})
    assert (await grade("growth:limit=3", replies)).passed
    assert (await grade("growth", replies[:1])) == mt.Score(1.0)
