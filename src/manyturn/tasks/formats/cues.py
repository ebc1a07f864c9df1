"""Who spoke when, in WebVTT, SRT or RTTM, as rows of `speaker`, `start`, `end` and `text`."""

import html
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import PurePath
from typing import NamedTuple, TextIO, TypeAlias

from manyturn.tasks.formats.text import DAMAGED
from manyturn.tasks.formats.values import FormatError, Item, excerpt, is_damaged

SUFFIXES = (".vtt", ".srt", ".rttm")
MAX_CHARS = 16 * 2**20

_TIME = r"(?:(\d{1,3}):)?(\d{1,2}):(\d{1,2}(?:[.,]\d+)?)"
_TIMES = re.compile(rf"{_TIME}\s*-->\s*{_TIME}(?:\s|\Z)")
_SUBTITLES = re.compile(rf"\s*+(?:WEBVTT\b|(?:\d+\s++)?{_TIME}\s*+-->)")
_RTTM = re.compile(r"\s*+(?:;;.*+\s*+)*+(?:SPEAKER|SPKR-INFO)\s+\S+\s+\S+\s+(?:[\d.]+|<NA>)\s")
_NO_CUE = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)(?:\s|\Z)")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*+)?\s([^<>]++)>")
_MARKUP = re.compile(r"</?[a-zA-Z\d][^<>]*+>|\{\\[^{}]*+\}")
_LABEL = re.compile(r"(?:>>|-)?\s*\[?([^\[\]:!?]{1,60})\]?:(?:\s+|\Z)")
_ONLY_A_SOUND = re.compile(r"\[[^\]]*\]|\([^)]*\)|[♪\s]*")

_Lines: TypeAlias = list[tuple[int, str]]


class _Cue(NamedTuple):
    line: int
    start: float
    end: float
    voices: list[str]
    text: str


def has_cues(start: str) -> bool:
    return bool(_SUBTITLES.match(start) or _RTTM.match(start))


def cue_items(file: TextIO, name: str) -> Iterator[Item]:
    """Subtitles are one conversation, named for the file. Each line of RTTM names its own."""
    text = file.read(MAX_CHARS + 1)
    if len(text) > MAX_CHARS:
        raise FormatError(f"A transcript may have {MAX_CHARS // 2**20} Mi characters. Split it.")
    if is_damaged(text):
        raise FormatError(DAMAGED)
    text = text.replace("\ufeff", "").rstrip("\x1a")
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1)]
    if _RTTM.match(text):
        return _segments(lines)
    stem = PurePath(name.removesuffix(".gz")).stem.encode(errors="replace").decode()
    return _with_speakers(list(_cues(lines)), stem)


def _row(line: int, conversation: str, speaker: str, start: float, end: float, text: str) -> Item:
    row = {"speaker": speaker, "start": start, "end": end, "text": text}
    return Item({"conversation_id": conversation} | row, line)


def _segments(lines: _Lines) -> Iterator[Item]:
    for number, line in lines:
        if (cells := line.split())[:1] == ["SPEAKER"]:
            try:
                start, length, speaker = float(cells[3]), float(cells[4]), cells[7]
            except (IndexError, ValueError):
                raise FormatError(
                    "This is not RTTM. Write: SPEAKER FILE 1 START DURATION <NA> <NA> NAME", number
                ) from None
            yield _row(number, cells[1], speaker, start, round(start + length, 6), "")


def _cues(lines: _Lines) -> Iterator[_Cue]:
    for filled, group in groupby(lines, lambda line: bool(line[1])):
        block = list(group)
        timings = [at for at, (_, line) in enumerate(block) if "-->" in line]
        if filled and not timings and not _NO_CUE.match(block[0][1]):
            raise FormatError(
                f"{excerpt(block[0][1])} has no times. Give them, or remove the blank line above.",
                block[0][0],
            )
        for at, following in zip(timings, [*timings[1:], len(block)], strict=False):
            words = [line for _, line in block[at + 1 : following]]
            if following < len(block) and words and words[-1].isdecimal():
                words.pop()  # The number of the next cue, which lacks its blank line.
            yield _cue(*block[at], " ".join(words))


def _cue(line: int, timing: str, written: str) -> _Cue:
    if not (times := _TIMES.match(timing)):
        raise FormatError(f"{excerpt(timing)} is not like 00:01:02.500 --> 00:01:04.000.", line)
    start, end = (
        int(hours or 0) * 3600 + int(minutes) * 60 + float(seconds.replace(",", "."))
        for hours, minutes, seconds in (times.groups()[:3], times.groups()[3:])
    )
    voices = [html.unescape(each).strip() for each in _VOICE.findall(written)]
    text = html.unescape(_MARKUP.sub("", written)).strip()
    return _Cue(line, start, end, list(dict.fromkeys(voices)), text)


def _with_speakers(cues: list[_Cue], conversation: str) -> Iterator[Item]:
    """A cue that names nobody goes on with the speaker before it."""
    cues = [cue for cue in cues if not _ONLY_A_SOUND.fullmatch(cue.text)]
    has_voices = any(cue.voices for cue in cues)
    labels = [None if has_voices else _LABEL.match(cue.text) for cue in cues]
    all_labelled, speaker = all(labels), ""
    for (line, start, end, voices, text), label in zip(cues, labels, strict=True):
        if len(voices) > 1:
            raise FormatError("Two speakers share these times. Give each a cue.", line)
        if voices:
            speaker = voices[0]
        elif label and (all_labelled or _is_name(label[1])):
            speaker, text = label[1].strip(), text[label.end() :]
        if not speaker:
            raise FormatError("This cue names no speaker. Begin it with NAME: or <v NAME>.", line)
        yield _row(line, conversation, speaker, start, end, text)


def _is_name(label: str) -> bool:
    """Which "The total is" is not."""
    words = label.split()
    return len(words) == 1 or not any(word[0].islower() for word in words)
