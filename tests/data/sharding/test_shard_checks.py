from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyturn.core.tasks import Decoy, Task
from manyturn.data.sharding.checks import fault_in
from manyturn.data.sharding.decoys import changed_number, extra_requirement, swapped_answer
from manyturn.data.sharding.rule import shards_by_rule
from manyturn.data.sharding.writer import listed_in
from manyturn.suites.lost_in_conversation import lost_in_conversation


@pytest.mark.parametrize(
    ("prompt", "shards"),
    [
        ("Ann has 3. Bo has 4. How many?", "How many?|Ann has 3.|Bo has 4."),
        ("Ann has 3. How many? Why? Be brief.", "How many? Why?|Ann has 3.|Be brief."),
        ("Ann has 3. If Bo has 4, how many?", "How many?|Ann has 3.|Suppose Bo has 4."),
        ("If Bo has 1,200 how much is half?", "How much is half?|Suppose Bo has 1,200."),
        ("Bo eats. If he has 4, find the rest.", "Find the rest.|Bo eats.|Suppose he has 4."),
        ("How many are left if Bo eats 4?", "How many are left?|Suppose Bo eats 4."),
        (
            "Bo has 4. How many are left even if he eats?",
            "How many are left even if he eats?|Bo has 4.",
        ),
        (
            "If it leaks, after 3 days, how much is left?",
            "If it leaks, after 3 days, how much is left?",
        ),
        ("I am Bo. Write a poem. List no names.", "Write a poem.|I am Bo.|List no names."),
        ("Can you plan a trip? I am Bo. Ready?", "Can you plan a trip?|I am Bo.|Ready?"),
        ("It barks. What is it?\nA) cat\nB) dog", "What is it?\nA) cat\nB) dog|It barks."),
        ("我有三个苹果。我有几个？", "我有几个？|我有三个苹果。"),
    ],
)
def test_the_rule(prompt, shards):
    assert shards_by_rule(prompt) == tuple(shards.split("|"))


PIECES = ["If", "if", "How many", "how many", "Ann has", "12", "3.5", "cats", ",", ".", "?", "\n"]


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=30).map(" ".join).filter(str.strip))
def test_the_rule_keeps_every_fact(prompt):
    text = " ".join(shards_by_rule(prompt))
    assert all(text.count(each) == prompt.count(each) for each in ("Ann has", "12", "3.5", "cats"))


PROMPT = (
    "Ann buys twelve eggs for $3.50 from Mr. Lee. She keeps half and eats 1. How many are left?"
)
FAITHFUL = (
    "how many are left?|ann got a dozen eggs|they cost $3.5 at Mr. Lee's|she keeps 50%|eats one"
)


@pytest.mark.parametrize(
    ("old", "new", "check"),
    [
        ("", "", None),
        ("she keeps", "Afterwards, she keeps", None),
        ("how many are left?", "I need the number left", None),
        ("|", " ", "single"),
        ("how many are left?|", "", "question_lost"),
        ("$3.5", "a bit", "number_lost"),
        ("$3.5", "$35", "number_lost"),
        ("eats one", "eats one of the 6", "number_added"),
        ("eats one", "eats one, leaving five", "answer"),
        ("ann got", "she got", "name_lost"),
        ("Mr. Lee's", "the shop", "name_lost"),
        ("eats one", "Bo eats one", "name_added"),
    ],
)
def test_the_checks(old, new, check):
    fault = fault_in(Task("t", PROMPT, answer="5"), FAITHFUL.replace(old, new).split("|"))
    assert (fault and fault.check) == check


def test_an_answer_that_the_prompt_holds_is_a_leak_only_where_it_is_marked_as_one():
    task = Task("t", "Ray keeps 5 of 10. How many are left?", answer="5")
    assert fault_in(task, ["How many are left?", "Ray keeps 5 of 10."]) is None
    assert fault_in(task, ["Ray keeps 5 of 10.", "The answer is 5."]).check == "answer"
    task = Task("t", "It barks. What is it?", answer="dog")
    assert fault_in(task, ["what is it?", "my dog barks"]).check == "answer"


def test_most_published_shards_pass_and_the_rule_passes_on_their_problems(shared_data):
    path = shared_data / "lost_in_conversation/sharded_instructions.json"
    tasks = lost_in_conversation(path=str(path))
    assert sum(fault_in(task, task.shards) is None for task in tasks) >= 0.85 * len(tasks)
    assert [task.id for task in tasks if fault_in(task, shards_by_rule(task.prompt))] == []


@pytest.mark.parametrize(
    "reply",
    [
        "- How many?\n- I have 3.",
        "Sure! Here it is:\n\n1. How many?\n2) I have 3.\n\nHope that helps.",
        '* "How many?"\r\n* “I have 3.”\r\n* I have 3.',
        "**Shard 1:** How many?\n- Message 2: I have 3.",
        "```text\n- How many?\n- I have 3.\n```",
        "The list:\nHow many?\nI have 3.",
    ],
)
def test_a_list_is_read_however_it_is_dressed(reply):
    assert listed_in(reply) == ("How many?", "I have 3.")


def test_code_stays_with_its_item():
    code = "Fix this:\n```\n- x\n\ny = 2\n```"
    assert listed_in(f"- {code}\n- -5 is an input") == (code, "-5 is an input")


@pytest.mark.parametrize(
    ("answer", "more"), [("1,200", "1217"), ("-2.5", "14.5"), ("1/3", "52/3"), ("50%", None)]
)
def test_an_amount_to_add_has_its_exact_answer(answer, more):
    decoy = extra_requirement(Task("t", answer=answer), Random(0))
    assert decoy == (more and Decoy("Whatever the result is, add 17 to it.", more))


def test_an_item_to_add_is_one_that_was_never_said():
    task = Task("t", "", ("Buy tea, no jam.",), ["tea"], "set", choices=("tea", "jam", "rice"))
    assert extra_requirement(task, Random(0)).answer == ["tea", "rice"]


def test_an_answer_is_swapped_only_where_one_shard_states_it():
    def swapped(*shards):
        return swapped_answer(Task("t", "", shards, "Friday"), ["Friday", "Monday"], Random(0))

    assert swapped("Which day?", "Book friday.") == Decoy("Book Monday.", "Monday", 2)
    assert swapped("Which day?", "The one after Thursday.") is None
    assert swapped("Friday or not?", "Book Friday.") is None
    assert swapped("Which day?", "Book Friday, or else Monday.") is None


@pytest.mark.parametrize(
    ("fact", "changed"),
    [
        ("It costs $1,200.50.", "It costs $2,401.00."),
        ("Take 80% off.", "Take 60% off."),
        ("On the 3rd at 4:30, eat 1/2 of 1 pie.", None),
        ("Bo has 7 and 7.", None),
    ],
)
def test_a_changed_number_has_no_answer_yet(fact, changed):
    decoy = changed_number(Task("t", "", ("How many in 9 days?", fact), "5"), Random(0))
    assert decoy == (changed and Decoy(changed, None, 2))
