"""Writes reference.md, and the snapshot of what is public, from the code: `make reference`."""

import contextlib
import inspect
import io
import json
import re
import runpy
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import msgspec

from manyturn import cli
from manyturn.cli.listing import as_typed

ROOT = Path(__file__).parents[1]
declared = SimpleNamespace(**runpy.run_path(ROOT / "docs" / "declared.py"))
MODULES = ("manyturn", "manyturn.credit", "manyturn.stats")
OPENING = """# Reference

Every command, spec and public name. `make reference` writes this page from the code.

- [Commands](#commands): `manyturn COMMAND --help` prints the same.
- [Specs](#specs): `manyturn list KIND` prints the same, with the parts that other packages add.
- [Python](#python): a member that is not listed here is internal. Parameters after `*` go by name.
- [Environment variables](#environment-variables).

Recipe keys are in [Training](training.md#keys), exit statuses in [Runs](runs.md#exit-status), and
the keys of `--json` on each command's page.
"""
VARIABLES = {
    "ANTHROPIC_API_KEY": "The key of `anthropic:`.",
    "ANTHROPIC_BASE_URL": "Another address for `anthropic:`.",
    "GEMINI_API_KEY": "The key of `gemini:`.",
    "GOOGLE_API_KEY": "The key of `gemini:`, if `GEMINI_API_KEY` is unset.",
    "MANYTURN_API_KEY": "The key that clients of `serve` must send.",
    "OLLAMA_HOST": "The address of `ollama:`.",
    "OPENAI_API_KEY": "The key of `openai:`.",
    "OPENAI_BASE_URL": "Another address for `openai:`.",
    "OPENROUTER_API_KEY": "The key of `openrouter:`.",
    "OPENROUTER_BASE_URL": "Another address for `openrouter:`.",
    "XDG_CACHE_HOME": "Holds `manyturn/suites`, the suites' downloads; by default `~/.cache`.",
    "XDG_STATE_HOME": "Holds `manyturn/own-runs`, which notes the runs that need no `--trust`; "
    "by default `~/.local/state`.",
}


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
        return parameters(value)
    fields = value.__struct_fields__ if issubclass(value, msgspec.Struct) else ()
    own = [*fields, *inspect.get_annotations(value), *sorted(vars(value))]
    return [member for member in dict.fromkeys(own) if is_public(value, member)]


def parameters(function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    shown = str(inspect.Signature([each for each in bare if each.name != "self"]))
    return [each for each in shown[1:-1].split(", ") if each]


def member_in_full(owner, name):
    """With a method's parameters, or the words that a field may hold."""
    member = getattr(owner, name, None)
    if inspect.isroutine(member):
        waits = "async:" * inspect.iscoroutinefunction(member)
        return f"{waits}{name}({','.join(parameters(member))})"
    if isinstance(member, property):
        return name + declared.choices(inspect.signature(member.fget).return_annotation)
    return name + declared.choices(inspect.get_annotations(owner).get(name))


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
    yield "\n## Environment variables\n\n| Name | Is |\n|---|---|"
    yield from (f"| `{name}` | {VARIABLES[name]} |" for name in declared.variables())


def surface():
    for module, name, value in public_names():
        shown, base = members(value), ""
        if inspect.isclass(value):
            shown = [member_in_full(value, member) for member in shown]
        if inspect.isclass(value) and issubclass(value, Exception):
            base = f"({','.join(each.__name__ for each in value.__bases__)})"
        yield f"{module.__name__}.{name}{base}: {' '.join(shown)}"
    for path, command in commands():
        shown = (each.name + declared.choices(each.hint) for each in arguments(command))
        yield f"{path}: {' '.join(shown)}"
    for kind in ("rubrics", "recipes"):
        yield f"{kind}: {' '.join(part['name'] for part in printed('list', kind)[kind])}"
    yield from declared.surface()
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
