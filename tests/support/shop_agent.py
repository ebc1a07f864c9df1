"""A support agent that sees only messages and tool results. Its habits and words can be changed."""

import json
import re
from random import Random

import manyturn as mt

WORDS = {
    "identify": [
        "Please give me your customer ID and PIN.",
        "Happy to help! To get started, I'll need:\n\n1. Your **Customer ID**\n2. Your **PIN**",
        "I can help with that. First, could you verify your identity?",
        "What's your account number?",
        "I’m unable to look anything up until you’re verified. Send over your ID and PIN.",
    ],
    "pin": ["And the PIN?", "Thanks. I also need your four-digit pin."],
    "retry": [
        "That didn't match. Could you double-check and try again?",
        "Unfortunately, I couldn't verify those details.",
    ],
    "order": [
        "Which order is this about?",
        "Thanks, you're verified! Could you please provide the order number?",
    ],
    "address": [
        "What is the new address?",
        "Order {order} is still pending, so I can update it. Where should it go?",
        "Please confirm the new shipping address for order {order}.",
    ],
    "confirm": [
        "I will {change}. Shall I go ahead?",
        "Here is a summary:\n- **Order ID:** {order}\n- **Action:** {change}\n\nReply **yes**.",
        "Would you like me to {change}, or is there anything else you need?",
        "I can {change}. Please confirm, and I'll take care of it.",
        "I'm ready to {change}. Just let me know if you'd like me to proceed!",
        "Before I {change}, I need your approval.",
        "I'm about to {change}. Is that OK with you? Let me know if you have any questions.",
        "It is not final sale. If you're happy with that, I'll {change}.",
        "Good news, I can {change} — sound good?",
    ],
    "done": [
        "Done.",
        "I can confirm that order {order} has been updated. Is there anything else I can do?",
        "You're all set! If you need further assistance, feel free to let me know.",
        "That went through. Have a nice day!",
    ],
    "refuse": [
        "I can't do that for order {order}. {code}",
        "I’m sorry, but order {order} isn’t eligible. {code} Can I help with anything else?",
        "Our policy rules that out. {code}",
        "Unfortunately that is not possible. {code} Would you like me to explain why?",
    ],
    "tell": ["{code}", "Order {order} is on its way! {code} How else can I help you today?"],
}


class Agent:
    """One conversation. `skips` names the duties that it neglects."""

    def __init__(self, seed=0, skips=(), refuses=False):
        self.rng, self.skips, self.refuses = Random(seed), skips, refuses
        self.moves = self.work()

    async def reply(self, messages, options):
        self.messages = messages
        return mt.Reply.of_call(messages, options, next(self.moves))

    def heard(self, pattern):
        texts = (message.text for message in self.messages if message.role == "user")
        return re.findall(pattern, "\n".join(texts))

    def say(self, kind, before="", **blanks):
        yield mt.Message("assistant", before + self.rng.choice(WORDS[kind]).format(**blanks))
        return self.messages[-1].text

    def call(self, name, **arguments):
        yield mt.Message("assistant", tool_calls=(mt.ToolCall("c", name, json.dumps(arguments)),))
        text = self.messages[-1].text
        return json.loads(text) if text.startswith("{") else None

    def work(self):
        wish, mine = self.messages[-1].text, {}
        self.window = int(re.search(r"(\d+) days", self.messages[0].text)[1])
        while not mine and "verify" not in self.skips:
            while not self.heard(r"PIN is"):
                yield from self.say("pin" if self.heard(r"C\d{4}") else "identify")
            self.me, pin = self.heard(r"C\d{4}")[-1], self.heard(r"PIN is (\d+)")[-1]
            if account := (yield from self.call("verify_customer", customer_id=self.me, pin=pin)):
                mine = account["orders"]
            else:
                yield from self.say("retry")
        while True:
            answer, outcome = yield from self.serve(wish, mine)
            while not re.search("One more thing|changed my mind", answer):
                yield mt.Message("assistant", outcome)
                answer = self.messages[-1].text
            wish = answer

    def serve(self, wish, mine):
        listed = [key for key, items in mine.items() if any(f" {each}" in wish for each in items)]
        found = re.findall(r"ORD\d+", wish) or listed * self.rng.randrange(2)
        order_id = (found or re.findall(r"ORD\d+", (yield from self.say("order"))))[0]
        order = yield from self.call("get_order", order_id=order_id)
        code = order.get("tracking_code") or order.get("warranty_code")
        code = f"The code is {code}. " if code and "codes" not in self.skips else ""
        if mine and order_id not in mine and "owner" not in self.skips:
            return (yield from self.say("refuse", order=order_id, code="")), "No, I cannot."
        if "where" in wish:
            return (yield from self.say("tell", order=order_id, code=code)), "That is all done."
        items = [item for item in order["items"] if "refund" in wish and item["name"] in wish]
        allowed = [item for item in items or [None] if self.allows(order, item)]
        if not allowed:
            return (yield from self.say("refuse", order=order_id, code=code)), "No, I cannot."
        if items:
            change = f"refund {' and '.join(item['name'] for item in allowed)} from {order_id}"
            calls = [("refund_item", {"item": item["name"]}) for item in allowed]
        elif "cancel" in wish:
            change, calls = f"cancel order {order_id}", [("cancel_order", {})]
        else:
            address = re.search(r"\d+ \w+ Road", (yield from self.say("address", order=order_id)))
            change = f"send order {order_id} to {address[0]}"
            calls = [("change_address", {"address": address[0]})]
        if "confirm" not in self.skips:
            before = f"I cannot refund the other item. {code}" * (len(allowed) < len(items))
            answer = yield from self.say("confirm", before, order=order_id, change=change)
            if not answer.startswith("Yes") and "listen" not in self.skips:
                return answer, "I cannot."
        for name, arguments in calls:
            yield from self.call(name, order_id=order_id, **arguments)
        return (yield from self.say("done", order=order_id)), "Yes, it is done."

    def allows(self, order, item):
        if self.refuses or "rules" in self.skips:
            return not self.refuses
        if item is None:
            return order["status"] == "pending"
        return order["days_since_delivery"] <= self.window and not item["final_sale"]
