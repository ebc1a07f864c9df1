"""A story in which people gain, lose and trade things."""

from collections.abc import Sequence

from manyturn.tasks.families.draw import Draw, Fact
from manyturn.tasks.families.driver import Puzzle

_EASY = ("gain", "lose")
_MEDIUM = (*_EASY, "give", "give", "double")
_HARD = (*_EASY, "give", "double", "match", "give_half", "give_half", "swap", "give_if_more")
_WITHOUT_A_NUMBER = ("double", "match", "give_half", "swap")
_MOST = 999


def arithmetic(draw: Draw) -> Puzzle | None:
    """Follow a story of gains, losses and gifts, then say how many things one person has."""
    people = draw.words("name", min(draw.length - 1, draw.by_level(1, 2, 4)))
    things = draw.word("things")

    def amount() -> str:
        return str(draw.number(2, draw.by_level(9, 30, 60)))

    facts = [draw.fact("start", who, things, amount()) for who in people]
    while len(facts) < draw.length:
        kind, pair = draw.pick(draw.by_level(_EASY, _MEDIUM, _HARD)), draw.shuffled(people)
        value = "" if kind in _WITHOUT_A_NUMBER else amount()
        fact = draw.fact(kind, pair[0], things, value, pair[-1])
        if _counts([*facts, fact]):
            facts.append(fact)
    asked, counts = draw.pick(people), _counts(facts)
    stated = [fact.value for fact in facts if fact.value]
    if str(counts[asked]) in stated:
        return None  # Repeating a number from the story must not be enough.
    return Puzzle(
        facts,
        lambda facts: str(found[asked]) if (found := _counts(facts)) else None,
        "number",
        vary=lambda fact: fact.value and amount(),
        extra=draw.fact("bonus", asked, things, amount()),
        choices=[*stated, *map(str, counts.values())],
        blanks={"who": asked, "things": things},
    )


def _counts(facts: Sequence[Fact]) -> dict[str, int]:
    """What each person ends with; empty if a count ever goes below zero or gets too large."""
    has: dict[str, int] = {}
    for fact in facts:
        who, other, value = fact.who, fact.other, int(fact.value or 0)
        given = 0
        match fact.kind:
            case "start":
                has[who] = value
            case "gain":
                has[who] += value
            case "lose":
                has[who] -= value
            case "double":
                has[who] *= 2
            case "match":
                has[who] += has[other]
            case "swap":
                has[who], has[other] = has[other], has[who]
            case "give":
                given = value
            case "give_half":
                given = has[who] // 2
            case "give_if_more":
                given = value if has[who] > has[other] else 0
        if given:
            has[who] -= given
            has[other] += given
        if not all(0 <= count <= _MOST for count in has.values()):
            return {}
    for fact in facts:
        if fact.kind == "bonus":
            has[fact.who] += int(fact.value)
    return has
