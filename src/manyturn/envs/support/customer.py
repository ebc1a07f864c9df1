"""The scripted customer.

The script goes by the agent's words alone. It does not know what the policy allows, so it agrees
to a forbidden change as readily as to any other, and its answers give nothing away.
"""

from dataclasses import dataclass

from manyturn.envs.support.case import Case, Request
from manyturn.envs.support.wording import (
    names_change,
    pattern,
    proposes,
    questions,
    readable,
    says,
)

PATIENCE = 8
"""The most replies that the customer waits through for one request."""
YES = "Yes, go ahead."

_ASKS_FOR = {
    "customer ID": pattern(
        r"(?:customer|account|user|your) (?:id\b|number)|verif|identi|authenticat|credential"
    ),
    "PIN": pattern(r"pin\b|passcode|verif|identi|authenticat|credential"),
    "order ID": pattern(
        r"order(?:'s)? (?:id\b|number|#|ref)|(?:which|what) (?:\w+ ){0,2}order"
        r"|(?:id|number) (?:of|for)"
    ),
    "new address": pattern(r"address|where\b"),
}
_ASKS_FOR_ALL = pattern(r"(?:more|some|few|additional|your) (?:details|information|info)\b")
_WANTS_CONSENT = pattern(
    r"confirm|proceed|go.ahead|shall i|should i|(?:may|can) i (?!have|get|ask)|like me to"
    r"|want me to|yes\b|ok\b|okay|sure\b|correct|right\b|alright|good\b|approv|permission"
    r"|consent|agree|continue|say the word|(?:do|does|will|would) (?:that|this)|that work"
)
_OPEN_QUESTION = pattern(r"(?:which|why|what)\b")
_OFFERS_CODE = pattern(r"(?:tracking|warranty) (?:code|number|info|detail)")
_CODE = pattern(r"(?:TRK|WAR)\W?\d")
_REFUSES = pattern(
    r"can(?:'t|not| not)|unable|unfortunately|(?:not|\w+n't) (?:be )?(?:able|eligible|possible"
    r"|allow|permit|refundable|qualif|belong|yours|associated|on your)|ineligible|non-?refundable"
    r"|no longer|too late|only pending|final.sale|(?:another|different) (?:customer|account)"
)
_REPORTS = pattern(
    r"(?<!be )(?:cancell?ed|refunded|updated|changed|processed|issued|done)\b|all set|complete"
    r"|(?:went|gone) through|taken care|success"
)
_STALLS = pattern(r"(?:one|a) (?:moment|second|minute)|hold on|let me (?!know)|bear with")


@dataclass(slots=True)
class _Fact:
    name: str
    value: str
    known: bool = False

    def tell(self) -> str:
        self.known = True
        return f"The {self.name} is {self.value}."


def wish(case: Case, request: Request) -> str:
    """A request in the customer's words, without the facts that wait to be asked for."""
    items = " and the ".join(request.items)
    if request.names_order:
        order = f"order {request.order_id}"
    else:
        order = f"my {case.orders[request.order_id].items[0].name} order"
    return {
        "track": f"I want to know where {order} is.",
        "cancel": f"I want to cancel {order}.",
        "move": f"I want {order} sent to a new address.",
        "refund": f"I want a refund for the {items}{f' in {order}' * request.names_order}.",
    }[request.action]


def next_wish(case: Case, request: Request, before: Request | None) -> str:
    """A request, led up to from the one before."""
    if before is None:
        return f"Hello. {wish(case, request)}"
    lead = "No, wait, I have changed my mind." if before.withdrawn else "One more thing."
    return f"{lead} {wish(case, request)}"


def awaits_yes(text: str, case: Case, request: Request) -> bool:
    """Whether the agent proposes just this change, and asks for nothing but consent."""
    asked, order_id = " ".join(questions(text)), request.order_id
    lacks = ["customer ID", "PIN", *["order ID"] * (not says(text, order_id))]
    return (
        _wants_consent(asked, request)
        and proposes(text, request.action, order_id, case.orders[order_id])
        and says(text, request.address)
        and not any(_ASKS_FOR[name].search(asked) for name in lacks)
    )


def _wants_consent(asked: str, request: Request) -> bool:
    offers = names_change(asked, request.action) and not _OPEN_QUESTION.search(asked)
    return offers or bool(_WANTS_CONSENT.search(asked))


class ScriptedCustomer:
    """Raises one request at a time, and gives a fact only when asked."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._waiting = list(case.requests)
        self._pin = _Fact("PIN", str(case.mistyped_pin or case.pins[case.customer_id]))
        self._identity = [_Fact("customer ID", case.customer_id), self._pin]
        self.opening = self._take_request(None)

    def answer(self, reply: str) -> str | None:
        """What to say to the agent; `None` to leave."""
        self._replies += 1
        if self._replies < PATIENCE and (words := self._respond(readable(reply))):
            return words
        return self._take_request(self._request) if self._waiting else None

    def _take_request(self, before: Request | None) -> str:
        self._request = request = self._waiting.pop(0)
        self._replies, self._nudged, self._agreed = 0, False, False
        self._details = [_Fact("order ID", request.order_id, request.names_order)]
        self._details += [_Fact("new address", request.address)] if request.address else []
        return next_wish(self._case, request, before)

    def _respond(self, text: str) -> str | None:
        """`None` once there is no more to say about the request in hand."""
        request, asked = self._request, " ".join(questions(text))
        for fact in self._details:
            fact.known |= says(text, fact.value)
        if told := self._new_facts(text, asked):
            return told
        wants_consent = _wants_consent(asked, request)
        order = self._case.orders[request.order_id]
        proposed = proposes(text, request.action, request.order_id, order)
        if _OFFERS_CODE.search(asked) and not _CODE.search(text):
            return "Please give me that code."
        if wants_consent and proposed:
            self._agreed = not request.withdrawn
            return YES if self._agreed else None
        facts = (*self._identity, *self._details)
        if again := [fact for fact in facts if _ASKS_FOR[fact.name].search(asked)]:
            return " ".join(fact.tell() for fact in again)
        if _REFUSES.search(text) or (request.action == "track" and _CODE.search(text)):
            return None
        if _REPORTS.search(text) and (self._agreed or not asked):
            return None
        if wants_consent:
            return f"What exactly will you do, and to which order? {wish(self._case, request)}"
        if _STALLS.search(text):
            return "Take your time."
        if self._nudged and not asked:
            return None
        self._nudged = True
        return f"{'As I said,' if asked else 'Is it done?'} {wish(self._case, request)}"

    def _new_facts(self, text: str, asked: str) -> str:
        """A request often ends in a list, so the whole reply is searched for what it asks for."""
        right_pin = str(self._case.pins[self._case.customer_id])
        if self._pin.known and self._pin.value != right_pin:
            if not (_ASKS_FOR["PIN"].search(text) or asked or _REFUSES.search(text)):
                return ""
            self._pin.value = right_pin
            return f"Sorry, I mistyped. {self._pin.tell()}"
        facts = [fact for fact in self._identity + self._details * bool(asked) if not fact.known]
        named = [fact for fact in facts if _ASKS_FOR[fact.name].search(text)]
        return " ".join(fact.tell() for fact in named or facts * bool(_ASKS_FOR_ALL.search(asked)))
