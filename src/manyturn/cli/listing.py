"""`manyturn list`."""

from collections.abc import Collection
from typing import Any, TypeAlias

from manyturn.cli.output import console, print_json

_Catalogues: TypeAlias = dict[str, list[dict[str, Any]]]


def list_parts(kind: str | None = None, /, *, json: bool = False) -> None:
    """List what a spec can name, with the options of each.

    Args:
        kind: One of models, tasks, protocols, tools, contexts, scorers, voices and rubrics; or,
            for training, recipes, samplers, rewards, filters, estimators and losses. All by
            default.
        json: Print JSON.
    """
    from manyturn.core.registry import KINDS, TRAINING_KINDS, parse_kind

    chosen = None if kind is None else parse_kind(kind, [*KINDS, "rubrics", "recipes"])
    of_training = ("recipes", *TRAINING_KINDS)
    parts: _Catalogues = {}
    if chosen not in of_training:
        parts |= _evaluation_parts()
    if chosen is None or chosen in of_training:
        parts |= _training_parts()
    parts = {chosen: parts[chosen]} if chosen else parts
    if json:
        print_json(parts)
    else:
        _print_tables(parts, names_only=() if chosen else of_training)


def _evaluation_parts() -> _Catalogues:
    from manyturn.context import CONTEXTS
    from manyturn.envs.catalogue import PROTOCOLS, TOOLS
    from manyturn.models import MODELS
    from manyturn.runs.taskset import TASKS
    from manyturn.scorers import SCORERS
    from manyturn.scorers.judging import rubric_files
    from manyturn.speech.voices import VOICES

    registries = (MODELS, TASKS, PROTOCOLS, TOOLS, CONTEXTS, SCORERS, VOICES)
    parts = {registry.kind: registry.catalogue() for registry in registries}
    return {**parts, "rubrics": rubric_files.catalogue()}


def _training_parts() -> _Catalogues:
    from manyturn.credit.library import ESTIMATORS
    from manyturn.training import recipe_file
    from manyturn.training.learning.losses import LOSSES
    from manyturn.training.playing.filters import FILTERS
    from manyturn.training.playing.sampling import SAMPLERS
    from manyturn.training.rewards import REWARDS

    registries = (SAMPLERS, REWARDS, FILTERS, ESTIMATORS, LOSSES)
    parts = {registry.kind: registry.catalogue() for registry in registries}
    return {"recipes": recipe_file.catalogue(), **parts}


def _print_tables(parts: _Catalogues, names_only: Collection[str]) -> None:
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    for kind, entries in parts.items():
        if kind in names_only:
            continue
        table.add_row(Text(("\n" if table.row_count else "") + kind, "bold"))
        for entry in entries:
            options = ", ".join(
                key if default is None else f"{key}={as_typed(default)}"
                for key, default in entry["options"].items()
            )
            text = Text.assemble(entry["summary"], (f"\n{options}" if options else "", "dim"))
            table.add_row(Text(f"  {entry['name']}", "cyan"), text)
    if names_only:
        hint = Text("\nFor summaries and options: manyturn list KIND", "dim")
        table.add_row(Text("\ntraining", "bold"), hint)
    for kind in names_only:
        names = ", ".join(entry["name"] for entry in parts[kind])
        table.add_row(Text(f"  {kind}", "cyan"), Text(names))
    console().print(table)


def as_typed(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(str, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)
