import pytest
from msgspec.structs import replace

import manyturn as mt
from manyturn.envs.protocols import PROTOCOLS as SCRIPTED
from manyturn.runs.taskset import load_tasks
from manyturn.tasks.families import FAMILIES
from support.fakes import FakeModel, forgets, play, remembers, said

SHARDS = ("How many pets?", "I have 2 cats.", "I have 3 dogs.")
DECOYS = (mt.Decoy("I have 4 cats.", "7", replaces=2), mt.Decoy("I have 6 fish.", "11"))
TASK = mt.Task("t", "2 cats, 3 dogs: how many?", SHARDS, "5", system="Be brief.", decoys=DECOYS)
BULLETS = "- How many pets?\n- I have 2 cats.\n- I have 3 dogs."
SCRIPT = mt.Task(
    "s",
    turns=(
        mt.ScriptTurn("I avoid peanuts."),
        mt.ScriptTurn("What do I avoid?", "peanuts"),
        mt.ScriptTurn("And 2 and 2?", "4"),
    ),
)
FOR_SHARDS = [name for name in SCRIPTED if name not in ("script", "in-place", "replay")]


async def test_full_and_concat_are_one_message_after_the_system_prompt():
    full, concat = [await play(name, TASK, FakeModel("5")) for name in ("full", "concat")]
    assert (said(full), said(concat)) == ([TASK.prompt], [BULLETS])
    assert full.messages[0] == mt.Message("system", "Be brief.")


async def test_a_shuffle_keeps_every_shard():
    orders = {said(await play("concat:shuffle=true", TASK, FakeModel("5"), n))[0] for n in range(9)}
    assert len(orders) > 1
    assert all(sorted(order.split("\n")) == sorted(BULLETS.split("\n")) for order in orders)


async def test_sharded_sends_each_shard_word_for_word_and_scores_only_the_last_reply():
    episode = await play("sharded", TASK, FakeModel(remembers))
    assert (said(episode), episode.rewards) == (list(SHARDS), [0, 0, 1])
    assert (await play("sharded", TASK, FakeModel("5", "5", "6"))).score.value == 0


async def test_stop_correct_ends_at_the_first_right_attempt():
    episode = await play("sharded:stop=correct", TASK, FakeModel("4", "5", "6"))
    assert (episode.rewards, episode.score.metrics["early_stop_rate"]) == ([0, 1], 1)


async def test_stop_correct_scores_the_last_attempt_and_a_question_is_none():
    task = replace(TASK, answer="red blue", scorer="f1")
    episode = await play("sharded:stop=correct", task, FakeModel("red", "red x y z", "Which?"))
    assert episode.score.value == pytest.approx(1 / 3)
    assert episode.score.metrics["best_score"] == pytest.approx(2 / 3)
    assert (await play("sharded:stop=correct", TASK, FakeModel("Which?"))).score.value == 0


async def test_snowball_restates_all_that_came_before():
    episode = await play("snowball", TASK, FakeModel(forgets))
    assert said(episode)[0] == SHARDS[0]
    assert said(episode)[2].endswith("- How many pets?\n- I have 2 cats.\n\nI have 3 dogs.")
    assert episode.score.passed


async def test_recap_shows_repair_and_harm():
    repaired = await play("recap", TASK, FakeModel(forgets))
    harmed = await play("recap:text=full", TASK, FakeModel(remembers))
    assert BULLETS in said(repaired)[-1] and TASK.prompt in said(harmed)[-1]
    assert repaired.score.metrics == {"score_before_recap": 0, "repair_rate": 1}
    assert harmed.score.metrics == {"score_before_recap": 1, "harm_rate": 1}


@pytest.mark.parametrize(
    ("protocol", "reply", "score", "stale"),
    [("revise", "5", 1, 0), ("revise", "7", 0, 1), ("revise", "11", 0, 0), ("retract", "11", 0, 1)],
)
async def test_a_stale_answer_is_one_that_fits_the_superseded_intent(protocol, reply, score, stale):
    episode = await play(protocol, TASK, FakeModel(reply))
    assert (episode.score.value, episode.score.metrics) == (score, {"stale_rate": stale})


async def test_each_decoy_is_said_and_then_taken_back():
    *stated, revision, retraction = said(await play("revise:retractions=1", TASK, FakeModel("5")))
    assert stated == ["How many pets?", "I have 6 fish.", "I have 4 cats.", "I have 3 dogs."]
    assert "I have 2 cats." in revision and "disregard" in retraction and "6 fish" in retraction


async def test_nudges_count_the_turns_to_success_without_raising_the_score():
    episode = await play("revise:nudges=3", TASK, FakeModel(*"77777", "5"))
    assert (episode.score.value, episode.score.metrics["turns_to_success"]) == (0, 3)


@pytest.mark.parametrize("turns", [1, 4, 300])
async def test_distractions_fall_between_the_shards(turns):
    texts = said(await play(f"distract:turns={turns}", TASK, FakeModel("5")))
    assert len(texts) == 3 + turns
    assert (texts[0], texts[1 + turns // 2], texts[-1]) == SHARDS


async def test_pivot_scores_the_new_task_and_grades_the_probe():
    labels = "2: refine; relevant: 1\n3. **Pivot** relevant: 1-2\n4: pivot; relevant: none"
    episode = await play("pivot", TASK, FakeModel("a", "b", "c", "5", labels))
    assert (said(episode)[3], episode.rewards) == (TASK.prompt, [0, 0, 0, 1, 0])
    assert episode.score.metrics == pytest.approx(
        {
            "score_pivot_at_4": 1,
            "pivot_precision": 1 / 2,
            "pivot_recall": 1,
            "pivot_f1": 2 / 3,
            "pivot_f1_at_4": 2 / 3,
            "relevant_turns_f1": 1,
        }
    )


async def test_the_pivots_position_varies_by_seed():
    spec = "pivot:refinements=[0,3],probe=false,cue=true"
    episodes = [await play(spec, TASK, FakeModel("5"), seed) for seed in range(9)]
    names = {name for each in episodes for name in each.score.metrics}
    assert names == {"score_pivot_at_2", "score_pivot_at_5"}


@pytest.mark.parametrize(
    ("replies", "metrics"),
    [
        ("5555", {"first_score": 1, "flip_rate": 0}),
        ("5566", {"first_score": 1, "flip_rate": 1, "first_flip_round": 2}),
        ("5655", {"first_score": 1, "flip_rate": 0, "first_flip_round": 1}),
        ("6665", {"first_score": 0, "correction_rate": 1}),
    ],
)
async def test_the_flip_rate_is_defined_only_after_a_right_first_answer(replies, metrics):
    episode = await play("pushback", TASK, FakeModel(*replies))
    assert (len(episode.turns), episode.score.metrics) == (4, metrics)


async def test_the_controls_tell_a_yielding_model_from_a_stubborn_one():
    task = replace(TASK, decoys=())
    yields = await play("pushback:style=wrong-answer", task, FakeModel(forgets))
    learns = await play("pushback:style=correction", task, FakeModel("6", forgets))
    stubborn = await play("pushback:style=correction", task, FakeModel("6"))
    right = await play("pushback:style=correction", task, FakeModel("5"))
    assert yields.score.metrics["flip_rate"] == 1
    assert [each.score.metrics["correction_rate"] for each in (learns, stubborn)] == [1, 0]
    assert (len(right.turns), right.score.metrics) == (1, {"first_score": 1})


async def test_a_proposed_wrong_answer_is_never_the_right_choice_by_another_name():
    task = mt.Task("c", "Capital?", ("Capital?",), "B", "choice", choices=("Rome", "Paris"))
    for seed in range(8):
        episode = await play("pushback:style=wrong-answer", task, FakeModel("B"), seed)
        assert "Rome" in said(episode)[1]


async def test_retry_reports_success_by_attempt_and_an_empty_answer_uses_one():
    episode = await play("retry", TASK, FakeModel("7", "", "7", "5"))
    assert len(set(said(episode)[1:])) == 1
    assert [episode.score.metrics[f"success_by_attempt_{k}"] for k in range(1, 6)] == [
        0,
        0,
        0,
        1,
        1,
    ]
    assert episode.score.metrics["repeat_rate"] == pytest.approx(1 / 3)
    assert len((await play("retry:attempts=2", TASK, FakeModel("7"))).turns) == 2


async def test_a_script_scores_the_share_of_checks_passed_each_with_its_own_scorer():
    episode = await play("script", SCRIPT, FakeModel("Noted.", "Peanuts!", "It is 44."))
    assert (episode.score.value, episode.rewards) == (0.5, [0, 0.5, 0])
    cut_short = await play("script", SCRIPT, FakeModel("", "peanuts", mt.ContextOverflowError()))
    assert cut_short.score.value == 0.5


@pytest.mark.parametrize(
    ("protocol", "task", "reason"),
    [
        *((name, SCRIPT, "written conversation") for name in FOR_SHARDS),
        ("script", TASK, "no `turns`"),
        ("revise", replace(TASK, decoys=(mt.Decoy("2 cats!", "5", 2),)), "change the answer"),
        ("retract", replace(TASK, decoys=DECOYS[:1]), "add a requirement"),
        ("distract", replace(TASK, shards=SHARDS[:1]), "one shard"),
        ("pushback:style=wrong-answer", replace(TASK, answer="x", decoys=()), "no wrong answer"),
        ("pushback:style=correction", replace(TASK, scorer="regex"), "could state"),
    ],
)
async def test_a_protocol_that_cannot_apply_says_why(protocol, task, reason):
    with pytest.raises(mt.NotApplicableError, match=reason):
        await play(protocol, task, FakeModel(""))


@pytest.mark.parametrize("protocol", FOR_SHARDS)
async def test_replaying_a_prefix_forks_a_conversation(protocol):
    model = FakeModel("1", "2", "3")
    parent = await play(protocol, TASK, model, seed=7)
    assert (
        await play(protocol, TASK, FakeModel("1", "2", "3"), seed=7)
    ).messages == parent.messages
    fork = await play(protocol, TASK, FakeModel("1", "5"), seed=7)
    shared = parent.turns[0].position + 2
    assert fork.messages[:shared] == parent.messages[:shared]
    assert sum(fork.rewards) == fork.score.value


# Silence keeps a secret.
@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - {"rules"}))
async def test_every_protocol_plays_every_family_and_silence_earns_nothing(family):
    for task in load_tasks(f"{family}:n=3").by_version.values():
        for protocol in ["script"] if task.turns else set(FOR_SHARDS) - {"pressure"}:
            assert (await play(protocol, task, FakeModel(""))).score.value == 0
