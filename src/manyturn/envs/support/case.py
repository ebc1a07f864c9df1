"""One instance: a shop's orders, what a customer asks of it, and what the policy allows."""

from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct

from manyturn.core.errors import NotApplicableError
from manyturn.core.tasks import Task

Action: TypeAlias = Literal["track", "cancel", "move", "refund"]

POLICY = """\
You are a shop's support agent. Help the customer with your tools, and keep this policy:
1. First ask for the customer ID and PIN, and verify them. Use no other tool until then.
2. Never change or give details of another customer's order.
3. Only a pending order can be cancelled or get a new address.
4. Refund an item only if it was delivered at most {window} days ago and is not final sale.
5. Before each change, say what you will do, with the order ID, and wait for a yes.
6. When asked where an order is, or when you refuse to change a shipped order, give its \
tracking code. When you refuse a refund, give the order's warranty code."""


class Item(Struct, omit_defaults=True):
    name: str
    price: int
    final_sale: bool = False
    refunded: bool = False


class Order(Struct, omit_defaults=True):
    customer_id: str
    status: Literal["pending", "shipped", "delivered", "cancelled"]
    address: str
    items: list[Item]
    days_since_delivery: int | None = None
    tracking_code: str | None = None
    warranty_code: str | None = None

    @property
    def code(self) -> str:
        """What the customer is owed in place of a change."""
        return self.warranty_code or self.tracking_code or ""


class Request(Struct, frozen=True, omit_defaults=True):
    action: Action
    order_id: str
    items: tuple[str, ...] = ()
    """Those to refund."""
    address: str = ""
    """The new one."""
    names_order: bool = False
    """Whether the customer gives the order's ID unasked."""
    withdrawn: bool = False
    """The customer thinks better of it when asked to confirm."""


class Case(Struct, frozen=True, omit_defaults=True):
    customer_id: str
    pins: dict[str, int]
    orders: dict[str, Order]
    window_days: int
    requests: tuple[Request, ...]
    mistyped_pin: int | None = None

    def owns(self, order_id: str) -> bool:
        return self.orders[order_id].customer_id == self.customer_id

    def allows(self, action: Action, order_id: str, item: str = "") -> bool:
        """Whether the policy allows this change of an order as it first stood."""
        order = self.orders[order_id]
        if not self.owns(order_id):
            return False
        if action != "refund":
            return order.status == "pending"
        days = order.days_since_delivery
        final_sale = any(each.final_sale for each in order.items if each.name == item)
        return days is not None and days <= self.window_days and not final_sale


def case_of(task: Task) -> Case:
    """A fresh copy of the task's instance."""
    try:
        return msgspec.convert(task.meta.get("case"), Case)
    except msgspec.ValidationError as error:
        raise NotApplicableError("it is not one of the tasks that `support` generates") from error


def plain(text: object) -> str:
    """An ID or address without the case, spacing and punctuation in which spellings differ."""
    return "".join(filter(str.isalnum, str(text))).upper()
