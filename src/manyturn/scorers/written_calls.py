"""The `written-calls` scorer: function calls that a reply writes out as a Python list."""

import ast
import re
from typing import TypeAlias

import msgspec

from manyturn.core.episodes import Score
from manyturn.core.errors import InputError
from manyturn.core.messages import Json
from manyturn.core.tasks import Task
from manyturn.scorers.actions.trace import json_answer
from manyturn.scorers.adapter import TextScorer
from manyturn.scorers.pairing import pairing
from manyturn.scorers.running.programs import parse

MAX_REPLY_CHARS = 20_000
MAX_ENDS = 50

_Call: TypeAlias = tuple[str, dict[str, Json]]
_Wanted: TypeAlias = dict[str, dict[str, list[Json]]]

_OPENING = re.compile(r"\[\s*[A-Za-z_][\w.]*\(")
_CLOSING = re.compile(r"\)[\s,]*\]")


def written_calls() -> TextScorer:
    """The reply lists the expected calls, in any order, as [f(a=1), g(b=2)]."""

    def grade(reply: str, task: Task) -> Score:
        wanted = _wanted(task)
        if not (found := _last_list(reply[-MAX_REPLY_CHARS:])):
            return Score(0.0)
        text, calls = found
        return Score(float(len(calls) == len(wanted) and _pair_up(calls, wanted)), text)

    return TextScorer(grade)


def _wanted(task: Task) -> list[_Wanted]:
    try:
        wanted = msgspec.convert(json_answer(task), list[_Wanted])
    except msgspec.ValidationError:
        wanted = []
    if not wanted or any(len(each) != 1 for each in wanted):
        raise InputError(
            'The answer is not a list of calls. Write it like [{"f": {"a": [1, 2]}}], with the '
            "accepted values of each parameter."
        )
    return wanted


def _last_list(reply: str) -> tuple[str, list[_Call]] | None:
    """The calls are parsed, never evaluated."""
    start = max((each.start() for each in _OPENING.finditer(reply)), default=len(reply))
    for end in list(_CLOSING.finditer(reply, start))[:MAX_ENDS]:
        try:
            match parse(text := reply[start : end.end()]).body:
                case [ast.Expr(ast.List(items))]:
                    return text, [_call(each) for each in items]
        except (SyntaxError, RecursionError):
            continue
    return None


def _call(node: ast.expr) -> _Call:
    """One with no name, which matches nothing, unless it gives plain values by keyword."""
    if not isinstance(node, ast.Call) or node.args:
        return "", {}
    try:
        given = {str(each.arg): ast.literal_eval(each.value) for each in node.keywords}
    except (ValueError, TypeError):
        return "", {}
    return ast.unparse(node.func), given


def _pair_up(calls: list[_Call], wanted: list[_Wanted]) -> bool:
    """Whether each expected call has a written one of its own."""
    fits = [
        [at for at, (name, given) in enumerate(calls) if name in each and _fits(given, each[name])]
        for each in wanted
    ]
    return len(pairing(fits)) == len(wanted)


def _fits(given: dict[str, Json], accepted: dict[str, Json]) -> bool:
    return given.keys() <= accepted.keys() and all(
        any(_same(given.get(name, ""), value) for value in values)
        for name, values in accepted.items()
    )


def _same(given: Json, value: Json) -> bool:
    if isinstance(given, dict) and isinstance(value, dict):
        return _fits(given, {k: v if isinstance(v, list) else [v] for k, v in value.items()})
    if isinstance(given, list | tuple) and isinstance(value, list):
        return len(given) == len(value) and all(map(_same, given, value))
    if isinstance(given, str) and isinstance(value, str):
        return _folded(given) == _folded(value)
    return bool(given == value) and isinstance(given, bool) == isinstance(value, bool)


def _folded(text: str) -> str:
    return re.sub(r"[\s,./_*^-]", "", text).casefold()
