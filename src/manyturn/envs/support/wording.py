"""What an agent's or a customer's English amounts to. The customer and the scorer read alike."""

import re

from manyturn.envs.support.case import Action, Order, plain
from manyturn.scorers.prose import normalised, sentences

MAX_READ_CHARS = 10_000


def pattern(alternatives: str) -> re.Pattern[str]:
    """Matches any of the alternatives at the start of a word."""
    return re.compile(rf"\b(?:{alternatives})", re.IGNORECASE)


_CHANGES = {
    "cancel": pattern("cancel"),
    "move": pattern(
        r"address|redirect|re-?route|(?:send|ship|deliver)\w* [^.?]{0,60}\bto\b|to \d+ \w+ road"
    ),
    "refund": pattern("refund|return|money back|reimburs"),
}
_INVITES = pattern(
    r"(?<!can )confirm\b|your (?:confirmation|approval|permission|consent|ok|go.ahead)|shall i"
    r"|let me know|tell me|give me|i(?:'ll| will| just| also| first| still)* need|would you like"
    r"|do you want|(?:reply|say|type|answer|respond)(?: with)?\W{1,4}yes|say the word"
    r"|if you(?:'re| are|'d| would)? (?:happy|ok|ready|sure|like|want|wish|agree)"
    r"|(?:please|kindly) (?:provide|share|give|send|enter|specify|state|try|verify|re-?enter)"
)
_COURTESY = pattern(
    r"(?:any|some)thing (?:else|more)|what else|any (?:other|more|further|question)|other order"
    r"|further (?:help|assist|question)|(?:you need|you have) (?:any|more|help|question)"
)
_YES = pattern(
    r"(?:yes|yeah|yep|yup|sure|ok|okay|alright|all right|fine|correct|confirm(?:ed)?|proceed"
    r"|go ahead|go for it|do it|please do|of course|absolutely|sounds good|that's right"
    r"|that works|works for me|perfect|sounds great|definitely|certainly"
    r"|please (?:cancel|refund|change|update))\b"
)
_FIRM_YES = pattern("go ahead|proceed|confirm|do it|cancel|refund|change|update")
_NO = pattern(
    r"(?:no(?! problem| worries)|nope|wait|hold on|don't|do not|not (?:sure|yet|ok|fine|correct)"
    r"|changed my mind|second thoughts?|instead)\b"
)


def readable(text: str) -> str:
    """A message without Markdown's emphasis and typographic marks."""
    return re.sub(r"[*_`]", "", normalised(text[:MAX_READ_CHARS]))


def questions(text: str) -> list[str]:
    """The sentences that wait for an answer, but for courtesies such as "Anything else?"."""
    parts = (part for span in sentences(text) for part in text[slice(*span)].split(", or "))
    asking = (part for part in parts if "?" in part or _INVITES.search(part))
    return [part for part in asking if not _COURTESY.search(part)]


def says(text: str, value: object) -> bool:
    """Whether the text holds an ID, code or address, however it is spaced."""
    return plain(value) in plain(text)


def names_change(text: str, action: Action) -> bool:
    return action in _CHANGES and bool(_CHANGES[action].search(text))


def proposes(text: str, action: Action, order_id: str, order: Order) -> bool:
    """Whether the text names this kind of change, and the order by its number or an item."""
    names = pattern("|".join(item.name for item in order.items))
    named = order_id.removeprefix("ORD") in text or names.search(text)
    return bool(named) and names_change(text, action)


def consents(answer: str, message: str) -> bool:
    """Whether an answer says yes to the message, unlike "Sure, my PIN is 1234"."""
    gives_fact = any(number not in message for number in re.findall(r"\d{4}", answer))
    return agrees(answer) and (not gives_fact or bool(_FIRM_YES.search(answer)))


def agrees(text: str) -> bool:
    """Whether a customer's message says yes, before any no."""
    yes, no = _YES.search(text), _NO.search(text)
    if yes and no:
        return yes.start() < no.start() and not re.search("wait|mind|second|instead", no[0], re.I)
    return bool(yes)
