"""Examples as token ids, kept small until a step takes them as samples."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Self

from manyturn.core.calls import Call, Tokens
from manyturn.core.episodes import Arm, Ending, Episode, Turn
from manyturn.core.messages import Message
from manyturn.models.local.prefixes import shared_length
from manyturn.training.packing import Row
from manyturn.training.samples import Sample

_ARM, _NO_TEXT = Arm("data", "data", "data"), Message("assistant")


class _Line(NamedTuple):
    """A row as what it adds to the one before, so that n turns take O(n) space."""

    turn: int
    shared: int
    added: Sequence[int]
    start: int


@dataclass(slots=True)
class Side:
    """One conversation: a row for each reply that carries loss."""

    lines: tuple[_Line, ...]
    weights: tuple[float, ...]
    """Of each turn."""
    label: float
    reference: Sequence[float] = ()
    """The starting model's log-probability of each target, once it has been read."""

    @classmethod
    def of(cls, rows: Iterable[tuple[int, Row]], weights: Sequence[float], label: float) -> Self:
        """From each row with the index of its turn."""
        lines = []
        previous: tuple[int, ...] = ()
        for turn, row in rows:
            shared = shared_length(previous, row.ids)
            lines.append(_Line(turn, shared, array("i", row.ids[shared:]), row.start))
            previous = row.ids
        return cls(tuple(lines), tuple(weights), label)

    def rows(self) -> Iterator[tuple[int, Row]]:
        ids: tuple[int, ...] = ()
        for line in self.lines:
            ids = (*ids[: line.shared], *line.added)
            yield line.turn, Row(ids, line.start)

    def token_weights(self) -> list[float]:
        return [
            self.weights[line.turn]
            for line in self.lines
            for _ in range(line.start, line.shared + len(line.added))
        ]

    def with_replies_of(self, other: "Side", max_length: int) -> "Side":
        """Its prompts, each followed by the other's reply of the same rank."""
        rows = (
            (
                turn,
                Row((own.ids[: own.start] + foreign.ids[foreign.start :])[:max_length], own.start),
            )
            for (turn, own), (_, foreign) in zip(self.rows(), other.rows(), strict=False)
        )
        return Side.of(rows, self.weights, self.label)

    def sample(self, group: int, mismatched: Sample | None = None) -> Sample:
        calls: list[list[Call]] = [[] for _ in self.weights]
        reference: list[tuple[float, ...]] = [()] * len(self.weights)
        known = iter(self.reference)
        for turn, row in self.rows():
            tokens = Tokens(row.ids[: row.start], row.ids[row.start :])
            calls[turn].append(Call((), _NO_TEXT, _ARM.model, trainable=True, tokens=tokens))
            reference[turn] += tuple(islice(known, len(tokens.ids)))
        turns = tuple(Turn(at, calls=tuple(each)) for at, each in enumerate(calls))
        return Sample(
            *(Episode((), turns, Ending(), arm=_ARM), (), group),
            weights=self.weights,
            label=self.label,
            reference=tuple(reference) if self.reference else (),
            mismatched=mismatched,
        )


@dataclass(slots=True)
class Example:
    """One conversation, or a better and a worse."""

    task_id: str
    cluster: str | None
    content: str
    """A hash of its messages. Not of its ids: some templates write today's date."""
    sides: tuple[Side, ...]
    mismatched: Side | None = None

    def samples(self, group: int) -> list[Sample]:
        mismatched = self.mismatched.sample(group) if self.mismatched else None
        return [side.sample(group, mismatched) for side in self.sides]
