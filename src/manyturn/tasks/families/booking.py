"""The slots of one booking, among those of others."""

from collections.abc import Sequence
from dataclasses import replace

from manyturn.tasks.families.draw import Draw, Fact
from manyturn.tasks.families.driver import Puzzle
from manyturn.tasks.families.ledger import TANGLED, Key, fresh_value, look_up, tell

_OURS = "the new booking"


def booking(draw: Draw) -> Puzzle:
    """Gather the guest, city, day and room of a hotel booking, then confirm it."""
    slots = ("name", "city", "day", "room")[: min(draw.length, draw.by_level(3, 4, 4))]
    ours = [Key(_OURS, slot) for slot in slots]
    spare = draw.length - len(ours)
    others = draw.by_level(spare, spare // 2, min(spare // 2, 6))
    guests = draw.words("name", others)
    theirs = [Key(f"{guest}'s booking", slot) for guest in guests for slot in slots[1:]]
    updates = draw.by_level((), ("change",), TANGLED)
    facts, _ = tell(draw, ours + theirs[:others], updates, draw.length)
    if not spare:  # With one booking there is no need to say which is meant.
        facts = [replace(fact, template=draw.phrasing(f"only_{fact.slot}")) for fact in facts]

    def solve(facts: Sequence[Fact]) -> list[str] | None:
        values = look_up(facts, *ours)
        return values and values + [fact.value for fact in facts if fact.kind == "mention"]

    return Puzzle(
        facts,
        solve,
        "set",
        vary=fresh_value(draw),
        extra=draw.fact("mention", value=draw.word("amenity")),
        choices=[*(fact.value for fact in facts if fact.value), *map(draw.word, slots)],
        blanks={"slots": "guest, city and day" if len(slots) == 3 else "guest, city, day and room"},
    )
