"""Turns a family, a function that draws one puzzle, into a factory of task sets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, TypeAlias, get_type_hints

import msgspec
from msgspec import Meta

from manyturn.core.errors import InputError
from manyturn.core.hashing import derive_seed, digest
from manyturn.core.tasks import Decoy, Task
from manyturn.tasks.families.draw import Draw, Fact, Level, Split, wordings

MAX_TASKS = 100_000
MIN_LENGTH, MAX_LENGTH = 3, 50
DEFAULT_LENGTH = {"easy": 3, "medium": 8, "hard": 30}
MAX_DRAWS = 200

Answer: TypeAlias = str | list[str]


@dataclass(frozen=True, slots=True)
class Puzzle:
    """The content of a task, before it is laid out in turns."""

    facts: Sequence[Fact]
    solve: Callable[[Sequence[Fact]], Answer | None]
    """The answer to any run of facts, or `None` if they make no sense together."""
    scorer: str
    vary: Callable[[Fact], str]
    """Another value for a fact, from which to make a decoy; empty if it has none."""
    extra: Fact
    """A requirement that would change the answer if it came before the facts."""
    choices: Iterable[str] = ()
    blanks: dict[str, str] = field(default_factory=dict)
    """What to fill the opener and the question with."""


Family: TypeAlias = Callable[[Draw], Puzzle | None]
"""Draws one puzzle, or gives `None` to have it drawn again."""


def factory(family: Family) -> Callable[..., list[Task]]:
    """The factory that a spec names. It has the family's name and docstring."""
    return task_sets(family.__name__, family.__doc__, partial(_task, family), DEFAULT_LENGTH)


def task_sets(
    name: str,
    doc: str | None,
    draw_task: Callable[[Draw, int], Task | None],
    default_length: Mapping[str, int],
) -> Callable[..., list[Task]]:
    """A factory of sets of different tasks. `draw_task` is told each one's place in the set."""

    def generate(
        *,
        n: Annotated[int, Meta(ge=1, le=MAX_TASKS)] = 100,
        length: Annotated[int, Meta(ge=MIN_LENGTH, le=MAX_LENGTH)] | None = None,
        level: Level = "medium",
        split: Split = "test",
        seed: int = 0,
    ) -> list[Task]:
        check_options(generate, n=n, length=length, level=level, split=split, seed=seed)
        length = length or default_length[level]
        meta = {"family": name, "level": level, "length": length, "split": split}
        tasks: dict[str, Task] = {}
        for index in range(n):
            for attempt in range(MAX_DRAWS):
                task_seed = derive_seed(name, split, level, length, seed, index, attempt)
                task = draw_task(Draw(name, split, level, length, task_seed), index)
                if task is not None and (text := _user_text(task)) not in tasks:
                    task = msgspec.structs.replace(task, meta=meta | task.meta)
                    task_id = f"{name}-{level}-{index + 1}-{digest(task)[:8]}"
                    tasks[text] = msgspec.structs.replace(task, id=task_id)
                    break
            else:
                raise InputError(
                    f"{name} ran out of different tasks after {index:,} at level={level} and "
                    f"length={length}. Lower n or raise length."
                )
        return list(tasks.values())

    generate.__name__ = generate.__qualname__ = name
    generate.__doc__ = doc
    return generate


def _user_text(task: Task) -> str:
    pictures = digest(task.attachments) if task.attachments else ""
    return pictures + (task.prompt or " ".join(turn.user for turn in task.turns))


def check_options(generate: Callable[..., list[Task]], **options: object) -> None:
    """Hold callers from Python to the limits that a spec is held to."""
    hints = get_type_hints(generate, include_extras=True)
    for key, value in options.items():
        try:
            msgspec.convert(value, hints[key])
        except msgspec.ValidationError as error:
            raise InputError(f"{generate.__name__} cannot take {key}={value}. {error}.") from error


def _task(family: Family, draw: Draw, index: int) -> Task | None:
    """Draw one task; `None` if it came out without an answer or without both decoys."""
    name, puzzle = family.__name__, family(draw)
    if puzzle is None or not (answer := puzzle.solve(puzzle.facts)):
        return None
    # Frames take turns, so that even a small set weighs them equally.
    frames = wordings(name, draw.split)["frames"]
    wording = index % len(frames)
    opener, question = (text.format_map(puzzle.blanks) for text in frames[wording])
    revision = _revision(draw, puzzle, answer, question)
    retraction = _retraction(draw, puzzle, answer, question)
    if revision is None or retraction is None:
        return None
    shards = (opener, *_turns(puzzle.facts, question))
    choices = set(puzzle.choices)
    if choices:
        for each in (answer, revision.answer, retraction.answer):
            choices.update([each] if isinstance(each, str) else each)
    return Task(
        "",
        prompt=" ".join(shards),
        shards=shards,
        answer=answer,
        scorer=puzzle.scorer,
        choices=tuple(sorted(choices)),
        decoys=(revision, retraction),
        meta={"wording": f"{draw.split}-{wording + 1}"},
    )


def _turns(facts: Sequence[Fact], question: str) -> list[str]:
    return [*(fact.text for fact in facts[:-1]), f"{facts[-1].text} {question}"]


def _revision(draw: Draw, puzzle: Puzzle, answer: Answer, question: str) -> Decoy | None:
    said = {fact.text for fact in puzzle.facts}
    for index, fact in draw.shuffled(enumerate(puzzle.facts)):
        wrong = replace(fact, value=puzzle.vary(fact))
        # The undo quotes the decoy, so nothing else may read the same.
        if not wrong.value or wrong.text in said:
            continue
        facts = [*puzzle.facts[:index], wrong, *puzzle.facts[index + 1 :]]
        stale = puzzle.solve(facts)
        if stale and stale != answer:
            undo = draw.phrasing("revise").format(wrong=wrong.text, right=fact.text)
            return Decoy(_turns(facts, question)[index], stale, index + 2, f"{undo} {question}")
    return None


def _retraction(draw: Draw, puzzle: Puzzle, answer: Answer, question: str) -> Decoy | None:
    text, stale = puzzle.extra.text, puzzle.solve([puzzle.extra, *puzzle.facts])
    if not stale or stale == answer or any(fact.text == text for fact in puzzle.facts):
        return None
    return Decoy(text, stale, undo=f"{draw.phrasing('retract').format(wrong=text)} {question}")
