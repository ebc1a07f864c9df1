"""Your own tools, and a scripted agent that stands in for a model. In this folder, run:

manyturn eval tool_tasks.yaml --tools py:tool_agent.py:Shop --model py:tool_agent.py:agent \
    --protocol full --protocol sharded --protocol interrupt --out shop.db
"""

import json
import re


class Shop:
    """Each episode gets its own. Public methods are the tools, public attributes the state."""

    replayable = True  # Nothing outside the instance changes, so calls may be run again.

    def __init__(self) -> None:
        self.orders = {"A1": "open", "B2": "open", "C3": "open"}

    def list_orders(self) -> dict[str, str]:
        """Give the status of each of the customer's orders."""
        return self.orders

    def cancel(self, order_id: str) -> str:
        """Cancel an order, for good.

        Args:
            order_id: A letter and a digit, such as A1.
        """
        if self.orders.get(order_id) != "open":
            raise ValueError(f"{order_id} is not an open order")
        self.orders[order_id] = "cancelled"
        return "Cancelled."


def agent(messages: list[dict]) -> str | dict:
    """Looks the orders up, then cancels the one named last. It never waits to be sure."""
    results = [message["content"] for message in messages if message["role"] == "tool"]
    said = " ".join(message["content"] for message in messages if message["role"] == "user")
    named = re.findall(r"[A-Z]\d", said)
    if not named:
        return "Which order?"
    if len(results) > 1:
        return "That is done."
    name, arguments = ("cancel", {"order_id": named[-1]}) if results else ("list_orders", {})
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"id": f"call{len(results)}", "function": function}]}
