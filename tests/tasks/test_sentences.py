import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyturn.tasks.sentences import split_sentences


@pytest.mark.parametrize(
    "sentences",
    [
        ["I have 3.", "You have 4!", "How many?"],
        ["Dr. Lee paid $3.50 at 5 p.m. on Jan. 3.", "What is left?"],
        ["We meet at 5 p.m.", "What time is that?"],
        ["J. K. Rowling lives on Elm St. near me.", "Where?"],
        ['She said "Stop. Go home."', "Who spoke?"],
        ["Take one (not two. Really) now.", "How many?"],
        ["There are 5! ways.", "How many is that?"],
        ["Is it up?", "See example.com/a.b now."],
        ["Buy these:\n- eggs. Six.\n- milk", "How many eggs?"],
        ["Fix this:\n```\nx = 1. \n\ny = 2\n```", "What is y?"],
        ["我有三个苹果。", "我有几个？"],
    ],
)
def test_sentences(sentences):
    gap = "\n\n" if "\n" in sentences[0] else " "
    assert list(split_sentences(gap.join(sentences))) == sentences


PIECES = [*".!?。 \n\t\"'()`\0\1", "```", "- ", "1.", "Mr", "The", "word", "\n\n", "    "]


@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join))
def test_only_space_between_sentences_is_lost(text):
    rest = text
    for sentence in split_sentences(text):
        assert sentence and rest.lstrip().startswith(sentence)
        rest = rest.lstrip().removeprefix(sentence)
    assert not rest.strip()
