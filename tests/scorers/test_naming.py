import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.scoring import grade

CITIES = ["Paris", "Rome", "York", "New York"]
FOODS = ["apple", "berries", "milk", "oat milk", "tomato", "eggs"]


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("It is **PARIS**.", "paris"),
        ("_Zurich_", "Zürich"),
        ("STRASSE", "Straße"),
        ("首都是北京。", "北京"),
        ("我用Python写", "python"),
        ("서울 입니다", "서울"),
        ("राजधानी दिल्ली है", "दिल्ली"),
        ("Bob's", "Bob"),
        ("St Louis", "St. Louis"),
        ("At 7pm.", "7 pm"),
        ("NYC it is", ["New York", "NYC"]),
        ("NYC it is", '["New York", "NYC"]'),
        ("New York or NYC", ["New York", "NYC"]),
        ("Yes, Paris, France.", "Paris"),
        ("Not only Paris.", "Paris"),
        ("Why not? Paris!", "Paris"),
        ("You must not eat peanuts.", "peanuts"),
        ("No peanuts.", "peanuts"),
        ("Avoid peanuts or anything that contains them.", "peanuts"),
        ("Avoid peanuts, peanut oil, or peanut butter.", "peanuts"),
        ("Sure, Alice, would you like tea or coffee?", "Alice"),
        ("Hi Alice, tea or coffee?", "Alice"),
        ("What is your order number?", "order number"),
    ],
)
def test_contains_finds_the_answer(reply, answer):
    assert grade("contains", reply, answer).passed


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("A comparison.", "Paris"),
        ("C++", "C"),
        ("Room 12B", "Room 12"),
        ("5.5 kg", "5 kg"),
        ("-5 C", "5 C"),
        ("It is not Paris.", "Paris"),
        ("It cannot be Paris.", "Paris"),
        ("IT ISN'T PARIS.", "Paris"),
        ("It isn’t in Paris.", "Paris"),
        ("Paris, London or Rome", "Paris"),
        ("Paris, London or Rome", "London"),
        ("It could be Paris, London, or Rome.", "Rome"),
        ("I think that it is Paris or Rome.", "Paris"),
        ("I think that it is Paris or Rome.", "Rome"),
        ("It is either red or blue, I think.", "blue"),
        ("red or blue", "red"),
        ("red, green, blue, pink, black, white", "blue"),
    ],
)
def test_contains_refuses_parts_of_words_denials_and_guesses(reply, answer):
    score = grade("contains", reply, answer)
    assert score.value == 0
    assert score.extracted is not None


@pytest.mark.parametrize(
    ("reply", "winner"),
    [
        ("New York", "New York"),
        ("York", "York"),
        ("Paris, not Rome.", "Paris"),
        ("Paris, not Rome or York.", "Paris"),
        ("Instead of Rome, Paris.", "Paris"),
        ("You changed from Rome to Paris.", "Paris"),
        ("Paris. Rome is nice too.", None),
        ("York and New York", None),
        ("Neither Paris nor Rome.", None),
    ],
)
def test_contains_passes_for_at_most_one_choice(reply, winner):
    passed = [city for city in CITIES if grade("contains", reply, city, CITIES).passed]
    assert passed == ([winner] if winner else [])


@pytest.mark.parametrize("spec", ["contains", "set", "choice"])
def test_asking_which_is_no_attempt_but_a_wrong_answer_is(spec):
    assert grade(spec, "Happy to help. Paris or Rome?", "Paris", CITIES).extracted is None
    assert grade(spec, "Which country?", "Paris", CITIES).extracted is None
    assert "Rome" in grade(spec, "Rome. Anything else?", "Paris", CITIES).extracted


@pytest.mark.parametrize(
    "answer", [["apple", "eggs"], '["apple", "eggs"]', "apple, eggs", "apple;eggs", "apple | eggs"]
)
def test_set_reads_each_form_of_a_list(answer):
    assert grade("set", "An egg and apples.", answer, FOODS).extracted == ["eggs", "apple"]
    assert grade("set", "An egg and apples.", answer, FOODS).passed
    assert not grade("set", "Only eggs.", answer, FOODS).passed


def test_set_keeps_a_plural_apart_when_it_is_a_choice_of_its_own():
    assert not grade("set", "glasses", ["glass"], ["glass", "glasses"]).passed


@pytest.mark.parametrize(
    ("reply", "passed"),
    [
        ("Sure, you have apples, eggs, and milk, as you said.", True),
        ("Your list:\n1. apples\n2. eggs\n3. milk\n\nAnything else?", True),
        ("Your list:\n- 2 red apples\n- a box of eggs\n- milk", True),
        ("apples, pears, eggs, milk", False),
        ("apples, eggs, milk, tea, rice, jam", False),
    ],
)
def test_set_without_choices_refuses_a_plainly_longer_list(reply, passed):
    assert grade("set", reply, "apples, eggs, milk").passed == passed


@given(*[st.lists(st.sampled_from(FOODS), min_size=1, unique=True)] * 2)
def test_set_scores_equality_or_f1(said, answer):
    reply = "You have " + ", ".join(said)
    f1 = 2 * len({*said} & {*answer}) / (len(said) + len(answer))
    assert grade("set", reply, answer, FOODS).value == ({*said} == {*answer})
    assert grade("set:partial=true", reply, answer, FOODS).value == pytest.approx(f1)
