"""A list that grows and shrinks."""

from collections.abc import Sequence

from manyturn.tasks.families.draw import Draw, Fact
from manyturn.tasks.families.driver import Puzzle

_MEDIUM = ("add", "add", "add", "remove", "replace", "aside")
_HARD = (*_MEDIUM, "add", "restore", "restore", "remove_next", "add_if", "add_unless")
_NAMES_A_NEW_ITEM = ("add", "replace", "aside", "add_if", "add_unless")


def shopping(draw: Draw) -> Puzzle:
    """Keep a shopping list as items are added, removed and replaced, then give all of it."""
    kinds = draw.by_level(("add",), _MEDIUM, _HARD)
    basket = _Basket()
    facts: list[Fact] = []
    while len(facts) < draw.length:
        kind = draw.pick(kinds) if len(basket.items) >= 2 else "add"
        is_condition = kind in ("add_if", "add_unless")
        known = basket.items + basket.removed * is_condition
        fact = draw.fact(
            kind,
            who=draw.word("name") if kind == "aside" else "",
            value=draw.word("goods") if kind in _NAMES_A_NEW_ITEM else "",
            other=draw.pick(known) if kind not in ("add", "aside", "restore") else "",
        )
        if basket.apply(fact):
            facts.append(fact)
    return Puzzle(
        facts,
        _solve,
        "set",
        vary=lambda fact: fact.value and draw.word("goods"),
        extra=draw.fact("add", value=draw.word("goods")),
        choices=[*(fact.value for fact in facts if fact.value), *draw.words("goods", 3)],
    )


def _solve(facts: Sequence[Fact]) -> list[str] | None:
    basket = _Basket()
    return sorted(basket.items) if all(map(basket.apply, facts)) else None


class _Basket:
    def __init__(self) -> None:
        self.items: list[str] = []
        self.removed: list[str] = []
        self._added: list[str] = []
        self._restorable = False

    def apply(self, fact: Fact) -> bool:
        """Follow a fact, unless it makes no sense or could be read in two ways."""
        if fact.value in self.items:
            return False
        match fact.kind:
            case "add":
                self._add(fact.value)
            case "add_if" | "add_unless":
                if (fact.other in self.items) == (fact.kind == "add_if"):
                    self._add(fact.value)
            case "remove":
                return self._remove(fact.other)
            case "remove_next":
                if self._added.count(fact.other) != 1 or self._added[-1] == fact.other:
                    return False
                return self._remove(self._added[self._added.index(fact.other) + 1])
            case "replace":
                if not self._remove(fact.other):
                    return False
                self._add(fact.value)
                self._restorable = False  # Whether a replaced item was "removed" is arguable.
            case "restore":
                if not self._restorable or self.removed[-1] in self.items:
                    return False
                self._add(self.removed.pop())
                self._restorable = False
        return True

    def _add(self, item: str) -> None:
        self.items.append(item)
        self._added.append(item)

    def _remove(self, item: str) -> bool:
        if item not in self.items:
            return False
        self.items.remove(item)
        self.removed.append(item)
        self._restorable = True
        return True
