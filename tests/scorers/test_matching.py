import pytest

from support.scoring import grade


@pytest.mark.parametrize(
    "reply", [" new  YORK\n", '"New York."', "**New York**.", "```text\nNew York\n```"]
)
def test_exact_overlooks_wrapping(reply):
    assert grade("exact", reply, "New York").passed


@pytest.mark.parametrize(("reply", "answer"), [("It is Rome", "Rome"), ("-5", 5), ("", "*")])
def test_exact_overlooks_nothing_else(reply, answer):
    assert not grade("exact", reply, answer).passed


@pytest.mark.parametrize(
    ("reply", "answer", "value"),
    [
        ("The Eiffel Tower!", "eiffel tower", 1),
        ("tower tower bridge", "Eiffel Tower", 0.4),
        ("Denver", ["Carolina", "Denver Broncos"], 2 / 3),
        ("", "the", 0),
    ],
)
def test_f1_worked_examples(reply, answer, value):
    assert grade("f1", reply, answer).value == pytest.approx(value)
