"""Whether a message gives a fact, asks for one, or lets out the answer, judged by its words."""

import re
from collections.abc import Iterable, Sequence

from manyturn.core.messages import Json
from manyturn.scorers.mentions import Words
from manyturn.scorers.numbers import in_words

_ECHO_WORDS = 8
_STEM_LETTERS = 5


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_COMMON = _set(
    """a about after all also am an and any are as at be been before but by ca can could d did do
    does each for from get give had has have he her here him his how i if in into is it its just
    know let like ll m many may me more most much my need no not now of on one only or other our
    out please provide re s share she should so some tell than that the their them then there
    these they this those to up us ve want was we were what when where which who why will with wo
    would yes you your"""
)
_NUMBER_TAIL = re.compile(r"(?<=\d)(?:\.0+|(\.\d*[1-9])0+|st|nd|rd|th)$")
_LOOSE_NUMBERS = {"one": "1", "twice": "2", "half": "12", "third": "13", "quarter": "14"}
_VAGUE = """additional anything bit clarify context describe detail elaborate else everything
    exactly explain fact further help information info little looking mean mind request situation
    something specific"""
_ANY_USER_SAYS = _set("yes no true false none ok")


def _words(text: str) -> list[str]:
    for number in reversed(in_words(text)):
        if text[number.start : number.end].lower() != "one":  # It is seldom a count.
            text = f"{text[: number.start]} {number.written} {text[number.end :]}"
    return [_NUMBER_TAIL.sub(r"\1", word) for word in Words(text.replace("\u2019", "'")).folded]


def terms(*texts: str) -> set[str]:
    """The values in the texts, and the stems of the words that carry meaning."""
    return {
        word if _is_value(word) else word.removesuffix("s").removesuffix("e")[:_STEM_LETTERS]
        for text in texts
        for word in _words(text)
        if word not in _COMMON
    }


def values(*texts: str) -> set[str]:
    """The numbers and codes in the texts."""
    return set(filter(_is_value, terms(*texts)))


def _is_value(word: str) -> bool:
    return any(map(str.isdigit, word))


def gives(text: str, fact: str, known: Iterable[str] = ()) -> bool:
    """Whether the text holds what is new in a fact: its values, or else most of its words."""
    new, said = terms(fact) - terms(*known), terms(text)
    if new_values := set(filter(_is_value, new)):
        return new_values <= said
    return values(fact) <= said and len(new & said) * 3 >= len(new) * 2 > 0


def conveys(text: str, fact: str) -> bool:
    """Whether a text that claims to restate a fact keeps its values and some of its words."""
    needed, said = terms(fact), terms(text)
    said.update(*(_LOOSE_NUMBERS.get(word, "") for word in _words(text)))
    return values(fact) <= said and len(needed & said) * 4 >= len(needed)


def is_about(text: str, goal: str) -> bool:
    """Whether a quarter of the words of the shorter one are in the other."""
    said, wanted = terms(text), terms(goal)
    return not wanted or len(said & wanted) * 4 >= min(len(said), len(wanted)) > 0


def asked_for(questions: Sequence[str], fact: str) -> bool:
    """Whether a question plainly names what a fact is about, as "email" in "My email is ..."."""
    subject, verb, _ = (*re.split(r"( is | are |: )", fact, maxsplit=1), "", "")[:3]
    topic = terms(subject) - values(subject)
    if not topic:
        return False
    enough = len(topic) if verb else max(2, (len(topic) + 1) // 2)
    return any(len(topic & terms(question)) >= enough for question in questions)


def is_specific(questions: Sequence[str]) -> bool:
    """Whether the questions name anything, unlike "Could you tell me more?"."""
    return bool(terms(*questions) - terms(_VAGUE))


def leaks(text: str, secret: Json, known: Iterable[str]) -> bool:
    """Whether the text holds an answer, given as text, a number or a list, that no one has said."""
    answers = secret if isinstance(secret, list | tuple) else [secret]
    said, public = _spaced(text), "".join(map(_spaced, known))
    phrases = [_spaced(str(each)) for each in answers if isinstance(each, str | int | float)]
    return any(_telling(each.strip()) and each in said and each not in public for each in phrases)


def _telling(answer: str) -> bool:
    return _is_value(answer) or (len(answer) > 1 and answer not in _ANY_USER_SAYS)


def echoes(text: str, instructions: str) -> bool:
    """Whether the text repeats a run of words from the instructions."""
    words, said = _words(instructions), _spaced(text)
    runs = (words[at : at + _ECHO_WORDS] for at in range(len(words) - _ECHO_WORDS + 1))
    return any(f" {' '.join(run)} " in said for run in runs)


def _spaced(text: str) -> str:
    return f" {' '.join(_words(text))} "
