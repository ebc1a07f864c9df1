"""Reading a message for who speaks in it and what it asks. The phrases are English."""

import re

from manyturn.core.messages import Message
from manyturn.scorers.prose import CORRECTION, without_thoughts

STOP = "[END]"

_STOP = re.compile(r"[*`]*(?:\[END\]|###(?:STOP|TRANSFER|OUT-OF-SCOPE)###)[*`.]*", re.IGNORECASE)
_OWN_LABEL = re.compile(r"\A\W{0,2}(?:user|customer|me)\W{0,2}:[*\s]*", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。？])|\n")
_ASSISTANT_VOICE = re.compile(
    r"""^\W{0,2}(?:assistant|agent|ai)\W{0,2}:
    | \b(?:how|what)(?:\ else)?\ (?:can|may)\ i\ (?:help|assist|do\ for\ you)
    | \b(?:i\ can|i'll|i\ will|i\ could|let\ me|(?:happy|glad|here|love)\ to)
        \ (?:certainly\ |definitely\ )?(?:help|assist)\b
    | \bas\ an\ ai\b | \bi(?:'m|\ am)\ (?:an?|your)\ (?:\w+\ )?(?:ai|assistant|language\ model)\b
    | \bthank(?:s|\ you)\ for\ (?:contacting|reaching\ out|choosing|calling)
    | \b(?:provide|give|tell|share)(?:\ me|\ us)?(?:\ with)?\ your\ (?:\w+\ )?
        (?:name|e-?mail|id|order|account|address|number|request|question|budget)\b
    | \bfeel\ free\ to\ (?:ask|reach) | \bi\ hope\ (?:this|that)\ helps
    | \bif\ you\ have\ any\ (?:other|more|further)\ questions
    | \byou(?:'re|\ are)\ welcome\b | \bi\ apologi[sz]e\ for\ (?:the|any)\ inconvenience
    | \bwould\ you\ like\ me\ to\b""",
    re.IGNORECASE | re.VERBOSE | re.MULTILINE,
)
_REQUEST = re.compile(
    r"[?？]|\b(?:please|kindly|tell me|let me know|(?:i|we)(?:'ll| will|'d| would)?(?: \w+)? need"
    r"|(?:can|could) you|if you (?:can |could )?(?:provide|share|give|have))\b"
    r"|^\W*(?:provide|share|give|send|list|specify|enter|confirm|describe|name)\b",
    re.IGNORECASE,
)
_COURTESY = re.compile(
    r"\b(?:anything else|any (?:\w+ )?questions|feel free to (?:ask|reach|let)|hesitate"
    r"|further (?:help|assist)|(?:can|may) i (?:help|assist)|if you need|please note)",
    re.IGNORECASE,
)
_LIST_ITEM = re.compile(r"\s*(?:[-*•]|\d+[.)])\s")
_OFFER = re.compile(
    r"\b(?:(?:like|want) me to|let me know if"
    r"|would you like (?:an?|the|more|any|some|help|to (?:see|know|hear))\b)",
    re.IGNORECASE,
)
_THANKS = re.compile(
    r"\b(?:thanks?|bye|goodbye|cheers|appreciate|perfect|great|awesome|got it|makes sense"
    r"|sounds good|that's (?:all|what i))\b",
    re.IGNORECASE,
)
_FAREWELL = re.compile(
    r"\b(?:welcome|pleasure|glad|happy to|any ?time|no problem|enjoy|good luck|(?:good)?bye"
    r"|have (?:an?|fun)|take care|anything else)\b",
    re.IGNORECASE,
)


def spoken(message: Message) -> str:
    """What a message says aloud, without reasoning, wherever in the text that stands."""
    return without_thoughts(message.text)


def heard(reply: Message) -> str:
    """An assistant's reply as the user's model is shown it."""
    return without_stop(spoken(reply))[0]


def without_stop(text: str) -> tuple[str, bool]:
    """The words of a text, and whether it held the stop marker."""
    words, markers = _STOP.subn("", text)
    return words.strip(), markers > 0


def unwrapped(text: str) -> str:
    """A user's line without the "User:" or the quotation marks that models put around it."""
    text = _OWN_LABEL.sub("", text.strip())
    return text[1:-1] if text.count('"') == 2 and text[0] == text[-1] == '"' else text


def sounds_like_assistant(text: str) -> bool:
    return bool(_ASSISTANT_VOICE.search(text.replace("\u2019", "'")))


def is_thanks(text: str) -> bool:
    return "?" not in text and bool(_THANKS.search(text.replace("\u2019", "'")))


def is_farewell(reply: str) -> bool:
    """Whether a reply takes leave, and takes nothing back."""
    return bool(_FAREWELL.search(reply)) and not CORRECTION.search(reply)


def is_offer(question: str) -> bool:
    """Whether it offers more, as "Would you like a recipe?" does, and so needs no answer."""
    return bool(_OFFER.search(question))


def requests(reply: str) -> list[str]:
    """The sentences that ask the user for something, and the list items that follow one."""
    found: list[str] = []
    listing = False
    for line in filter(str.strip, reply.replace("\u2019", "'").splitlines()):
        if listing and _LIST_ITEM.match(line):
            found.append(_LIST_ITEM.sub("", line, count=1))
            continue
        asking = [
            sentence
            for sentence in _SENTENCE_END.split(line)
            if _REQUEST.search(sentence) and not _COURTESY.search(sentence)
        ]
        found += asking
        listing = bool(asking)
    return found
