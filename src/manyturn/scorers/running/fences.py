"""The fenced blocks of a reply."""

import re
import textwrap
from collections.abc import Collection

MAX_REPLY_CHARS = 100_000

_FENCED = re.compile(
    r"""(?P<fence>```|~~~)[`~]*+[ \t]*+(?:(?P<language>[\w+-]*+)[ \t]*+\r?\n)?
    (?P<text>(?:(?<!')"{3}(?>.*?"{3})|.)*?)  # A docstring may hold a fence of its own.
    (?:(?P=fence)[`~]{0,9}+(?![\w"'])|\Z)""",
    re.DOTALL | re.VERBOSE,
)


def fenced_blocks(reply: str, languages: Collection[str]) -> list[str]:
    """The blocks in one of these languages or in none. The last may lack its closing fence."""
    blocks = []
    for _, language, text in _FENCED.findall(reply):
        word, _, rest = text.partition(" ")
        if not language and word.lower() in languages:  # All on the line of the fence.
            text = rest
        if text.strip() and (not language or language.lower() in languages):
            blocks.append(textwrap.dedent(text).strip())
    return blocks
