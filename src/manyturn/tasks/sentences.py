"""Splitting a prompt into sentences. Where a stop is doubtful, the text stays together."""

import re
from collections.abc import Iterator

_ITEM = r"[ \t]*+(?:[-*+•|]|\(?(?:\d{1,3}|[A-Za-z]|[ivx]{2,4})[.)])[ \t]"
_BLOCK = re.compile(
    r"^[ \t]*+(?P<fence>`{3,}+|~{3,}+)[^`\n]*+\n(?s:.*?)(?:(?P=fence)[`~]*|\Z)"
    rf"|^{_ITEM}.*(?:\n++(?:{_ITEM}|[ \t]+\S).*)*+"
    r"|(?<=[:\n]\n)(?: {4}|\t).*(?:\n++(?: {4}|\t).*)*+",
    re.MULTILINE,
)
_ENCLOSED = re.compile(
    r'`[^`\n]{1,500}+`|(?<!\d)"[^"]{1,2000}+"|'
    r"(?<!\w)['‘](?:[^'‘’\n]|(?<=\w)['’](?=\w)){1,500}+['’](?!\w)|"
    + "|".join(
        f"{re.escape(pair[0])}[^{re.escape(pair)}]{{1,2000}}+{re.escape(pair[1])}"
        for pair in ("„“", "“”", "«»", "「」", "『』", "（）", "()", "[]", "{}")
    )
)
_BREAK = re.compile(
    r"(?<![.!?…؟।])(?P<stop>[.!?…؟।]++)(?P<closer>[\"'’”“»)*]*+)\s++"
    r"|[。！？]++(?![」』”）])\s*+|\0\s*+|(?<![:：\s])[ \t]*+\n[ \t]*+\n\s*+"
)
_LAST_WORD = re.compile(r"[\w.]*\Z")
_TITLES = re.compile(r"Mrs?|Ms|Mx|Dr|Prof|Rev|Hon|Capt|Sgt|Lt|Mme|Sra|e\.g|i\.e|E\.g|vs|cf|viz")
_ABBREVIATIONS = re.compile(
    r"(?:[a-z]{1,2}\.)+[a-z]|etc|al|approx|ca|bzw|usw|inc|ltd|co|corp|dept|est|jr|sr|st|mt|ave|rd"
    r"|blvd|apt|fig|eq|vol|ch|pp?|nr|tel|ext|rs|oz|lbs?|ft|sq|hrs?|mins?|tsp|tbsp|incl"
    r"|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec|mon|tues?|thu|thurs|fri|(?-i:[A-Z]|No)",
    re.IGNORECASE,
)
_OPENERS = re.compile(
    r"(?:The|A|An|I|It|He|She|We|They|You|My|Our|His|Her|Their|This|That|These|There|Each|Then|If"
    r"|In|On|At|But|And|Also|Now|What|Which|Who|When|Where|Why|How|Is|Are|Do|Does|Can|Please|Find"
    r"|Give|Write|Tell|Answer|Reply)\b(?!\.)"
)


def split_sentences(text: str) -> Iterator[str]:
    """The sentences of `text`, word for word. A list or code block stays with what leads to it."""
    masked = _mask(text)
    start, next_item = 0, 1
    for match in _BREAK.finditer(masked):
        if match["stop"] and match[0].count("\n") < 2:
            before = masked[max(start, match.start() - 20) : match.start()]
            word = last[0] if (last := _LAST_WORD.search(before)) else ""
            lead = before.removesuffix(word).rstrip()
            if word == str(next_item) and (next_item > 1 or lead[-1:] in ("", ":")):
                next_item += 1
                continue
            if not _ends_sentence(word, match, text[match.end() : match.end() + 10]):
                continue
        if masked[match.end() : match.end() + 1] != "\1":
            if sentence := text[start : match.end()].strip():
                yield sentence
            start = match.end()
    if sentence := text[start:].strip():
        yield sentence


def _mask(text: str) -> str:
    """Text of the same length, without the stops inside blocks, quotes and brackets.

    A block becomes a run of \\1 that ends in \\0.
    """
    if "\n" in text:
        text = _BLOCK.sub(lambda block: "\1" * (len(block[0]) - 1) + "\0", text)
    return _ENCLOSED.sub(lambda span: "_" * (len(span[0]) - 2) + span[0][-2:], text)


def _ends_sentence(word: str, match: re.Match[str], following: str) -> bool:
    stop = match["stop"]
    if match["closer"] or stop.endswith(("..", "…")):
        return following[:1].isupper()
    if stop != ".":  # not the factorial in "5! ways", nor the blank in "2 + ? = 5"
        return following[:1].isupper() or (following[:1].isalnum() and not word.isdigit())
    if _TITLES.fullmatch(word):
        return False
    return not _ABBREVIATIONS.fullmatch(word) or bool(_OPENERS.match(following))
