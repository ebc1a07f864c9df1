"""A rubric, and what it takes from a task."""

from collections.abc import Mapping
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from manyturn.core.errors import InputError
from manyturn.core.hashing import digest
from manyturn.core.messages import Json
from manyturn.core.tasks import Task

MAX_ITEMS = 100
TOP_OF_SCALE = 10

_MATERIALS = ("reference", "passages", "checklist")


class Rubric(Struct, frozen=True, kw_only=True):
    """What a judge is asked. Whatever the kind, more is better."""

    name: str = "custom"
    summary: str = ""
    kind: Literal["checklist", "scale", "pairwise"] = "scale"
    per: Literal["episode", "turn"] = "episode"
    text: str = ""
    scale: tuple[int, int] = (0, TOP_OF_SCALE)
    items: tuple[str, ...] = ()
    """A checklist without any takes the task's."""
    uses: tuple[Literal["reference", "passages"], ...] = ()

    @property
    def version(self) -> str:
        """A hash of all that the judge is told."""
        return digest(replace(self, name="", summary=""))

    @property
    def needs_checklist(self) -> bool:
        return self.kind == "checklist" and not self.items

    def items_for(self, task: Task | None) -> tuple[str, ...]:
        items = self.items or _texts(_material(task, "checklist"), lines=True)
        if not 0 < len(items) <= MAX_ITEMS:
            raise InputError(
                f"The rubric {self.name} takes its items from the task, which has {len(items)}. "
                f"Give it 1 to {MAX_ITEMS} yes-or-no questions as `checklist` in its `meta`."
            )
        return items

    def reference_for(self, task: Task | None) -> str:
        found = _material(task, "reference") if "reference" in self.uses else None
        return " | ".join(_texts(found))

    def passages_for(self, task: Task | None) -> tuple[str, ...]:
        return _texts(_material(task, "passages")) if "passages" in self.uses else ()

    def has_key_in(self, task: Task | None) -> bool:
        """Whether the task holds a reference answer or a checklist that the judge is shown."""
        has_items = self.needs_checklist and _texts(_material(task, "checklist"))
        return bool(has_items or self.reference_for(task))


def _material(task: Task | None, key: str) -> Json:
    if task is None:
        return None
    answer = task.answer
    if isinstance(answer, Mapping) and not answer.keys().isdisjoint(_MATERIALS):
        return answer.get(key, task.meta.get(key))
    # A table's other columns become `meta` under their headers, in any letter case.
    own = next((value for name, value in task.meta.items() if name.lower() == key), None)
    stands_in = key == "reference" or (key == "checklist" and isinstance(answer, list | tuple))
    return answer if stands_in and own in (None, "") else own


def _texts(value: Json, *, lines: bool = False) -> tuple[str, ...]:
    """A cell of a table holds a list as JSON, or with `lines` as one item a line."""
    if isinstance(value, str):
        try:
            value = msgspec.json.decode(value, type=list[str])
        except (msgspec.DecodeError, RecursionError):
            value = value.split("\n") if lines else value
    entries = value if isinstance(value, list | tuple) else () if value is None else [value]
    return tuple(filter(None, map(_text, entries)))


def _text(entry: Json) -> str:
    if isinstance(entry, Mapping) and "text" in entry:
        return ": ".join(str(part) for part in (entry.get("title"), entry["text"]) if part)
    return entry.strip() if isinstance(entry, str) else msgspec.json.encode(entry).decode()
