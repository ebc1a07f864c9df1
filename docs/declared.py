"""The public names that no command prints: keys of files, values to choose from, and the like."""

import inspect
import re
import tomllib
import typing
from importlib import import_module
from pathlib import Path

import msgspec

from manyturn.analysis.blaming import findings
from manyturn.analysis.guarding import labels as guard_labels
from manyturn.analysis.judging import labels as judge_labels
from manyturn.cli.output import Exit
from manyturn.core.registry import KINDS
from manyturn.envs.conformance import CHECKS
from manyturn.runs import training_folder
from manyturn.runs.logs.detecting import FORMATS
from manyturn.scorers.judging.rubrics import Rubric
from manyturn.tasks import names
from manyturn.training.recipe import Recipe
from manyturn.training.recipe_keys import _OTHER_NAMES

ROOT = Path(__file__).parents[1]
REGISTRIES = {
    "models": "models",
    "tasks": "runs.taskset",
    "protocols": "envs.catalogue",
    "tools": "envs.catalogue",
    "contexts": "context",
    "scorers": "scorers",
    "voices": "speech.voices",
    "samplers": "training.playing.sampling",
    "rewards": "training.rewards",
    "filters": "training.playing.filters",
    "estimators": "credit.library",
    "losses": "training.learning.losses",
}
INTERNAL = ("desk", "resources", "case")
RECORDS = {
    "task": names.TASK,
    "task turn": names.TURN,
    "task decoy": names.DECOY,
    "task shard": names.SHARD,
    "judge label": judge_labels._NAMES,
    "guard label": guard_labels._NAMES,
}


def choices(hint):
    """The words that a type allows, as in `(correct|last)`, or nothing."""
    words = sorted(literals(hint))  # The cache of `typing` may swap them.
    return f"({'|'.join(words)})" if words else ""


def literals(hint):
    if typing.get_origin(hint) is typing.Literal:
        yield from map(str, typing.get_args(hint))
    for inner in typing.get_args(hint):
        yield from literals(inner)


def specs():
    for kind in KINDS:
        registry = getattr(import_module(f"manyturn.{REGISTRIES[kind]}"), kind.upper())
        given = " ".join(name for name in registry.given if name not in INTERNAL)
        yield f"entry point group manyturn.{kind}, whose factories get: {given}"
        for name in registry.names():
            options = registry.options(registry.factory(name)).values()
            shown = (each.name + choices(each.annotation) for each in options)
            yield f"{kind} {name}: {' '.join(shown)}"


def keys(table, prefix=""):
    for field in msgspec.structs.fields(table):
        inner = [each for each in types_in(field.type) if issubclass(each, msgspec.Struct)]
        plain = not inner and field.default is not msgspec.NODEFAULT
        default = f" = {msgspec.json.encode(field.default).decode()}" if plain else ""
        yield f"{prefix}{field.name}{choices(field.type)}{default}"
        for each in inner:
            yield from keys(each, f"{prefix}{field.name}.")


def types_in(hint):
    if inspect.isclass(hint):
        yield hint
    for inner in typing.get_args(hint):
        yield from types_in(inner)


def record_keys():
    for record, known in RECORDS.items():
        for form, spellings in (("", known._fields), ("_N", known._series)):
            for field in dict.fromkeys(spellings.values()):
                same = (each for each, meant in spellings.items() if meant == field)
                yield f"{record} key {field}{form}: {' '.join(same)}"


def variables():
    """Ours and the providers'. Those of torch, Ray and other libraries are theirs to keep."""
    pattern = r'"((?:MANYTURN|XDG)_[A-Z_]+|[A-Z]+_(?:API_KEY|BASE_URL|HOST))"'
    sources = (path.read_text("utf-8") for path in (ROOT / "src").rglob("*.py"))
    return sorted({name for source in sources for name in re.findall(pattern, source)})


def surface():
    yield from specs()
    yield from (f"recipe key {key}" for key in ("base", *keys(Recipe)))
    yield from (f"recipe key {other} stands for {key}" for other, key in _OTHER_NAMES.items())
    yield from (f"rubric key {key}" for key in keys(Rubric))
    yield from record_keys()
    yield from (f"variable {name}" for name in variables())
    yield from (f"exit status {each.value} {each.name.lower()}" for each in Exit)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    lists = {
        "import formats": FORMATS,
        "kinds of blame": findings.KINDS,
        "checks of an environment": CHECKS,
        "training folder": [name for key, name in vars(training_folder).items() if key.isupper()],
        "extras": project["optional-dependencies"],
    }
    yield from (f"{title}: {' '.join(each)}" for title, each in lists.items())
