"""What a user's message does, by rules for English: tell, ask, or point at a reply."""

import re
from collections import defaultdict
from functools import cached_property, lru_cache

from manyturn.context.search import terms

_READ_CHARS = 2000
_AS_ASCII = str.maketrans("İıſ", "iis")  # Other cases of these letters, which `lower` misses.
SENTENCE_END = re.compile(r"\s(?:(?<=[.!?]\s)\s*|(?<=[.!?][\"'”’]\s)\s*|(?<=\n))")


def _words(words: str) -> str:
    """Grouped by their first letter, so that few are tried on each word of a text."""
    rests: defaultdict[str, list[str]] = defaultdict(list)
    for word in words.split():
        rests[word[0]].append(word[1:])
    groups = (f"{first}(?:{'|'.join(rest)})" for first, rest in rests.items())
    return rf"(?:{'|'.join(groups)})\b"


def _pattern(*alternatives: str) -> re.Pattern[str]:
    """For text in lower case: `re.IGNORECASE` makes a long list of words several times slower."""
    return re.compile("|".join(alternatives))


def _at_a_word(*alternatives: str) -> re.Pattern[str]:
    """For text with a space in front. `re` skips ahead to a `\\W`, but tries a `\\b` everywhere."""
    return re.compile(rf"\W({'|'.join(alternatives)})")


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
_OPENS_REQUEST = _pattern(rf"^(?:{_QUESTION_WORDS}|{_OTHER_VERBS})(?!-)")
_HOLDS_REQUEST = _pattern(r"\?\W*$", r"please\b(?<!\wplease)")  # `\b` in front would be slower.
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
_POINTS_FAR = _at_a_word(
    rf"you(?<!can you)(?<!could you)(?:['’]ve| have| had| just| first)* {_REPLY_VERBS}",
    _words("yours? earlier above previous(?:ly)? aforementioned"),
    r"(?:back to|before that|the original|a (?:moment|while|minute) ago)\b",
)
_REACTS = _pattern(
    r"^\W*"
    + _words("yes yeah yep no nope ok(?:ay)? sure right but well hmm+ great good nice cool"),
    r"^(?:\S+ ){1,3}" + _words("so not do does did am is are have has will would can") + r"\W*$",
)
_POINTS_NEAR_MIDWORD = _pattern(r"#\d", r"n(?:['’]t|ot) (?:work|get|know)")
_POINTS_NEAR = _at_a_word(
    r"you\b(?<!can you)(?<!could you)",
    r"more\b(?<!\d more)",
    r"(?:number|no\.|item|line) ?\d",
    r"(?:i|we)(?:['’]ll| will)? (?:like|love|hate|take|go with)\b",
    r"[a-z]{0,20}e(?:rror|xception)s?\b",
    _words(
        "it that this these those them ones? both either former latter such same "
        "first second third fourth fifth last options? steps? versions? parts? points? "
        "less too again instead another others? else different still already "
        "shorter longer simpler better clearer thanks? wrong incorrect mistakes? confus(?:ed|ing) "
        "bugs? fails? failed crash(?:es|ed) tried "
        "agree disagree understand prefer rather guess think sounds? looks? seems? "
        "answers? responses? repl(?:y|ies) suggestions? results? outputs?"
    ),
)
_ASKS_ABOUT_IT = _at_a_word(
    _words("it them these those"), r"(?<=^ )\w+ (?:that|this)\b", r"(?:that|this)\W*$"
)
_NAMED = _at_a_word(r"(?<=[a-z,] )[A-Z]\w{2,}", r"\w+_\w+", r"(?<=\bthe )[a-z]{3,}")
_EMPTY_WORDS = frozenset(
    terms("m d ll re ve also just now then there all some want need get got go going like here our")
)


class Act:
    """A message may do several of these, or as a fragment ("In French.") none.

    Of most messages it matters only whether they tell or ask, so the rest is read on demand.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self._lower = (text if text.isascii() else text.translate(_AS_ASCII)).lower()
        self._sentences = SENTENCE_END.split(self._lower.strip())
        clauses = list(map(_without_lead_in, self._sentences))
        self._requests = list(filter(_is_request, clauses))
        self.tells = clauses[0] not in self._requests and bool(_STATEMENT.match(clauses[0]))
        """It opens with a statement."""
        self.asks = bool(self._requests)

    @property
    def inquires(self) -> bool:
        """It asks what, which, how and so on, and orders nothing."""
        return any(map(_QUESTION.match, self._requests)) and not self.orders

    @property
    def orders(self) -> bool:
        """It asks for something to be made, on which later statements are likely to be feedback."""
        return any(map(_MAKES.match, self._requests))

    @cached_property
    def points_near(self) -> bool:
        """It may be about the reply just before it."""
        first = self._sentences[0]
        return bool(
            (self.asks and _ASKS_ABOUT_IT.search(f" {self._requests[0]}"))
            or _REACTS.match(first)
            or _POINTS_NEAR.search(f" {first}")
            or _POINTS_NEAR_MIDWORD.search(first)
        )

    @cached_property
    def points_far(self) -> bool:
        """It may be about any earlier reply."""
        return bool(_POINTS_FAR.search(f" {self._lower}"))

    @cached_property
    def english(self) -> frozenset[str]:
        """The commonest English words that it uses."""
        found = _ENGLISH.finditer(self._lower)
        return frozenset([self._text[each.start() : each.end()].casefold() for each in found])

    @cached_property
    def words(self) -> frozenset[str]:
        return content_words(self._text)

    @cached_property
    def opening(self) -> frozenset[str]:
        """The words of its first sentence, if that is a statement."""
        if not self.tells:
            return frozenset()
        if len(self._sentences) == 1:
            return self.words
        return content_words(SENTENCE_END.split(self._text.strip())[0])

    @cached_property
    def named(self) -> frozenset[str]:
        """Things that it takes to be known: names, identifiers, and nouns after "the"."""
        return content_words(" ".join(_NAMED.findall(f" {self._text}")))


_remembered = lru_cache(maxsize=4096)(Act)


def act_of(text: str) -> Act:
    """Reads both ends of a long message, as that is where people put their own words."""
    half = _READ_CHARS // 2
    return _remembered(text if len(text) <= _READ_CHARS else f"{text[:half]}\n{text[-half:]}")


def content_words(text: str) -> frozenset[str]:
    return frozenset(terms(text)) - _EMPTY_WORDS


def _without_lead_in(sentence: str) -> str:
    found = _LEAD_IN.match(sentence)
    return sentence[found.end() :] if found else sentence


def _is_request(clause: str) -> bool:
    return bool(
        _MAKES.match(clause) or _OPENS_REQUEST.match(clause) or _HOLDS_REQUEST.search(clause)
    )
