import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.scoring import grade


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("$29.00", "29"),
        ("It comes to 1,200.", 1200),
        ("It is −5 degrees.", "-5"),
        ("10-5=5", "5"),
        ("0.1", 0.1),
        ("So 60% of them.", "60"),
        ("So 60% of them.", "0.6"),
        ("60", "60%"),
        (r"\(\boxed{\frac{1}{2}}\), after 3 steps", "0.5"),
        ("She has twenty-one left.", "21"),
        ("答案是42个", "42"),
        ("The area is 12 m^2.", "12"),
        ("The area is 12 m².", "12"),
        ("#### 18\nChecked 2 times.", "18"),
        ("#### 1. Setup\nIt is 7.", "7"),
        ("The answer is 8, because 2 and 6 were given.", "8"),
        ("The answer is 2 + 6 = 8.", "8"),
        ("**Answer:**\n\nHe has **8** of the 12.\nIt took 3 steps.", "8"),
        ("The answer is 5. Wait, I slipped. The answer is 6.", "6"),
        ("Part answer: 5.\nFinal answer: 6", "6"),
        ("He has $90 after 2 years.", "90"),
        ("The total is 14 (6 red, 8 blue).", "14"),
        ("It is 6, not 5.", "6"),
        ("It rose from 5 to 7.", "7"),
        ("It is 0.5 or 50%.", "0.5"),
        ("It takes 120 minutes, or 2 hours.", "120"),
        ("It takes **3 hours and 47 minutes** (or 227 minutes).", "227"),
        ("You have 12. Shall I add 3 more?", "12"),
        ("42. That is all.", "42"),
        ("With 3 cats and 4 dogs, 7 pets in all.", "7"),
        ("You have 3 apples, 4 pears and 5 plums, so 12.", "12"),
    ],
)
def test_finds_the_final_number(reply, answer):
    assert grade("number", reply, answer).passed


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("25", "5"),
        ("5", "-5"),
        ("-5", "5"),
        ("10-5", "-5"),
        ("5.5", "5"),
        ("1/5", "5"),
        ("0.5%", "50%"),
        ("5 million", "5"),
        ("At 3:30.", "30"),
        ("The answer is 7. I first thought of 5.", "5"),
    ],
)
def test_compares_complete_numbers_with_their_sign(reply, answer):
    score = grade("number", reply, answer)
    assert score.value == 0
    assert score.extracted is not None


@pytest.mark.parametrize(
    "reply",
    [
        "5, 6 or 7",
        "5 or 7",
        "five, six or seven",
        "The answer is 5 or maybe 7.",
        "The answer is 5. Or 7.",
        "The answer is 5 if he walks, or 7 if he runs.",
        "It could be 5 apples, or it could be 7 apples.",
        "5 hours or 7 minutes",
        "Between 5 and 7.",
        "5-7",
        "5 apples, 6 apples, 7 apples",
        "- 5\n- 6\n- 7",
        "1. 5\n2. 6\n3. 7",
        r"\boxed{5} \boxed{7}",
        r"\boxed{5, 7}",
        "Answer: 5\nAnswer: 7",
        " ".join(map(str, range(1, 101))),
        "1 2 3 ... 100",
    ],
)
def test_a_hedge_passes_for_none_of_its_numbers(reply):
    scores = [grade("number", reply, answer) for answer in (1, 5, 6, 7, 100)]
    assert not any(score.value for score in scores)
    assert len(scores[0].extracted) > 1


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "Tell me more.",
        "One moment. Which one is it?",
        "Did you mean 5 boxes?",
        "I need to know:\n1. The price.\n2. The count.",
    ],
)
def test_a_question_is_no_attempt(reply):
    assert grade("number", reply, "5").extracted is None


def test_tolerance_is_absolute_and_includes_its_edge():
    assert grade("number:tolerance=0.01", "3.15", "3.14").passed
    assert not grade("number:tolerance=0.01", "3.151", "3.14").passed


@given(st.integers(), st.integers(), st.sampled_from(["{}", "So {:,}.", r"\boxed{{{}}}", "**{}**"]))
def test_passes_exactly_when_the_values_are_equal(said, other, form):
    assert grade("number", form.format(said), said).passed
    assert grade("number", form.format(said), other).passed == (said == other)


def read_rows(path):
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def test_reproduces_every_recorded_gsm8k_verdict(shared_data):
    agreed = [
        grade("number", each["solution"], row["ground_truth"].rpartition("A: ")[2]).passed
        == each["is_correct"]
        for row in read_rows(shared_data / "gsm8k/example_model_solutions.jsonl")
        for each in row.values()
        if isinstance(each, dict)
    ]
    assert sum(agreed) == len(agreed) == 800


@pytest.mark.parametrize(
    ("model", "attempts", "least"), [("llama", 201, 197), ("gemini", 169, 163)]
)
def test_agrees_with_a_model_that_extracted_answers_from_chats(shared_data, model, attempts, least):
    folder = shared_data / "lost_in_conversation"
    tasks = json.loads((folder / "sharded_instructions.json").read_text(encoding="utf-8"))
    golds = {task["task_id"]: task.get("answer", "").rpartition("#### ")[2] for task in tasks}
    agreed = []
    for row in read_rows(next(folder.glob(f"logs/*math*{model}*"))):
        for entry in row["trace"]:
            content = entry["content"]
            if entry["role"] == "assistant":
                reply = content
            elif entry["role"] == "log" and content["type"] == "answer-evaluation":
                agreed.append(
                    grade("number", reply, golds[row["task_id"]]).value == content["score"]
                )
    assert len(agreed) == attempts
    assert sum(agreed) >= least
