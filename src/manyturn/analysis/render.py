"""Drawing a report for a terminal, a notebook or a spreadsheet. What a model wrote stays text."""

import csv
import io
from collections.abc import Iterator, Sequence
from html import escape

from rich import box
from rich.console import RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from manyturn.analysis.page import Figures, Page, Table, Transcript
from manyturn.core.messages import Json
from manyturn.core.text import printable

STYLE = """
.manyturn { font: 15px/1.5 system-ui, sans-serif; max-width: 70em; text-align: left }
.manyturn table { border-collapse: collapse; margin: 1em 0 }
.manyturn th, .manyturn td { padding: .2em .8em; border-bottom: 1px solid #8884; text-align: right }
.manyturn tr > :first-child { text-align: left }
.manyturn .pair { display: flex; flex-wrap: wrap; gap: 2em }
.manyturn .pair > div { flex: 1 1 20em; overflow-wrap: anywhere }
"""


def to_terminal(page: Page) -> Iterator[RenderableType]:
    """The page as things that rich can print."""
    yield _text(page.headline, "bold")
    for table in page.tables:
        yield from ("", _rich_table(table))
    if page.caveats:
        yield ""
    for caveat in page.caveats:
        yield _text(f"Note: {caveat}", "yellow")
    if page.example:
        pair = RichTable(box=box.SQUARE, expand=True)
        for each in page.example:
            pair.add_column(_text(each.title), ratio=1, overflow="fold")
        pair.add_row(*map(_rich_transcript, page.example))
        yield from ("", _text(page.example_title), pair)


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _rich_table(table: Table) -> RichTable:
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(table.header):
        drawn.add_column(
            _text(name), justify="right" if index else "left", no_wrap=index > 0, overflow="fold"
        )
    for row in table.rows:
        drawn.add_row(*map(_text, row))
    return drawn


def _rich_transcript(transcript: Transcript) -> Text:
    return Text("\n").join(
        Text.assemble(_text(f"{who}: ", "cyan" if who == "user" else "bold"), _text(said))
        for who, said in transcript.lines
    )


def to_html(page: Page) -> str:
    """The page as an HTML fragment that needs nothing else."""
    parts = [f"<p><strong>{escape(page.headline)}</strong></p>"]
    for table in page.tables:
        rows = [_tags("th", table.header), *(_tags("td", row) for row in table.rows)]
        parts.append(f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>")
    parts.append(_tags("p", [f"Note: {caveat}" for caveat in page.caveats]))
    if page.example:
        pair = "".join(f"<div>{_html_transcript(each)}</div>" for each in page.example)
        parts.append(f'<p>{escape(page.example_title)}</p><div class="pair">{pair}</div>')
    return f'<style>{STYLE}</style><div class="manyturn">{"".join(parts)}</div>'


def _tags(tag: str, texts: Sequence[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _html_transcript(transcript: Transcript) -> str:
    lines = (f"<p><b>{escape(who)}:</b> {escape(said)}</p>" for who, said in transcript.lines)
    return _tags("h4", [transcript.title]) + "".join(lines)


def to_csv(arms: Sequence[Figures]) -> str:
    """One row an arm. Nested figures get dotted names, as in `pass_at_k.2`."""
    rows = [dict(_cells(arm)) for arm in arms]
    output = io.StringIO()
    writer = csv.DictWriter(output, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows(rows)
    return output.getvalue()


def _cells(arm: Figures) -> Iterator[tuple[str, Json]]:
    for name, value in arm.items():
        if name == "interval":
            value = dict(zip(("low", "high"), value or (None, None), strict=True))
        if name == "survival":
            if value is None:
                continue
            by_turn = {f"turn_{at}": share for at, share in enumerate(value["by_turn"], 1)}
            value = {"median": value["median"]} | by_turn
        if name == "turns":  # Curves have no place in a row.
            value = {key: value[key] for key in ("early_attempts", "noise_floor")}
        if isinstance(value, dict):
            yield from ((f"{name}.{key}", _no_formula(inner)) for key, inner in value.items())
        else:
            yield name, _no_formula(value)


def _no_formula(value: Json) -> Json:
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky else value
