"""Reading numbers, in digits or in English words, by their exact value."""

import re
import unicodedata
from fractions import Fraction
from typing import NamedTuple

MAX_NUMBER_CHARS = 400

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = {word: value for value, word in enumerate(_SMALL.split())}
_VALUES |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}

_SYMBOLS = {"−": "-", "–": "-", "－": "-", "％": "%", "．": ".", "⁄": "/", "\xa0": " "}
_SYMBOLS |= {each: " " + unicodedata.normalize("NFKC", each).replace("⁄", "/") for each in "½⅓⅔¼¾⅛"}
_SYMBOL = re.compile(f"[{''.join(_SYMBOLS)}]")
_LATEX_FRACTION = re.compile(r"\\[dt]?frac(?:\{ *+(-?[\d.]++) *+\}\{ *+([\d.]++) *+\}|(\d)(\d))")
_LATEX_NOISE = re.compile(r"\\(?:[,!]|(?=[$%])|(?:text|textbf|mathbf|mathrm)(?=\{))")

_SIGN = r"(?P<sign>(?<![\w)%-])-|\b(?:negative|(?<!\d )minus) )?"
_PERCENT = r"(?P<percent> ?%| percent\b)?"
_DIGITS = re.compile(
    rf"""(?=[-$€£¥.\dnm]){_SIGN.replace(" ", "[ ]")}[$€£¥]?
    (?<![a-z\d^])(?<!\^[{{-])(?<!\^\{{-)
    (?: (?P<code>\d++(?::\d\d(?!\d))++ | \d++(?:\.\d++){{2,}}+ | \d++(?:/\d++){{2,}}+)
      | (?:(?P<whole>\d{{1,9}}+)[ ]{{1,2}}(?=\d{{1,2}}/\d))?
        (?P<digits>(?:\d{{1,3}}(?:[,\u202f\u2009]\d{{3}}(?!\d))++|\d++)(?:\.\d++)?|(?<![.\w])\.\d++)
        (?: /(?P<below>\d++(?:\.\d++)?)
          | (?:e|[ ]?(?:[x×*]|\\times|\\cdot)[ ]?10\^\{{?)(?P<power>[-+]?\d{{1,3}})(?!\d)\}}?
        )?
        (?P<scales>(?:[ ](?:{"|".join(_SCALES)})\b){{0,2}})
    ){_PERCENT.replace(" ", "[ ]")}""",
    re.IGNORECASE | re.VERBOSE,
)
_UNIT = "|".join(_SMALL.split()[1:10])
_BELOW_100 = (
    rf"(?:(?:{_TENS.replace(' ', '|')})(?:[ -](?:{_UNIT})\b)?|{_SMALL.replace(' ', '|')})\b"
)
_SCALED = rf"(?:[ -](?:{'|'.join(_SCALES)})\b(?:(?: and)? {_BELOW_100})?)"
_WORDS = re.compile(
    rf"{_SIGN}\b(?P<words>(?:{_BELOW_100}|a(?={_SCALED})){_SCALED}{{0,8}}){_PERCENT}", re.IGNORECASE
)
_PRONOUN_BEFORE = re.compile(r"\b(?:which|no|this|that|the|each|any|every|another) \Z", re.I)
_PRONOUN_AFTER = re.compile(r" (?:of|moment|more|another|thing|can|could|by|at a)\b")


class Number(NamedTuple):
    """A number and its place in a text."""

    start: int
    end: int
    written: Fraction | None
    """The value before any percent sign. `None` for what has none: `3:30`, `1.2.3`, `1/0`."""
    percent: bool = False

    def readings(self) -> set[Fraction]:
        """The values that it may stand for: `50%` answers both 50 and 0.5."""
        if self.written is None:
            return set()
        return {self.written, self.written / 100} if self.percent else {self.written}


def parse_number(text: str) -> Fraction | None:
    """The value of a text that is one number and nothing else. `50%` is one half."""
    number = whole_number(text)
    if number is None or number.written is None:
        return None
    return number.written / 100 if number.percent else number.written


def whole_number(text: str) -> Number | None:
    """The number that makes up all of a text, but for signs of money and a final stop."""
    if len(text) > MAX_NUMBER_CHARS:
        return None
    text = plain_maths(text).strip().removesuffix(".").strip("$€£¥ ").removeprefix("+")
    found = in_digits(text) or in_words(text)
    return found[0] if found and found[0][:2] == (0, len(text)) else None


def plain_maths(text: str) -> str:
    """Spell LaTeX's and Unicode's ways of writing numbers in plain characters."""
    if not text.isascii():
        text = _SYMBOL.sub(lambda match: _SYMBOLS[match[0]], text)
    if "\\" in text:
        text = _LATEX_FRACTION.sub(_plain_fraction, _LATEX_NOISE.sub("", text))
    return text.replace("{,}", ",")


def in_digits(text: str, start: int = 0, stop: int | None = None) -> list[Number]:
    """The numbers in digits in a stretch of `plain_maths` text."""
    return [
        Number(*match.span(), _digits_value(match), bool(match["percent"]))
        for match in _DIGITS.finditer(text, start, len(text) if stop is None else stop)
    ]


def in_words(text: str, start: int = 0, stop: int | None = None) -> list[Number]:
    """The numbers in words in a stretch of text, without the pronoun "one"."""
    return [
        Number(*match.span(), _words_value(match), bool(match["percent"]))
        for match in _WORDS.finditer(text, start, len(text) if stop is None else stop)
        if match[0].lower() != "one"
        or not (
            _PRONOUN_BEFORE.search(text, max(0, match.start() - 9), match.start())
            or _PRONOUN_AFTER.match(text, match.end())
        )
    ]


def _plain_fraction(match: re.Match[str]) -> str:
    after_digit = match.string[match.start() - 1 : match.start()].isdigit()
    return f"{' ' * after_digit}{match[1] or match[3]}/{match[2] or match[4]}"


def _digits_value(match: re.Match[str]) -> Fraction | None:
    if match["code"] or len(match[0]) > MAX_NUMBER_CHARS:
        return None
    digits = match["digits"]
    value = Fraction(int(digits) if digits.isdigit() else re.sub(r"[^\d.]", "", digits))
    if match["below"]:
        if not (below := Fraction(match["below"])):
            return None
        value = value / below + int(match["whole"] or 0)
    if match["power"]:
        value *= Fraction(10) ** int(match["power"])
    for scale in match["scales"].casefold().split():
        value *= _SCALES.get(scale, 1)
    return -value if match["sign"] else value


def _words_value(match: re.Match[str]) -> Fraction:
    total = group = 0
    for word in match["words"].casefold().replace("-", " ").split():
        if word == "hundred":
            group = (group or 1) * 100
        elif word in _SCALES:
            total, group = total + (group or 1) * _SCALES[word], 0
        else:
            group += _VALUES.get(word, 0)
    return Fraction(-(total + group) if match["sign"] else total + group)
