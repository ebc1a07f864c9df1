"""The `contains` and `set` scorers: a reply must name the right things, and no wrong one."""

from collections.abc import Iterable

from manyturn.core.episodes import Score
from manyturn.core.errors import InputError, suggest
from manyturn.core.tasks import Task
from manyturn.scorers.adapter import TextScorer, items, spellings
from manyturn.scorers.mentions import Phrase, Words, phrase
from manyturn.scorers.prose import asks, is_question, sentences, unmatched

MAX_MENTIONS_CHECKED = 50


def contains() -> TextScorer:
    """The reply names the answer in whole words, and no other of the task's choices."""

    def grade(reply: str, task: Task) -> Score:
        right, choices = _phrases(spellings(task)), _phrases(task.choices)
        if choices and right.keys().isdisjoint(choices):
            raise not_a_choice(next(iter(right.values())), task)
        known = choices | right
        words = Words(reply)
        mentions = words.affirmed(words.find(known))
        named = list(dict.fromkeys(each.phrase for each in mentions))
        if not named:
            return Score(0.0, unmatched(reply))
        if not right.keys() >= set(named):
            labels = [known[each] for each in named]
            return _wrong(reply, known, labels if len(labels) > 1 else labels[0])
        checked = [] if choices else mentions[:MAX_MENTIONS_CHECKED]
        if checked and all(words.among_guesses(each, right) for each in checked):
            return Score(0.0, unmatched(reply))
        return Score(1.0, known[named[0]])

    return TextScorer(grade)


def item_set(partial: bool = False) -> TextScorer:
    """The reply names every item of the answer, and no other of the task's choices.

    With `partial`, the score is the F1 of the two sets.
    """

    def grade(reply: str, task: Task) -> Score:
        right, choices = _phrases(items(task)), _phrases(task.choices)
        for each, label in right.items():
            if choices and each not in choices:
                raise not_a_choice(label, task)
        known = choices | right
        forms = {form: each for each in known for form in _inflections(each)}
        forms |= {each: each for each in known}
        words = Words(reply)
        mentions = words.affirmed(words.find(forms))
        named = dict.fromkeys(forms[each.phrase] for each in mentions)
        if not named:
            return Score(0.0, unmatched(reply))
        labels = [known[each] for each in named]
        size = len(named)
        if not choices:
            guessed = words.among_guesses(mentions[0], forms)
            size = max(size + guessed, words.list_length(mentions))
        value = 2 * len(named.keys() & right.keys()) / (size + len(right))
        if value == 1 or (partial and value):
            return Score(value, labels)
        return _wrong(reply, forms, labels)

    return TextScorer(grade)


def not_a_choice(answer: str, task: Task) -> InputError:
    """The error for an answer that the task's choices lack."""
    return InputError(
        f"The answer {answer!r} is not among the choices. {suggest(answer, task.choices[:20])}"
    )


def _phrases(texts: Iterable[str]) -> dict[Phrase, str]:
    phrases = {phrase(text): text for text in texts}
    if () in phrases:
        raise InputError(f"There is no word to look for in {phrases[()]!r}. Use the scorer exact.")
    return phrases


def _wrong(reply: str, known: Iterable[Phrase], named: str | list[str]) -> Score:
    """A zero, which is no attempt if the reply names candidates only to ask about them."""
    if asks(reply):
        stated = (reply[slice(*span)] for span in sentences(reply) if not is_question(reply, span))
        if not Words(" ".join(stated)).find(known):
            return Score(0.0)
    return Score(0.0, named)


def _inflections(item: Phrase) -> list[Phrase]:
    """The regular English plural of a singular, or the singulars that a plural may have."""
    word = item[-1]
    if len(word) < 3 or not word.isalpha():
        return []
    forms = [word + "es"] if word.endswith(("s", "x", "ch", "sh", "o")) else []
    if word.endswith("ies"):
        forms += [word[:-3] + "y", word[:-1]]
    elif word.endswith(("sses", "xes", "ches", "shes", "oes")):
        forms += [word[:-2], word[:-1]]
    elif word.endswith("s"):
        forms += [] if word.endswith("ss") else [word[:-1]]
    else:
        forms += [word + "s"] + ([word[:-1] + "ies"] if word.endswith("y") else [])
    return [(*item[:-1], form) for form in forms if len(form) > 2]
