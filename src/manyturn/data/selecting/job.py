"""One command's work: check each item, drop duplicates, and pick as many as fit."""

import tempfile
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from msgspec.structs import replace

from manyturn.core.episodes import Episode
from manyturn.core.errors import FatalError, InputError
from manyturn.core.hashing import digest
from manyturn.core.messages import Json
from manyturn.core.tasks import Task
from manyturn.data.rejections import Fault, Rejections
from manyturn.data.selecting import duplicates, overlap, structure
from manyturn.data.selecting.items import (
    Item,
    Shelf,
    conversation_item,
    exact_key,
    task_item,
    words_by_message,
)
from manyturn.data.selecting.picking import picked
from manyturn.data.selecting.sources import TELL_EVERY, Source
from manyturn.data.selecting.words import hashed, words_in
from manyturn.runs.logs.conversation import further_fields
from manyturn.runs.logs.fields import refuse_named_media
from manyturn.runs.preferences import stored_id

MAX_ITEMS = 1_000_000
CHECKS = {**structure.CHECKS, **overlap.CHECKS, **duplicates.CHECKS, "no_room": "want of room"}


@dataclass(slots=True)
class Selection:
    """Which items of the sources to keep. `tell` is given a line of progress now and then."""

    sources: Sequence[Source]
    tell: Callable[[str], None] = lambda line: None
    read: int = 0
    tokens: int = 0
    chosen: dict[int, int] = field(default_factory=dict)
    """A hash of each chosen item, by its position among all that were read."""
    rejections: Rejections = field(default_factory=lambda: Rejections(CHECKS))

    @property
    def kind(self) -> str:
        return "conversations" if self.sources[0].tasks is None else "tasks"

    def to_dict(self) -> dict[str, Json]:
        counts = {"read": self.read, "kept": len(self.chosen), "kept_tokens": self.tokens}
        return {"kind": self.kind, **counts, **self.rejections.to_dict()}

    def choose(self, against: Sequence[Source], keep: int | None, keep_tokens: int | None) -> None:
        requests = (overlap.request_in(*each) for each in chain(*against))
        held_out = overlap.HeldOut(requests) if against else None
        try:
            with tempfile.TemporaryFile() as file:
                shelf = Shelf(file)
                positions = self._scan(shelf, held_out)
                left = self._distinct(shelf)
                numbers = picked(shelf, left, keep, keep_tokens)
                for number in sorted(set(left).difference(numbers)):
                    self.rejections.add(shelf[number].name, Fault("no_room", "others came first"))
        except OSError as error:
            raise FatalError(
                f"Cannot use a temporary file: {error.strerror}. Free some space, or set TMPDIR."
            ) from error
        self.chosen = {positions[number]: shelf.exact[number] for number in numbers}
        self.tokens = sum(shelf.tokens[number] for number in numbers)

    def tasks(self) -> Iterator[Task]:
        """Two files may use one id, and one file may not."""
        tasks = chain(*(source.tasks or () for source in self.sources))
        kept = [task for position, task in enumerate(tasks) if position in self.chosen]
        seen: set[str] = set()
        for task in kept:
            yield replace(task, id=f"{task.id}-{digest(task)[:8]}") if task.id in seen else task
            seen.add(task.id)

    def episodes(self) -> Iterator[Episode]:
        """Reads the sources again, as far as the last chosen conversation."""
        found = 0
        for position, (_, episode) in enumerate(chain(*self.sources)):
            if position not in self.chosen:
                continue
            if isinstance(episode, Task) or exact_key(episode.messages) != self.chosen[position]:
                break
            yield episode
            if (found := found + 1) == len(self.chosen):
                return
            if found % TELL_EVERY == 0:
                self.tell(f"Written {found:,} of {len(self.chosen):,}")
        raise InputError("An input changed while it was read. Select from a copy of it.")

    def _scan(self, shelf: Shelf, held_out: overlap.HeldOut | None) -> Sequence[int]:
        positions = array("q")
        for name, each in chain(*self.sources):
            if self.read == MAX_ITEMS:
                raise InputError(f"{name}: The limit is {MAX_ITEMS:,} {self.kind}. Split them up.")
            if isinstance(found := _checked(name, each, held_out), Fault):
                self.rejections.add(name, found)
            else:
                shelf.add(found)
                positions.append(self.read)
            self.read += 1
            if self.read % TELL_EVERY == 0:
                self.tell(f"Checked {self.read:,} {self.kind}")
        return positions

    def _distinct(self, shelf: Shelf) -> list[int]:
        if len(shelf) >= TELL_EVERY:
            self.tell("Looking for duplicates")
        dropped = set()
        for number, fault in duplicates.duplicates(shelf):
            dropped.add(number)
            self.rejections.add(shelf[number].name, fault)
        return [number for number in range(len(shelf)) if number not in dropped]


def _checked(name: str, each: Task | Episode, held_out: overlap.HeldOut | None) -> Item | Fault:
    media = overlap.media_key(each) if held_out else ""
    if isinstance(each, Task):
        item = task_item(name, each)
        return (held_out and held_out.fault(item.hashes(), [words_in(each.prompt)], media)) or item
    _refuse_spoiling(name, each)
    words = words_by_message(each.messages)
    if fault := structure.structure_fault(each, words):
        return fault
    item = conversation_item(name, each, words)
    if held_out is None:
        return item
    asked = (
        own for own, message in zip(words, each.messages, strict=True) if message.role == "user"
    )
    fault = held_out.fault(item.hashes(), asked, media)
    if not fault and each.task and each.task.answer is not None:  # Its turns may be a paraphrase.
        prompt = words_in(each.task.prompt)
        fault = held_out.fault(hashed(prompt), [prompt], media)
    return fault or item


def _refuse_spoiling(name: str, episode: Episode) -> None:
    """What is more than its messages would be torn apart, or taken for a copy."""
    if stored_id(episode.branch):
        raise InputError(
            f"{name}: This is one side of a pair, and selecting would part the two. "
            "Select the tasks before you play them. data pairs drops duplicates by itself."
        )
    try:
        for fields in further_fields(episode):
            refuse_named_media(fields)
    except InputError as error:
        raise InputError(f"{name}: {error} To select tasks, write to a .jsonl file.") from error
