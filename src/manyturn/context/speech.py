"""What a user's message does, by rules for English: tell, ask, or point at a reply."""

import re
from functools import lru_cache

from msgspec import Struct

from manyturn.context.search import terms

_READ_CHARS = 2000
_AS_ASCII = str.maketrans("İıſ", "iis")  # Other cases of these letters, which `lower` misses.
SENTENCE_END = re.compile(r"\s(?:(?<=[.!?]\s)\s*|(?<=[.!?][\"'”’]\s)\s*|(?<=\n))")


def _words(words: str) -> str:
    return rf"(?:{'|'.join(words.split())})\b"


def _pattern(*alternatives: str) -> re.Pattern[str]:
    """For text in lower case: `re.IGNORECASE` makes a long list of words several times slower.

    So that few are tried at each position, those that begin with one anchor share it.
    """
    anchors = ("^", r"\b")
    groups = [
        f"{anchor}(?:{'|'.join(rests)})"
        for anchor in anchors
        if (rests := [each[len(anchor) :] for each in alternatives if each.startswith(anchor)])
    ]
    return re.compile("|".join(groups + [a for a in alternatives if not a.startswith(anchors)]))


_ENGLISH = _pattern(
    r"\b" + _words("the is are and of to with what which my i has have for how you it at")
)
_LEAD_IN = _pattern(
    rf"^\W*(?:{_words('also and oh so now then next plus actually btw')}\W*)*"
    rf"(?:(?:\w+ly|{_words('in on at by to for after as')}[^,]{{0,40}}), )?"
)
_QUESTION_WORDS = _words("what which who whose where when why how")
_MAKING_VERBS = _words(
    "act build code compose craft create design develop draft draw edit generate give imagine "
    "implement invent make outline plan play prepare pretend produce propose quiz recommend "
    "rewrite suggest teach tell translate write"
)
_OTHER_VERBS = _words(
    "please can could will would do does did is are should add analy[sz]e answer calculate change "
    "check choose classify combine come compare complete compute confirm consider continue convert "
    "correct count define describe determine discuss elaborate estimate evaluate expand explain "
    "extract find fix format go help identify improve include let list modify name offer pick "
    "print prove provide put rank rate read recap reformulate remind remove rename repeat rephrase "
    "replace reply report respond restate return review revise say send share shorten show "
    "simplify solve sort spell state sum summari[sz]e take try turn update use"
)
_POLITELY = r"(?:please |(?:can|could|would|will) you (?:please )?|help me )?"
_MAKES = _pattern(
    rf"^{_POLITELY}{_MAKING_VERBS}(?!-)",
    r"^(?:i|we)(?: need| want| would like|['’]d like) "
    + _words("an? you help ideas two three four five"),
)
_REQUEST = _pattern(rf"^(?:{_QUESTION_WORDS}|{_OTHER_VERBS})(?!-)", r"\?\W*$", r"\bplease\b")
_QUESTION = _pattern(f"^{_QUESTION_WORDS}")
_SUBJECTS = "i we he she they it there my our his her their the a an each every some"
_STATEMENT = _pattern(
    rf"^{_words(_SUBJECTS)}\S*(?: \S+){{2}}",
    rf"^(?:\S+ ){{1,5}}{_words('is are was were has have had will can must should')}",
    r"^[a-z]+ [a-z]{2,}(?:s|ed) \S",
)

_REPLY_VERBS = _words(
    "said say wrote write gave give made make told listed named suggested suggest offered "
    "mentioned mention proposed recommended described provided invented came chose picked put "
    "used called meant mean showed created"
)
_POINTS_FAR = _pattern(
    rf"\b(?<!can )(?<!could )you(?:['’]ve| have| had| just| first)* {_REPLY_VERBS}",
    r"\b" + _words("yours? earlier above previous(?:ly)? aforementioned"),
    r"\b(?:back to|before that|the original|a (?:moment|while|minute) ago)\b",
)
_POINTS_NEAR = _pattern(
    r"^\W*"
    + _words("yes yeah yep no nope ok(?:ay)? sure right but well hmm+ great good nice cool"),
    r"\b(?<!can )(?<!could )you\b",
    r"\b(?<!\d )more\b",
    r"\b(?:number|no\.|item|line) ?\d",
    r"#\d",
    r"n(?:['’]t|ot) (?:work|get|know)",
    r"\b(?:i|we)(?:['’]ll| will)? (?:like|love|hate|take|go with)\b",
    r"^(?:\S+ ){1,3}" + _words("so not do does did am is are have has will would can") + r"\W*$",
    r"\b"
    + _words(
        "it that this these those them ones? both either former latter such same "
        "first second third fourth fifth last options? steps? versions? parts? points? "
        "less too again instead another others? else different still already "
        "shorter longer simpler better clearer thanks? wrong incorrect mistakes? confus(?:ed|ing) "
        r"[a-z]{0,20}(?:error|exception)s? bugs? fails? failed crash(?:es|ed) tried "
        "agree disagree understand prefer rather guess think sounds? looks? seems? "
        "answers? responses? repl(?:y|ies) suggestions? results? outputs?"
    ),
)
_ASKS_ABOUT_IT = _pattern(
    r"\b(?:it|them|these|those)\b", r"^\w+ (?:that|this)\b", r"\b(?:that|this)\W*$"
)
_NAMED = re.compile(r"\b(?:(?<=[a-z,] )[A-Z]\w{2,}|\w+_\w+|(?<=\bthe )[a-z]{3,})")
_EMPTY_WORDS = frozenset(
    terms("m d ll re ve also just now then there all some want need get got go going like here our")
)


class Speech(Struct, frozen=True, gc=False):
    """A message may do several of these, or as a fragment ("In French.") none."""

    tells: bool
    """It opens with a statement."""
    asks: bool
    inquires: bool
    """It asks what, which, how and so on, and orders nothing."""
    orders: bool
    """It asks for something to be made, on which later statements are likely to be feedback."""
    points_near: bool
    """It may be about the reply just before it."""
    points_far: bool
    """It may be about any earlier reply."""
    english: frozenset[str]
    """The commonest English words that it uses."""
    words: frozenset[str]
    opening: frozenset[str]
    """The words of its first sentence, if that is a statement."""
    named: frozenset[str]
    """Things that it takes to be known: names, identifiers, and nouns after "the"."""


def speech(text: str) -> Speech:
    """Reads both ends of a long message, as that is where people put their own words."""
    half = _READ_CHARS // 2
    return _speech(text if len(text) <= _READ_CHARS else f"{text[:half]}\n{text[-half:]}")


def content_words(text: str) -> frozenset[str]:
    return frozenset(terms(text)) - _EMPTY_WORDS


def _without_lead_in(sentence: str) -> str:
    found = _LEAD_IN.match(sentence)
    return sentence[found.end() :] if found else sentence


@lru_cache(maxsize=4096)
def _speech(text: str) -> Speech:
    lower = (text if text.isascii() else text.translate(_AS_ASCII)).lower()
    sentences = SENTENCE_END.split(lower.strip())
    clauses = list(map(_without_lead_in, sentences))
    requests = [each for each in clauses if _MAKES.match(each) or _REQUEST.search(each)]
    tells = clauses[0] not in requests and bool(_STATEMENT.match(clauses[0]))
    orders = any(map(_MAKES.match, requests))
    about_it = bool(requests and _ASKS_ABOUT_IT.search(requests[0]))
    words = content_words(text)
    opening = words if len(sentences) == 1 else content_words(SENTENCE_END.split(text.strip())[0])
    return Speech(
        tells=tells,
        asks=bool(requests),
        inquires=not orders and any(map(_QUESTION.match, requests)),
        orders=orders,
        points_near=about_it or bool(_POINTS_NEAR.search(sentences[0])),
        points_far=bool(_POINTS_FAR.search(lower)),
        english=frozenset([text[m.start() : m.end()].casefold() for m in _ENGLISH.finditer(lower)]),
        words=words,
        opening=opening if tells else frozenset(),
        named=content_words(" ".join(_NAMED.findall(text))),
    )
