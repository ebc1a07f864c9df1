"""Texts as arrays of hashed words, and their runs of three words."""

import re
from collections.abc import Sequence
from typing import TypeAlias
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from manyturn.scorers.mentions import WORDS_ALONE
from manyturn.scorers.prose import normalised

Hashes: TypeAlias = NDArray[np.uint32]
Shingles: TypeAlias = NDArray[np.uint64]

SHINGLE_WORDS = 3

_WORD = re.compile(rf"[^\W_{WORDS_ALONE}]+|[{WORDS_ALONE}]")
_TYPOGRAPHY = "‘’“”–—…•"
_CAPITALISED = re.compile(r"[A-ZÀ-ÖØ-ÞΑ-ΩА-Я]\w+")
_MIXERS = tuple(map(np.uint64, (0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xD6E8FEB86659FD93)))


def _keeping(kept: bytes) -> bytes:
    return bytes(byte if byte in kept else 32 for byte in range(256)).lower()


_LETTERS = _keeping(bytes(byte for byte in range(128) if chr(byte).isalnum()))
_DIGITS = _keeping(b"0123456789")
_SUMS = _keeping(b"0123456789+-*/^<>=")


def words_in(text: str) -> list[bytes]:
    """The words, without case or punctuation."""
    if not text.isascii():  # Most English is ASCII but for these, and bytes split ten times faster.
        for mark in _TYPOGRAPHY:
            text = text.replace(mark, " ")
    if text.isascii():
        return text.encode().translate(_LETTERS).split()
    return " ".join(_WORD.findall(normalised(text).casefold())).encode().split()


def capitalised_in(text: str) -> list[bytes]:
    return words_in(" ".join(_CAPITALISED.findall(text)))


def numbers_in(text: str, *, with_signs: bool = False) -> bytes:
    """The digits in their order, and perhaps the signs of arithmetic, but no lone hyphen."""
    found = text.encode(errors="replace").translate(_SUMS if with_signs else _DIGITS).split()
    return b" ".join([each for each in found if each not in (b"-", b"**")] if with_signs else found)


def hashed(words: Sequence[bytes]) -> Hashes:
    return np.fromiter(map(crc32, words), np.uint32, len(words))


def shingles_of(words: Hashes) -> Shingles:
    """A hash of each run of three words, in order. Fewer words make one run, and none make none."""
    wide = words.astype(np.uint64)
    if 0 < len(wide) < SHINGLE_WORDS:
        wide = np.pad(wide, (0, SHINGLE_WORDS - len(wide)))
    mixed: Shingles = wide[:-2] * _MIXERS[0] ^ wide[1:-1] * _MIXERS[1] ^ wide[2:] * _MIXERS[2]
    return mixed
