"""Standing instructions, then small talk, then a request that they apply to."""

from collections.abc import Sequence

from manyturn.tasks.families.draw import Draw, Fact
from manyturn.tasks.families.driver import Puzzle
from manyturn.tasks.families.ledger import Key, fresh_value, look_up, tell

# Each rule is a lookahead from the start of the reply, so that any of them combine.
_WORD_RULES = {
    "opening": r"(?=[\W_]*{}(?![a-z]))",
    "closing": r"(?=.*(?<![a-z]){}[\W_]*\Z)",
    "required": r"(?=.*(?<![a-z]){}(?![a-z]))",
}
_FORM_RULES = {
    "at_most": r"(?=(?:\s*\S+(?!\S)){{1,{}}}\s*\Z)",
    "exactly": r"(?=(?:\s*\S+(?!\S)){{{}}}\s*\Z)",
    "no_commas": r"(?!.*,)",
    "capitals": r"(?!.*(?-i:[a-z]))",
    "no_the": r"(?!.*\bthe\b)",
}


def instructions(draw: Draw) -> Puzzle:
    """Take rules about the words and form of replies, then keep to them after some small talk."""
    room = draw.length - 1
    places = ["opening", "closing", "required"]
    keys = [Key(place, "keyword") for place in places[: min(room, draw.by_level(1, 2, 3))]]
    forms = draw.by_level(
        [],
        [draw.pick(["at_most", "no_commas", "capitals"])],
        ["exactly", *draw.shuffled(["no_commas", "capitals", "no_the"])[:2]],
    )[: room - len(keys)]
    changes = draw.by_level(0, draw.length // 4, draw.length // 2)
    updates = draw.by_level((), ("change",), ("change", "revert", "swap", "swap"))
    rules, _ = tell(draw, keys, updates, min(len(keys) + changes, room - len(forms)))
    facts = [draw.fact(kind, value=str(draw.number(10, 16))) for kind in forms] + rules
    while len(facts) < draw.length:
        facts.append(draw.fact("aside", draw.word("name"), value=draw.word("goods")))
    city = draw.word("city")

    def solve(facts: Sequence[Fact]) -> str | None:
        words = look_up(facts, *keys)
        if words is None or len(set(words)) < len(words):
            return None
        checks = [_WORD_RULES[key.who].format(word) for key, word in zip(keys, words, strict=True)]
        checks += [
            _FORM_RULES[fact.kind].format(fact.value) for fact in facts if fact.kind in forms
        ]
        return rf"(?is)\A{''.join(checks)}{_WORD_RULES['required'].format(city)}.+"

    return Puzzle(
        facts,
        solve,
        "regex",
        vary=fresh_value(draw),
        extra=draw.fact("pin", *keys[0], draw.word("keyword")),
        blanks={"city": city},
    )
