"""`manyturn list`."""

from typing import Any

from manyturn.cli.output import console, print_json


def list_parts(kind: str | None = None, /, *, json: bool = False) -> None:
    """List what a spec can name, with the options of each.

    Args:
        kind: One of models, tasks, protocols, tools, contexts and scorers; all by default.
        json: Print JSON.
    """
    from manyturn.context import CONTEXTS
    from manyturn.core.registry import parse_kind
    from manyturn.envs.catalogue import PROTOCOLS, TOOLS
    from manyturn.models import MODELS
    from manyturn.runs.taskset import TASKS
    from manyturn.scorers import SCORERS

    parts = {
        registry.kind: registry.catalogue()
        for registry in (MODELS, TASKS, PROTOCOLS, TOOLS, CONTEXTS, SCORERS)
        if kind is None or registry.kind == parse_kind(kind)
    }
    if json:
        print_json(parts)
    else:
        _print_tables(parts)


def _print_tables(parts: dict[str, list[dict[str, Any]]]) -> None:
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    for kind, entries in parts.items():
        table.add_row(Text(("\n" if table.row_count else "") + kind, "bold"))
        for entry in entries:
            options = ", ".join(
                key if default is None else f"{key}={_as_typed(default)}"
                for key, default in entry["options"].items()
            )
            text = Text.assemble(entry["summary"], (f"\n{options}" if options else "", "dim"))
            table.add_row(Text(f"  {entry['name']}", "cyan"), text)
    console().print(table)


def _as_typed(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(str, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)
