"""A function's signature and docstring as a tool's schema, and a call's JSON as its arguments."""

import contextlib
import inspect
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Annotated, Any

import msgspec

from manyturn.core.errors import InputError, describe
from manyturn.core.messages import Json
from manyturn.envs.tools.toolbox import Tool, ToolError, wire_name

_REFERENCE = "#/$defs/"


@dataclass(frozen=True, slots=True)
class Signature:
    """How a function is offered and called."""

    tool: Tool
    arguments: type[msgspec.Struct]
    described: Mapping[str, Any]
    """The parameters whose default is a pydantic `Field`, which the function cannot apply."""

    def bind(self, function: Callable[..., Any], given: Mapping[str, Json]) -> Callable[[], Any]:
        """The function with a call's arguments, converted to their annotated types."""
        try:
            typed = msgspec.convert(given, self.arguments, strict=False, dec_hook=_validate)
        except msgspec.ValidationError as error:
            takes = ", ".join(self.arguments.__struct_fields__) or "no arguments"
            raise ToolError(f"{error}. {self.tool.name} takes: {takes}.") from error
        values = {name: getattr(typed, name) for name in given}
        for name in self.described.keys() - given.keys():
            values[name] = self.described[name].get_default(call_default_factory=True)
        return partial(function, **values)


@lru_cache(maxsize=1024)  # Every episode asks again.
def signature_of(function: Callable[..., Any], name: str, *, unbound: bool = False) -> Signature:
    """Read a function, or with `unbound` a method whose first parameter is the instance."""
    if wire_name(name) != name:
        raise InputError(
            f"{name!r} cannot name a tool. Write it with def, and name it with at most 64 "
            "letters (A to Z), digits and underscores."
        )
    try:
        parameters = list(inspect.signature(function).parameters.values())[unbound:]
        named = [
            each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        ]
        if any(each.kind is each.POSITIONAL_ONLY for each in named):
            raise TypeError("a model can give arguments by name only")
        hints = _hints(function, named)
        described = {each.name: each.default for each in named if _is_field(each.default)}
        named = list(map(_with_plain_default, named))
        fields = [_field(each, hints.get(each.name, Any)) for each in named]
        arguments = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
        schema = _self_contained(msgspec.json.schema(arguments, schema_hook=_model_schema))
    except (NameError, TypeError, ValueError) as error:
        raise InputError(
            f"The parameters of the tool {name} have no JSON form ({describe(error)}). Use str, "
            "int, float, bool, Literal, Enum, lists, dicts, dataclasses or pydantic models."
        ) from error
    description, notes = _read_docstring(inspect.getdoc(function) or "")
    notes |= {name: each.description for name, each in described.items() if each.description}
    for each in named:
        schema["properties"][each.name] |= _remarks(each, hints.get(each.name), notes)
    kept: dict[str, Json] = {
        key: schema[key] for key in ("type", "properties", "required", "$defs") if key in schema
    }
    return Signature(Tool(name, description, kept), arguments, described)


def _hints(function: Callable[..., Any], parameters: list[inspect.Parameter]) -> dict[str, Any]:
    """Not that of the result, whose type may be imported only for a type checker."""
    written = {
        each.name: each.annotation for each in parameters if each.annotation is not each.empty
    }
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    holder = SimpleNamespace(__annotations__=written)
    return typing.get_type_hints(holder, scope, include_extras=True)


def _is_field(value: object) -> bool:
    return any(kind.__name__ == "FieldInfo" for kind in type(value).__mro__)


def _with_plain_default(parameter: inspect.Parameter) -> inspect.Parameter:
    if not _is_field(field := parameter.default):
        return parameter
    default = parameter.empty if field.is_required() else field.get_default()
    return parameter.replace(default=default)


def _field(parameter: inspect.Parameter, hint: Any) -> Any:
    if parameter.default is parameter.empty:
        return parameter.name, hint
    # The function applies its own default, which need not be JSON.
    nullable = parameter.default is None and hint is not Any
    return parameter.name, hint | None if nullable else hint, msgspec.UNSET


def _remarks(parameter: inspect.Parameter, hint: Any, notes: Mapping[str, str]) -> dict[str, Json]:
    annotations = typing.get_args(hint)[1:] if typing.get_origin(hint) is Annotated else ()
    texts = [each.description if _is_field(each) else each for each in annotations]
    text = next((each for each in texts if isinstance(each, str)), notes.get(parameter.name))
    remarks: dict[str, Json] = {"description": text} if text else {}
    if parameter.default is not None and parameter.default is not parameter.empty:
        with contextlib.suppress(TypeError):
            remarks["default"] = msgspec.to_builtins(parameter.default, order="deterministic")
    return remarks


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The description without its list of arguments, and what that list says of each."""
    if "\n" not in text:
        return text, {}
    import docstring_parser

    try:
        parsed = docstring_parser.parse(text)
    except docstring_parser.ParseError:
        return text, {}
    if not parsed.params:
        return text, {}
    notes = {each.arg_name: " ".join((each.description or "").split()) for each in parsed.params}
    returns = parsed.returns and parsed.returns.description
    ending = f"\n\nReturns: {returns}" if returns else ""
    return ((parsed.description or "").strip() + ending).strip(), notes


def _model_schema(kind: Any) -> dict[str, Json]:
    if not hasattr(kind, "model_json_schema"):
        raise TypeError(f"{getattr(kind, '__name__', kind)} is not a JSON type")
    return _self_contained(kind.model_json_schema())


def _validate(kind: Any, value: Json) -> Any:
    return kind.model_validate(value)


def _self_contained(schema: dict[str, Json]) -> dict[str, Json]:
    """Write out references, which many servers cannot follow. A type within itself keeps one."""
    definitions: dict[str, Json] = {}
    recursive: dict[str, Json] = {}

    def expand(node: Json, within: tuple[str, ...]) -> Json:
        if isinstance(node, list):
            return [expand(each, within) for each in node]
        if not isinstance(node, dict):
            return node
        definitions.update(node.get("$defs", {}))
        rest = {
            key: expand(value, within)
            for key, value in node.items()
            if key != "$defs" and not (key in ("$ref", "title") and isinstance(value, str))
        }
        if rest.get("enum") and all(isinstance(each, str) for each in rest["enum"]):
            rest = {"type": "string"} | rest  # Some servers and templates need every type named.
        if not isinstance(node.get("$ref"), str):
            return rest
        name = node["$ref"].removeprefix(_REFERENCE)
        if name not in within:
            return expand(definitions[name], (*within, name)) | rest
        if name not in recursive:
            recursive[name] = None
            recursive[name] = expand(definitions[name], (name,))
        return {"$ref": node["$ref"]} | rest

    expanded: dict[str, Json] = expand(schema, ())
    return expanded | ({"$defs": recursive} if recursive else {})
