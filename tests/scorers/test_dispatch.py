import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyturn.core.errors import InputError
from manyturn.core.messages import Message
from manyturn.core.tasks import ScriptTurn, Task
from manyturn.scorers import TaskScorer, scorer_spec
from support.scoring import grade

CITIES = ("Paris", "Rome", "Oslo")
CASES = [
    *[(spec, "Rome", CITIES) for spec in ("exact", "contains", "choice", "set", "f1", "regex")],
    *[(spec, "Rome", ()) for spec in ("contains", "set", "regex")],
    (r"regex:pattern=([A-Z]\w+)", "Rome", ()),
    ("number", "73", ()),
    ("json", {"city": "Rome"}, ()),
]


@pytest.mark.parametrize(
    ("answer", "spec"),
    [
        *[(answer, "number") for answer in ("42", "$1,200.50", -3, 0.5, 0)],
        *[(answer, "contains") for answer in ("Rome", "one", "7 pm", "3:30", True, ["1", "2"])],
    ],
)
def test_the_default_scorer_follows_the_answer(answer, spec):
    assert scorer_spec(Task("t", answer=answer)) == spec


@pytest.mark.parametrize(
    "reply",
    [
        Message("assistant", "It is 6.", reasoning="The answer is 5."),
        Message("assistant", "<think>The answer is 5.</think>It is 6."),
        Message("assistant", ({"type": "text", "text": "It is 6."},)),
    ],
)
async def test_grades_only_the_text_of_the_last_reply(reply):
    chat = [Message("assistant", "5"), reply, Message("user", "5")]
    score = await TaskScorer().score(
        Task("t", answer="6", scorer=" NUMBER:tolerance=0"), chat, None
    )
    assert (score.value, score.extracted) == (1, "6")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"answer": "5", "scorer": "numbr"}, "Did you mean 'number'"),
        ({"answer": "5", "scorer": "number:tolerance=-1"}, "cannot take"),
        ({"answer": " "}, "no answer"),
        ({"answer": []}, "empty list"),
        ({"answer": "?!"}, "no word"),
        ({"answer": {"a": 1}}, "scorer json"),
        ({"answer": "Rome", "scorer": "Number"}, "not a number"),
        ({"answer": "(", "scorer": "regex"}, "not a regular expression"),
        ({"answer": "{a: 1, b: 2}", "scorer": "json"}, "not JSON"),
        ({"answer": "Rom", "choices": CITIES}, "not among the choices"),
        ({"answer": "D", "scorer": "choice", "choices": CITIES}, "not among the choices"),
        ({"answer": "Rome, Bern", "scorer": "set", "choices": CITIES}, "'Bern' is not among"),
        ({"answer": "Rome", "scorer": "choice"}, "Add the task's choices"),
        ({"turns": (ScriptTurn("Hi"),)}, "checks none"),
        ({"turns": (ScriptTurn("Hi"), ScriptTurn("So?", scorer="exact"))}, "turn 2: There is no"),
    ],
)
def test_a_task_that_cannot_be_graded_is_refused_by_name(fields, message):
    with pytest.raises(InputError, match=f"Task 't'.*{message}"):
        TaskScorer().check(Task("t", **fields))


@pytest.mark.parametrize(("spec", "answer", "choices"), CASES)
def test_listing_every_candidate_never_passes(spec, answer, choices):
    forms = {"number": ["72", "73", "74"], "json": [json.dumps({"city": c}) for c in CITIES]}
    first, right, last = forms.get(spec, CITIES)
    assert grade(spec, right, answer, choices).passed
    for order in ((right, first, last), (first, right, last), (first, last, right)):
        assert not grade(spec, "{}, {} or {}".format(*order), answer, choices).passed


PIECES = [
    *'0159-−.,/%$ \n{}[]"\\?*=():^eAIİſ½²北\u0345\ud800',
    *["Rome", " or ", "not ", "Answer:", r"\boxed{", r"\frac{1.}{.}", "one ", "ſix", " mıllıon"],
]


@pytest.mark.parametrize(("spec", "answer", "choices"), CASES)
@given(reply=st.text() | st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_reply_gets_a_score_that_can_be_stored(spec, answer, choices, reply):
    score = grade(spec, reply, answer, choices)
    assert json.loads(json.dumps(score.extracted, allow_nan=False)) == score.extracted
    assert score.extracted is not None or score.value == 0


@pytest.mark.parametrize("piece", ["9", "[", " ", '{"\\', "1,", r"\boxed{", "\u0323\u0301"])
def test_a_huge_degenerate_reply_is_simply_wrong(piece):
    reply = piece * (200_000 // len(piece))
    assert not any(grade(spec, reply, answer, choices).value for spec, answer, choices in CASES)
