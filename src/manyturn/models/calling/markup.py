"""Finds tool calls in the text of a reply, in the forms that chat models are trained to write."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias

import msgspec

from manyturn.core.messages import Json

Tools: TypeAlias = Sequence[dict[str, Json]]
Found: TypeAlias = tuple[str, str]
"""A call's name, and its arguments as the model wrote them."""

OPEN, CLOSE = "<tool_call>", "</tool_call>"
OPENERS = (OPEN, "[TOOL_CALLS]", "<|python_tag|>")
MARKERS = (*OPENERS, CLOSE, "[CALL_ID]", "[ARGS]")
UNREADABLE = "unreadable_call"
"""The name of a call that has none. No tool answers to it, so the model gets an error back."""

_KEYS = ("arguments", "parameters")
_OPENER = re.compile("|".join(map(re.escape, OPENERS)))
_BORDER = re.compile(f"{_OPENER.pattern}|{CLOSE}|\\Z")
_LEAD = re.compile(r"\s*(?:```\w*\s*)?")
_BETWEEN = re.compile(r"[\s;,]*(?=\{)")
_NAME = re.compile(r"""["']name["']\s*:\s*["']([^"'\n]+)["']""")
_ARGUMENTS = re.compile(r"""["'](?:arguments|parameters)["']\s*:\s*""")
_BARE = re.compile(
    r'\s*\{\s*(?:"type":\s*"function",\s*)?"name":\s*"([^"\n]+)",\s*"(?:arguments|parameters)"'
)
_NAME_FIRST = re.compile(r"([\w.-]+)(?:\[CALL_ID\]\w*)?\s*(?:\[ARGS\]\s*|(?=\{))")
_FUNCTION = re.compile(r"<function=([^>\n]+)>")
_PARAMETER = re.compile(r"\s*<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_FUNCTION_END = re.compile(r"\s*</function>")
_scan = json.JSONDecoder().raw_decode


def find_calls(text: str, tools: Tools) -> tuple[str, list[Found]]:
    """The words before the first call, and the calls. One that is broken has broken arguments."""
    # With no marker, only a tool's name tells a call from an answer in JSON.
    if (bare := _BARE.match(text)) and function_named(bare[1], tools):
        words, at = "", 0
    elif opener := _OPENER.search(text):
        words, at = text[: opener.start()].rstrip(), opener.end()
    else:
        return text, []
    calls: list[Found] = []
    while True:
        found, at = _read(text, _end_of(_LEAD, text, at), tools)
        calls += found
        if following := _BETWEEN.match(text, at):
            at = following.end()
        elif opener := _OPENER.search(text, at):
            at = opener.end()
        else:
            return words, calls


def certain_words(text: str) -> str:
    """The start of an unfinished reply that cannot turn out to be part of a call."""
    if text.lstrip().startswith("{"):
        return ""
    opener = _OPENER.search(text)
    return (text[: opener.start()] if opener else without_partial(text, OPENERS)).rstrip()


def without_partial(text: str, markers: Sequence[str]) -> str:
    """Drop the longest ending of `text` that could grow into one of the markers."""
    sizes = (
        size
        for marker in markers
        for size in range(1, min(len(marker), len(text) + 1))
        if text.endswith(marker[:size])
    )
    return text[: len(text) - max(sizes, default=0)]


def functions(tools: Tools) -> Iterator[dict[str, Json]]:
    """The name, description and parameters of each tool that is a function."""
    return (tool["function"] for tool in tools if isinstance(tool.get("function"), dict))


def function_named(name: str, tools: Tools) -> dict[str, Json]:
    return next((each for each in functions(tools) if each.get("name") == name), {})


def properties(function: dict[str, Json]) -> dict[str, dict[str, Json]]:
    """The schema of each parameter. JSON Schema also allows `true` for one."""
    listed = (function.get("parameters") or {}).get("properties") or {}
    return {key: schema if isinstance(schema, dict) else {} for key, schema in listed.items()}


def _read(text: str, at: int, tools: Tools) -> tuple[list[Found], int]:
    """The calls that begin here, and where they end. A marker inside a value ends nothing."""
    if function := _FUNCTION.match(text, at):
        return _read_xml(text, function, tools)
    named = _NAME_FIRST.match(text, at)
    start = named.end() if named else at
    with suppress(ValueError, RecursionError, msgspec.DecodeError):
        value, end = _scan(text, start)
        if named:
            return [(named[1], text[start:end])], end
        items = text[start:end] if isinstance(value, list) else f"[{text[start:end]}]"
        if objects := msgspec.json.decode(items, type=list[dict[str, msgspec.Raw]]):
            return list(map(_from_object, objects)), end
    body, end = _until_border(text, start)
    return [(named[1], body or "{") if named else _from_broken(body)], end


def _from_object(fields: dict[str, msgspec.Raw]) -> Found:
    name = json.loads(bytes(fields.get("name", b"null")))
    if key := next((key for key in _KEYS if key in fields), None):
        arguments = bytes(fields[key]).decode()
        if arguments.startswith('"'):  # The wire's own form, which some models have learned.
            arguments = msgspec.json.decode(arguments)
    else:
        beside = {key: raw for key, raw in fields.items() if key not in ("name", "id")}
        arguments = msgspec.json.encode(beside).decode()
    name = name if isinstance(name, str) and name else UNREADABLE
    return name, "{}" if arguments in ("null", "") else arguments


def _from_broken(body: str) -> Found:
    key = _ARGUMENTS.search(body)
    name = _NAME.search(body, 0, key.start() if key else len(body))
    rest = body[key.end() :] if key else ""
    with suppress(ValueError, RecursionError):  # Only the brackets around whole arguments are off.
        end = _scan(rest)[1]
        rest = rest if rest[end:].strip("}]` \n") else rest[:end]
    # Never empty, as that means no arguments, and a call that was cut short would run.
    return name[1] if name else UNREADABLE, rest or body or "{"


def _read_xml(text: str, function: re.Match[str], tools: Tools) -> tuple[list[Found], int]:
    name, at = function[1], function.end()
    schemas, arguments = properties(function_named(name, tools)), {}
    while parameter := _PARAMETER.match(text, at):
        key, at = parameter[1], parameter.end()
        arguments[key] = _typed(parameter[2], schemas.get(key, {}))
    if closed := _FUNCTION_END.match(text, at):
        return [(name, json.dumps(arguments, ensure_ascii=False))], closed.end()
    body, end = _until_border(text, function.start())
    return [(name, body)], end


def _typed(text: str, schema: dict[str, Json]) -> Json:
    """XML does not quote strings, so the tool's schema says whether 7 is one."""
    kinds = str([each.get("type") for each in schema.get("anyOf", [schema])])
    spelled = {"True": "true", "False": "false", "None": "null"}.get(text, text)
    is_text = "string" in kinds or text in schema.get("enum", ())
    if not is_text or (spelled == "null" and "null" in kinds):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(spelled)
    return text


def _until_border(text: str, at: int) -> tuple[str, int]:
    border = _BORDER.search(text, at)
    assert border
    return text[at : border.start()].strip(), border.start()


def _end_of(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at
