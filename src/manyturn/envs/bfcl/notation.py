"""How BFCL writes calls and schemas, which is as Python does."""

import ast
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from manyturn.core.messages import Json
from manyturn.envs.bfcl.entry import Function, Gold
from manyturn.scorers.running.programs import parse

MAX_GOLD_CHARS = 20_000

_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


class Written(NamedTuple):
    name: str
    positional: list[Json]
    keywords: dict[str, Json]


def parse_call(text: str) -> Written:
    """A call string is parsed, never evaluated."""
    try:
        match parse(text.strip()).body if len(text) <= MAX_GOLD_CHARS else None:
            case [ast.Expr(ast.Call(ast.Name(name), args, keywords))]:
                given = {each.arg: ast.literal_eval(each.value) for each in keywords}
                as_json = json.dumps([[*map(ast.literal_eval, args)], given], allow_nan=False)
                if None not in given:
                    return Written(name, *msgspec.json.decode(as_json))
    except (SyntaxError, ValueError, TypeError, RecursionError, msgspec.DecodeError):
        pass
    raise ValueError(f"{text[:60]!r} is not one call with plain values")


def named(call: Written, parameters: Mapping[str, Sequence[str]]) -> Gold:
    """With a name for each argument that is given by position."""
    if call.name not in parameters:
        raise ValueError(f"its answer calls {call.name[:60]!r}, which is none of its tools")
    arguments = dict(zip(parameters[call.name], call.positional, strict=False)) | call.keywords
    if len(arguments) < len(call.positional) + len(call.keywords):
        raise ValueError(f"its answer gives {call.name} too many arguments")
    return Gold(call.name, arguments)


def standard(function: Function) -> Function:
    """With the names that JSON Schema has for BFCL's types."""

    def schema(node: Json) -> dict[str, Json]:
        fields = dict(msgspec.convert(node, dict[str, Json]))
        if isinstance(kind := fields.get("type"), str):
            fields["type"] = _TYPES.get(kind, kind)
        if "items" in fields:
            fields["items"] = schema(fields["items"])
        if "properties" in fields:
            properties = msgspec.convert(fields["properties"], dict[str, Json])
            fields["properties"] = {name: schema(each) for name, each in properties.items()}
        return fields

    parameters = schema({"properties": {}} | function.parameters)
    return Function(function.name, function.description, parameters)
