import datetime
import enum
import json
from dataclasses import dataclass, field
from typing import Annotated, Literal, TypedDict

import jsonschema
import pydantic
import pytest

import manyturn as mt
from manyturn.envs.tools.signatures import signature_of
from manyturn.envs.tools.values import as_text
from manyturn.envs.toolset import Toolset
from support.tool_play import call, results, use


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


@dataclass
class Item:
    title: str
    size: Size = Size.SMALL


@dataclass
class Tree:
    value: int
    children: list["Tree"] = field(default_factory=list)


class Street(pydantic.BaseModel):
    number: int


class Address(pydantic.BaseModel):
    street: Street


class Gift(TypedDict):
    note: str


def order(
    items: list[Item],
    speed: Literal["slow", "fast"] = "slow",
    address: Address | None = None,
    day: Annotated[datetime.date | None, "When to deliver."] = None,
    gift: Gift = None,
    tags: list[str] = ["new"],  # noqa: B006
    **ignored,
):
    return repr((items, speed, address, day, gift, tags))


def total(tree: Tree) -> int:
    return tree.value + sum(map(total, tree.children))


def validator(function):
    schema = signature_of(function, function.__name__).tool.parameters
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.mark.parametrize(
    ("function", "arguments", "valid"),
    [
        (order, {"items": [{"title": "a", "size": "large"}], "speed": "fast"}, True),
        (order, {"items": [], "address": {"street": {"number": 1}}, "gift": None}, True),
        (order, {}, False),
        (order, {"items": [{"size": "large"}]}, False),
        (order, {"items": [{"title": "a", "size": "huge"}]}, False),
        (order, {"items": [], "speed": "warp"}, False),
        (order, {"items": [], "address": {"street": {}}}, False),
        (order, {"items": [], "gift": {}}, False),
        (total, {"tree": {"value": 1, "children": [{"value": 2, "children": []}]}}, True),
        (total, {"tree": {"value": 1, "children": [{"value": 2, "children": [{}]}]}}, False),
    ],
)
async def test_a_schema_validator_and_the_tool_accept_the_same(function, arguments, valid):
    assert validator(function).is_valid(arguments) == valid
    (result,) = results(await use(function, call(function.__name__, **arguments)))
    assert result.startswith("Error: ") != valid


def test_nested_types_are_written_out_in_place():
    schema = validator(order).schema
    assert "$ref" not in json.dumps(schema)
    assert schema["required"] == ["items"]
    assert schema["properties"]["speed"] == {
        "type": "string",
        "enum": ["fast", "slow"],
        "default": "slow",
    }
    assert schema["properties"]["day"]["description"] == "When to deliver."


async def test_arguments_arrive_as_their_annotated_types():
    given = {"items": [{"title": "a"}], "address": {"street": {"number": "7"}}, "day": "2030-01-02"}
    expected = order(
        [Item("a")], address=Address(street={"number": 7}), day=datetime.date(2030, 1, 2)
    )
    assert results(await use(order, call("order", **given))) == [expected]


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    city: Where\n        to look.",
        "Parameters\n----------\ncity : str\n    Where\n    to look.",
        ":param city: Where\n    to look.",
    ],
)
def test_each_style_of_docstring_describes_the_arguments(section):
    def weather(city: str): ...

    weather.__doc__ = f"Get the weather.\n\nIt is live.\n\n{section}\n"
    tool = signature_of(weather, "weather").tool
    assert tool.description == "Get the weather.\n\nIt is live."
    assert tool.parameters["properties"]["city"]["description"] == "Where to look."


async def test_only_the_types_of_parameters_need_to_exist():
    def pack(size: "Size") -> "Missing":  # noqa: F821
        return size.name

    assert results(await use(pack, call("pack", size="large"))) == ["LARGE"]


async def test_a_pydantic_field_gives_a_description_and_a_default():
    def find(
        shop: Annotated[str, pydantic.Field(description="Where.")],
        query: str = pydantic.Field(description="What."),
        most: int = pydantic.Field(5),
        tags: list[str] = pydantic.Field(default_factory=list),  # noqa: B008
    ):
        return [most, tags]

    schema = validator(find).schema
    assert schema["required"] == ["shop", "query"]
    said = [each.get("description", each.get("default")) for each in schema["properties"].values()]
    assert said == ["Where.", "What.", 5, None]
    assert results(await use(find, call("find", shop="a", query="b"))) == ["[5,[]]"]


def opaque(thing: enum.EnumMeta): ...
def unknown(thing: "Missing"): ...  # noqa: F821
def by_place(thing, /): ...


class Needy:
    def __init__(self, url): ...
    def get(self): ...


class Bare: ...


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (opaque, "opaque have no JSON form"),
        (unknown, "Missing"),
        (by_place, "by name only"),
        (lambda: 1, "cannot name a tool"),
        (Needy, "'url'"),
        (Bare, "no public methods"),
        (Bare(), "not an instance"),
        ("faults", "faults:fail=0.2"),
        ("faults:fail=2", "cannot take fail=2"),
        ("limits:step=2", "Did you mean 'steps'"),
    ],
)
def test_what_cannot_be_a_tool_is_refused(source, words):
    with pytest.raises(mt.InputError, match=words):
        Toolset(source)


def test_results_read_the_same_in_every_process():
    value = {"z": {"pear", "fig", "kiwi"}, "a": [Item("a"), Street(number=1), Bare()], 3: range(2)}
    assert as_text(value) == (
        '{"z":["fig","kiwi","pear"],"a":[{"title":"a","size":"small"},{"number":1},"<Bare>"],'
        '"3":[0,1]}'
    )
