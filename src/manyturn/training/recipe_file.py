"""Reading a recipe: a TOML file or a built-in name, its bases, and the caller's settings."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from manyturn.core.errors import InputError, suggest
from manyturn.core.specs import needs_trust
from manyturn.tasks.formats.text import read_text
from manyturn.tasks.formats.values import FormatError
from manyturn.training.recipe import Recipe
from manyturn.training.recipe_keys import BadKeyError, line_of, spelling, texts, tidied

MAX_BYTES = 2**20
MAX_BASES = 16

_BUILT_IN = Path(__file__).with_name("recipes")
_EXAMPLES = {
    "model": "hf:HuggingFaceTB/SmolLM2-135M-Instruct",
    "tasks": "recall:level=easy",
    "data": "run.db",
}


def load_recipe(
    source: str | os.PathLike[str] | Mapping[str, Any],
    settings: Mapping[str, Any] | None = None,
    *,
    trust: bool = False,
) -> Recipe:
    """`settings` have dotted keys, and win over the recipe."""
    try:
        if isinstance(source, Mapping):
            table = _with_base(dict(source), Path(), trust, MAX_BASES)
        else:
            table = _read(_find(source, Path()), trust, MAX_BASES)
        for key, value in (settings or {}).items():
            for name in reversed(key.split(".")):
                value = {name: value}
            table = _merged(table, tidied(value))
    except BadKeyError as error:
        raise InputError(str(error)) from error
    # A recipe that must be given data has an empty one.
    for key in ("model", "tasks" if table.get("data") is None else "data"):
        if not table.get(key):
            raise InputError(
                f"The recipe names no {key}. Add that, as in: --set {key}={_EXAMPLES[key]}"
            )
    try:
        recipe = msgspec.convert(table, Recipe)
    except msgspec.ValidationError as error:
        problem = str(error).replace("Object missing required field", "It lacks the key")
        raise InputError(f"The recipe is incomplete. {problem.replace('$.', '')}.") from error
    _check_together(recipe)
    return recipe


def parse_settings(pairs: Iterable[str]) -> dict[str, Any]:
    """From `key=value` texts. A list, a table, true or false is written as in TOML."""
    settings: dict[str, Any] = {}
    for text in pairs:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals):
            raise InputError(f"--set {text} is not key=value. Write it as in: --set steps=20")
        settings[key] = value
        if value.lower() in ("true", "false"):
            settings[key] = value.lower() == "true"
        elif value.startswith(("[", "{", '"', "'")):
            try:
                settings[key] = tomllib.loads(f"value = {value}")["value"]
            except (tomllib.TOMLDecodeError, RecursionError) as error:
                raise InputError(
                    f"In --set {key}, {value:.80} is not a TOML value. Quote the text in a list, "
                    f"""as in: --set 'protocols=["full", "sharded"]'"""
                ) from error
    return settings


def catalogue() -> list[dict[str, Any]]:
    """Each built-in recipe, with its first comment as its summary."""
    entries = []
    for path in sorted(_BUILT_IN.glob("*.toml"), key=lambda path: path.stem):
        summary = path.read_text("utf-8").partition("\n")[0].removeprefix("# ")
        entries.append({"name": path.stem, "summary": summary, "options": {}})
    return entries


def _find(source: str | os.PathLike[str], folder: Path) -> Path:
    names = {path.stem: path for path in _BUILT_IN.glob("*.toml")}
    if isinstance(source, str) and source.lower() in names:
        return names[source.lower()]
    path = folder / Path(source).expanduser()
    with suppress(OSError):
        if path.is_file():
            return path
    advice = suggest(Path(source).stem, names)
    raise InputError(f"{os.fspath(source)!r} is neither a file nor a built-in recipe. {advice}")


def _read(path: Path, trust: bool, bases_left: int) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over 1 MiB, which no recipe is. Name a TOML recipe.")
    try:
        text = read_text(path)
        table = tomllib.loads(text)
    except (FormatError, tomllib.TOMLDecodeError, RecursionError) as error:
        cause = str(error).partition(". ")[0].rstrip(".")
        raise InputError(
            f"{path} is not a TOML recipe: {cause}. A recipe has lines such as steps = 20 and "
            'model = "hf:NAME", with text in quotes.'
        ) from error
    try:
        return _with_base(table, path.parent, trust, bases_left, from_file=True)
    except BadKeyError as error:
        line = line_of(error.keys, text)
        raise InputError(f"{path}{f', line {line}' if line else ''}: {error}") from error


def _with_base(
    table: dict[str, Any], folder: Path, trust: bool, bases_left: int, *, from_file: bool = False
) -> dict[str, Any]:
    base = next((table.pop(key) for key in list(table) if spelling(str(key)) == "base"), None)
    own = tidied(table)
    for keys, text in texts(own) if from_file and not trust else ():
        if needs_trust(text) or keys == ("server", "url"):
            raise BadKeyError(
                keys,
                f"{text!r} would run code or contact an address that this file names. "
                "If you trust the file, pass --trust (in Python, trust=True).",
            )
    if base is None:
        return own
    if not isinstance(base, str) or not bases_left:
        raise BadKeyError(("base",), "base must name a recipe that does not lead back to this one.")
    try:
        path = _find(base, folder)
    except InputError as error:
        raise BadKeyError(("base",), str(error)) from error
    return _merged(_read(path, trust, bases_left - 1), own)


def _merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Tables merge key by key, and lists are replaced."""
    both = [key for key, value in over.items() if type(value) is type(under.get(key)) is dict]
    return under | over | {key: _merged(under[key], over[key]) for key in both}


def _check_together(recipe: Recipe) -> None:
    if recipe.data and recipe.teacher.plays:
        raise InputError(
            "This recipe's teacher makes the data, from `tasks`. Remove data, or use the recipe "
            "sft. To have the teacher answer a run's users, name it in tasks, with "
            "protocols=replay:history=own."
        )
    for key in ("server", "curriculum", "resample") if recipe.is_offline else ():
        if getattr(recipe, key):
            raise InputError(f"The policy plays nothing here, so {key} cannot apply. Remove it.")
    measured = recipe.tasks or recipe.held_out.tasks
    if recipe.examples.side == "user" and (measured or not recipe.data):
        raise InputError(
            "The user's side is learnt from data, and tasks would measure an assistant. "
            "Name data, and remove tasks and held_out.tasks."
        )
    if recipe.server and not recipe.lora:
        raise InputError("A server is sent adapters, so it needs LoRA. Add: --set lora=true")
    if recipe.server and recipe.temperature != 1:
        raise InputError(
            "A server gives log-probabilities at temperature 1, and the importance weights need "
            "those it sampled with. Set temperature to 1."
        )
