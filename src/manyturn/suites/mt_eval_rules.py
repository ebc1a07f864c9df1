"""MT-Eval's checks of recollection: a label, or an instruction that holds for every reply."""

import re
import string
from collections.abc import Callable, Mapping
from typing import Any

from manyturn.core.errors import InputError, suggest
from manyturn.core.messages import Json
from manyturn.scorers.instructions import kinds
from manyturn.scorers.instructions.counting import check_language, count_sentences, is_in_language

_SPACED = str.maketrans(string.punctuation, " " * len(string.punctuation))
_EMOJI = re.compile("[©®‼⁉™ℹ↔-↙↩↪⌚⌛⏩-⏺▶◀☀-➿⬅-⬇⬛⬜⭐⭕\U0001f000-\U0001faff]")
_LANGUAGES = (
    "Arabic:ar Bengali:bn Bulgarian:bg English:en Finnish:fi French:fr German:de Gujarati:gu "
    "Hebrew:he Hindi:hi Italian:it Japanese:ja Kannada:kn Korean:ko Malayalam:ml Marathi:mr "
    "Nepali:ne Persian:fa Polish:pl Portuguese:pt Punjabi:pa Russian:ru Spanish:es Swahili:sw "
    "Tamil:ta Telugu:te Thai:th Ukrainian:uk Urdu:ur Vietnamese:vi"
)
_CODES = dict(each.split(":") for each in _LANGUAGES.split())


def _has_label(reply: str, label: str) -> bool:
    """Anywhere, so "art" is also found in "start", as in the original."""
    return label.translate(_SPACED).lower() in reply.translate(_SPACED).lower()


def _has_bullets(reply: str, num_bullets: int = 0) -> bool:
    """A count of 0 asks for any number of them."""
    return kinds.number_bullet_lists(reply, num_bullets=num_bullets) == bool(num_bullets)


def _is_in(reply: str, lang: str) -> bool:
    check_language(code := _CODES.get(lang, lang))
    return is_in_language(reply, code)


_RULES: dict[str, Callable[..., Any]] = {
    "label": _has_label,
    "start_char": lambda reply, letter: reply.lstrip().lower().startswith(letter.lower()),
    "start_emoji": lambda reply: _EMOJI.match(reply.lstrip()),
    "end_phrase": lambda reply, end_phrase: (
        reply.strip().strip("'").lower().endswith(end_phrase.lower())
    ),
    "response_language": _is_in,
    "json_format": kinds.json_format,
    "bullet_list": _has_bullets,
    "number_words": kinds.number_words,
    "number_sentences": lambda reply, num_sentences, relation="less than": (
        (count_sentences(reply) < num_sentences) == (relation == "less than")
    ),
    "existence": kinds.existence,
    "capital_letter": str.isupper,
    "lowercase": str.islower,
    "no_comma": kinds.no_comma,
    "two_responses": kinds.two_responses,
    "placeholder": lambda reply, num_placeholder: kinds.number_placeholders(
        reply, num_placeholders=num_placeholder
    ),
    "constrained_response": lambda reply, response_options: any(
        each in reply for each in response_options
    ),
}


def follows(reply: str, rule: str, arguments: Mapping[str, Json]) -> bool:
    """Whether a reply keeps to a rule such as `format:json_format`. A blank one keeps to none."""
    if (name := rule.rpartition(":")[2]) not in _RULES:
        raise InputError(f"MT-Eval has no instruction {rule!r}. {suggest(name, _RULES)}")
    # The published file gives every dialogue the arguments of all rules, most of them empty.
    given = {key: value for key, value in arguments.items() if value}
    try:
        return bool(_RULES[name](reply, **given) and reply.strip())
    except (TypeError, AttributeError) as error:
        raise InputError(f"{rule} cannot take {given!r:.200}. Correct its inst_args.") from error
