"""From a task's answer to checked instructions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, get_type_hints

import msgspec
from msgspec import Meta

from manyturn.core.errors import InputError, suggest
from manyturn.core.messages import Json
from manyturn.scorers.instructions.counting import check_language
from manyturn.scorers.instructions.kinds import FULL_NAMES, KINDS
from manyturn.tasks.fields import as_list, as_mapping

MAX_INSTRUCTIONS = 1000

_TURN = Annotated[int, Meta(ge=1)]
_SPAN = {"from": _TURN, "until": _TURN}
_EXAMPLE = '[{"kind": "number_words", "relation": "less than", "num_words": 50}]'


@dataclass(frozen=True, slots=True)
class Instruction:
    """With a `first` turn it stands from then on, up to `last`. Without, it is for one reply."""

    kind: str
    arguments: Mapping[str, Any]
    first: int | None = None
    last: int | None = None

    def followed(self, reply: str) -> bool:
        """The strict verdict. A blank reply follows nothing."""
        return bool(reply.strip()) and KINDS[self.kind](reply, **self.arguments)

    def loosely_followed(self, reply: str) -> bool:
        """Whether it is followed once a first line, a last line or the asterisks may be ignored."""
        return any(map(self.followed, dict.fromkeys(_trimmings(reply))))


def _trimmings(reply: str) -> Iterator[str]:
    lines = reply.split("\n")
    shorter = ("\n".join(kept).strip() for kept in (lines[1:], lines[:-1], lines[1:-1]))
    for text in (reply, *shorter):
        yield from (text, text.replace("*", ""))


def read_instructions(answer: Json) -> list[Instruction]:
    """One instruction or a list, each a kind's name or an object with `kind`; also as JSON text."""
    is_list = isinstance(answer, list | tuple) or str(answer).lstrip().startswith("[")
    entries = as_list(answer, "The answer") if is_list or answer is None else [answer]
    if not 0 < len(entries) <= MAX_INSTRUCTIONS:
        raise InputError(
            f"The answer must list 1 to {MAX_INSTRUCTIONS:,} instructions, as in {_EXAMPLE}."
        )
    return list(map(_instruction, entries))


def _instruction(entry: Json) -> Instruction:
    if isinstance(entry, str) and not entry.lstrip().startswith("{"):
        entry = {"kind": entry}
    # The benchmark's copy on the Hugging Face hub has every argument, most of them null.
    fields = as_mapping(entry, "An instruction").items()
    given = {str(key).strip().lower(): value for key, value in fields if value is not None}
    if "kind" not in given:
        raise InputError(f"An instruction needs a `kind`, as in {_EXAMPLE}.")
    kind = _kind(str(given.pop("kind")))
    needed = _parameters(kind)
    hints = needed | _SPAN
    for key in given.keys() - hints:
        raise InputError(f"{kind} has no argument {key!r}. {suggest(key, hints)}")
    if missing := [key for key in needed if key not in given]:
        raise InputError(f"{kind} needs {' and '.join(missing)}. Add what is missing.")
    values = {key: _converted(kind, key, value, hints[key]) for key, value in given.items()}
    last = values.pop("until", None)
    first = values.pop("from", last and 1)
    if last and last < first:
        raise InputError(f"{kind} ends at turn {last}, before it starts. Correct from or until.")
    if kind.startswith(("english", "response_language")):
        check_language(values.get("language", "en"))
    return Instruction(kind, values, first, last)


def _kind(written: str) -> str:
    name = written.strip().lower().removeprefix("en:").replace("-", "_")
    if (name := FULL_NAMES.get(name, name)) not in KINDS:
        known = FULL_NAMES if ":" in name else KINDS
        raise InputError(f"There is no kind of instruction {written!r}. {suggest(name, known)}")
    return name


@cache
def _parameters(kind: str) -> dict[str, Any]:
    hints = get_type_hints(KINDS[kind], include_extras=True)
    return {key: hint for key, hint in hints.items() if key not in ("reply", "return")}


def _converted(kind: str, key: str, value: Json, hint: Any) -> Any:
    try:
        return msgspec.convert(value, hint, strict=False)
    except msgspec.ValidationError as error:
        remedy = 'Write "at least" or "less than"' if key.endswith("relation") else str(error)
        raise InputError(f"{kind} cannot take {key}={value!r:.60}. {remedy}.") from error
