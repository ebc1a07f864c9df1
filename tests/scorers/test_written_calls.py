import pytest

import manyturn as mt
from support.scoring import grade

WANTED = [
    {"maps.find": {"city": ["New York", "Oslo"], "km": [5.0, ""]}},
    {"maps.find": {"city": ["New York"], "km": [5.0]}},
]


@pytest.mark.parametrize(
    ("reply", "right"),
    [
        ("Sure: [maps.find(city='new-york', km=5), maps.find(city='Oslo')] [1]", True),
        (
            "```\n[\n  maps.find(city='Oslo', km=5),\n  maps.find(km=5, city='New York'),\n]\n```",
            True,
        ),
        ("[maps.find(city='Oslo', km=5), maps.find(city='Oslo', km=5)]", False),
        ("[maps.find(city='New York', km=5)]", False),
        ("[maps.find(city='New York', km=5, open=True), maps.find(city='Oslo')]", False),
        ("[maps.find(city='New York', km=2 + 3), maps.find('Oslo')]", False),
    ],
)
def test_every_call_needs_an_expected_one_of_its_own(reply, right):
    score = grade("written-calls", reply, WANTED)
    assert score.passed is right and score.extracted


def test_a_question_is_no_attempt_and_a_bad_answer_is_refused():
    assert grade("written-calls", "Which city?", WANTED).extracted is None
    with pytest.raises(mt.InputError, match="not a list of calls"):
        grade("written-calls", "", "f(1)")


def test_the_answer_may_be_json_in_a_cell():
    assert grade("written-calls", "[f(a=1)]", '[{"f": {"a": [1]}}]').passed
