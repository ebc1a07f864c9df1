import re

import pytest

import manyturn as mt
from manyturn.envs.catalogue import PROTOCOLS
from manyturn.envs.making import make_env
from manyturn.envs.tools.env import ToolEnv
from manyturn.envs.toolset import Toolset
from manyturn.envs.users.audit import SimulatorError
from manyturn.envs.users.simulator import Simulator
from manyturn.scorers import TaskScorer
from support.fakes import FakeModel, play, remembers, said, sum_tasks

PETS = mt.Task(
    "pets",
    "I have 4800 cats and 17 dogs. How many pets have I?",
    ("How many pets have I?", "I have 4800 cats.", "I have 17 dogs."),
    answer="4817",
)
DINNER = mt.Task(
    "dinner",
    shards=("Suggest a dinner.", "My allergy is peanuts.", "My budget is 30 euros."),
    protocol="hidden-context",
)


class Cast:
    """One model with a script for the user and another for the judge."""

    identity = name = "cast"

    def __init__(self, *lines, judge=("",)):
        self.user, self.judge = FakeModel(*lines), FakeModel(*judge)

    async def reply(self, messages, options):
        return await getattr(self, options.purpose).reply(messages, options)


def shown(model):
    return "\n".join(
        f"{each.text} {each.reasoning}" for messages, _ in model.requests for each in messages
    )


def last_fact(messages):
    """A faithful simulator, which takes the facts from the end."""
    number, fact = re.findall(r"^(\d+): (.*)", messages[-1].text, re.MULTILINE)[-1]
    return f"{number}: oh, {fact}"


def faults(episode):
    metrics = episode.score.metrics
    return {name[5:]: count for name, count in metrics.items() if name[:5] == "user_" and count}


def customer(*lines, **settings):
    model = FakeModel(*lines)
    known = ["My order number is W12.", "My email is ann@example.com.", "My postcode is 90210."]
    return model, Simulator(model, 0, goal="I want a refund.", facts=known, **settings)


async def answers(simulator, *replies):
    messages = [None, *(mt.Message("assistant", reply) for reply in replies)]
    return [(await simulator.say(message)).text for message in messages]


async def test_sharded_opens_word_for_word_and_lets_the_user_pick_and_reword():
    user = Cast(last_fact)
    episode = await play("sharded", PETS, FakeModel(remembers), user=user)
    assert said(episode) == [PETS.shards[0], "oh, I have 17 dogs.", "oh, I have 4800 cats."]
    assert (episode.rewards, faults(episode)) == ([0, 0, 1], {})
    assert [call.purpose for call in episode.calls()] == ["policy", "user"] * 2 + ["policy"]
    assert "4817" not in shown(user.user)


async def test_the_same_seed_gives_the_same_requests_and_each_call_its_own_seed():
    async def seeds(seed):
        user = Cast("???")
        await play("sharded", PETS, FakeModel(remembers), seed, user)
        return [options.seed for _, options in user.user.requests]

    first = await seeds(1)
    assert first == await seeds(1)
    assert len({*first, *await seeds(2)}) == 12


async def test_snowball_lists_only_the_messages_that_gave_a_shard():
    user = Cast("0: no idea", last_fact)
    episode = await play("snowball", PETS, FakeModel("What colour are they?", "Hm."), user=user)
    assert said(episode)[-1] == (
        "So far I have said:\n- How many pets have I?\n- oh, I have 17 dogs.\n\n"
        "oh, I have 4800 cats."
    )


async def test_vague_questions_run_into_a_cap_of_two_turns_a_shard():
    episode = await play("sharded", PETS, FakeModel("Why?"), user=Cast("0: no idea"))
    assert (len(episode.turns), episode.ending) == (6, mt.Ending("truncated", "max_turns"))
    assert (episode.score.value, episode.score.metrics["facts_unsaid"]) == (0, 2)
    assert faults(episode) == {}


@pytest.mark.parametrize(
    ("draft", "fault"),
    [
        ("Sure, here it is", "unusable"),
        ("1: I have 4800 cats and 3 fish", "unusable"),
        ("1: How can I help you with your 4800 cats?", "role_swaps"),
        ("1: I have 4800 cats, so 4,817", "leaks"),
        (lambda messages: f"1: {messages[-1].text}", "leaks"),
        ("1: 4800 cats and seventeen dogs", "early_facts"),
        ("0: there are 17 dogs", "early_facts"),
        ("1: I have a lot of cats", "withheld_facts"),
        ("0: hmm", "withheld_facts"),
        ("9: hmm", "withheld_facts"),
        ("[END]", "early_stops"),
    ],
)
async def test_a_bad_draft_is_retried_then_replaced_by_the_shard(draft, fault):
    user = Cast(draft, draft, draft, last_fact)
    episode = await play("sharded", PETS, FakeModel(remembers), user=user)
    assert said(episode) == [*PETS.shards[:2], "oh, I have 17 dogs."]
    assert (episode.score.value, faults(episode)) == (1, {fault: 3, "repairs": 1})


async def test_only_attempts_are_graded_and_the_first_right_one_ends_it():
    model = FakeModel("Is it 4817?", "4817 pets, in 2 kinds")
    user = Cast(last_fact, judge=["Clarification.", "attempt", "4817"])
    episode = await play("sharded:stop=correct", PETS, model, user=user)
    assert episode.rewards == [0, 1]
    metrics = episode.score.metrics
    assert (metrics["early_stop_rate"], metrics["clarification_share"]) == (1, 0.5)
    assert {options.temperature for _, options in user.judge.requests} == {0}


async def test_the_last_attempt_is_scored_even_if_a_question_follows():
    user = Cast(last_fact, judge=["discussion", "attempt", "17", "clarification"])
    model = FakeModel("Hm.", "You have 17.", "Did you say 4800?")
    episode = await play("sharded:stop=correct", PETS, model, user=user)
    assert (episode.score.value, str(episode.score.extracted)) == (0, "17")


@pytest.mark.parametrize("reply", ["It is 48170.", "It is -4817.", "It is 4817.5", "It is 12."])
async def test_an_extract_that_is_not_in_the_reply_earns_nothing(reply):
    user = Cast(last_fact, judge=["attempt", "4817", "4817", "4817", "discussion"])
    episode = await play("sharded:stop=correct", PETS, FakeModel(reply, "Hm."), user=user)
    assert (episode.score.value, faults(episode)) == (0, {"misjudged": 3, "repairs": 1})


@pytest.mark.parametrize("verdicts", [["banana"], ["hedge " * 13], ["refusal"], ["attempt", "The"]])
async def test_a_poor_judge_does_not_cost_a_right_answer(verdicts):
    user = Cast(last_fact, judge=verdicts)
    episode = await play("sharded:stop=correct", PETS, FakeModel("The answer is 4817."), user=user)
    assert (episode.score.value, faults(episode)["misjudged"] >= 3) == (1, True)


@pytest.mark.parametrize("user", [None, Cast(last_fact, judge=["attempt", "4817", "clarif"])])
async def test_a_solved_conversation_is_recapped_too(user):
    episode = await play("recap:stop=correct", PETS, FakeModel("4817", "Which?"), user=user)
    assert (len(episode.turns), episode.score.value) == (2, 0)
    assert episode.score.metrics["harm_rate"] == 1


async def test_hidden_facts_come_only_on_specific_questions_and_reward_the_asking_turn():
    model = FakeModel("Could you tell me more?", "Any allergy?", "Pasta.", "What can you spend?")
    user = Cast(last_fact, "0: like what", "1: peanuts, that's my allergy", "0: no", last_fact)
    episode = await play("hidden-context", DINNER, model, user=user)
    assert (episode.rewards, episode.ending.kind) == ([0, 0.5, 0, 0.5], "terminated")
    assert (episode.score.value, faults(episode)) == (1, {"early_facts": 1})
    assert not re.search("peanuts|30", "".join(each.text for each in model.requests[1][0]))


async def test_an_assistant_that_never_asks_scores_zero_however_much_the_user_blurts():
    episode = await play("hidden-context", DINNER, FakeModel("Pasta."), user=Cast(last_fact))
    assert (episode.score.value, len(episode.turns), episode.ending.reason) == (0, 10, "max_turns")
    assert "30" not in "".join(said(episode))


async def test_a_fact_that_is_asked_for_by_name_is_given_in_spite_of_the_user():
    model = FakeModel("What is your budget?")
    episode = await play("hidden-context:turns=1", DINNER, model, user=Cast("0: dunno"))
    assert (said(episode)[-1], episode.score.value) == ("My budget is 30 euros.", 0.5)


async def test_a_question_that_a_broken_user_cannot_answer_leaves_no_score():
    episode = await play("hidden-context", DINNER, FakeModel("Can you eat nuts?"), user=Cast("?"))
    assert (episode.score, episode.ending.kind) == (None, "error")
    assert sum(call.purpose == "user" for call in episode.calls()) == 3


@pytest.mark.parametrize(("draft", "scored"), [("1: peanuts, I said", True), ("1. No data", False)])
async def test_an_old_fact_may_be_repeated_but_its_number_excuses_nothing_else(draft, scored):
    model, user = FakeModel("Any allergy?", "Which nuts?"), Cast("1: peanuts", draft)
    episode = await play("hidden-context:turns=2", DINNER, model, user=user)
    assert (episode.score is not None) == scored


async def test_an_opening_about_something_else_is_replaced_by_the_goal():
    _, simulator = customer("Lovely weather today.")
    assert await answers(simulator) == ["I want a refund."]


def with_checklist(items):
    return mt.Task("dinner", shards=DINNER.shards, meta={"checklist": items})


async def test_a_judge_ticks_the_checklist_and_ticks_stay():
    user = Cast("0: ok", judge=["No", "Yes.", "yes", "no", "maybe", "no", "**Yes**"])
    model = FakeModel("Hm.")
    episode = await play("hidden-context", with_checklist("a dish | a wine"), model, user=user)
    assert (episode.rewards, faults(episode)) == ([0.5, 0, 0.5], {"misjudged": 1})
    assert "wine" not in shown(model) + shown(user.user)


@pytest.mark.parametrize("verdict", ["yes", "no", "banana"])
async def test_a_judge_with_one_answer_to_everything_leaves_no_score(verdict):
    model, user = FakeModel("Hm."), Cast("0: ok", judge=[verdict])
    episode = await play("hidden-context", with_checklist(["a dish"]), model, user=user)
    assert (episode.score, model.requests) == (None, [])


async def test_words_that_come_with_the_stop_marker_are_delivered_and_answered():
    user = Cast("How many pets have I?", "4800 cats, 17 dogs", "Yes, go ahead. [END]")
    model = FakeModel("How many cats and dogs?", "Shall I add them?", remembers)
    episode = await play("converse", PETS, model, user=user)
    assert (said(episode)[-1], episode.score.value) == ("Yes, go ahead.", 1)
    assert (episode.ending.reason, episode.score.metrics["ended_by_user"]) == ("user_stopped", 1)
    assert sum(call.purpose == "user" for call in episode.calls()) == 3


@pytest.mark.parametrize(
    ("then", "reply", "score"),
    [
        ("Thanks!", "My pleasure.", 1),
        ("No thanks, that's it. [END]", "You're welcome! Enjoy your 17 dogs!", 1),
        ("Perfect.", "Glad to help. I am here 24/7.", 1),
        ("Thanks!", "Oh, it is 12.", 0),
        ("Thanks!", "You're welcome! Sorry, it is 12.", 0),
        ("Sure?", "I give up.", 0),
    ],
)
async def test_a_goodbye_does_not_replace_the_answer(then, reply, score):
    user = Cast("How many pets have I?", then, "[END]")
    episode = await play("converse", PETS, FakeModel("4817", reply), user=user)
    assert episode.score.value == score


async def test_facts_that_were_never_asked_for_are_the_assistants_loss():
    user = Cast("How many pets have I?", "[END]")
    episode = await play("converse", PETS, FakeModel("3. Anything else?"), user=user)
    assert (episode.score.value, episode.score.metrics["facts_unsaid"]) == (0, 2)
    assert faults(episode) == {}


async def test_a_goodbye_does_not_replace_an_answer_in_words():
    task = mt.Task("dinner", shards=DINNER.shards, answer="pasta")
    user = Cast("Any dinner ideas?", "Thanks!", "Bye! [END]")
    episode = await play("converse", task, FakeModel("Try pasta.", "You're welcome!"), user=user)
    assert (len(episode.turns), episode.score.value) == (3, 1)


async def test_the_user_may_leave_on_an_offer_of_more():
    model = FakeModel("You have 3. Would you like me to suggest names?")
    episode = await play("converse", PETS, model, user=Cast("How many pets have I?", "[END]"))
    assert (episode.score.value, faults(episode)) == (0, {})


@pytest.mark.parametrize(
    ("reply", "draft"),
    [
        ("Shall I refund order number W12?", "Yes, go ahead."),
        ("Could you verify your identity?", "Sure: ann@example.com, 90210"),
    ],
)
async def test_a_sound_answer_is_no_fault(reply, draft):
    _, simulator = customer("Refund please.", draft)
    assert (await answers(simulator, reply))[-1] == draft


@pytest.mark.parametrize("draft", ["2: Thirty euros tops.", "About 30 euros."])
async def test_a_fact_may_come_in_words_or_without_its_number(draft):
    model = FakeModel("How much would you like to spend?")
    episode = await play("hidden-context:turns=1", DINNER, model, user=Cast(draft))
    assert (episode.score.value, faults(episode)) == (0.5, {})


async def test_a_fact_in_other_words_is_quoted_if_the_user_insists_on_it():
    model, user = FakeModel("Any dietary restrictions?"), Cast("1: Groundnuts make me ill.")
    episode = await play("hidden-context:turns=1", DINNER, model, user=user)
    assert (said(episode)[-1], episode.score.value) == ("My allergy is peanuts.", 0.5)


@pytest.mark.parametrize(
    "label", ["It is an attempt, not a hedge.", "**Attempt**\n\nThe reply " + "is final " * 6]
)
async def test_a_wordy_judge_is_understood(label):
    user = Cast(last_fact, judge=[label, "The final answer is **4817**."])
    episode = await play("sharded:stop=correct", PETS, FakeModel("In all, 4817 pets"), user=user)
    assert (episode.score.value, faults(episode)) == (1, {})


async def test_converse_is_scored_at_its_cap():
    episode = await play("converse:turns=2", PETS, FakeModel("4817"), user=Cast("Count my pets."))
    assert (episode.rewards, episode.ending.reason) == ([0, 1], "max_turns")
    assert episode.score.metrics["ended_by_user"] == 0


async def test_reasoning_is_stripped_and_a_role_swap_is_retried():
    lines = "Refund please. <think>I play the user</think>", "How can I help you?", 'User: "W12"'
    _, simulator = customer(*lines)
    assert await answers(simulator, "Which order?") == ["Refund please.", "W12"]
    assert simulator.metrics()["user_role_swaps"] == 1


async def test_a_user_who_repeats_its_prompt_gives_away_nothing():
    model, simulator = customer(lambda messages: messages[0].text, secret=4817)
    texts = await answers(simulator, "What is your order number?")
    assert texts == ["I want a refund.", "My order number is W12."]
    assert (simulator.metrics()["user_leaks"], simulator.metrics()["user_repairs"]) == (6, 2)
    assert "4817" not in shown(model)


@pytest.mark.parametrize(
    ("reply", "draft", "fault"),
    [
        ("I see.", "It should be $4,817.", "leaks"),
        ("I see.", "It is order W12.", "early_facts"),
        ("Which order?", "W12, 90210, ann@example.com", "early_facts"),
        ("Which order?", "[END]", "early_stops"),
        ("What is your postcode?", "Not telling.", "withheld_facts"),
        ("I see.", "", "unusable"),
        ("How much was it?", "About $600.", "unusable"),
    ],
)
async def test_a_bad_draft_never_reaches_the_assistant(reply, draft, fault):
    fine = "90210" if "postcode" in reply else "Well?"
    _, simulator = customer("Refund please.", draft, fine, secret="4817")
    assert (await answers(simulator, reply))[-1] == fine
    assert simulator.metrics()[f"user_{fault}"] == 1


async def test_the_user_may_repeat_an_answer_that_the_assistant_gave():
    _, simulator = customer("Refund please.", "4817 is fine.", secret="4817")
    assert (await answers(simulator, "You get 4817."))[-1] == "4817 is fine."


async def test_a_fault_that_no_fact_can_mend_is_raised():
    model, simulator = customer("Refund please.", "[END]")
    with pytest.raises(SimulatorError, match="stopped early"):
        await answers(simulator, "Shall I go ahead?")
    assert len(model.requests) == 4


@pytest.mark.parametrize("protocol", ["sharded:stop=correct", "hidden-context", "converse:turns=3"])
@pytest.mark.parametrize(
    "reply",
    [
        mt.Message("assistant", "<think>swordfish [END]</think>Hm."),
        mt.Message("assistant", "Hm.", reasoning="swordfish [END]"),
    ],
)
async def test_the_user_never_sees_the_assistants_reasoning(protocol, reply):
    user = Cast("Well, my pets." if "converse" in protocol else "0: well", judge=["discussion"])
    episode = await play(protocol, PETS, FakeModel(reply), user=user)
    seen = shown(user.user) + shown(user.judge)
    assert len(episode.turns) >= 3
    assert "Hm." in seen
    assert "[END]" not in seen.replace("write only [END]", "")
    assert "swordfish" not in seen


async def test_a_model_that_thinks_past_the_cap_is_given_room():
    class Thinker:
        async def reply(self, messages, options):
            cut = options.max_tokens < 1000
            message = mt.Message("assistant", "" if cut else "Refund please.", reasoning="hm")
            return mt.Reply.of_call(messages, options, message, finish="length" if cut else "stop")

    simulator = Simulator(Thinker(), 0, goal="I want a refund.")
    for calls in (2, 1):
        await simulator.say(None)
        assert len(simulator.asker.take_calls()) == calls
    assert simulator.metrics()["user_unusable"] == 0


async def test_the_users_tools_work_and_are_hidden_from_the_assistant():
    class Phone:
        user_tools, restarts = ("restart",), 0

        def restart(self):
            self.restarts += 1
            return "beep"

        def ping(self):
            return "pong"

        def state(self):
            return self.restarts

    class Restarted:
        async def score(self, task, messages, state):
            return mt.Score(float(state == 1))

    task = mt.Task("phone", shards=("My phone is dead.",), scorer="state")
    restart = mt.Message("assistant", tool_calls=(mt.ToolCall("1", "restart"),))
    user, model = Cast("It's dead.", restart, "It works. [END]"), FakeModel("Restart it.", "Good.")

    def protocol(scorer, tools):
        part = PROTOCOLS.find("converse")
        return part.build(task=task, seed=0, scorer=scorer, user=user, user_tools=tools)

    episode = await mt.rollout(
        model, ToolEnv(protocol, Restarted(), Toolset(Phone).desk(task, 0, 0)), mt.Options()
    )
    assert episode.score.value == 1
    assert ("beep" in shown(user.user), "beep" in shown(model)) == (True, False)
    offered = [each.requests[0][1].tools for each in (user.user, model)]
    assert [[tool["function"]["name"] for tool in each] for each in offered] == [
        ["restart"],
        ["ping"],
    ]


@pytest.mark.parametrize("protocol", ["sharded", "snowball", "recap", "hidden-context", "converse"])
@pytest.mark.parametrize(("option", "words"), [("", "a pirate"), (":persona=terse", "few words")])
async def test_a_persona_reaches_only_the_user(protocol, option, words):
    task = mt.Task("pets", "p", PETS.shards, "4817", meta={"persona": "You are a pirate."})
    user, model = Cast("0: arr"), FakeModel("Hm.")
    await play(protocol + option, task, model, user=user)
    assert (words in shown(user.user), words in shown(model)) == (True, False)


@pytest.mark.parametrize("protocol", ["sharded:persona=terse", "hidden-context", "converse"])
def test_a_missing_user_is_refused_with_the_flag(protocol):
    with pytest.raises(mt.InputError, match="Add --user"):
        make_env(PROTOCOLS.find(protocol), PETS, 0, TaskScorer())


@pytest.mark.parametrize("items", [5, [1], ["a"] * 51])
def test_a_bad_checklist_is_refused(items):
    with pytest.raises(mt.InputError, match=r"meta\.checklist"):
        make_env(PROTOCOLS.find("hidden-context"), with_checklist(items), 0, None, user=Cast())


def test_the_report_counts_faults_and_leaves_out_what_was_spoiled(tmp_path):
    user = FakeModel("How can I help you?", identity="user")
    arguments = {"protocols": ["sharded", "converse"], "out": tmp_path / "run.db", "user": user}
    report = mt.evaluate(sum_tasks(2), model=FakeModel(remembers), **arguments).report()
    sharded, converse = report.to_dict()["arms"]
    assert (sharded["score"], sharded["metrics"]["user_repairs"]) == (1, 2)
    assert (converse["score"], converse["errors"]) == (None, 2)
    notes = re.findall(r"<p>Note: (.*?)</p>", report._repr_html_())
    assert notes[:2] == [
        "converse: 0 of 2 scored. The simulated user spoiled 2, left out and counted neither way; "
        "most often it spoke as the assistant. Try a stronger --user.",
        "sharded: in 2 scored episodes the simulated user wrote something unusable (12). Those "
        "drafts were thrown away. Retries did not help 4 times, and a script stood in.",
    ]
    paid = len(user.requests)
    mt.evaluate(sum_tasks(2), model=FakeModel(remembers), **arguments)
    assert len(user.requests) == paid


def test_spoiled_episodes_do_not_stop_a_run(tmp_path, monkeypatch):
    monkeypatch.setattr("manyturn.runs.runner.MAX_ERRORS_IN_A_ROW", 2)
    user = FakeModel("How can I help you?", identity="user")
    arguments = {"protocols": ["converse"], "out": tmp_path / "run.db", "user": user}
    run = mt.evaluate(sum_tasks(4), model=FakeModel(remembers), **arguments)
    assert run.report().to_dict()["arms"][0]["errors"] == 4


def test_hidden_context_needs_no_answer_and_the_assistants_tokens_stand_apart(tmp_path):
    tasks, user = [{"shards": list(DINNER.shards)}], FakeModel("Hm.", identity="user")
    arguments = {"model": FakeModel("What is your allergy?"), "user": user, "out": tmp_path / "r"}
    with pytest.raises(mt.InputError, match="no answer"):
        mt.evaluate(tasks, protocols=["hidden-context", "full"], **arguments)
    run = mt.evaluate(tasks, protocols=["hidden-context:turns=1"], **arguments)
    (arm,) = run.report().to_dict()["arms"]
    assert arm["score"] == 0.5
    assert arm["metrics"]["assistant_completion_tokens"] == 5 < arm["completion_tokens"]


def test_a_user_that_no_protocol_plays_is_pointed_out(tmp_path, caplog):
    model = FakeModel(remembers)
    mt.evaluate(sum_tasks(1), model, user=model, protocols=["full"], out=tmp_path / "run.db")
    assert "--user does nothing" in caplog.text


def test_a_misspelt_persona_gets_the_nearest():
    with pytest.raises(mt.InputError, match="Did you mean 'terse'"):
        PROTOCOLS.find("converse:persona=tersee")
