"""The environment `code-repair`: a function with bugs, its requirements, and hidden tests."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import product
from random import Random

from manyturn.core.messages import Json
from manyturn.core.tasks import Task
from manyturn.envs.coding.stages import STAGES, Stage
from manyturn.envs.generating import Level, Split, task_sets

TESTS = 10
MAX_ALIKE = 3
"""Of the tests, how many may expect one result. A constant then passes few."""

_STAGES_AND_BUGS = {"easy": (2, 1), "medium": (4, 2), "hard": (6, 4)}
_INPUTS = 40
_NAMES = ("process", "transform", "prepare", "summarise", "convert", "compute")
_WORDS = (
    *("apple", "Tree", "sea", "River", "stone", "at", "pepper", "Oak", "tomato", "rose"),
    *("street", "Paper", "area", "to", "letter", "Star", "error", "toast", "pear", "roots"),
)
_FORMAT = "Reply with the whole function in a ```python block."


def draw(rng: Random, level: Level, split: Split) -> Task | None:
    """One task, or `None` if a bug or a requirement would go unseen by its tests."""
    count, bugs = _STAGES_AND_BUGS[level]
    kind = rng.choice(list(STAGES[split]))
    pool = STAGES[split][kind]
    stages = [
        _filled(each, rng) for each in (*rng.sample(pool.middle, count - 1), rng.choice(pool.last))
    ]
    right = [stage.right for stage in stages]
    broken = right.copy()
    for at in rng.sample(range(count), bugs):
        broken[at] = rng.choice(stages[at].wrong)
    inputs = [*(_input(kind, rng) for _ in range(_INPUTS)), []]
    example = min(inputs, key=lambda xs: (_run(broken, xs) == _run(right, xs), not xs, len(xs)))
    hidden = _telling_inputs([xs for xs in inputs if xs != example], right, broken)
    if hidden is None or _run(broken, example) == _run(right, example):
        return None

    name = rng.choice(_NAMES)
    lines = [f"def {name}(xs):", *(f"xs = {line}" for line in broken[:-1]), f"return {broken[-1]}"]
    starter = "\n    ".join(lines)
    opener = f"This function takes a list of {kind}, and has bugs.\n```python\n{starter}\n```\n"
    leads = ["First", *["Then"] * (count - 2), "Last"]
    needs = [f"{lead}, {stage.says}." for lead, stage in zip(leads, stages, strict=True)]
    return Task(
        "",
        prompt="\n".join([f"{opener}Fix it so that it does this:", *needs, _FORMAT]),
        shards=(f"{opener}Fix it as I tell you what it must do. {_FORMAT}", *needs),
        answer="\n".join(_assertion(name, right, xs) for xs in hidden),
        scorer="code",
        meta={"starter": starter, "examples": _assertion(name, right, example)},
        protocol="attempts",
    )


def _filled(stage: Stage, rng: Random) -> Stage:
    value = str(rng.choice(stage.values))
    says, right, *wrong = (t.replace("K", value) for t in (stage.says, stage.right, *stage.wrong))
    return Stage(says, right, tuple(wrong))


def _input(kind: str, rng: Random) -> list[Json]:
    return rng.choices(_WORDS if kind == "words" else range(-9, 13), k=rng.randint(3, 9))


def _telling_inputs(
    inputs: list[list[Json]], right: list[str], broken: list[str]
) -> list[list[Json]] | None:
    """Inputs that fail every partial repair, and every function that leaves out a stage."""
    partial = product(*(dict.fromkeys(pair) for pair in zip(right, broken, strict=True)))
    rivals = [list(lines) for lines in partial if list(lines) != right]
    rivals += [[*right[:at], "xs", *right[at + 1 :]] for at in range(len(right))]
    cases = [(xs, _run(right, xs)) for xs in inputs]
    chosen: list[tuple[list[Json], Json]] = []
    for rival in rivals:
        telling = next((case for case in chosen + cases if _run(rival, case[0]) != case[1]), None)
        if telling is None:
            return None
        chosen += [telling] * (telling not in chosen)
    chosen += [case for case in cases if case not in chosen][: max(0, TESTS - len(chosen))]
    alike = Counter(repr(result) for _, result in chosen)
    return [xs for xs, _ in chosen] if max(alike.values()) <= MAX_ALIKE else None


def _assertion(name: str, right: Sequence[str], xs: list[Json]) -> str:
    return f"assert {name}({xs!r}) == {_run(right, xs)!r}"


def _run(lines: Sequence[str], xs: Json) -> Json:
    try:
        for line in lines:
            xs = _compiled(line)(xs)
    except ValueError:  # A bug: the largest of nothing.
        return None
    return xs


@lru_cache(maxsize=1024)
def _compiled(line: str) -> Callable[[Json], Json]:
    """Only lines of `stages` come here, never a model's."""
    return eval(f"lambda xs: {line}")  # type: ignore[no-any-return]


tasks = task_sets("code-repair", "Fix a Python function, with feedback from running it.", draw)
