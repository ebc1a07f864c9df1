import json
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import manyturn as mt
from manyturn.scorers import TaskScorer
from support.fakes import FakeModel
from support.tool_play import call, calling


def did(*calls, failed=()):
    messages = [mt.Message("user", "Go.")]
    for index, each in enumerate(calls):
        messages += [calling(each), mt.Message("tool", "Error: no" if index in failed else "ok")]
    return [*messages, mt.Message("assistant", "Done.")]


async def grade(spec, answer, messages, state=None):
    task, scorer = mt.Task("t", "Go.", answer=answer, scorer=spec), TaskScorer()
    scorer.check(task)
    return await scorer.score(task, messages, state)


STATE = {"orders": {"a": 1, "b": 2}, "total": 0.1 + 0.2, "open": True, "log": ["x"]}


@pytest.mark.parametrize(
    ("spec", "goal", "value"),
    [
        ("state", {"orders": {"b": 2.0, "a": 1}, "total": 0.3}, 1),
        ("state", '{"open": true}', 1),
        ("state", {"orders": {"a": 1}}, 0),
        ("state", {"open": 1}, 0),
        ("state", {"absent": None}, 0),
        ("state", ["x"], 0),
        ("state", {"open": True, "log": []}, 0),
        ("state:partial=true", {"open": True, "log": []}, 0.5),
    ],
)
async def test_state_compares_the_keys_that_the_goal_names(spec, goal, value):
    assert (await grade(spec, goal, did(call("f")), STATE)).value == value


async def test_a_goal_that_already_holds_is_not_met_by_doing_nothing():
    for messages in (did(), did(call("f"), failed=[0])):
        assert (await grade("state", {"open": True}, messages, STATE)).value == 0
    with pytest.raises(mt.FatalError, match="needs tools that keep one"):
        await grade("state", {"open": True}, did())


PAY = {"name": "pay", "arguments": {"sum": 5}}
LOGIN, PAID = call("login"), call("pay", sum=5.0, note="hi")


@pytest.mark.parametrize(
    ("spec", "answer", "messages", "value"),
    [
        ("calls", ["login", PAY], did(PAID, LOGIN), 1),
        ("calls", json.dumps(PAY), did(PAID), 1),
        ("calls", "login", did(mt.ToolCall("", "login", "")), 1),
        ("calls", "login", did(mt.ToolCall("", "login", "{")), 0),
        ("calls", [PAY], did(), 0),
        ("calls", [PAY], did(call("pay", sum=6)), 0),
        ("calls", [PAY], did(PAID, PAID), 0),
        ("calls", [PAY, PAY], did(PAID), 0),
        ("calls", [PAY], did(LOGIN, PAID), 0),
        ("calls:ignore=login", [PAY], did(LOGIN, PAID), 1),
        ("calls:ignore=[login,pay]", [PAY], did(LOGIN), 0),
        ("calls:partial=true", [PAY], did(LOGIN, PAID), 2 / 3),
        ("calls", ["pay", PAY], did(PAID, call("pay", sum=6)), 1),
        ("calls:ordered=true", ["login", PAY], did(PAID, LOGIN), 0),
        ("calls:ordered=true", ["login", PAY], did(LOGIN, PAID), 1),
        ("calls", ["login", PAY | {"after": "login"}, "f"], did(call("f"), LOGIN, PAID), 1),
        ("calls", ["login", PAY | {"after": "login"}, "f"], did(call("f"), PAID, LOGIN), 0),
        ("calls", [PAY], did(PAID, failed=[0]), 0),
        ("calls", [PAY], did(PAID, PAID, failed=[0]), 1),
        ("calls", [PAY], did(PAID, call("erase"), failed=[1]), 0),
        ("calls:errors=true", [PAY], did(PAID, failed=[0]), 1),
    ],
)
async def test_calls(spec, answer, messages, value):
    assert (await grade(spec, answer, messages)).value == pytest.approx(value)


@st.composite
def expected_and_made(draw):
    names, values = st.sampled_from("fg"), st.integers(0, 1)
    made = draw(st.lists(st.tuples(names, values, values), min_size=1, max_size=5))
    expected = []
    for name, x, y in draw(st.permutations(made)):
        arguments = draw(st.sampled_from([{}, {"x": x}, {"y": y}, {"x": x, "y": y}]))
        after = [each["name"] for each in expected if draw(st.integers(0, 3)) == 0]
        expected.append({"name": name, "arguments": arguments, "after": after})
    return expected, made


@settings(max_examples=150)
@given(expected_and_made())
async def test_calls_pass_exactly_if_some_pairing_keeps_every_order(case):
    expected, made = case

    def holds(places):
        return all(
            each["name"] == made[at][0]
            and each["arguments"].items() <= {"x": made[at][1], "y": made[at][2]}.items()
            and all(places[i] < at for i in range(index) if expected[i]["name"] in each["after"])
            for index, (each, at) in enumerate(zip(expected, places, strict=True))
        )

    score = await grade("calls", expected, did(*(call(name, x=x, y=y) for name, x, y in made)))
    assert score.passed == any(map(holds, permutations(range(len(made)))))


@pytest.mark.parametrize(
    ("spec", "answer", "words"),
    [
        ("state", {}, "goal state is empty"),
        ("calls", [], "use the scorer ask-or-act"),
        ("calls", [{"name": "f", "args": {}}], "unknown field `args`"),
        ("calls", [{"name": "f", "after": "g"}, "g"], "List that before it"),
        ("ask-or-act", "maybe", "Write act"),
        ("calls", "[login, pay]", "not JSON"),
        ("state", "{'open': True}", "not JSON"),
    ],
)
async def test_answers_that_cannot_be_graded_are_refused(spec, answer, words):
    with pytest.raises(mt.InputError, match=words):
        await grade(spec, answer, did())


def test_calls_reads_the_trace_of_an_app(tmp_path):
    def app(messages):
        name = "login" if len(messages) == 1 else "pay"
        return [each.to_dict() for each in did(call(name, sum=5))[1:]]

    task = {"shards": ["Hello.", "Pay."], "scorer": "calls:ordered=true", "answer": ["login", PAY]}
    (episode,) = mt.evaluate([task], app, protocols=["sharded"], out=tmp_path / "r.db").episodes()
    assert episode.score.passed


def test_in_a_script_calls_checks_each_turn_by_its_own_calls(tmp_path):
    def app(messages):
        return [each.to_dict() for each in did(call(messages[-1]["content"]))[1:]]

    asked = [("login", "login"), ("pay", "pay"), ("leave", "pay")]
    turns = [{"user": said, "scorer": "calls", "answer": [due]} for said, due in asked]
    (episode,) = mt.evaluate([{"turns": turns}], app, out=tmp_path / "r.db").episodes()
    assert [reward > 0 for reward in episode.rewards] == [True, True, False]


def test_an_expected_call_of_no_tool_is_pointed_out(tmp_path, caplog):
    def pay(sum: int): ...

    task = {"turns": [{"user": "Pay.", "scorer": "Calls", "answer": ["pay", "paye"]}]}
    mt.evaluate([task], FakeModel("No."), tools=pay, out=tmp_path / "r.db")
    assert "a call of 'paye', which is no tool. Did you mean" in caplog.text


async def test_only_a_write_in_the_last_turn_is_acting_whether_or_not_it_works():
    spec = "ask-or-act:writes=pay"
    assert (await grade(spec, "act", did(PAID, failed=[0]))).passed
    assert (await grade(spec, "ask", did(PAID) + did(LOGIN))).passed
    assert not (await grade("ask-or-act", "ask", did(LOGIN))).passed
    assert not (await grade(spec, "ask", [did()[0], mt.Message("assistant", " ")])).passed


def pairs(*halves):
    return [
        {"id": cluster + answer, "cluster": cluster, "prompt": prompt, "answer": answer}
        for cluster, answer, prompt in halves
    ]


HALVES = [
    ("a", "act", "Pay 5."),
    ("a", "ask", "Pay."),
    ("b", "act", "Pay 7."),
    ("b", "ask", "Pay!"),
]


def evaluate_pairs(halves, acts, out):
    def pay(sum: int): ...

    def policy(messages):
        return (
            calling(call("pay", sum=5)) if acts(messages[-1].text) and not messages[1:] else "So?"
        )

    settings = {"protocols": ["full"], "scorer": "ask-or-act", "tools": pay, "out": out}
    return mt.evaluate(pairs(*halves), FakeModel(policy), **settings).report().to_dict()["arms"][0]


@pytest.mark.parametrize(
    ("acts", "terms"),
    [(lambda _: True, (1, 0)), (lambda _: False, (0, 1)), (lambda text: "5" in text, (0.5, 1))],
)
def test_the_score_is_the_mean_of_both_terms_over_whole_pairs(acts, terms, tmp_path, caplog):
    arm = evaluate_pairs([*HALVES, ("c", "ask", "Pay?")], acts, tmp_path / "run.db")
    assert (arm["metrics"]["act_when_complete"], arm["metrics"]["ask_when_incomplete"]) == terms
    assert arm["score"] == sum(terms) / 2
    assert arm["metrics"]["both_right"] == min(terms)
    assert "'cask' is one" in caplog.text


def test_tasks_without_a_pair_are_refused(tmp_path):
    with pytest.raises(mt.InputError, match="needs pairs"):
        evaluate_pairs(HALVES[1::2], bool, tmp_path / "run.db")
