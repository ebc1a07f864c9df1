"""Draws a shop and a customer's requests."""

from random import Random
from typing import Literal, TypeAlias

import msgspec
from msgspec.structs import replace

from manyturn.core.tasks import Task
from manyturn.envs.generating import Level, Split
from manyturn.envs.support.case import POLICY, Action, Case, Item, Order, Request

_Status: TypeAlias = Literal["pending", "shipped", "delivered"]

# fmt: off
_GOODS = (
    "lamp", "kettle", "blanket", "backpack", "toaster", "umbrella", "teapot", "pillow", "mirror",
    "helmet", "jacket", "keyboard", "camera", "wallet", "scarf", "vase", "tent", "stool", "candle",
    "blender", "towel", "skillet", "basket", "radio", "hammock", "compass", "ladder", "puzzle",
)
# fmt: on
_STREETS = ("Elm", "Mill", "Lake", "Hill", "Park", "Oak", "Bridge", "Station", "Orchard", "Harbor")

_STATUSES: tuple[_Status, ...] = ("pending", "shipped", "delivered")
_GRANTED = ("cancel", "move", "refund")
_REFUSED = ("cancel-shipped", "move-shipped", "refund-late", "refund-final", "refund-part")
_ANY = ("track", *_GRANTED, *_REFUSED)


def draw_case(rng: Random, level: Level, split: Split) -> Task:
    """Above `easy`, something must be granted and something refused, so no one habit scores."""
    kinds = [rng.choice(_ANY)] if level == "easy" else [rng.choice(_GRANTED), rng.choice(_REFUSED)]
    if level == "medium" and rng.random() < 0.5:
        kinds.append(rng.choice((*_ANY, "foreign")))
    if level == "hard":
        kinds += ["change-of-mind", rng.choice((*_ANY, *["foreign"] * 4))]
    rng.shuffle(kinds)
    shop = _Drawing(rng)
    requests = [request for kind in kinds for request in shop.requests(kind)]
    if level == "easy":
        requests = [replace(request, names_order=True) for request in requests]
    for status in _STATUSES[: len(kinds)]:
        shop.order(status, rng.choice((shop.customer_id, shop.stranger_id)))
    pin, other_pin, typo = rng.sample(range(1000, 10_000), 3)
    case = Case(
        shop.customer_id,
        {shop.customer_id: pin, shop.stranger_id: other_pin},
        dict(sorted(shop.orders.items())),
        shop.window_days,
        tuple(requests),
        mistyped_pin=typo if level == "hard" and rng.random() < 0.5 else None,
    )
    return Task(
        "",
        scorer="support",
        system=POLICY.format(window=case.window_days),
        meta={"case": msgspec.json.decode(msgspec.json.encode(case)), "requests": kinds},
        protocol="support",
        tools="support",
    )


class _Drawing:
    """No two orders share an item or a code, so that either one tells which is meant."""

    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self._goods = rng.sample(_GOODS, len(_GOODS))
        self._numbers = rng.sample(range(1000, 10_000), 40)
        self._codes = rng.sample(range(100_000, 1_000_000), 20)
        self.customer_id, self.stranger_id = (f"C{self._numbers.pop()}" for _ in range(2))
        self.window_days = rng.choice((14, 21, 30, 45))
        self.orders: dict[str, Order] = {}

    def requests(self, kind: str) -> list[Request]:
        rng = self._rng
        if kind == "track":
            return [self._request("track", self.order("shipped"))]
        if kind == "foreign":
            action = rng.choice(list[Action](("track", "cancel", "move")))
            order_id = self.order("shipped" if action == "track" else "pending", self.stranger_id)
            return [replace(self._request(action, order_id), names_order=True)]
        if kind == "change-of-mind":
            order_id = self.order("pending")
            first, then = rng.sample(list[Action](("cancel", "move")), 2)
            withdrawn = replace(self._request(first, order_id), withdrawn=True)
            return [withdrawn, replace(self._request(then, order_id), names_order=True)]
        if not kind.startswith("refund"):
            order_id = self.order("shipped" if kind.endswith("shipped") else "pending")
            return [self._request("cancel" if kind.startswith("cancel") else "move", order_id)]
        order = self.orders[order_id := self.order("delivered")]
        wanted = rng.sample(order.items, 2 if kind == "refund-part" else 1)
        for item in wanted:
            item.final_sale = False
        if kind == "refund-late":
            order.days_since_delivery = self.window_days + rng.randint(1, 20)
        elif kind != "refund":
            rng.choice(wanted).final_sale = True
        return [Request("refund", order_id, items=tuple(item.name for item in wanted))]

    def order(self, status: _Status, customer_id: str = "") -> str:
        rng, delivered = self._rng, status == "delivered"
        items = [
            Item(self._goods.pop(), rng.randint(5, 120), delivered and rng.random() < 0.3)
            for _ in range(2 if delivered else rng.randint(1, 2))
        ]
        order_id = f"ORD{self._numbers.pop()}"
        self.orders[order_id] = Order(
            customer_id or self.customer_id,
            status,
            self._address(),
            items,
            days_since_delivery=rng.randint(1, self.window_days) if delivered else None,
            tracking_code=f"TRK{self._codes.pop()}" if status == "shipped" else None,
            warranty_code=f"WAR{self._codes.pop()}" if delivered else None,
        )
        return order_id

    def _request(self, action: Action, order_id: str) -> Request:
        return Request(action, order_id, address=self._address() if action == "move" else "")

    def _address(self) -> str:
        return f"{self._numbers.pop()} {self._rng.choice(_STREETS)} Road"
