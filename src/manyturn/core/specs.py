"""Specs, the strings that name a part: `NAME`, `NAME:key=value,...` or `NAME:TARGET,key=value`."""

import re
from dataclasses import dataclass, field

from manyturn.core.errors import InputError

MAX_SPEC_CHARS = 10_000

_OPTION = re.compile(r"\s*([A-Za-z_][\w-]*)\s*=(.*)", re.DOTALL)
_BARE_PYTHON = re.compile(r"([A-Za-z]:)?[^:]+\.py(:[\w.]+)?(,.*)?", re.DOTALL)
_NOT_TEXT = re.compile("[\ud800-\udfff]")  # As Python reads such bytes of a command line.
_REACHES_OUT = re.compile(
    r"(^|[=\[+])\s*(py|mcp)\s*:|\.py\b|@https?://|\bkey[_-]env\s*=", re.IGNORECASE
)


@dataclass(frozen=True, slots=True)
class Spec:
    """A parsed spec. Values are still text; the part's signature gives them their types."""

    name: str
    target: str | None = None
    options: dict[str, str] = field(default_factory=dict)


def parse_spec(text: str) -> Spec:
    """Parse one spec. `FILE.py:NAME` is short for `py:FILE.py:NAME`."""
    name = spec_name(text)
    text = text.strip()
    body = text if _BARE_PYTHON.fullmatch(text) else text.partition(":")[2]
    if not name:
        raise InputError(f"The spec {text!r} has no name. Write NAME or NAME:key=value.")
    if _NOT_TEXT.search(text):
        raise InputError(f"The spec {text!r} holds bytes that are not UTF-8. Type it again.")
    target = None
    options: dict[str, str] = {}
    for index, item in enumerate(split_outside_brackets(body, ",") if body else []):
        if option := _OPTION.fullmatch(item):
            key = option[1].replace("-", "_")
            if key in options:
                raise InputError(f"The spec {text!r} sets {key} twice. Remove one.")
            options[key] = _unbracket(option[2].strip())
        elif index == 0:
            target = _unbracket(item)
        else:
            raise InputError(
                f"In the spec {text!r}, {item!r} is not key=value. "
                "Put a value that holds a comma in brackets: key=[a,b]."
            )
    return Spec(name, target, options)


def spec_name(text: str) -> str:
    """The name that a spec begins with, without parsing the rest."""
    if len(text) > MAX_SPEC_CHARS:
        raise InputError(f"A spec may have {MAX_SPEC_CHARS:,} characters; {text[:40]!r}… has more.")
    return "py" if _BARE_PYTHON.fullmatch(text.strip()) else text.partition(":")[0].strip()


def needs_trust(text: str) -> bool:
    """Whether the spec, or one inside it, would run code, or choose an address or a key."""
    return _REACHES_OUT.search(text) is not None


def split_outside_brackets(text: str, separator: str) -> list[str]:
    """Split at each separator that is not inside square brackets."""
    items, start, depth = [], 0, 0
    for index, char in enumerate(text):
        depth += (char == "[") - (char == "]")
        if depth < 0:
            break
        if char == separator and depth == 0:
            items.append(text[start:index].strip())
            start = index + 1
    if depth:
        raise InputError(f"The brackets in {text!r} do not match. Close each [ with a ].")
    return [*items, text[start:].strip()]


def bracketed(value: str) -> str:
    """A target or an option's value, written so that `parse_spec` reads it back whole."""
    return f"[{value}]" if set(value) & set(",[+=") else value


def _unbracket(value: str) -> str:
    """Remove the brackets around a whole value, but not those of `[a][b]`."""
    depth = 0
    for char in value[:-1]:
        depth += (char == "[") - (char == "]")
        if depth == 0:
            return value
    return value[1:-1] if depth else value
