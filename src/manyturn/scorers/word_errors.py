"""Word error rate: substitutions, deletions and insertions, for each word that was said."""

import re
import unicodedata
from collections.abc import Sequence

from manyturn.scorers.numbers import in_digits, in_words, plain_maths

UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
"""Scripts that put no space between words. Each character counts as one."""
WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")

_FILLER = re.compile(r"u+m+|u+h+|e+r+m*|a+h+|h+m+|m+h*m+")
_UNITS = {"$": "dollars", "€": "euros", "£": "pounds"}
_PRICE = re.compile(r"([$€£])(\d(?:[\d,.]*\d)?)")
_NOT_A_DECIMAL_POINT = re.compile(r"(?<!\d)\.|\.(?!\d)")


def comparable_words(text: str) -> list[str]:
    """Without fillers, and what cannot be heard: case, punctuation, how a number is spelled."""
    text = unicodedata.normalize("NFKC", plain_maths(text)).casefold()
    text = _PRICE.sub(lambda price: f"{price[2]} {_UNITS[price[1]]}", text)
    for find in (in_digits, in_words):
        for number in reversed(find(text)):
            if number.written is not None and abs(number.written) < 10**15:
                value = f"{'minus ' * (number.written < 0)}{float(abs(number.written)):.15g}"
                unit = " percent" * number.percent
                text = f"{text[: number.start]} {value}{unit} {text[number.end :]}"
    text = _NOT_A_DECIMAL_POINT.sub(" ", re.sub("['’]", "", text))
    kept = (c if c == "." or unicodedata.category(c)[0] in "LMN" else " " for c in text)
    words = ["1" if word == "one" else word for word in WORD.findall("".join(kept))]
    return [word for word in words if not _FILLER.fullmatch(word)]


def word_errors(said: Sequence[str], heard: Sequence[str]) -> int:
    """The fewest words to substitute, delete or insert, to get from one to the other."""
    import numpy as np

    words, steps = np.array(heard, object), np.arange(len(heard) + 1)
    row = steps
    for count, word in enumerate(said, 1):
        best = np.concatenate([[count], np.minimum(row[1:] + 1, row[:-1] + (words != word))])
        row = np.minimum.accumulate(best - steps) + steps  # Insertions, along the row.
    return int(row[-1])
