import io
import itertools
import json
from random import Random

import pytest

from manyturn.core.episodes import Ending, Episode, Score, Turn
from manyturn.core.messages import Message, ToolCall
from manyturn.core.tasks import Task
from manyturn.data.selecting.duplicates import duplicates
from manyturn.data.selecting.items import Shelf, conversation_item, task_item, words_by_message
from manyturn.data.selecting.overlap import HeldOut, request_in
from manyturn.data.selecting.picking import picked
from manyturn.data.selecting.structure import structure_fault
from manyturn.data.selecting.words import hashed, words_in
from manyturn.data.sharding.rule import shards_by_rule
from manyturn.runs.taskset import load_tasks
from manyturn.tasks.files import read_tasks

WORDS = ["".join(each) for each in itertools.product("bdfgklmnpt", "aeiou", repeat=2)]
ROLES = {"s": "system", "u": "user", "a": "assistant"}


def prose(seed, length, words=WORDS):
    return " ".join(Random(seed).choices(words, k=length))


def chat(*said, score=None, **fields):
    """Each text is "ROLE TEXT", with the role's first letter."""
    messages = [Message(ROLES[m[0]], m[2:]) if isinstance(m, str) else m for m in said]
    fields = {"turns": (), "ending": Ending()} | fields
    return Episode(tuple(messages), score=None if score is None else Score(score), **fields)


def shelved(things):
    shelf = Shelf(io.BytesIO())
    for number, each in enumerate(things):
        if isinstance(each, Task):
            shelf.add(task_item(str(number), each))
        else:
            shelf.add(conversation_item(str(number), each, words_by_message(each.messages)))
    return shelf


def dropped(things):
    return {number: fault.check for number, fault in duplicates(shelved(things))}


def calls(*ids, arguments="{}"):
    return Message("assistant", None, tuple(ToolCall(each, "f", arguments) for each in ids))


def result(call_id):
    return Message("tool", "ok", tool_call_id=call_id)


LONG = "I cannot help you with that today."
CUT = f"Well. {prose(0, 50).capitalize()}. Then you should go to the"


@pytest.mark.parametrize(
    ("said", "check"),
    [
        (["s Be kind.", "a Hello!", "u Hi", "a Yes?", "u Bye"], None),
        (["u Hi", "a Wait.", calls("1", "2"), result("2"), result("1"), calls("1")], None),
        (["u Hi", calls(""), result(None), "a Done."], None),
        (["u A", "a Noted.", "u B", "a Noted.", "u C", "a Noted."], None),
        (["u Hi", Message("assistant", "", extra={"weight": 0}), "u Hi?", "a Yes."], None),
        (["u Hi", "a Open it with ``` and go on."], None),
        (["a Hello!", "u Hi"], "roles"),
        (["u Hi", "u Hi?", "a Yes."], "roles"),
        (["u Hi", Message("narrator", "Later."), "a Yes."], "roles"),
        (["u Hi", "a  \n"], "empty"),
        (["u ", "a Yes?"], "empty"),
        (["u Hi", calls("1"), "u Well?"], "tool_calls"),
        (["u Hi", calls("1"), result("2"), "a Done."], "tool_calls"),
        (["u Hi", calls("1", "2"), result("1")], "tool_calls"),
        (["u Hi", calls("1", arguments='{"a":'), result("1")], "tool_calls"),
        (["u Hi", "a Here:\n```python\nx = ("], "cut_off"),
        (["u Hi", f"a {CUT}"], "cut_off"),
        (["u Hi", "a " + "I am so sorry. " * 20], "loop"),
        (["u A", f"a {LONG}", "u B", f"a {LONG}", "u C", f"a {LONG}"], "loop"),
        (["u Hi", *[calls("1"), result("1")] * 3], "loop"),
    ],
)
def test_structure(said, check):
    episode = chat(*said)
    fault = structure_fault(episode, words_by_message(episode.messages))
    assert (fault and fault.check) == check


def test_what_the_record_says_of_the_ending_is_believed():
    capped = chat("u Hi", "a Yes.", turns=(Turn(1, truncated=True),))
    failed = chat("u Hi", "a Yes.", ending=Ending("error", "503"))
    words = words_by_message(capped.messages)
    assert [structure_fault(each, words).check for each in (capped, failed)] == ["cut_off", "error"]


def test_real_replies_are_seldom_taken_for_faults(shared_data):
    (path,) = (shared_data / "ifeval").glob("*response*.jsonl")
    rows = map(json.loads, filter(None, path.read_text("utf-8").split("\n")))
    chats = [chat(f"u {row['prompt']}", f"a {row['response']}") for row in rows]
    faults = [structure_fault(each, words_by_message(each.messages)) for each in chats]
    assert len(chats) == 360 and len(list(filter(None, faults))) <= 7


def test_near_duplicates_agree_with_exact_jaccard():
    random, chats, similarity = Random(0), [], {}
    for seed in range(300):
        words = prose(seed, 150).split()
        copy = list(words)
        for at in random.sample(range(150), 1 + seed % 10):
            copy[at] = random.choice(WORDS)
        one, other = (set(zip(each, each[1:], each[2:], strict=False)) for each in (words, copy))
        similarity[2 * seed + 1] = len(one & other) / len(one | other)
        chats += [chat("u " + " ".join(w[:40]), "a " + " ".join(w[40:])) for w in (words, copy)]
    true = {number for number, jaccard in similarity.items() if jaccard >= 0.8}
    found = set(dropped(chats))
    assert 140 < len(true) < 200
    assert found <= true
    assert len(found) >= 0.95 * len(true)


def test_of_duplicates_the_best_stays_whatever_the_case_system_prompt_or_call_ids():
    ask, reply = f"u {prose(1, 30)}", f"a {prose(2, 60)}"
    chats = [
        chat(ask, reply, score=0.2),
        chat(ask, reply, score=0.9),
        chat("s Today is Monday.", ask.upper().replace("U", "u", 1) + " — thanks!", reply, score=0),
        chat("u Hi", calls("1"), result("1")),
        chat("u Hi", calls("2"), result("2")),
    ]
    assert dropped(chats) == {0: "duplicate", 2: "near_duplicate", 4: "duplicate"}


def test_a_crowd_of_copies_goes_even_if_the_first_has_a_slip_of_its_own():
    words = prose(1, 120).split()
    copies = [[*words[:at], f"slip{WORDS[at]}", *words[at + 1 :]] for at in range(5, 110, 7)]
    assert len(dropped(Task("t", " ".join(each)) for each in copies)) == len(copies) - 1


TEMPLATE, REPLY = f"{prose(3, 50)} {{}} {prose(4, 50)}", prose(5, 80)


def pictured(address):
    return Message(
        "user", ({"type": "text", "text": TEMPLATE}, {"type": "image_url", "u": address})
    )


@pytest.mark.parametrize(
    "things",
    [
        [chat(f"s {prose(0, 500)}", f"u {prose(n, 8)}", "a Sure.") for n in range(1, 30)],
        [chat("u " + TEMPLATE.format(n), f"a {REPLY}") for n in ("12 + 3", "12 * 3", "1 + 23")],
        [chat("u " + TEMPLATE.format(name), f"a {REPLY}") for name in ("Ann", "Émile")],
        [chat("u " + TEMPLATE.format(it), f"a {REPLY} {it}") for it in ("mango", "kiwi")],
        [chat("u " + TEMPLATE.format(prose(n, 4)), "a Yes.") for n in (6, 7)],
        [chat(f"u {TEMPLATE}", f"a {reply}") for reply in ("Yes.", "No.")],
        [chat(pictured(address), f"a {REPLY}") for address in ("a.png", "b.png")],
        [Task("t", TEMPLATE.format(f"x{word}"), answer="yes") for word in WORDS[:50]],
        [Task("t", TEMPLATE, answer=answer) for answer in ("yes", "no")],
        [chat(f"u {text}", "a 好") for text in ("我有三个苹果", "明天会下雨吗", "👍", "👎")],
    ],
    ids="system numbers names echoed question reply image slot answer chinese".split(),  # noqa: SIM905
)
def test_what_differs_in_its_facts_is_no_duplicate(things):
    assert dropped(things) == {}


def family(spec):
    return list(load_tasks(spec).by_version.values())


def held(tests):
    index = HeldOut(request_in(task.id, task) for task in tests)
    return lambda text: index.fault(hashed(words_in(text)), [words_in(text)])


@pytest.mark.parametrize("name", ["shopping", "recall", "arithmetic"])
def test_tasks_of_one_family_neither_collapse_nor_overlap(name):
    tasks = family(f"{name}:n=150,level=easy")
    assert len(dropped(tasks)) <= 3
    holds = held(tasks[:50])
    assert all(holds(task.prompt) for task in tasks[:50])
    assert sum(bool(holds(task.prompt)) for task in tasks[50:]) <= 3


def test_a_test_problem_is_found_when_wrapped_or_sharded_and_others_are_not(shared_data):
    tests = read_tasks(shared_data / "gsm8k/test.jsonl")[:150]
    holds = held(tests)
    for task in tests:
        spread = " Go on. ".join(shards_by_rule(task.prompt)).lower()
        assert holds(f"Hello! {task.prompt} Thanks.").detail == f"it holds {task.id}"
        assert holds(spread), spread
    others = read_tasks(shared_data / "gsm8k/train.jsonl")[:300]
    assert not any(holds(task.prompt) for task in others)


def test_a_shared_preamble_or_a_few_words_are_no_overlap():
    tests = [Task(str(n), f"{prose(0, 80)} {prose(n, 10)}") for n in range(1, 5)]
    holds = held([*tests, Task("short", "What is love?")])
    assert not holds(f"{prose(0, 80)} {prose(9, 10)}")
    assert holds(prose(2, 10)) and holds("what is LOVE")
    assert not holds("Tell me what is love to a poet.")
    assert not held([Task("short", "Why?")])(prose(0, 80))


def topics():
    """Ninety chats on one topic, and two on each of five others."""
    kinds = [0] * 90 + [1, 2, 3, 4, 5] * 2
    vocabulary = [WORDS[40 * kind : 40 * kind + 40] for kind in range(6)]
    return kinds, [f"u {prose(n, 60, vocabulary[kind])}" for n, kind in enumerate(kinds)]


def test_a_budget_reaches_every_topic_in_whatever_order_the_items_come():
    kinds, texts = topics()
    chats = [chat(text, "a Yes.") for text in texts]
    chosen = picked(shelved(chats), range(100), 6, None)
    assert sorted(kinds[number] for number in chosen) == [0, 1, 2, 3, 4, 5]
    assert (
        sorted(99 - number for number in picked(shelved(chats[::-1]), range(100), 6, None))
        == chosen
    )


def test_failures_come_last_and_tokens_are_not_overspent():
    kinds, texts = topics()
    shelf = shelved(chat(t, "a Yes.", score=n % 2 * (kinds[n] != 5)) for n, t in enumerate(texts))
    chosen = picked(shelf, range(100), None, 1000)
    assert 1000 - min(shelf.tokens) < sum(shelf.tokens[number] for number in chosen) <= 1000
    assert {shelf.scores[number] for number in chosen} == {1}
    assert {kinds[number] for number in chosen} == {0, 1, 2, 3, 4}
    assert picked(shelf, range(100), None, 5) == picked(shelf, [], 3, None) == []
