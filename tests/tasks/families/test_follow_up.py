"""Follow-up tasks, played by models that read only the text of the conversation."""

import random
import re
from collections import Counter

import pytest

from manyturn.tasks.families import FAMILIES
from manyturn.tasks.families.draw import vocabulary
from support.fakes import FakeModel, play

follow_up = FAMILIES["follow-up"]
ORDINALS = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth"]
PLACE = re.compile(rf"\b(?:{'|'.join(ORDINALS)}|\d)\b(?! day)")

each_level = pytest.mark.parametrize("level", ["easy", "medium", "hard"])
each_split = pytest.mark.parametrize("split", ["test", "train"])


def invent(request, chance):
    def word():
        return "".join(chance.choices("bdfgkpqxz", k=7))

    def sketch():
        return f"**{word().title()}** is " + " ".join(word() for _ in range(12)) + "."

    one = sketch if re.search("sentence|25 words", request) else lambda: word().title()
    count = re.search(r"\b(three|five|eight)\b", request)
    if not count:
        return one()
    size = {"three": 3, "five": 5, "eight": 8}[count[1]]
    return "\n".join(f"{at}. {one()}" for at in range(1, size + 1))


def follow(texts, task):
    """The right last reply, found from the wording of the request and not from the answer."""
    *earlier, request = texts
    words = vocabulary(task.meta["split"])
    subjects = re.findall(rf"\b(?:{'|'.join(words['subject'])})\b", request)
    replies = [
        earlier[at + 1]
        for subject in subjects
        for at in range(0, len(earlier), 2)
        if subject in earlier[at]
    ] or earlier[-1:]
    if places := PLACE.findall(request):
        lines = [int(each) - 1 if each.isdigit() else ORDINALS.index(each) for each in places]
        replies = [each.split("\n")[at][3:] for each, at in zip(replies, lines, strict=True)]
    if task.meta["kind"].startswith("shorten"):
        return " ".join(replies[0].split()[:5])
    return " met ".join([*replies, *(city for city in words["city"] if city in request)])


async def score(task, last_reply):
    chance = random.Random(task.id)

    def respond(messages):
        texts = [message.text for message in messages]
        if len(texts) < 2 * len(task.turns) - 1:
            return invent(texts[-1], chance)
        return last_reply(texts, task)

    return (await play("script", task, FakeModel(respond))).score.value


def from_memory(texts, task):
    """Does the right thing, but to earlier replies that it has had to make up again."""
    chance = random.Random(0)
    return follow([invent(texts[i - 1], chance) if i % 2 else t for i, t in enumerate(texts)], task)


@each_split
@each_level
async def test_a_model_that_reads_its_earlier_replies_passes(level, split):
    for length, n in [(None, 120), (3, 24), (4, 24), (50, 4)]:
        for task in follow_up(n=n, level=level, split=split, length=length):
            assert await score(task, follow) == 1, task


@each_level
@pytest.mark.parametrize(
    "last_reply",
    [
        from_memory,
        lambda texts, task: "",
        lambda texts, task: texts[-1],
        lambda texts, task: texts[-2],
        lambda texts, task: "\n".join(texts),
        lambda texts, task: "\n".join(texts[1::2]),
    ],
    ids=["made up again", "blank", "request", "latest reply", "everything", "every reply"],
)
async def test_forgetting_or_copying_never_passes(level, last_reply):
    for task in follow_up(n=48, level=level):
        assert await score(task, last_reply) == 0, task


@each_split
@each_level
def test_only_the_last_turn_is_checked_and_no_blank_is_left(level, split):
    for task in follow_up(n=48, level=level, split=split, length=5):
        assert [turn.checked for turn in reversed(task.turns)][:2] == [True, False]
        assert len(task.checks()) == 1
        assert len(task.turns) == 5 - (level == "easy" and task.meta["style"] != "far")
        assert not any(re.search(r"[{}]|  ", turn.user) for turn in task.turns)
        assert (task.meta["distance"] > 1) == (task.meta["style"] == "far")


def test_easy_tasks_are_short_and_mostly_about_the_latest_reply():
    tasks = follow_up(n=48, level="easy")
    assert Counter(len(task.turns) for task in tasks) == {2: 36, 3: 12}
    assert {task.meta["style"] for task in tasks} == {"explicit", "pronoun", "elliptical", "far"}
