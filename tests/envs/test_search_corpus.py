import json
import re
from statistics import fmean

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import manyturn as mt
from manyturn.envs.catalogue import PROTOCOLS
from manyturn.envs.making import make_env
from manyturn.envs.search import TASKS
from manyturn.envs.search.corpus import Corpus
from manyturn.envs.search.index import Index, Passage
from manyturn.scorers import TaskScorer
from support.fakes import FakeModel

LEVELS = {"easy": 2, "medium": 3, "hard": 4}
NAME = r"\b[A-Z][aeiou][a-z][aeiou][a-z][aeiou][kpvz]\b"
generate = TASKS["search"]


async def play(task, model, protocol="full"):
    env = make_env(PROTOCOLS.find(protocol), task, 0, TaskScorer())
    return await mt.rollout(model, env, mt.Options(seed=0))


def searching(query):
    call = mt.ToolCall("c", "search", json.dumps({"query": query}))
    return mt.Message("assistant", tool_calls=(call,))


def solve(messages):
    asked = " ".join(message.text for message in messages if message.role == "user")
    seen = "\n".join(message.text for message in messages if message.role == "tool")
    if not (start := re.search(rf"The (\w+) ({NAME})", asked)):
        return "Tell me more."
    kind, name = start.groups()
    step = r"(?:The|That|A certain) {} (?:[A-Z]\w+ )?([a-z ]+) (?:a certain|that) (\w+)\."
    while link := re.search(step.format(kind), asked):
        if not (page := re.search(rf"About the {kind} {name}\..*", seen)):
            return searching(f"{kind} {name} {link[1]}")
        kind = link[2]
        name = re.search(rf"{link[1]} the {kind} (\w+)", page[0])[1]
    return f"Starting from {start[2]}, the {kind} is {name}."


@pytest.mark.parametrize("protocol", ["full", "sharded"])
@pytest.mark.parametrize(("level", "hops"), LEVELS.items())
async def test_one_search_a_hop_solves_every_question(level, hops, protocol):
    for task in generate(n=12, level=level, seed=len(protocol)):
        score = (await play(task, FakeModel(solve), protocol)).score
        assert (score.value, score.metrics["documents_found"]) == (1, 1)
        assert hops - 1 <= score.metrics["searches"] <= hops


@pytest.mark.parametrize("level", LEVELS)
def test_no_search_for_a_known_name_shows_anything_two_hops_on(level):
    for task in generate(n=8, level=level):
        index = Index(Corpus(task.meta["corpus"], level).passages())
        chain = [*task.meta["documents"], task.answer]
        assert re.findall(NAME, task.prompt) == chain[:1]
        for at, name in enumerate(chain[:-1]):
            text = " ".join(passage.text for passage in index.search(name, 1000))
            assert chain[at + 1] in text
            assert not any(later in text for later in chain[at + 2 :])


async def test_silence_guesses_and_lists_score_about_zero():
    tasks = generate(n=60, level="easy")
    for task in tasks[:10]:
        for reply in ("", ", ".join(task.choices), f"{task.answer} or {task.choices[0]}"):
            score = (await play(task, FakeModel(reply))).score
            assert score.value == (reply == f"{task.answer} or {task.answer}")
            assert (score.metrics["searches"], score.metrics["documents_found"]) == (0, 0)

    def guess(messages):
        if messages[-1].role == "user":
            return searching(messages[-1].text)
        kind = messages[1].text.split()[-1].rstrip("?")
        return next(iter(re.findall(rf"{kind} ({NAME})", messages[-1].text)), "")

    assert fmean([(await play(task, FakeModel(guess))).score.value for task in tasks]) < 0.1


async def test_stopping_early_finds_a_share_of_the_documents():
    (task,) = generate(n=1, level="hard")
    model = FakeModel(searching(task.meta["documents"][0]), "No idea.")
    assert (await play(task, model)).score.metrics["documents_found"] == 0.25


def test_the_splits_share_no_corpus():
    sets = [generate(n=20, split=split) for split in ("train", "test")]
    assert len({task.meta["corpus"] for tasks in sets for task in tasks}) == 40


INDEX = Index([Passage("a", "Cats and dogs."), Passage("b", "Crème brûlée. 東京都の天気")])


@given(st.text())
@example('" OR title:* NEAR(')
@example("'); DROP TABLE passages; --")
@example("\0\ud800")
@example("x " * 100_000)
def test_a_query_is_only_ever_words(noise):
    assert "a" in [passage.document for passage in INDEX.search(f"cat {noise}", 2)]


@pytest.mark.parametrize(
    ("query", "found"),
    [("cats NOT dogs", "a"), ("AND", "a"), ("ca*", ""), ("CREME", "b"), ("東京", "b"), ("?", "")],
)
def test_words_match_without_case_accents_or_operators(query, found):
    assert "".join(passage.document for passage in INDEX.search(query, 2)) == found
