"""Which field each header or key stands for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import lru_cache

from manyturn.core.errors import InputError

_NUMBERED = re.compile(r"(\D+)([0-9]{1,6})")
_LETTERED = re.compile(r"(choice|option)([a-j])")
_NOT_TYPOS = {"score", "scores", "scored", "shared", "shares", "audit"}


@dataclass(frozen=True, slots=True)
class Layout:
    """Where a record keeps its fields."""

    fields: dict[str, str] = field(default_factory=dict)
    """The key of each field."""
    series: dict[str, dict[int, str]] = field(default_factory=dict)
    """The keys of numbered fields such as `shard_1`, by number."""
    unknown: list[str] = field(default_factory=list)


class Names:
    """The fields of one kind of record, each with its other names."""

    def __init__(self, fields: Mapping[str, str], series: Mapping[str, str] | None = None) -> None:
        self.fields = list(fields)
        self._fields = _by_spelling(fields)
        self._series = _by_spelling(series or {})
        self.layout = lru_cache(maxsize=256)(self._layout)

    def meaning(self, key: str) -> tuple[str, int | None] | None:
        """The field that a key stands for, with its number if it is one of a series."""
        spelling = _fold(key)
        if spelling in self._fields:
            return self._fields[spelling], None
        if (numbered := _NUMBERED.fullmatch(spelling)) and numbered[1] in self._series:
            return self._series[numbered[1]], int(numbered[2])
        if (lettered := _LETTERED.fullmatch(spelling)) and lettered[1] in self._series:
            return "choice", ord(lettered[2]) - ord("a") + 1
        return None

    def _layout(self, keys: tuple[str, ...]) -> Layout:
        layout = Layout()
        claims: dict[tuple[str, int | None], list[str]] = {}
        for key in keys:
            if meaning := self.meaning(key):
                claims.setdefault(meaning, []).append(key)
            else:
                layout.unknown.append(key)
        for key in layout.unknown:
            self._refuse_typo(key, {name for name, _ in claims})
        for (name, number), rivals in claims.items():
            exact = name if number is None else f"{name}_{number}"
            chosen = (
                [key for key in rivals if _fold(key) == _fold(exact)]
                # Beside an expected answer, `output` is what some model once replied.
                or [key for key in rivals if _fold(key) != "output"]
                or rivals
            )
            if len(chosen) > 1:
                raise InputError(
                    f"{chosen[0]!r} and {chosen[1]!r} both mean {exact}. "
                    f"Name the one to use {exact!r}, and rename or remove the other."
                )
            layout.unknown.extend(key for key in rivals if key != chosen[0])
            if number is None:
                layout.fields[name] = chosen[0]
            else:
                layout.series.setdefault(name, {})[number] = chosen[0]
        return layout

    def _refuse_typo(self, key: str, present: set[str]) -> None:
        """A misspelt field would otherwise go to `meta`, and be ignored."""
        word, suffix = _fold(key), ""
        # Short other names are too like everyday headers: `grader` and `grade`, `ideal` and `idea`.
        names = {
            known: name
            for known, name in self._fields.items()
            if name not in present and (known == name or len(known) > 7)
        }
        if numbered := _NUMBERED.fullmatch(word):
            word, suffix, names = numbered[1], f"_{numbered[2]}", self._series
        if len(word) < 4 or word in _NOT_TYPOS:
            return
        alike = [known for known in names if abs(len(known) - len(word)) <= 1]
        nearest = get_close_matches(word, alike, n=1, cutoff=0.8)
        if nearest := nearest or [known for known in alike if _swapped(known, word)]:
            raise InputError(
                f"There is no field {key!r}. Did you mean {names[nearest[0]] + suffix!r}? "
                "If not, give it a name that is less alike."
            )


def _swapped(known: str, word: str) -> bool:
    """Whether the two differ only in the order of two neighbouring letters."""
    return any(
        known[:at] + known[at + 1] + known[at] + known[at + 2 :] == word
        for at in range(len(known) - 1)
    )


def _fold(key: str) -> str:
    return re.sub(r"[\W_]+", "", key.casefold())


def _by_spelling(fields: Mapping[str, str]) -> dict[str, str]:
    return {
        _fold(other): name for name, others in fields.items() for other in (name, *others.split())
    }


_ANSWER = (
    "target expected expected_answer expected_output expected_response correct_answer "
    "reference_answer gold_answer gold ideal ground_truth"
)
_MEDIA = {"image": "images image_path", "audio": "audio_path"}

TASK = Names(
    {
        "id": "task_id uid",
        "prompt": "question input query instruction problem",
        "shards": "",
        "answer": f"{_ANSWER} output",
        "scorer": "grader",
        "system": "system_prompt system_message",
        "choices": "options",
        "turns": "",
        "decoys": "",
        "decoy": "",
        "decoy_answer": "",
        "decoy_replaces": "",
        "decoy_undo": "",
        "cluster": "cluster_id",
        "meta": "metadata",
        **_MEDIA,
        "attachments": "",
        "decoy_image": "",
        "decoy_audio": "",
    },
    series={
        "shard": "shards",
        "choice": "option",
        "turn": "user",
        "answer": "expected target",
        "scorer": "",
        "image": "images",
        "audio": "",
    },
)
TURN = Names(
    {
        "user": "prompt question input",
        "answer": _ANSWER,
        "scorer": "grader",
        "choices": "options",
        "assistant": "",
        "metric": "",
        "meta": "metadata",
        **_MEDIA,
        "attachments": "",
    }
)
DECOY = Names(
    {"text": "decoy", "answer": _ANSWER, "replaces": "", "undo": "", **_MEDIA, "attachments": ""}
)
SHARD = Names({"text": "user", **_MEDIA})
