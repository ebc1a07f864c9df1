"""Options given at the start, and requirements that come and go."""

from collections.abc import Sequence
from dataclasses import dataclass

from manyturn.tasks.families.draw import Draw, Fact
from manyturn.tasks.families.driver import Puzzle

_EASY = ("need", "need", "need", "need", "need", "ban")
_MEDIUM = ("need", "need", "need", "avoid", "avoid", "ban", "waive", "waive", "unban")
_HARD = ("need", "avoid", "like", "like", "unlike", "unlike", "ban", "waive", "waive", "unban")


@dataclass(frozen=True, slots=True)
class _Hotel:
    name: str
    price: int
    amenities: tuple[str, ...]


def constraints(draw: Draw) -> Puzzle | None:
    """Pick the cheapest hotel that meets requirements as they are added and dropped."""
    amenities = draw.words("amenity", draw.by_level(3, 5, 7))
    count = min(draw.length + 3, draw.by_level(draw.length + 3, 10, 16))
    prices = draw.shuffled(range(60, 60 + 30 * count, 10))
    hotels = [
        _Hotel(name, price, tuple(each for each in amenities if draw.number(1, 5) <= 3))
        for name, price in zip(draw.words("name", count), prices, strict=False)
    ]
    names = [hotel.name for hotel in hotels]

    def subject(kind: str) -> str:
        return draw.pick(names if kind in ("ban", "unban") else amenities)

    facts: list[Fact] = []
    left = _suitable(hotels, facts)
    while len(facts) < draw.length:
        kind = draw.pick(draw.by_level(_EASY, _MEDIUM, _HARD))
        fact = draw.fact(kind, value=subject(kind), other=draw.pick(names))
        after = _suitable(hotels, [*facts, fact])
        # Two must stay, so that a decoy can rule one out. At the easy level none ever comes back.
        needed = 2 + draw.by_level(draw.length - len(facts) - 1, 0, 0)
        if len(after) >= needed and (after != left or kind in ("waive", "unban")):
            facts.append(fact)
            left = after
    if left[0].price == min(hotel.price for hotel in hotels):
        return None  # Ignoring every requirement must not be enough.
    return Puzzle(
        facts,
        lambda facts: next((hotel.name for hotel in _suitable(hotels, facts)), None),
        "contains",
        vary=lambda fact: subject(fact.kind),
        extra=draw.fact("floor", value=str(left[0].price + 5)),
        choices=names,
        blanks={"options": _describe(hotels, draw.phrasing("option"))},
    )


def _describe(hotels: Sequence[_Hotel], template: str) -> str:
    return " ".join(
        template.format(
            who=hotel.name, price=hotel.price, has=", ".join(hotel.amenities) or "no extras"
        )
        for hotel in hotels
    )


def _suitable(hotels: Sequence[_Hotel], facts: Sequence[Fact]) -> list[_Hotel]:
    """The hotels that meet the requirements, cheapest first; none if the facts make no sense."""
    by_name = {hotel.name: hotel for hotel in hotels}
    wanted: dict[str, bool] = {}  # By amenity, or by the name of a hotel that is ruled out.
    floor = 0
    for fact in facts:
        if (fact.value in wanted) != (fact.kind in ("waive", "unban")):
            return []
        match fact.kind:
            case "need" | "avoid" | "ban":
                wanted[fact.value] = fact.kind == "need"
            case "like" | "unlike":
                has = fact.value in by_name[fact.other].amenities
                wanted[fact.value] = has == (fact.kind == "like")
            case "waive" | "unban":
                del wanted[fact.value]
            case "floor":
                floor = int(fact.value)
    return [
        hotel
        for hotel in sorted(hotels, key=lambda hotel: hotel.price)
        if hotel.price >= floor
        and all((key in (hotel.name, *hotel.amenities)) == want for key, want in wanted.items())
    ]
