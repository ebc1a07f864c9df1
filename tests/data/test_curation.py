import pytest

import manyturn as mt
from manyturn.core.tasks import ScriptTurn
from manyturn.data.answers import Answers
from manyturn.data.curation import MAX_LESSONS, Edit, applied, edits_in

RECOUNT, ASK = "Recount the items.", "Ask before guessing."


@pytest.mark.parametrize(
    ("answer", "edits"),
    [
        (RECOUNT, [Edit(RECOUNT)]),
        (f'Sure!\nHere is a lesson:\n\n1. "{RECOUNT}"\n2. {ASK}', [Edit(RECOUNT)]),
        (f"## Advice\n**Lesson:** {RECOUNT}", [Edit(RECOUNT)]),
        (f"{RECOUNT} {'And so on. ' * 40}", [Edit(RECOUNT)]),
        (f"It lost count.\nINSERT: {RECOUNT}", [Edit(RECOUNT)]),
        (f"- update lesson #2: {ASK}\nDELETE 1", [Edit(ASK, 2), Edit("", 1)]),
        ("Update the total at each turn.", [Edit("Update the total at each turn.")]),
        ("Delete 2 items only if asked.", [Edit("Delete 2 items only if asked.")]),
        ("None of the facts may be lost.", [Edit("None of the facts may be lost.")]),
        ("\n".join(f"DELETE {n}" for n in range(1, 9)), [Edit("", n) for n in (1, 2, 3)]),
        ("Keep \x1b[2J calm.", [Edit("Keep \\x1b[2J calm.")]),
        ("NONE\nThey cover it already.", []),
        ("UPDATE 2:", []),
        ("", []),
    ],
)
def test_an_answer_is_read_with_or_without_the_format(answer, edits):
    assert edits_in(answer, truncated=False) == edits


def test_what_the_token_cap_cut_short_is_dropped():
    assert edits_in(f"{RECOUNT} Then you sho", truncated=True) == [Edit(RECOUNT)]
    assert edits_in("DELETE 3\nDELETE 1", truncated=True) == [Edit("", 3)]


def test_numbers_mean_the_lessons_as_they_were_shown():
    edits = [Edit("", 1), Edit("Read slowly.", 2), Edit("", 1), Edit("Be brief now."), Edit("", 6)]
    lessons, outcomes = applied(edits, [RECOUNT, ASK], Answers())
    assert lessons == ("Read slowly.", "Be brief now.")
    assert outcomes == ["deleted", "updated", "number", "inserted", "number"]


def test_near_duplicates_and_odd_lengths_are_rejected():
    edits = [Edit("Always recount your items!"), Edit("Hm."), Edit("on and on, again " * 30 + "x")]
    assert applied(edits, [RECOUNT], Answers()) == ((RECOUNT,), ["duplicate", "length", "length"])


def test_a_copy_of_the_conversation_is_no_lesson():
    edits = [Edit("User: I plan a trip."), Edit("I want corn."), Edit(ASK)]
    lessons, outcomes = applied(edits, [], Answers(), "Hello.\nI want  corn.")
    assert (lessons, outcomes) == ((ASK,), ["quote", "quote", "inserted"])


def test_a_full_library_takes_a_lesson_only_in_place_of_another():
    full = [f"Mind topic{n}." for n in range(MAX_LESSONS)]
    lessons, outcomes = applied([Edit(ASK), Edit("", 1), Edit(ASK)], full, Answers())
    assert (lessons, outcomes) == ((*full[1:], ASK), ["full", "deleted", "inserted"])


@pytest.mark.parametrize(
    ("fields", "leak", "clean"),
    [
        ({"answer": "1200"}, "It costs $1,200.00 in all.", "Check 12000 times."),
        ({"answer": 24}, "Expect twenty-four.", "Expect twenty."),
        ({"answer": "São Paulo"}, "Think of SAO PAULO.", "Think of Paulo."),
        ({"answer": "東京"}, "答えは東京です", "よく読む"),
        ({"answer": "no"}, "The answer is no.", "Make no guess."),
        ({"answer": "yes"}, "Just say yes.", "A yes needs a reason."),
        ({"answer": ["tea", "jam"], "scorer": "set"}, "Keep the jam.", "Keep the team."),
        ({"answer": "tea, jam", "scorer": "set"}, "Keep the jam.", "Keep the list."),
        ({"answer": {"city": "Oslo"}, "scorer": "json"}, "Use Oslo.", "Give the city."),
        ({"answer": "A", "scorer": "choice"}, "Pick (A).", "Keep a list."),
        ({"answer": "B", "scorer": "choice", "choices": ("cat", "dog")}, "A dog.", "A cat."),
        ({"answer": r"(?is)\bComet[a-z]{2}", "scorer": "regex"}, "Say Comet.", "It is 2 words."),
        ({"turns": (ScriptTurn("Hi"), ScriptTurn("Avoid?", "nuts"))}, "No nuts.", "Say hi."),
    ],
)
def test_a_lesson_may_not_hold_an_answer(fields, leak, clean):
    answers = Answers()
    answers.add(mt.Task("t", **fields))
    assert (answers.given_in(leak), answers.given_in(clean)) == (True, False)
    assert applied([Edit(leak), Edit(leak, 1)], [ASK], answers) == ((ASK,), ["answer"] * 2)
