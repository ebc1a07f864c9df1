"""Taking personal data and keys out of what is recorded."""

import re
from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace

from manyturn.core.calls import Call
from manyturn.core.episodes import Episode
from manyturn.core.errors import InputError
from manyturn.core.messages import Json, Message, ToolCall
from manyturn.core.tasks import Task

_REMEMBERED_MESSAGES = 100_000

# Each pattern starts only at the start of a run of its characters, so that time stays linear.
_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:[^-]++|-(?!----END))*+"
    r"(?:-----END [A-Z ]{0,40}-----)?"
    r"|(?:(?<![\w-])|(?<=\\[nrt]))(?:"
    r"(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|hf_|xox[abeprs]-|gsk_|AIza)[\w-]{16,}"
    r"|A[KS]IA[A-Z0-9]{16}\b|eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*)"
    r"|(?<=[Bb]earer )[\w.~+/=-]{20,}",
    re.ASCII,
)
_EMAIL = re.compile(r"(?<![\w.+%-])[\w.+%-]++(?:'[\w.+%-]++)?@[\w-]++(?:\.[\w-]++)+")
_DIGITS = re.compile(r"(?<![\d.])\d(?:[ -]?\d){12,}+|(?<=\D\.)\d(?:[ -]?\d){12,}+")
_CARD = re.compile(r"(?<!\d)(?=([2-6]\d{3}(?:[ -]?\d){9,15}))")
_PHONE = re.compile(
    r"(?<![\d+])(?<!\d[.-])(?:"
    r"\+[1-9](?:[ .()-]{0,2}\d){7,14}"  # With a country code.
    r"|(?:1[ .-]?)?(?:\([2-9]\d\d\)|[2-9]\d\d)[ .-]?\d{3}[ .-]?\d{4}"  # North American.
    r"|\(?0[1-9](?:\)?[ /-]?\d){8,10}|0[1-9](?:\.\d\d){4}"  # With a trunk prefix.
    r")(?!\d|[.-]\d)"
)
_BINARY = re.compile(r"(?:data:[\w/.+-]+;base64,[A-Za-z0-9+/]*+|[A-Za-z0-9+/]{256,}+)={0,2}")


class Redactor:
    """Replaces the owner's patterns, then keys, e-mail addresses, card and phone numbers."""

    def __init__(self, patterns: Sequence[str] = ()) -> None:
        own = [(_compile(pattern), _marker) for pattern in patterns]
        self._rules: list[tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]] = [
            *own,
            (_KEY, "[key]"),
            (_EMAIL, "[email]"),
            (_DIGITS, _without_cards),
            (_PHONE, "[phone]"),
        ]
        # Each request repeats its history, which need not be searched again.
        self._clean: set[str] = set()

    def text(self, text: str) -> str:
        if not _BINARY.fullmatch(text):
            for pattern, replacement in self._rules:
                text = pattern.sub(replacement, text)
        return text

    def message(self, message: Message) -> Message:
        if message.digest in self._clean:
            return message
        redacted = replace(
            message,
            content=self._value(message.content),
            tool_calls=tuple(map(self._tool_call, message.tool_calls)),
            reasoning=self._value(message.reasoning),
            extra=self._value(message.extra),
        )
        if redacted != message:
            return redacted
        if len(self._clean) >= _REMEMBERED_MESSAGES:
            self._clean.clear()
        self._clean.add(message.digest)
        return message

    def call(self, call: Call) -> Call:
        """Token ids spell the text, so they go."""
        return self._call(call, self.message)

    def episode(self, episode: Episode) -> Episode:
        """All that it holds, its task included."""
        done: dict[int, Message] = {}

        def once(message: Message) -> Message:
            if id(message) not in done:
                done[id(message)] = self.message(message)
            return done[id(message)]

        def calls(own: Sequence[Call]) -> tuple[Call, ...]:
            return tuple(self._call(call, once) for call in own)

        score, task = episode.score, episode.task
        return replace(
            episode,
            messages=tuple(map(once, episode.messages)),
            turns=tuple(replace(turn, calls=calls(turn.calls)) for turn in episode.turns),
            opening_calls=calls(episode.opening_calls),
            ending=replace(episode.ending, reason=self.text(episode.ending.reason)),
            score=score and replace(score, extracted=self._value(score.extracted)),
            state=self._value(episode.state),
            task=task and msgspec.convert(self._value(msgspec.to_builtins(task)), Task),
        )

    def _call(self, call: Call, redact: Callable[[Message], Message]) -> Call:
        seed = {"seed": call.request["seed"]} if "seed" in call.request else {}
        return replace(
            call,
            messages=tuple(map(redact, call.messages)),
            reply=redact(call.reply),
            request=self._value(call.request) | seed,
            tokens=None,
        )

    def _tool_call(self, call: ToolCall) -> ToolCall:
        """Arguments that are JSON stay JSON."""
        try:
            value = msgspec.json.decode(call.arguments)
        except (msgspec.DecodeError, RecursionError):
            arguments = self.text(call.arguments)
        else:
            redacted = self._value(value)
            arguments = call.arguments if redacted == value else _encode(redacted)
        return replace(call, arguments=arguments, extra=self._value(call.extra))

    def _value(self, value: Json) -> Json:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):  # Names of fields and types are structure, not data.
            return {
                key if key.isidentifier() else self.text(key): (
                    item if key == "type" and str(item).isidentifier() else self._value(item)
                )
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return type(value)(map(self._value, value))
        if type(value) is int and (redacted := self.text(str(value))) != str(value):
            return redacted
        return value


def _compile(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(
            f"--redact-pattern {pattern!r} is not a regular expression ({error}). Correct it."
        ) from error


def _marker(found: re.Match[str]) -> str:
    return "[redacted]" if found[0] else ""


def _without_cards(found: re.Match[str]) -> str:
    """A card's number may have other numbers beside it, such as its date and its code."""
    run, kept, done = found[0], [], 0
    for candidate in _CARD.finditer(run):
        start = candidate.start()
        for end in range(candidate.end(1), start + 12, -1):
            whole = run[end - 1].isdigit() and not run[end : end + 1].isdigit()
            if start >= done and whole and _passes_luhn(run[start:end]):
                kept += [run[done:start], "[card]"]
                done = end
    return "".join(kept) + run[done:]


def _passes_luhn(number: str) -> bool:
    digits = [int(char) for char in reversed(number) if char.isdigit()]
    doubled = sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return len(digits) >= 13 and (sum(digits[::2]) + doubled) % 10 == 0


def _encode(value: Json) -> str:
    return msgspec.json.encode(value).decode()
