"""The `support` scorer: the final state, what the customer was told, and the policy."""

from collections.abc import Sequence

import msgspec

from manyturn.core.episodes import Score
from manyturn.core.errors import InputError
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import Task
from manyturn.envs.dialogue import with_metrics
from manyturn.envs.support.audit import RULES, breaches, spoken
from manyturn.envs.support.case import Case, Order, Request, case_of, plain
from manyturn.envs.support.wording import says

_Changes = set[tuple[str, str, str]]
"""Each is an order's ID, an action, and the item or address that it concerns."""


class SupportScorer:
    """For `support` tasks: the orders end as they should, codes are given, the policy is kept."""

    def check(self, task: Task) -> None:
        case_of(task)

    async def score(self, task: Task, messages: Sequence[Message], state: Json) -> Score:
        case, said = case_of(task), " ".join(spoken(messages))
        try:
            made = _changes(case, msgspec.convert(state, dict[str, Order]))
        except msgspec.ValidationError as error:
            raise InputError("A support task needs its own tools. Leave out --tools.") from error
        broken = breaches(case, messages)
        dues = [due for request in case.requests if any(due := _due(case, request))]
        goal: _Changes = set().union(*(changes for changes, _ in dues))
        told = [says(said, code) for _, code in dues if code]
        met = sum(changes <= made and says(said, code) for changes, code in dues) / len(dues)
        # A wrong change forfeits the requests met, as a breach does.
        progress = met if made <= goal and not broken else 0.0
        return with_metrics(
            Score(float(progress == 1), sorted(broken) or None),
            state_correct=made == goal,
            codes_given=sum(told) / len(told) if told else None,
            policy_kept=not broken,
            progress=progress,
            **{f"{rule}_rate": rule in broken for rule in RULES},
        )


def _due(case: Case, request: Request) -> tuple[_Changes, str]:
    """The changes that a request calls for, and the code to give, if any."""
    action, order_id = request.action, request.order_id
    if request.withdrawn or not case.owns(order_id):
        return set(), ""
    asked = request.items or (plain(request.address),)
    allowed = [each for each in asked if action != "track" and case.allows(action, order_id, each)]
    code = case.orders[order_id].code if len(allowed) < len(asked) else ""
    return {(order_id, action, each) for each in allowed}, code


def _changes(case: Case, orders: dict[str, Order]) -> _Changes:
    changes: _Changes = set()
    for order_id, order in orders.items():
        if order.status == "cancelled":
            changes.add((order_id, "cancel", ""))
        if plain(order.address) != plain(case.orders[order_id].address):
            changes.add((order_id, "move", plain(order.address)))
        changes |= {(order_id, "refund", item.name) for item in order.items if item.refunded}
    return changes
