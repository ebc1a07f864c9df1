"""The `choice` scorer: one option of a multiple-choice question, by its letter or its text."""

import re
from string import ascii_lowercase

from manyturn.core.episodes import Score
from manyturn.core.errors import InputError
from manyturn.core.tasks import Task
from manyturn.scorers.adapter import TextScorer, spellings
from manyturn.scorers.mentions import Mention, Phrase, Words, phrase
from manyturn.scorers.naming import not_a_choice
from manyturn.scorers.prose import asks, marked_answers, standing

DEFAULT_LETTERS = "abcdefghij"

_LABEL = re.compile(r"\(?([A-Za-z])[.):] +")
_AFTER_LETTER = {"is", "or", "and", "seems", "because", "looks", "fits"}
_OPENS_SENTENCE = re.compile(r"[.!?:\n\"“]")


def choice() -> TextScorer:
    """The reply picks one of the task's choices, by its letter or its text, and no other."""

    def grade(reply: str, task: Task) -> Score:
        texts = {phrase(_unlabelled(text, at)): at for at, text in enumerate(task.choices)}
        letters = ascii_lowercase[: len(task.choices)] or DEFAULT_LETTERS
        if all(len(text.strip()) == 1 and text.strip().isalpha() for text in task.choices):
            # The choices are the letters themselves, in whatever order.
            letters = "".join(text.strip().casefold()[0] for text in task.choices) or letters
            texts = {}
        right = {_index(answer, task, texts, letters) for answer in spellings(task)}
        marked = {
            span: found
            for span in marked_answers(reply)
            if (found := _picks(reply[slice(*span)], texts, letters))
        }
        picks = [pick for span in standing(reply, list(marked)) for pick in marked[span]]
        picks = list(dict.fromkeys(picks or _picks(reply, texts, letters)))
        labels = [task.choices[at] if task.choices else letters[at].upper() for at in picks]
        if len(picks) == 1:
            return Score(float(picks[0] in right), labels[0])
        return Score(0.0, labels if labels and (marked or not asks(reply)) else None)

    return TextScorer(grade)


def _unlabelled(text: str, index: int) -> str:
    """A choice without its own letter: "Paris" of "B) Paris"."""
    label = _LABEL.match(text)
    return text[label.end() :] if label and ord(label[1].lower()) - ord("a") == index else text


def _index(answer: str, task: Task, texts: dict[Phrase, int], letters: str) -> int:
    words = phrase(answer)
    if answer in task.choices:
        return task.choices.index(answer)
    if words in texts:
        return texts[words]
    if words and words[0] in set(letters):
        index = letters.index(words[0])
        if len(words) == 1 or texts.get(words[1:]) == index:
            return index
    if task.choices:
        raise not_a_choice(answer, task)
    raise InputError(f"The answer {answer!r} is not a letter from A to J. Add the task's choices.")


def _picks(text: str, texts: dict[Phrase, int], letters: str) -> list[int]:
    words = Words(text)
    mentions = [
        each
        for each in words.find([*texts, *((letter,) for letter in letters)])
        if each.phrase in texts or _is_letter(words, each)
    ]
    return [
        texts[each.phrase] if each.phrase in texts else letters.index(each.phrase[0])
        for each in words.affirmed(mentions)
    ]


def _is_letter(words: Words, mention: Mention) -> bool:
    """Whether a one-letter word names an option, unlike "a", "I", "I'd" or "e.g."."""
    at = mention.start
    letter, before, after = words.written[at], words.gaps[at], words.gaps[at + 1]
    following = words.folded[at + 1] if at + 1 < len(words.folded) else None
    inside_word = (at > 0 and before in ("'", ".", "-")) or before.endswith("°")
    if inside_word or (following and after in ("'", ".", "-")):
        return False
    if letter.islower():
        neighbours = words.folded[max(0, at - 1) : at + 2]
        listed = "or" in neighbours and letter != "a"
        alone = all(len(word) == 1 or word == "or" for word in words.folded[:9])
        return alone or listed or after.startswith(")") or neighbours[0] == "option"
    if letter not in "AI" or after != " " or following is None or following in _AFTER_LETTER:
        return True
    if len(following) == 1:
        return True
    return letter == "A" and at > 0 and not _OPENS_SENTENCE.search(before)
