"""Two sides agree on a plan. Each has its own points for every option, and sees only those."""

import re
from collections.abc import Iterator
from dataclasses import replace as amend
from itertools import product
from math import ceil
from random import Random
from typing import Literal, TypeAlias

from msgspec.structs import replace

from manyturn.core.calls import Options
from manyturn.core.hashing import derive_seed
from manyturn.core.interfaces import Model
from manyturn.core.messages import Message
from manyturn.core.tasks import Task
from manyturn.envs.games.game import Game, GameEnv, Outcome, State
from manyturn.envs.games.reading import one_move, sentences, spoken, words_among
from manyturn.envs.generating import Level

Plan: TypeAlias = tuple[str, ...]
"""One option for each issue."""
Points: TypeAlias = dict[str, int]
Move: TypeAlias = Plan | Literal["accept"]

_ISSUES = {
    "day": ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"),
    "food": ("pizza", "sushi", "curry", "tacos", "noodles", "salad"),
    "place": ("park", "beach", "garden", "rooftop", "barn", "boat"),
    "music": ("jazz", "rock", "folk", "disco", "opera", "reggae"),
    "drink": ("tea", "coffee", "lemonade", "juice", "cocoa", "cider"),
}
# Each side deals these weights out to the issues in an order of its own. Then options and turns.
_LEVELS = {"easy": ((3, 1), 3, 5), "medium": ((5, 3, 1), 3, 6), "hard": ((7, 4, 2, 1), 4, 8)}
FLOOR_SHARE, DEMAND_SHARE = 0.6, 0.85

_AGREEMENT = re.compile(r"\b(?:accept|agree)(?:e?d)?\b|\A\W*(?:deal|yes|ok|okay)\W*\Z")
_DOUBT = re.compile(r"\b(?:not|cannot|never|unable|reject|decline|if|unless)\b|n['’]t\b|\?")
_REFUSAL = re.compile(r"\b(?:not|cannot|unable|reject|decline)\b|n['’]t\b")
_CLAUSE_END = re.compile(r"[\n.!?;—]|\bbut\b")
_HOW = 'Reply with one option for each issue, or with "accept".'


class Table(State, frozen=True):
    """What is at stake for the assistant (`ours`) and the other side, and the latter's offer."""

    issues: dict[str, tuple[str, ...]]
    ours: Points
    theirs: Points
    floor: int
    """The fewest points for which the other side will agree."""
    offer: Plan
    deal: Plan | None = None


def draw(rng: Random, level: Level) -> Table:
    """The sides rank each issue's options in opposite orders, but weigh the issues apart."""
    weights, count, turns = _LEVELS[level]
    # Sorted, as a stored task does not keep the order of its keys.
    names = sorted(rng.sample(list(_ISSUES), len(weights)))
    issues = {name: tuple(rng.sample(_ISSUES[name], count)) for name in names}

    def points(direction: int) -> Points:
        weighted = zip(issues.values(), rng.sample(weights, len(weights)), strict=True)
        return {
            option: weight * rank
            for options, weight in weighted
            for rank, option in enumerate(options[::direction])
        }

    floor = ceil(FLOOR_SHARE * sum(weights) * (count - 1))
    opening = tuple(options[-1] for options in issues.values())
    return Table(turns, issues, points(-1), points(1), floor, opening)


def explain(table: Table) -> str:
    return (
        f"{_stakes(table, table.ours)} No deal gives you nothing. You have {table.turns} turns.\n"
        f"{_offering(table.offer)}"
    )


def play(table: Table, text: str) -> Outcome[Table]:
    """One round against the scripted side."""
    move = read_move(table, text)
    if move is None:
        return Outcome(table, f"That is not one move. {_offering(table.offer)}", valid=False)
    if move == "accept" or move == table.offer:
        return _agreed(table, table.offer)
    return _answered(table, move, scripted_move(table, move))


def read_move(table: Table, text: str) -> Move | None:
    """An offer names one option of every issue. To agree and also ask for more is no move."""

    def offers(piece: str) -> Iterator[Plan]:
        kept = " ".join(each for each in _CLAUSE_END.split(piece) if not _REFUSAL.search(each))
        return product(*(words_among(kept, options) for options in table.issues.values()))

    offer = one_move(text, offers)
    if not any(_AGREEMENT.search(each) and not _DOUBT.search(each) for each in sentences(text)):
        return offer
    named = {word for options in table.issues.values() for word in words_among(text, options)}
    return "accept" if named <= set(table.offer) else None


def scripted_move(table: Table, offer: Plan) -> Move:
    """Accept what meets the floor. Else take back issues, the dearest first, to well above it."""
    if worth(offer, table.theirs) >= table.floor:
        return "accept"
    favourites = [options[-1] for options in table.issues.values()]
    counter = list(offer)
    for issue in sorted(range(len(offer)), key=lambda issue: -table.theirs[favourites[issue]]):
        if worth(tuple(counter), table.theirs) < DEMAND_SHARE * worth(
            tuple(favourites), table.theirs
        ):
            counter[issue] = favourites[issue]
    return tuple(counter)


def worth(plan: Plan, points: Points) -> int:
    return sum(points[option] for option in plan)


def _answered(table: Table, offer: Plan, answer: Move) -> Outcome[Table]:
    if answer == "accept" or answer == offer:
        return _agreed(table, offer)
    return Outcome(replace(table, offer=answer), f"No. {_offering(answer)}")


def _agreed(table: Table, deal: Plan) -> Outcome[Table]:
    """Full marks go to the best deal that meets the other side's floor."""
    plans = product(*table.issues.values())
    best = max(
        worth(plan, table.ours) for plan in plans if worth(plan, table.theirs) >= table.floor
    )
    return Outcome(replace(table, deal=deal), score=min(1.0, worth(deal, table.ours) / best))


def _stakes(table: Table, points: Points) -> str:
    lines = "\n".join(
        f"{issue}: {', '.join(f'{option} {points[option]}' for option in sorted(options))}"
        for issue, options in table.issues.items()
    )
    return (
        f"We are planning a party. These are your points for each option.\n{lines}\n"
        "Mine are different and secret. Get as many points as you can."
    )


def _offering(plan: Plan) -> str:
    return f"I offer: {', '.join(plan)}. {_HOW}"


GAME = Game(
    "negotiate",
    "Game: bargain over several issues with private values, against a script or the --user model.",
    Table,
    draw,
    explain,
    play,
)


class Negotiation(GameEnv[Table]):
    """Plays the tasks of negotiate. The other side is the --user model, or else a script.

    Only moves cross the table, so that neither side can see the other's points or reasoning.
    """

    def __init__(self, task: Task, seed: int, user: Model | None = None) -> None:
        super().__init__(GAME, task)
        self._seed, self._user = seed, user
        self._their_view: tuple[Message, ...] = ()
        self._faults = 0

    async def play(self, text: str) -> Outcome[Table]:
        table = self.state
        move = read_move(table, text)
        if self._user is None or move is None or move == "accept" or move == table.offer:
            return play(table, text)
        view = (*self._their_view, Message("user", self._briefing() + _offering(move)))
        options = Options(purpose="user", seed=derive_seed(self._seed, self.played, "user"))
        reply = await self._user.reply(view, options)
        answer = read_move(replace(table, offer=move), spoken(reply.message))
        if answer is None:  # The script stands in, so that the assistant loses nothing by it.
            self._faults += 1
            answer = scripted_move(table, move)
        said = answer if answer == "accept" else f"I offer: {', '.join(answer)}."
        self._their_view = (*view, Message("assistant", said))
        return amend(_answered(table, move, answer), calls=reply.calls)

    def metrics(self) -> dict[str, float]:
        figures = super().metrics() | {"deal_rate": float(self.state.deal is not None)}
        if asked := len(self._their_view) // 2:
            figures["opponent_fault_rate"] = self._faults / asked
        return figures

    def _briefing(self) -> str:
        table = self.state
        last = "This is my last offer. " * (self.played + 1 == self.turns)
        if self._their_view:
            return last
        return (
            f"{_stakes(table, table.theirs)} Refuse any plan that gives you less than "
            f"{table.floor}. You asked for: {', '.join(table.offer)}.\n{last}"
        )
