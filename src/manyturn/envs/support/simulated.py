"""A model as the customer, held to the task so that its slips cannot cost the agent."""

from manyturn.core.interfaces import Model
from manyturn.core.messages import Message
from manyturn.envs.support.case import Case, Request
from manyturn.envs.support.customer import PATIENCE, YES, awaits_yes, next_wish, wish
from manyturn.envs.support.wording import agrees, consents, names_change, proposes, readable, says
from manyturn.envs.users import cues
from manyturn.envs.users.simulator import Cue, Simulator


class SimulatedCustomer:
    """The model is handed one request at a time, so it can forget none. Its PIN is always right."""

    def __init__(self, case: Case, model: Model, seed: int, persona: str | None) -> None:
        pin = case.pins[case.customer_id]
        identity = [f"My customer ID is {case.customer_id}.", f"My PIN is {pin}."]
        self.simulator = Simulator(model, seed, goal="", facts=identity, persona=persona)
        self._case = case
        self._waiting = list(case.requests)
        self._request: Request | None = None
        self._replies, self._owes_yes = 0, False

    async def answer(self, reply: Message | None) -> str | None:
        """What to say to the agent, or to open with; `None` to leave."""
        case, request = self._case, self._request
        if reply is None or request is None:
            return await self._take_request()
        self._replies += 1
        text, cue = readable(cues.heard(reply)), None
        awaited = awaits_yes(text, case, request)
        if awaited and self._owes_yes:
            cue, self._owes_yes = Cue(YES, lambda draft: consents(readable(draft), text)), False
        said = await self.simulator.say(reply, cue)
        proposed = proposes(text, request.action, request.order_id, case.orders[request.order_id])
        at_consent = awaited or (proposed and consents(readable(said.text), text))
        over = said.done or self._replies >= PATIENCE or (request.withdrawn and at_consent)
        return await self._take_request() if over and self._waiting else said.text or None

    async def _take_request(self) -> str:
        case, before, request = self._case, self._request, self._waiting.pop(0)
        items = request.items or (case.orders[request.order_id].items[0].name,)
        facts = []
        if not request.names_order:
            facts.append(f"The ID of my {items[0]} order is {request.order_id}.")
        if request.address:
            facts.append(f"The new address for my {items[0]} order is {request.address}.")
        allowed = any(case.allows(request.action, request.order_id, item) for item in items)
        self._request, self._replies = request, 0
        self._owes_yes = allowed  # To a request that is withdrawn, it is never sent.

        def raises_it(draft: str) -> bool:
            names = (request.order_id, *request.items) if request.names_order else items
            return (
                all(says(draft, name) for name in names)
                and (request.action == "track" or names_change(draft, request.action))
                and not (before and before.withdrawn and agrees(readable(draft)))
            )

        goal = f"{wish(case, request)} (You are a shop's customer, and accept a refusal.)"
        cue = Cue(next_wish(case, request, before), raises_it)
        return (await self.simulator.pursue(goal, facts, cue)).text
