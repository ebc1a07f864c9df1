"""Entries of `Score.metrics` that a report does more with than take their mean."""

OUT_OF = "_of"
"""`NAME_of` says how many things `NAME` is a share of, and a report weighs episodes by it."""
FIRST_FAILURE = "first_failure_turn"
SURVIVED = "turns_survived"


def pooled(name: str, hits: float, count: float) -> dict[str, float]:
    """A share that a report pools over all that was counted; nothing if there was nothing."""
    return {name: hits / count, name + OUT_OF: float(count)} if count else {}


def surviving(turns: int, *, failed: bool) -> dict[str, float]:
    """For a survival curve: the turn of the first failure, or else the last that was checked."""
    return {SURVIVED: float(turns - failed)} | ({FIRST_FAILURE: float(turns)} if failed else {})
