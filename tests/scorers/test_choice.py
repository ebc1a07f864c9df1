import pytest

from support.scoring import grade

CITIES = ["Paris", "Rome", "New York", "York", *(f"Town{at}" for at in range(5))]


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("B", "B"),
        ("b.", "B"),
        ("(a)", "A"),
        ("I", "I"),
        ("**B) Rome**", "B"),
        ("I think it is a city, Rome.", "B"),
        ("A good guess, I'd say, is C.", "C"),
        ("A is right.", "A"),
        ("I pick A since it fits, e.g. by size.", "A"),
        ("new york", "C"),
        ("B, not A.", "B"),
        ("Paris is French and York is small. The answer is B.", "B"),
        ("Answer: A. Sorry, I misread. Answer: D", "D"),
        ("A or B", None),
        ("a, b, c, d", None),
        ("A B C D", None),
        ("A) Rome", None),
        ("The answer is A or B.", None),
        ("The answer is A. Or B.", None),
        ("Answer: A\nAnswer: B", None),
        ("I need a hint.", None),
    ],
)
def test_passes_for_the_one_option_picked(reply, letter):
    passed = [each for each in "ABCDEFGHI" if grade("choice", reply, each, CITIES).passed]
    assert passed == ([letter] if letter else [])


@pytest.mark.parametrize(
    ("answer", "choices"),
    [
        ("rome", CITIES),
        ("(b)", CITIES),
        ("B. Rome", CITIES),
        ("B", []),
        ("B", ["B", "A"]),
        ("Rome", ["A) Paris", "B) Rome"]),
    ],
)
def test_the_answer_is_a_letter_or_a_text(answer, choices):
    assert grade("choice", "A fair pick is B.", answer, choices).passed
    assert not grade("choice", "A.", answer, choices).passed
