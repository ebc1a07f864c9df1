"""Facts about many people, and a question about one."""

from manyturn.tasks.families.draw import Draw
from manyturn.tasks.families.driver import Puzzle
from manyturn.tasks.families.ledger import TANGLED, Key, fresh_value, tell, value_of


def recall(draw: Draw) -> Puzzle:
    """Hear where people live and what they do, then answer a question about one of them."""
    count = draw.by_level(draw.length, draw.length * 3 // 4, max(2, draw.length // 3))
    slots = ("city", "job") if draw.level != "easy" and count >= 4 else ("city",)
    keys = [Key(name, slot) for name in draw.words("name", count) for slot in slots][:count]
    facts, ledger = tell(draw, keys, draw.by_level((), ("change",), TANGLED), draw.length)
    asked = draw.pick(ledger.deepest() if draw.level == "hard" else keys)
    return Puzzle(
        facts,
        value_of(asked),
        "contains",
        vary=fresh_value(draw),
        extra=draw.fact("pin", *asked, draw.word(asked.slot)),
        choices=[fact.value for fact in facts if fact.value and fact.slot == asked.slot],
        blanks={"question": draw.fact("ask", *asked).text},
    )
