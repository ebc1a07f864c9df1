import pytest

from manyturn.core.errors import InputError
from support.scoring import grade

TAGGED = r"regex:pattern=[<a>(.*?)</a>]"


def test_the_answer_is_searched_for_as_a_pattern():
    assert grade("regex", "Your code is AB-12.", r"[A-Z]{2}-\d+").extracted == "AB-12"
    assert not grade("regex", "Your code is ab-12.", r"[A-Z]{2}-\d+").passed


def test_a_group_is_compared_with_the_answer():
    assert grade(TAGGED, "<a>1,200.0</a>", "1200").passed
    assert grade(TAGGED, "<a>Rome</a> Wait, no. <a>PARIS</a>", "Paris").passed
    assert grade(TAGGED, "<a>Rome</a> <a>Paris</a>", "Paris").extracted == ["Rome", "Paris"]
    assert grade(TAGGED, "Paris", "Paris").extracted is None


@pytest.mark.parametrize("pattern", ["(a+)+$", r"^(\w+\s*)*$", "(?:.*)*x", "([a-z]+){2,}"])
def test_a_repeated_repetition_is_refused(pattern):
    with pytest.raises(InputError, match="repeats a repetition"):
        grade("regex", "", pattern)


@pytest.mark.parametrize("pattern", [r"\d+(?:,\d+)*", r"(\d+,)+", r"(\d+)++"])
def test_a_repetition_with_a_separator_is_allowed(pattern):
    assert grade("regex", "1,2,3", pattern).passed
