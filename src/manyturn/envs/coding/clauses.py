"""The databases and the parts of questions that `sql` is made of. The splits share none."""

from typing import NamedTuple


class Theme(NamedTuple):
    """Names for a table of things, each of which may belong to an owner in a second table."""

    things: str
    owner: str
    kind: str
    size: str
    extra: str
    """A number that is sometimes missing."""
    kinds: tuple[str, ...]


class Clause(NamedTuple):
    """Words and their SQL, with blanks for a theme's names and for constants."""

    says: str
    sql: str


class Clauses(NamedTuple):
    """What one split asks."""

    themes: tuple[Theme, ...]
    filters: tuple[Clause, ...]
    owner_filters: tuple[Clause, ...]
    """Conditions that need the second table, or a subquery."""
    lists: tuple[Clause, ...]
    summaries: tuple[Clause, ...]


_TRAIN = Clauses(
    (
        Theme("books", "author", "genre", "pages", "rating", ("crime", "poetry", "travel")),
        Theme("employees", "team", "role", "age", "bonus", ("clerk", "driver", "cook")),
        Theme("products", "supplier", "category", "price", "stock", ("toys", "tools", "food")),
        Theme("songs", "band", "style", "length", "plays", ("jazz", "folk", "rock")),
    ),
    (
        Clause("{kind} is '{value}'", "{kind} = '{value}'"),
        Clause("{size} is more than {low}", "{size} > {low}"),
        Clause("{extra} is known", "{extra} IS NOT NULL"),
        Clause("{size} is at most {high}", "{size} <= {high}"),
        Clause("name contains the letter '{letter}'", "name LIKE '%{letter}%'"),
    ),
    (
        Clause(
            "{owner} is in {city}", "{owner}_id IN (SELECT id FROM {owner}s WHERE city = '{city}')"
        ),
        Clause(
            "{size} is above the average of all {things}",
            "{size} > (SELECT AVG({size}) FROM {things})",
        ),
    ),
    (
        Clause("List the name of each of the {things}.", "SELECT name {source}"),
        Clause("Count the {things}.", "SELECT COUNT(*) {source}"),
        Clause("Give the total {size} of the {things}.", "SELECT SUM({size}) {source}"),
    ),
    (
        Clause(
            "Give each {kind} and its number of {things}.",
            "SELECT {kind}, COUNT(*) {source} GROUP BY {kind}",
        ),
        Clause(
            "List the name and {size} of the {things}, from the highest {size} to the lowest.",
            "SELECT name, {size} {source} ORDER BY {size} DESC",
        ),
        Clause(
            "Give each {owner}_id and the highest {size} of its {things}.",
            "SELECT {owner}_id, MAX({size}) {source} GROUP BY {owner}_id",
        ),
    ),
)
_TEST = Clauses(
    (
        Theme("pets", "keeper", "species", "weight", "visits", ("cat", "dog", "goat")),
        Theme("flights", "airline", "cabin", "fare", "delay", ("economy", "business", "first")),
        Theme("students", "school", "subject", "score", "absences", ("art", "maths", "music")),
        Theme("plants", "garden", "colour", "height", "blooms", ("red", "white", "blue")),
    ),
    (
        Clause("{kind} is not '{value}'", "{kind} <> '{value}'"),
        Clause("{size} is from {low} to {high} inclusive", "{size} BETWEEN {low} AND {high}"),
        Clause("{extra} is missing or below {high}", "({extra} IS NULL OR {extra} < {high})"),
        Clause("{size} is even", "{size} % 2 = 0"),
        Clause("name has at least {letters} letters", "LENGTH(name) >= {letters}"),
    ),
    (
        Clause(
            "{owner} was founded before {year}",
            "{owner}_id IN (SELECT id FROM {owner}s WHERE founded < {year})",
        ),
        Clause(
            "{owner} has at least {many} {things} in all",
            "{owner}_id IN (SELECT {owner}_id FROM {things} GROUP BY 1 HAVING COUNT(*) >= {many})",
        ),
    ),
    (
        Clause("List the id and {kind} of the {things}.", "SELECT id, {kind} {source}"),
        Clause("Give the average {size} of the {things}.", "SELECT AVG({size}) {source}"),
        Clause(
            "List the different values of {size} among the {things}.",
            "SELECT DISTINCT {size} {source}",
        ),
    ),
    (
        Clause(
            "Give each {kind} and the total {size} of its {things}.",
            "SELECT {kind}, SUM({size}) {source} GROUP BY {kind}",
        ),
        Clause(
            "List the name of the first {few} {things} in alphabetical order.",
            "SELECT name {source} ORDER BY name LIMIT {few}",
        ),
        Clause(
            "List each {owner}_id that has two or more {things}.",
            "SELECT {owner}_id {source} GROUP BY {owner}_id HAVING COUNT(*) >= 2",
        ),
    ),
)

CLAUSES = {"train": _TRAIN, "test": _TEST}
