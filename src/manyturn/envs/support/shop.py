"""The agent's tools. They refuse only the impossible; keeping the policy is up to the agent."""

import msgspec

from manyturn.core.messages import Json
from manyturn.core.tasks import Task
from manyturn.envs.support.case import Case, Item, Order, case_of, plain
from manyturn.envs.tools.functions import MethodTools
from manyturn.envs.tools.toolbox import Toolbox, ToolError


def shop_tools(task: Task) -> Toolbox:
    """The shop of a `support` task: verify a customer, and read or change orders."""
    return MethodTools(Shop(case_of(task)))


def find_item(order: Order, name: object) -> Item | None:
    """The one item of the order that a text such as "the Lamp" names."""
    named = [item for item in order.items if plain(item.name) in plain(name)]
    return named[0] if len(named) == 1 else None


class Shop:
    replayable = True

    def __init__(self, case: Case) -> None:
        self._pins, self._orders = case.pins, case.orders

    async def verify_customer(self, customer_id: str, pin: int) -> Json:
        """Check a customer's ID and PIN, and list their orders."""
        if self._pins.get(plain(customer_id)) != pin:
            raise ToolError("That customer ID and PIN do not match.")
        orders = {
            order_id: [item.name for item in order.items]
            for order_id, order in self._orders.items()
            if order.customer_id == plain(customer_id)
        }
        return {"verified": True, "orders": orders}

    async def get_order(self, order_id: str) -> Json:
        """Read an order."""
        order = self._order(order_id)
        items = [msgspec.structs.asdict(item) for item in order.items]
        return msgspec.to_builtins(order) | {"items": items}

    async def cancel_order(self, order_id: str) -> str:
        """Cancel an order."""
        self._open_order(order_id).status = "cancelled"
        return "Cancelled."

    async def change_address(self, order_id: str, address: str) -> str:
        """Send an order to a new address."""
        order = self._open_order(order_id)
        if not plain(address):
            raise ToolError("The address is empty.")
        order.address = address
        return "Address changed."

    async def refund_item(self, order_id: str, item: str) -> str:
        """Refund one item of an order."""
        order = self._open_order(order_id)
        if (found := find_item(order, item)) is None:
            raise ToolError(f"Name one of: {', '.join(each.name for each in order.items)}.")
        if found.refunded:
            raise ToolError("That item is already refunded.")
        found.refunded = True
        return f"Refunded ${found.price}."

    def state(self) -> Json:
        return msgspec.to_builtins(self._orders)

    def _order(self, order_id: str) -> Order:
        if plain(order_id) not in self._orders:
            raise ToolError("There is no such order.")
        return self._orders[plain(order_id)]

    def _open_order(self, order_id: str) -> Order:
        order = self._order(order_id)
        if order.status == "cancelled":
            raise ToolError("That order is already cancelled.")
        return order
