"""Writes reference.md, and the snapshot of what is public, from the code: `make reference`."""

import contextlib
import inspect
import io
import json
import re
import runpy
from importlib import import_module
from pathlib import Path

import msgspec

from manyturn import cli
from manyturn.cli.listing import as_typed
from manyturn.training.recipe import Recipe

ROOT = Path(__file__).parents[1]
MODULES = ("manyturn", "manyturn.credit", "manyturn.stats")
OPENING = """# Reference

Every command, spec and public name. `make reference` writes this page from the code.

- [Commands](#commands): `manyturn COMMAND --help` prints the same.
- [Specs](#specs): `manyturn list KIND` prints the same, with the parts that other packages add.
- [Python](#python): a member that is not listed here is internal.

Recipe keys are in [Training](training.md#keys), and the keys of `--json` on each command's page.
"""


def commands(app=cli.app, path="manyturn"):
    for name in (each for each in app if not each.startswith("-")):
        if app[name].default_command:
            yield f"{path} {name}", app[name]
        else:
            yield from commands(app[name], f"{path} {name}")


def arguments(command):
    return list(command.assemble_argument_collection(parse_docstring=True))


def printed(*words):
    with contextlib.redirect_stdout(out := io.StringIO()):
        cli.run([*map(str, words), "--json"])
    return json.loads(out.getvalue())


def public_names():
    for module in map(import_module, MODULES):
        yield from ((module, name, getattr(module, name)) for name in sorted(module.__all__))


def members(value):
    if inspect.isfunction(value):
        return list(inspect.signature(value).parameters)
    fields = value.__struct_fields__ if issubclass(value, msgspec.Struct) else ()
    own = [*fields, *inspect.get_annotations(value), *sorted(vars(value))]
    return [member for member in dict.fromkeys(own) if is_public(value, member)]


def is_public(owner, member):
    said = getattr(vars(owner).get(member), "__doc__", None) or ""
    return not member.startswith("_") and not said.startswith("Internal:")


def cell(text):
    parts = " ".join((text or "").split()).replace("|", r"\|").split("`")
    parts[::2] = (re.sub(r"[<*]", r"\\\g<0>", prose) for prose in parts[::2])
    return "`".join(parts)


def summary(value):
    return cell((value.__doc__ or "").strip().partition("\n\n")[0])


def reference():
    yield f"{OPENING}\n## Commands"
    for path, command in commands():
        yield f"\n### `{path}`\n\n{summary(command.default_command)}\n"
        yield "| Argument | Default | Meaning |\n|---|---|---|"
        for each in arguments(command):
            default = each.field_info.default
            unset = default is None or default is False or default is inspect.Parameter.empty
            shown = "required" if each.required else "" if unset else f"`{as_typed(default)}`"
            yield f"| `{each.name}` | {shown} | {cell(each.parameter.help)} |"
    yield "\n## Specs"
    for kind, parts in printed("list").items():
        yield f"\n### {kind.capitalize()}\n\n| Name | Is | Options |\n|---|---|---|"
        for part in parts:
            options = ", ".join(
                f"`{key}`" if default is None else f"`{key}={as_typed(default)}`"
                for key, default in part["options"].items()
            )
            yield f"| `{part['name']}` | {cell(part['summary'])} | {cell(options)} |"
    yield "\n## Python"
    last = None
    for module, name, value in public_names():
        if module is not last:
            yield f"\n### `{module.__name__}`\n"
            yield "| Name | Is | Parameters or members |\n|---|---|---|"
        last = module
        yield f"| `{name}` | {summary(value)} | {', '.join(f'`{m}`' for m in members(value))} |"


def recipe_keys(table, prefix=""):
    for field in table.fields:
        inner = getattr(field.type, "item_type", field.type)
        kinds = getattr(inner, "types", [inner])
        yield prefix + field.name
        for each in kinds:
            if isinstance(each, msgspec.inspect.StructType):
                yield from recipe_keys(each, f"{prefix}{field.name}.")


def surface():
    for module, name, value in public_names():
        yield f"{module.__name__}.{name}: {' '.join(members(value))}"
    for path, command in commands():
        yield f"{path}: {' '.join(each.name for each in arguments(command))}"
    for kind, parts in printed("list").items():
        yield from (f"{kind} {part['name']}: {' '.join(part['options'])}" for part in parts)
    yield from (f"recipe key {key}" for key in recipe_keys(msgspec.inspect.type_info(Recipe)))
    yield from runpy.run_path(ROOT / "docs" / "outputs.py")["surface"](printed)


def files():
    pages = {"docs/reference.md": reference(), "tests/samples/public.txt": surface()}
    return {
        ROOT / name: "".join(f"{line.rstrip(' ')}\n" for line in lines)
        for name, lines in pages.items()
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, "utf-8")
