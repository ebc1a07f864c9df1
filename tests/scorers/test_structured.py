import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.scoring import grade

ANSWER = {"city": "Rome", "nights": 2}
RIGHT, WRONG = '{"nights": 2.0, "city": "Rome"}', '{"nights": 3, "city": "Rome"}'


@pytest.mark.parametrize(
    ("reply", "passed"),
    [
        (f"Here:\n```json\n{RIGHT}\n```\nSee [1].", True),
        (f"Fill {{city}} in :-{{ like so: {RIGHT} }} done]", True),
        (f"Before it was {WRONG}. Now it is {RIGHT}", True),
        (f"{RIGHT} or {RIGHT}", True),
        (f"{WRONG} or {RIGHT}", False),
        (f"{WRONG}\n{RIGHT}", False),
        (f"{WRONG}\n{RIGHT}\n{RIGHT}", False),
        (f"1. {WRONG}\n2. {RIGHT}", False),
        (f"[{WRONG}, {RIGHT}]", False),
        ('{"city": "Rome", "nights": "2"}', False),
        ("{'city': 'Rome', 'nights': 2}", False),
    ],
)
def test_the_last_value_counts_unless_it_is_one_of_several(reply, passed):
    for answer in (ANSWER, json.dumps(ANSWER)):
        score = grade("json", reply, answer)
        assert score.passed == passed
        assert score.extracted is not None


def test_true_is_not_one():
    assert not grade("json", "[true]", [1]).passed


def test_a_cell_may_give_a_list():
    assert grade("json", '["a", 2]', "a; 2").passed


def test_partial_credit_counts_missing_and_extra_fields():
    assert grade("json:partial=true", WRONG, ANSWER).value == 0.5
    assert grade("json:partial=true", '{"city": "Rome", "pets": 1}', ANSWER).value == 1 / 3


def test_case_matters_unless_ignored():
    assert not grade("json", RIGHT.lower(), ANSWER).passed
    assert grade("json:ignore_case=true", RIGHT.lower(), ANSWER).passed


TEXT = st.text('ab{}[]",:\\\n é')
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=10,
)


@given(st.dictionaries(TEXT, VALUES), st.sampled_from([None, 2]))
def test_any_object_is_found_in_prose(value, indent):
    score = grade("json", f"Use {{this}}: {json.dumps(value, indent=indent)} [sic]", value)
    assert score.passed
    assert score.extracted == value
