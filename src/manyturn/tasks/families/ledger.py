"""Values that are stated, changed, copied, swapped and put back. Four families are told on it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from manyturn.tasks.families.draw import Draw, Fact


class Key(NamedTuple):
    """Where a value is held: Ana's city. Values move only between keys with the same slot."""

    who: str
    slot: str


class Held(NamedTuple):
    """A value, and whose key each update that led here gave it to."""

    value: str
    trail: tuple[str, ...] = ()


class Ledger:
    """Every value that each key has held, oldest first."""

    def __init__(self) -> None:
        self.history: dict[Key, list[Held]] = {}
        self._pinned: dict[Key, str] = {}

    def __getitem__(self, key: Key) -> str:
        return self._pinned.get(key) or self.history[key][-1].value

    def apply(self, fact: Fact) -> bool:
        """Record a fact, unless it refers to nothing or changes nothing. Other kinds pass by."""
        key, other = Key(fact.who, fact.slot), Key(fact.other, fact.slot)
        own, theirs = self.history.get(key, []), self.history.get(other, [])
        match fact.kind:
            case "set":
                self.history[key] = [Held(fact.value)]
                return True
            case "pin":
                self._pinned[key] = fact.value
                return True
            case "change":
                source = [Held(fact.value)]
            case "copy" | "swap":
                source = theirs
            case "revert":
                source = own[:-1]
            case _:
                return True
        if not own or not source or source[-1].value == own[-1].value:
            return False
        old, new = own[-1], source[-1]
        own.append(Held(new.value, (*new.trail, key.who)))
        if fact.kind == "swap":
            theirs.append(Held(old.value, (*old.trail, other.who)))
        return True

    def deepest(self) -> list[Key]:
        """The keys whose values lie at the end of the longest chain, through the most keys."""
        trails = {key: held[-1].trail for key, held in self.history.items()}
        depths = {key: (len(set(trail)), len(trail)) for key, trail in trails.items()}
        return [key for key, depth in depths.items() if depth == max(depths.values())]


def look_up(facts: Sequence[Fact], *keys: Key) -> list[str] | None:
    """The values of the keys after these facts, or `None` if a fact makes no sense."""
    ledger = Ledger()
    return [ledger[key] for key in keys] if all(map(ledger.apply, facts)) else None


def value_of(key: Key) -> Callable[[Sequence[Fact]], str | None]:
    """A solver that asks for one key."""
    return lambda facts: values[0] if (values := look_up(facts, key)) else None


def fresh_value(draw: Draw) -> Callable[[Fact], str]:
    """Gives another value for any fact that states one."""
    return lambda fact: draw.word(fact.slot) if fact.kind in ("set", "change") else ""


def tell(
    draw: Draw, keys: Sequence[Key], updates: Sequence[str], length: int
) -> tuple[list[Fact], Ledger]:
    """`length` facts: one that sets each key, and among them updates of the given kinds.

    A key's slot is also the kind of word that it holds.
    """
    ledger, waiting = Ledger(), draw.shuffled(keys)
    facts: list[Fact] = []
    # Swaps need partners, so where there are any the keys are set sooner.
    haste = 3 if "swap" in updates else 1
    while left := length - len(facts):
        if not facts or draw.number(1, left) <= haste * len(waiting):
            kind, key = "set", waiting.pop()
        else:
            kind, key = draw.pick(updates), draw.pick(list(ledger.history))
        value = draw.word(key.slot) if kind in ("set", "change") else ""
        peers = [each.who for each in ledger.history if each.slot == key.slot]
        other = draw.pick(peers) if kind in ("copy", "swap") else ""
        fact = draw.fact(kind, key.who, key.slot, value, other)
        if ledger.apply(fact):
            facts.append(fact)
    return facts, ledger


# Few updates at the hard level state a value, as each one that does cuts a chain short.
TANGLED = ("change", "copy", "revert", "revert", "swap", "swap", "swap", "swap")
