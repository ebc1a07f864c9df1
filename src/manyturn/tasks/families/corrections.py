"""A few values, corrected again and again."""

from manyturn.tasks.families.draw import Draw
from manyturn.tasks.families.driver import Puzzle
from manyturn.tasks.families.ledger import TANGLED, Key, fresh_value, tell, value_of


def corrections(draw: Draw) -> Puzzle:
    """Follow reference numbers as they are corrected, then give the latest value of one."""
    count = min(draw.length - 1, draw.by_level(2, 3, 6))
    keys = [Key(label, "code") for label in draw.words("label", count)]
    updates = draw.by_level(("change",), ("change", "change", "revert"), TANGLED)
    facts, ledger = tell(draw, keys, updates, draw.length)
    asked = draw.pick(ledger.deepest())
    return Puzzle(
        facts,
        value_of(asked),
        "contains",
        vary=fresh_value(draw),
        extra=draw.fact("pin", *asked, draw.word("code")),
        choices=[fact.value for fact in facts if fact.value],
        blanks={"who": asked.who},
    )
