from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyturn.scorers.numbers import parse_number


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (" $1,200.50 ", "1200.5"),
        ("1,200.", "1200"),
        ("−5", "-5"),
        ("-$5", "-5"),
        ("$-5", "-5"),
        ("+7", "7"),
        (".5", "1/2"),
        ("50%", "1/2"),
        ("2½", "5/2"),
        ("-1 1/2", "-3/2"),
        (r"$\frac{3}{4}$", "3/4"),
        (r"1{,}000", "1000"),
        (r"3 \times 10^{5}", "300000"),
        ("1e-3", "1/1000"),
        ("1.5 million", "1500000"),
        ("４２", "42"),
        ("nineteen", "19"),
        ("negative Forty-two", "-42"),
        ("a hundred and five", "105"),
        ("two million three hundred thousand and six", "2300006"),
    ],
)
def test_reads_each_way_of_writing_a_number(text, value):
    assert parse_number(text) == Fraction(value)


@pytest.mark.parametrize(
    "text", ["", "-", "5 apples", "1,2", "1/0", "3:30", "1.2.3", "2024-01-05", "nan", "9" * 5000]
)
def test_anything_else_is_no_number(text):
    assert parse_number(text) is None


@given(st.integers() | st.fractions() | st.decimals(-(10**12), 10**12, places=3))
def test_agrees_with_the_standard_library(value):
    assert parse_number(str(value)) == Fraction(value)


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_reads_any_float_as_python_prints_it(value):
    assert float(parse_number(repr(value))) == value


@given(st.integers())
def test_thousands_separators_change_nothing(value):
    assert parse_number(f"{value:,}") == value
