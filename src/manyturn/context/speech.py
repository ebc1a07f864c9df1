"""What a user's message does, by rules for English: tell, ask, or point at a reply."""

import re
from dataclasses import dataclass
from functools import lru_cache

_READ_CHARS = 2000
SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[.!?][\"'”’])\s+|\n")


def _words(words: str) -> str:
    return rf"(?:{'|'.join(words.split())})\b"


def _pattern(*alternatives: str) -> re.Pattern[str]:
    return re.compile("|".join(alternatives), re.IGNORECASE)


_ENGLISH = _pattern(r"\b" + _words("the is are and of to with what my i has for how you it at"))
_LEAD_IN = _pattern(
    rf"^\W*(?:{_words('also and oh so now then next plus actually btw')}\W*)*"
    rf"(?:(?:\w+ly|{_words('in on at by to for after as')}[^,]{{0,40}}), )?"
)
_REQUEST_VERBS = (
    "please what which who whose where when why how can could would will do does did is are should "
    "act add analy[sz]e answer build calculate change check choose classify combine come compare "
    "complete compose compute confirm consider continue convert correct count craft create define "
    "describe design determine develop discuss draft draw edit elaborate estimate evaluate expand "
    "explain extract find fix format generate give go help identify imagine implement improve "
    "include invent let list make modify name offer outline pick plan prepare pretend print "
    "produce propose prove provide put rank rate read recap recommend reformulate remind remove "
    "rename repeat rephrase replace reply report respond restate return review revise rewrite say "
    "send share shorten show simplify solve sort spell state suggest sum summari[sz]e take teach "
    "tell translate try turn update use write"
)
_REQUEST = _pattern(rf"^{_words(_REQUEST_VERBS)}(?!-)", r"\?\W*$", r"\bplease\b")
_SUBJECTS = "i we he she they it there my our his her their the a an each every some"
_FINITE_VERBS = "is are was were has have had will can must should"
_STATEMENT = _pattern(
    rf"^{_words(_SUBJECTS)}\S*(?: \S+){{2}}",
    rf"^(?:\S+ ){{1,5}}{_words(_FINITE_VERBS)}",
    r"^[a-z]+ [a-z]{2,}(?:s|ed) \S",
)

_REPLY_VERBS = (
    "said say wrote write gave give made make told listed list named suggested suggest offered "
    "mentioned mention proposed recommended described provided invented came chose picked put "
    "used called meant mean showed created"
)
_POINTS_FAR = _pattern(
    rf"\byou(?:['’]ve| have| had| just| first)* {_words(_REPLY_VERBS)}",
    r"\b" + _words("yours? earlier above previous(ly)? aforementioned original(ly)?"),
    r"\b(?:back to|before that|a (?:moment|while|minute) ago)\b",
)
_POINTS_NEAR = _pattern(
    r"^\W*" + _words("yes yeah yep no nope ok(ay)? sure right but well hmm+ great good nice cool"),
    r"\b"
    + _words(
        "you it that this these those them ones? both either former latter such same "
        "first second third fourth fifth last options? steps? versions? parts? points? "
        "more less too again instead another others? else different still "
        "shorter longer simpler better clearer thanks? wrong incorrect mistakes? "
        r"\w*errors? \w*exceptions? bugs? fails? failed tried agree disagree understand meant "
        "prefer rather guess sounds? looks? seems? "
        "answers? responses? repl(y|ies) suggestions? results? outputs?"
    ),
    r"^(?:\S+ ){1,3}" + _words("so not do does did am is are have has will would can") + r"\W*$",
    r"\b(?:number|no\.|item|line) ?\d|#\d|(?:n['’]t|not) work",
)
_NAMED = re.compile(r"(?<=[a-z,] )[A-Z]\w{2,}|\b\w+_\w+|(?<=\bthe )[a-z]{3,}")
_WORD = re.compile(r"\w+")


@dataclass(frozen=True, slots=True)
class Speech:
    """A message may do several of these, or as a fragment ("In French.") none."""

    english: bool
    tells: bool
    """It opens with a statement."""
    asks: bool
    points_near: bool
    """Its opening may be about the reply just before it."""
    points_far: bool
    """It may be about any earlier reply."""
    named: frozenset[str]
    """Things that it takes to be known: names, identifiers, and nouns after "the"."""


def speech(text: str) -> Speech:
    """Reads both ends of a long message, as that is where people put their own words."""
    half = _READ_CHARS // 2
    return _speech(text if len(text) <= _READ_CHARS else f"{text[:half]}\n{text[-half:]}")


def vocabulary(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


@lru_cache(maxsize=4096)
def _speech(text: str) -> Speech:
    sentences = SENTENCE_END.split(text.strip())
    clauses = [_LEAD_IN.sub("", sentence, count=1) for sentence in sentences]
    requests = [bool(_REQUEST.search(clause)) for clause in clauses]
    return Speech(
        english=bool(_ENGLISH.search(text)),
        tells=not requests[0] and bool(_STATEMENT.search(clauses[0])),
        asks=any(requests),
        points_near=bool(_POINTS_NEAR.search(sentences[0])),
        points_far=bool(_POINTS_FAR.search(text)),
        named=frozenset(word.casefold() for word in _NAMED.findall(text)),
    )
