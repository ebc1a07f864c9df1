"""What the fields of a record mean."""

import json
import re

import numpy as np
import pytest

from manyturn.core.errors import InputError
from manyturn.core.tasks import Decoy, ScriptTurn, Task
from manyturn.scorers import scorer_spec
from manyturn.tasks.files import read_tasks
from manyturn.tasks.records import make_tasks


def task(**record):
    (made,) = make_tasks([record])
    return made


def test_prompt_and_shards_are_made_from_each_other():
    assert task(prompt="I have 3. How many?").shards == ("I have 3.", "How many?")
    assert task(shards=["I have 3", "How many?"]).prompt == "I have 3\nHow many?"
    both = task(prompt="A. B.", shards=["C"])
    assert (both.prompt, both.shards) == ("A. B.", ("C",))


def test_shard_columns_go_by_number_and_skip_blanks():
    record = {"Shard 10": "c", "shard_2": "b", "shard_3": " ", "SHARD1": "a"}
    assert task(**record).shards == ("a", "b", "c")


@pytest.mark.parametrize(
    "record",
    [
        {"choices": ["red", "blue"]},
        {"options": "red | blue"},
        {"choices": '["red", "blue"]'},
        {"choices": "['red', 'blue']"},
        {"choice_1": "red", "choice_2": "blue", "choice_3": ""},
        {"Option B": "blue", "Option A": "red"},
    ],
)
def test_ways_to_give_choices(record):
    assert task(prompt="Q?", **record).choices == ("red", "blue")


@pytest.mark.parametrize(
    "record",
    [
        {"turns": [{"user": "Hi."}, {"user": "Who?", "answer": "Ann"}]},
        {"turns": ["Hi.", {"Question": "Who?", "Expected": "Ann"}]},
        {"turns": ["Hi.", "Who?"], "answer": "Ann"},
        {"turn_1": "Hi.", "answer_1": "", "turn_2": "Who?", "answer_2": "Ann", "turn_3": ""},
    ],
)
def test_ways_to_give_a_script(record):
    turns = (ScriptTurn("Hi."), ScriptTurn("Who?", "Ann"))
    assert task(id="s", **record) == Task("s", turns=turns)


@pytest.mark.parametrize(
    "record",
    [
        {"decoys": [{"text": "I have 5.", "answer": 5, "replaces": 1}]},
        {"decoy": {"text": "I have 5.", "answer": 5, "replaces": 1}},
        {"decoy": "I have 5.", "decoy_answer": "5", "decoy_replaces": "1.0", "decoy_undo": ""},
    ],
)
def test_ways_to_give_a_decoy(record):
    assert task(prompt="I have 3. How many?", **record).decoys == (Decoy("I have 5.", "5", 1),)


@pytest.mark.parametrize(
    ("value", "answer"),
    [(0, "0"), (False, "false"), (np.int64(3), "3"), (float("nan"), None), (" ", None)],
)
def test_a_single_answer_is_text(value, answer):
    assert task(prompt="Q?", answer=value).answer == answer


def test_a_worked_solution_gives_its_final_number_unless_the_text_is_wanted():
    solution = "3 + 4 = 7\n#### 7"
    assert task(prompt="Q?", answer=solution).answer == "7"
    assert task(prompt="Q?", answer=solution, scorer="f1").answer == solution


def test_a_number_may_be_one_of_the_choices():
    assert task(prompt="Q?", choices=[1, 2], answer=1).answer == "1"


def test_other_fields_go_to_meta():
    made = task(prompt="Q?", meta={"level": 2}, year=2024, note="")
    assert made.meta == {"level": 2, "year": "2024"}


@pytest.mark.parametrize("name", ["team", "grade", "score", "optional", "idea", "source", "data"])
def test_everyday_columns_are_not_taken_for_typos(name):
    assert task(prompt="Q?", **{name: "x"}).meta == {name: "x"}


@pytest.mark.parametrize(
    ("typo", "meant"),
    [
        ("anwser", "answer"),
        ("sytem", "system"),
        ("system_promt", "system"),
        ("mtea", "meta"),
        ("shrad_2", "shard_2"),
    ],
)
def test_a_misspelt_field_is_refused(typo, meant):
    with pytest.raises(InputError, match=f"Did you mean '{meant}'"):
        task(prompt="Q?", **{typo: "x"})


def test_the_surer_of_two_names_wins():
    assert task(prompt="Q?", input="other").meta == {"input": "other"}
    made = task(input="Q?", output="got", expected_output="wanted")
    assert (made.answer, made.meta) == ("wanted", {"output": "got"})


CHAT = [{"role": "user", "content": "Hi."}]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"prompt": "Q?", "turns": ["A"]}, "either turns, or a prompt"),
        ({"shards": "one"}, "shards must be a list"),
        ({"shards": ["a"], "shard_1": "b"}, "Both shards and 'shard_1'"),
        ({"prompt": {"Note": "x"}}, "prompt must be text"),
        ({"prompt": "Q?", "choices": "a, b"}, "Separate choices with |"),
        ({"prompt": "Q?", "choices": ["x", "y"], "answer": 1}, "from 0 or from 1"),
        ({"messages": CHAT, "answer": "x"}, "'messages' holds chat messages"),
        ({"messages": CHAT}, "manyturn import"),
        ({"Message 1": "Hi.", "answer": "x"}, "'shard_1', 'shard_2'"),
        ({"input": CHAT, "ideal": "x"}, "'input' holds chat messages"),
        ({"turns": ["A", {"answer": "x"}]}, "Turn 2 has no user message"),
        ({"turns": [{"user": "A", "speaker": "B"}]}, "no field 'speaker'"),
        ({"turns": [{"user": "A", "answer": "x"}], "answer": "y"}, "last turn have an answer"),
        ({"prompt": "Q?", "decoy": "D."}, "Add the answer"),
        ({"prompt": "Q?", "decoy": "D.", "decoy_answer": 1, "decoy_replaces": 2}, "from 1 to 1"),
        ({"prompt": "Q?", "meta": {"a": "1"}, "a": "2"}, "both inside meta and beside it"),
        ({"prompt": "Q?", "meta": {"f": print}}, "cannot be stored"),
    ],
)
def test_a_bad_record_is_refused_by_its_number(record, cause):
    with pytest.raises(InputError, match=f"^task 2: .*{re.escape(cause)}"):
        make_tasks([{"prompt": "Fine."}, record])


def test_ids_come_from_the_content_not_the_order():
    records = [{"prompt": "A"}, {"prompt": "B", "answer": 1}, {"prompt": "B", "answer": 2}]
    tasks = make_tasks(records)
    assert len({made.id for made in tasks}) == 3
    assert make_tasks(records[::-1]) == tasks[::-1]


def test_an_id_outlasts_a_corrected_answer_and_a_new_release():
    assert task(prompt="Q", answer=1).id == task(prompt="Q", answer=2).id == "213dbb99b49c"


def test_copies_are_kept_but_count_as_one_cluster():
    first, second, other = make_tasks([{"prompt": "A"}, {"prompt": "A"}, {"prompt": "B"}])
    assert first.id != second.id
    assert first.cluster == second.cluster != other.cluster


def test_gsm8k_reads_as_published(shared_data):
    path = shared_data / "gsm8k" / "test.jsonl"
    records = [json.loads(line) for line in path.read_bytes().splitlines()]
    for made, record in zip(read_tasks(path), records, strict=True):
        assert made.answer == record["answer"].split("#### ")[1]
        assert scorer_spec(made) == "number"
        assert " ".join(made.shards).split() == record["question"].split()


@pytest.mark.parametrize("name", ["ifeval/en_input_data.jsonl", "humaneval/HumanEval.jsonl"])
def test_public_prompts_lose_nothing(shared_data, name):
    records = [json.loads(line) for line in (shared_data / name).read_bytes().splitlines()]
    for made, record in zip(read_tasks(shared_data / name), records, strict=True):
        assert made.prompt == record["prompt"].strip()
        assert " ".join(made.shards).split() == record["prompt"].split()
