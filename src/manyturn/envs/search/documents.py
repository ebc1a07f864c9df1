"""From a text, Markdown or HTML file to its passages."""

import re
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path

from manyturn.envs.search.index import Passage
from manyturn.tasks.formats.text import read_text

MAX_PASSAGE_CHARS = 800
MAX_HEADING_CHARS = 100

_HTML_SUFFIXES = (".html", ".htm", ".xhtml")
SUFFIXES = (".txt", ".text", ".md", ".markdown", ".mdx", ".rst", *_HTML_SUFFIXES)

_HEADING = re.compile(r"#{1,6}[ \t]+(.+)")
_PARAGRAPH_END = re.compile(r"\n\s*\n")
_BREAKS = ("\n", ". ", "。", " ")
_HIDDEN = ("script", "style", "template")
_HEADINGS = ("title", "h1", "h2", "h3", "h4", "h5", "h6")
_GAPS = (
    dict.fromkeys((*_HEADINGS, "p", "table", "ul", "ol", "dl", "pre", "blockquote", "hr"), "\n\n")
    | dict.fromkeys(("section", "article", "main", "header", "footer", "nav", "aside"), "\n\n")
    | dict.fromkeys(("div", "br", "li", "tr", "dt", "dd", "caption", "figcaption", "summary"), "\n")
    | dict.fromkeys(("td", "th", "option", "button", "label"), " ")
)


def read_document(path: Path) -> str:
    """A file's visible text. Raises `FormatError` for one that holds none."""
    text = read_text(path)
    if path.suffix.lower() not in _HTML_SUFFIXES:
        return text
    page = _Page()
    page.feed(text.replace("<![", "<!-["))  # Older parsers raise at Word's conditional sections.
    page.close()
    return "\n".join(" ".join(line.split()) for line in "".join(page.pieces).split("\n"))


def split_passages(document: str, text: str) -> Iterator[Passage]:
    """Whole paragraphs where they fit. A heading starts a passage, and titles those under it."""
    heading, held, in_code = "", "", False
    for paragraph in filter(None, map(str.strip, _PARAGRAPH_END.split(text))):
        opens = None if in_code else _HEADING.match(paragraph)
        in_code ^= paragraph.count("```") % 2 == 1
        # A heading with nothing under it yet stays with what follows.
        if held and opens and not all(map(_HEADING.match, held.split("\n\n"))):
            yield Passage(document, held, heading)
            held = ""
        if opens:
            heading = opens[1].strip(" #")[:MAX_HEADING_CHARS]
        for piece in _pieces(paragraph):
            if held and len(held) + len(piece) + 2 > MAX_PASSAGE_CHARS:
                yield Passage(document, held, heading)
                held = ""
            held = f"{held}\n\n{piece}" if held else piece
    if held:
        yield Passage(document, held, heading)


def _pieces(paragraph: str) -> Iterator[str]:
    """A long paragraph is cut at the end of a line, else of a sentence, else of a word."""
    start = 0
    while (stop := start + MAX_PASSAGE_CHARS) < len(paragraph):
        found = (paragraph.rfind(mark, start + MAX_PASSAGE_CHARS // 2, stop) for mark in _BREAKS)
        stop = next((at + 1 for at in found if at >= 0), stop)
        if piece := paragraph[start:stop].strip():
            yield piece
        start = stop
    yield paragraph[start:].strip()


class _Page(HTMLParser):
    """Collects a page's text, with headings as in Markdown."""

    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._hidden = 0
        self._preformatted = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._hidden += tag in _HIDDEN
        self._preformatted |= tag == "pre"
        self.pieces.append(_GAPS.get(tag, "") + "# " * (tag in _HEADINGS))

    def handle_endtag(self, tag: str) -> None:
        self._hidden = max(0, self._hidden - (tag in _HIDDEN))
        self._preformatted &= tag != "pre"
        if tag not in ("li", "tr", "dt", "br"):
            self.pieces.append(_GAPS.get(tag, ""))

    def handle_data(self, data: str) -> None:
        if not self._hidden:
            self.pieces.append(data if self._preformatted else data.replace("\n", " "))
