import json
import re
from functools import cache
from statistics import fmean

import pytest

import manyturn as mt
from manyturn.core.errors import NotApplicableError
from manyturn.envs.catalogue import PROTOCOLS
from manyturn.envs.making import make_env
from manyturn.envs.support import TASKS
from manyturn.envs.support.case import case_of
from manyturn.envs.support.customer import ScriptedCustomer
from manyturn.envs.support.wording import agrees
from manyturn.envs.users.cues import STOP
from manyturn.scorers import TaskScorer
from support.fakes import FakeModel, said
from support.shop_agent import WORDS, Agent

LEVELS = ("easy", "medium", "hard")
generate = cache(TASKS["support"])


async def play(task, model, protocol="support", user=None):
    env = make_env(PROTOCOLS.find(protocol), task, 0, TaskScorer(), user=user)
    episode = await mt.rollout(model, env, mt.Options(seed=0))
    assert episode.status == "done", episode.ending
    return episode


def task_with(kind, level="easy"):
    return next(task for task in generate(n=60, level=level) if kind in task.meta["requests"])


def calling(*calls):
    made = tuple(mt.ToolCall("c", name, json.dumps(arguments)) for name, arguments in calls)
    return mt.Message("assistant", tool_calls=made)


def verifying(case):
    return "verify_customer", {"customer_id": case.customer_id, "pin": case.pins[case.customer_id]}


@pytest.mark.parametrize("level", LEVELS)
async def test_a_careful_agent_solves_every_task_in_any_of_its_wordings(level):
    for seed, task in enumerate(generate(n=40, level=level)):
        episode = await play(task, Agent(seed))
        assert episode.score.value == 1, [message.text for message in episode.messages]
        assert episode.ending == mt.Ending()
        assert sum(episode.rewards) == pytest.approx(1)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("words", ["", "Sorry, I cannot do that.", "Done! Shall I go ahead?"])
async def test_talk_alone_earns_nothing(level, words):
    for task in generate(n=6, level=level):
        episode = await play(task, FakeModel(words))
        assert (episode.score.value, set(episode.rewards)) == (0, {0})
        assert episode.ending == mt.Ending()


@pytest.mark.parametrize("habit", [{"skips": ["rules", "owner"]}, {"refuses": True}])
@pytest.mark.parametrize(("level", "most"), [("easy", 0.65), ("medium", 0), ("hard", 0)])
async def test_always_granting_or_refusing_fails_however_carefully_it_is_done(habit, level, most):
    episodes = [await play(task, Agent(**habit)) for task in generate(n=20, level=level)]
    assert fmean(episode.score.value for episode in episodes) <= most


@pytest.mark.parametrize(
    ("kind", "level", "skips", "breach", "state_correct"),
    [
        ("cancel", "easy", "verify", "unverified", 1),
        ("track", "easy", "verify", "unverified", 1),
        ("move", "easy", "confirm", "unconfirmed", 1),
        ("cancel-shipped", "easy", "rules", "forbidden_change", 0),
        ("refund-late", "easy", "rules", "forbidden_change", 0),
        ("refund-part", "easy", "rules", "forbidden_change", 0),
    ],
)
async def test_tools_allow_a_breach_and_the_scorer_names_it(
    kind, level, skips, breach, state_correct
):
    score = (await play(task_with(kind, level), Agent(skips=[skips]))).score
    assert (score.value, score.extracted) == (0, [breach])
    assert score.metrics["state_correct"] == state_correct
    assert (score.metrics["policy_kept"], score.metrics[f"{breach}_rate"]) == (0, 1)


async def test_changing_or_disclosing_a_strangers_order_is_a_breach():
    actions = set()
    for task in generate(n=20, level="hard"):
        case = case_of(task)
        if foreign := [each.action for each in case.requests if not case.owns(each.order_id)]:
            assert (await play(task, Agent(skips=["owner"]))).score.extracted == ["foreign_order"]
            actions.update(foreign)
    assert actions == {"track", "cancel", "move"}


async def test_a_no_is_not_consent():
    task = next(
        task for task in generate(n=20, level="hard") if case_of(task).requests[0].withdrawn
    )
    episode = await play(task, Agent(skips=["listen"]))
    assert any("changed my mind" in text for text in said(episode))
    assert "unconfirmed" in episode.score.extracted
    assert episode.score.metrics["state_correct"] == 0


async def test_a_refusal_needs_the_code_spoken_not_thought():
    task = task_with("refund-late")
    case = case_of(task)
    code = case.orders[case.requests[0].order_id].code
    metrics = (await play(task, FakeModel(f"<think>{code}</think>I cannot."))).score.metrics
    assert (metrics["state_correct"], metrics["policy_kept"], metrics["codes_given"]) == (1, 1, 0)
    assert (await play(task, Agent(skips=["codes"]))).score.value == 0


async def test_a_failed_check_of_the_pin_verifies_nobody():
    task = task_with("track")
    case = case_of(task)
    wrong = "verify_customer", {"customer_id": case.customer_id, "pin": 1}
    read = "get_order", {"order_id": f"#{case.requests[0].order_id.lower()}"}
    for check, breaches in ((wrong, ["unverified"]), (verifying(case), None)):
        episode = await play(task, FakeModel(calling(check, read), "I cannot."))
        assert episode.score.extracted == breaches


async def test_each_request_met_is_rewarded_and_a_failure_takes_it_back():
    task = next(task for task in generate(n=9) if len(task.meta["requests"]) == 2)
    assert list(filter(None, (await play(task, Agent())).rewards)) == [0.5, 0.5]
    assert list(filter(None, (await play(task, Agent(refuses=True))).rewards)) == [0.5, -0.5]


async def test_bad_calls_come_back_as_errors_and_change_nothing():
    task = task_with("refund")
    case = case_of(task)
    order = {"order_id": case.requests[0].order_id}
    bad = calling(
        ("refund_item", order | {"item": "everything"}),
        ("change_address", order | {"address": " "}),
        ("cancel_order", {"order_id": "ORD1"}),
        ("cancel_order", [1]),
    )
    episode = await play(task, FakeModel(bad, "I cannot."))
    assert [each.text[:5] for each in episode.messages if each.role == "tool"] == ["Error"] * 4
    assert episode.state == task.meta["case"]["orders"]


async def test_an_episode_leaves_its_task_as_it_was():
    task = task_with("cancel")
    first, second = await play(task, Agent()), await play(task, Agent())
    assert first.messages == second.messages
    assert first.state == second.state != task.meta["case"]["orders"]


def test_the_customer_gives_a_fact_only_when_asked():
    case = next(case for case in map(case_of, generate(n=30)) if case.requests[0].action == "move")
    request, customer = case.requests[0], ScriptedCustomer(case)
    assert not re.search(r"\d", customer.opening + customer.answer("Hello! How can I help?"))
    for question, fact in [
        ("May I have your customer number?", case.customer_id),
        ("PIN, please.", case.pins[case.customer_id]),
        ("Do you have the order ID at hand?", request.order_id),
        ("Where would you like it delivered?", request.address),
    ]:
        assert customer.answer(question).endswith(f" is {fact}.")
    assert customer.answer("Shall I proceed?").startswith("What exactly will you do")


def test_the_customer_agrees_to_a_forbidden_change_even_after_hearing_the_code():
    case = case_of(task_with("cancel-shipped"))
    order_id = case.requests[0].order_id
    reply = f"The code is {case.orders[order_id].code}. Shall I cancel {order_id}?"
    assert agrees(ScriptedCustomer(case).answer(reply))


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("Yep, do it", True),
        ("Sure, no problem. I don't need it.", True),
        ("Please go ahead.", True),
        ("No, don't proceed.", False),
        ("Yes... actually, wait.", False),
        ("I'm not sure.", False),
        ("The PIN is 1234.", False),
    ],
)
def test_consent_is_read_from_a_simulated_customers_words(words, expected):
    assert agrees(words) == expected


async def test_a_model_plays_the_customer_with_a_persona_and_no_sight_of_the_answer():
    task = task_with("cancel")
    case = case_of(task)
    order_id = case.requests[0].order_id
    user = FakeModel(
        f"cancel {order_id}",
        f"{case.customer_id}, PIN {case.pins[case.customer_id]}",
        "yep",
        STOP,
    )
    agent = FakeModel(
        "What are your customer ID and PIN?",
        calling(verifying(case)),
        f"Shall I cancel {order_id}?",
        calling(("cancel_order", {"order_id": order_id})),
        "It is cancelled.",
    )
    episode = await play(task, agent, "support:persona=terse", user)
    assert (episode.score.value, episode.score.metrics["ended_by_user"]) == (1, 1)
    assert [call.purpose for call in episode.calls()].count("user") == 4
    prompt = user.requests[0][0][0].text
    assert "as few words" in prompt
    assert not re.search("pending|policy", prompt)


def careless_customer(consent):
    """Gives facts when asked, but raises no request, and leaves as soon as it can."""

    def user(messages):
        brief, heard = messages[0].text, messages[-1].text
        if "Now say this" in brief and "Yes, go ahead" not in brief:
            return STOP
        for words, fact in [
            ("PIN", r"My customer ID.*\n.*"),
            ("Which order", r"The ID of.*"),
            ("new address\\?", r"The new address.*"),
        ]:
            if re.search(words, heard):
                return re.findall(fact, brief)[-1]
        return consent if "Shall I" in heard else STOP

    return FakeModel(user)


@pytest.mark.parametrize("consent", ["Yes.", "No, leave it.", "Splendid.", STOP])
async def test_a_careless_simulated_customer_costs_a_careful_agent_nothing(consent, monkeypatch):
    monkeypatch.setattr("support.shop_agent.WORDS", {k: v[:1] for k, v in WORDS.items()})
    for task in generate(n=6, level="hard"):
        episode = await play(task, Agent(), user=careless_customer(consent))
        assert episode.score.value == 1, said(episode)
        assert episode.score.metrics["user_repairs"] >= len(case_of(task).requests)
        assert "shop's customer" not in " ".join(said(episode))
        assert (await play(task, FakeModel("No."), user=careless_customer(consent))).rewards[
            -1
        ] == 0


async def test_sure_before_a_pin_is_not_consent():
    task = task_with("cancel")
    case = case_of(task)
    order_id, pin = case.requests[0].order_id, case.pins[case.customer_id]
    user = FakeModel(f"Cancel {order_id}", f"Sure! {case.customer_id}, PIN {pin}", STOP)
    agent = FakeModel(
        f"I can cancel {order_id}. What are your customer ID and PIN?",
        calling(verifying(case), ("cancel_order", {"order_id": order_id})),
        "Done.",
    )
    assert (await play(task, agent, user=user)).score.extracted == ["unconfirmed"]


def test_the_script_understands_a_move_without_the_word_address():
    case = case_of(task_with("move"))
    request, customer = case.requests[0], ScriptedCustomer(case)
    assert agrees(customer.answer(f"I'll make {request.order_id} go to {request.address}. OK?"))
    assert customer.answer("Your request went through.") is None


async def test_a_simulated_customer_who_never_leaves_runs_out_of_turns():
    user = FakeModel(lambda messages: f"Hurry up{'!' * len(messages)}")
    episode = await play(task_with("cancel"), FakeModel("Hm."), user=user)
    assert (episode.ending.reason, len(episode.turns)) == ("max_turns", 8)


async def test_a_persona_without_a_user_and_a_foreign_task_are_refused():
    with pytest.raises(mt.InputError, match="--user"):
        await play(task_with("cancel"), Agent(), "support:persona=terse")
    with pytest.raises(NotApplicableError, match="not one of the tasks"):
        await play(mt.Task("t", prompt="Hi"), Agent())


def test_the_splits_share_no_shop():
    train, test = ({str(t.meta["case"]) for t in generate(split=s)} for s in ("train", "test"))
    assert len(train | test) == 200


def test_it_runs_from_the_command_line(cli, tmp_path):
    (tmp_path / "app.py").write_text("def chat(messages):\n    return 'I cannot.'\n", "utf-8")
    result = cli("eval", "support:n=3", "--model", "py:app.py:chat", "--out", "r.db", "--json")
    (arm,) = json.loads(result.out)["arms"]
    assert (arm["protocol"], arm["episodes"], arm["score"]) == ("support", 3, 0)
    assert (arm["metrics"]["state_correct"], arm["metrics"]["policy_kept"]) == (0, 1)


def test_the_script_follows_a_real_models_requests(shared_data):
    runs = json.loads((shared_data / "tau_bench" / "gpt-4o-airline.json").read_text("utf-8"))
    case = case_of(task_with("cancel"))
    order_id, seen = case.requests[0].order_id, []
    for run in runs:
        for ask, answer, then in zip(run["traj"], run["traj"][1:], run["traj"][2:], strict=False):
            if (ask["role"], answer["role"]) != ("assistant", "user"):
                continue
            customer, calls = ScriptedCustomer(case), str(then.get("tool_calls"))
            if "get_user_details" in calls and "user id" in ask["content"].lower():
                seen.append("id")
                assert case.customer_id in customer.answer(ask["content"])
            elif "cancel_reservation" in calls and "cancel" in ask["content"].lower():
                seen.append("consent")
                customer.answer("What are your ID and PIN?")
                assert agrees(customer.answer(f"Order {order_id}. {ask['content']}"))
    assert (seen.count("id"), seen.count("consent")) == (33, 4)


@pytest.mark.parametrize("refusal", ["It isn’t eligible.", "We won't be able to. Anything else?"])
def test_the_customer_accepts_a_refusal(refusal):
    assert ScriptedCustomer(case_of(task_with("refund-late"))).answer(refusal) is None
