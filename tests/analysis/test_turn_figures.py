import json
from pathlib import Path

import pytest

import manyturn as mt
from manyturn import stats
from manyturn.analysis.blaming.findings import BLAME, Blame, Fact
from manyturn.analysis.turns import turn_figures
from manyturn.runs.findings import save_findings
from manyturn.runs.reader import read_slots
from manyturn.runs.summary import Summary
from manyturn.runs.verdicts import Mark, Verdict, verdict_kind
from support.fakes import FakeModel, remembers, sum_tasks
from support.logs import chat, write_lines


@pytest.fixture
def report(cli):
    def run(tasks, reply, protocol, **settings):
        mt.evaluate(
            tasks, FakeModel(reply), protocols=[protocol], out="r.db", progress=False, **settings
        )
        return json.loads(cli("report", "r.db", "--json").out)["arms"][0], cli(
            "report", "r.db"
        ).text

    return run


def values(points, name="value"):
    return {point["at"]: point[name] for point in points}


def test_a_script_gives_its_checks_by_turn_a_trend_and_survival(report):
    def task(fails_from):
        turns = [{"user": f"{fails_from}", "answer": "yes"} for _ in range(5)]
        return {"turns": [{"user": "Hello"}, *turns]}

    def reply(messages):
        turn = len(messages) // 2 + 1
        return "no" if turn > 1 and turn >= int(messages[-1].text) else "yes"

    tasks = [task(3 + at % 4) | {"id": f"t{at}"} for at in range(24)]
    arm, text = report(tasks, reply, "script")
    curve = arm["turns"]["score_by_turn"]
    assert values(curve["points"]) == {2: 1, 3: 0.75, 4: 0.5, 5: 0.25, 6: 0}
    assert curve["trend"]["slope"] == pytest.approx(-0.25)
    assert curve["trend"]["effective_values"] < curve["trend"]["values"] == 120
    assert arm["survival"]["by_turn"] == pytest.approx([1, 1, 0.75, 0.5, 0.25, 0])
    assert "The score falls by 25.0 points a turn" in text
    assert "script: grade 100.0 75.0 50.0 25.0 0.0" in text


def test_an_echo_or_a_question_is_no_attempt_and_an_early_guess_is_one(report):
    def reply(messages):
        cats = int(messages[2].text.split()[2]) if len(messages) > 2 else 0
        if len(messages) == 1:
            return "Could you tell me more?"
        if cats % 2:
            return "You have 100 pets."
        return f"Noted: {cats} cats." if len(messages) == 3 else remembers(messages)

    arm, text = report(sum_tasks(20), reply, "sharded")
    turns = arm["turns"]
    assert values(turns["score_by_first_attempt"]) == {2: 0, 3: 1}
    assert values(turns["score_by_first_attempt"], "episodes") == {2: 10, 3: 10}
    assert turns["early_attempts"] == 0.5
    assert turns["score_by_turn"]["trend"] is None and arm["survival"] is None
    assert "50% of conversations hold an answer before the request is complete" in text
    assert "first answered at turn 2 end on 0.0, and at turn 3 on 100.0" in text


def test_length_position_and_growth_show_for_a_model_with_a_short_memory(report):
    def task(at):
        shards = ["Filler."] * (3 if at % 2 else 9)
        shards[0 if at % 4 == 0 else -2] = "The pet is a newt."
        return {"id": f"t{at}", "shards": shards, "answer": "newt"}

    def reply(messages):
        return "Well. " * len(messages) + (
            "A newt." if "newt" in str(messages[-3::2]) else "No idea"
        )

    arm, text = report([task(at) for at in range(80)], reply, "sharded")
    turns = arm["turns"]
    assert values(turns["score_by_length"]) == {3: 1, 9: 0.5}
    assert values(turns["score_by_position"]) == {1: 0, 2: 1, 3: 1}
    assert turns["reply_chars"]["trend"]["slope"] == pytest.approx(12)
    assert turns["score_by_first_attempt"] is None  # `contains` cannot see a wrong answer.
    assert "Tasks of 3 parts score 100.0, and tasks of 9 score 50.0." in text
    assert "and one stated at the start 0.0." in text
    assert "characters" not in text  # Sure, but a hundred characters are no news.


def test_replies_that_swell_get_one_sentence(report):
    _, text = report(sum_tasks(20), lambda messages: "Well. " * 50 * len(messages), "sharded")
    assert "Replies go from 300 characters at turn 1 to 1,500 at turn 3." in text
    assert "by turn" not in text


def test_a_run_of_single_messages_has_nothing_to_say(report):
    arm, text = report(sum_tasks(3), remembers, "full")
    assert set(arm["turns"].values()) == {None}
    assert "by turn" not in text and "along the turns" not in text


def test_the_facts_that_blame_found_dropped_are_placed(report, cli):
    report(sum_tasks(6), "No.", "sharded")
    facts = [*(Fact(at, 4, "") for at in range(4)), Fact(0, 1, ""), None]
    slots = read_slots(Path("r.db"))
    blames = {slot: Blame("dropped_fact", "", fact=f) for slot, f in zip(slots, facts, strict=True)}
    save_findings(Path("r.db"), BLAME, blames)
    arm, text = report(sum_tasks(6), "No.", "sharded")
    # Each place was dropped once, so the middle, which holds two of them, is no worse.
    assert values(arm["turns"]["dropped_by_position"]) == {1: 0.25, 2: 0.25, 3: 0.25}
    assert values(arm["turns"]["dropped_by_position"], "episodes") == {1: 1, 2: 2, 3: 1}
    assert "4 dropped facts: 25% of those at the start, 25% of those in the middle, 25%" in text


def test_a_written_reply_in_the_history_is_not_taken_for_the_models(report):
    turns = [{"user": "Say yes.", "answer": "yes", "assistant": "yes, " * 20}] * 3
    arm, _ = report([{"turns": turns}], "No.", "script:history=gold")
    assert values(arm["turns"]["reply_chars"]["points"]) == {1: 3, 2: 3, 3: 3}


def test_the_noise_floor_is_the_mean_over_repeated_tasks_and_errors_count_for_nothing():
    scores = [[1, 0, 0.5, None], [1, 1], [0], [1, 0, 1, 0, 1]]
    tasks = [{at: Summary(each, "") for at, each in enumerate(runs)} for runs in scores]
    floors = [stats.noise_floor(each) for each in ("100", "11", "10101")]
    assert turn_figures(tasks, "abcd").noise_floor == pytest.approx(sum(floors) / 3)
    assert turn_figures([], []).noise_floor is None


@pytest.fixture
def logs(cli):
    said = ("Say one.", "one", "Say two.", "two", "Say three.", "three, or not")
    write_lines("log.jsonl", *(chat(*said, id=f"c{at}") for at in range(3)))
    cli("import", "log.jsonl", "--out", "logs.db")
    return Path("logs.db")


@pytest.mark.parametrize("protocol", ["replay", "replay:history=own"])
def test_a_replay_is_graded_by_turn_on_its_own_replies(logs, cli, protocol):
    mt.evaluate(logs, FakeModel("two"), protocols=[protocol], out="r.db", progress=False)
    arms = {
        arm["model"]: arm["turns"]
        for arm in json.loads(cli("report", "r.db", "--json").out)["arms"]
    }
    assert values(arms["fake"]["score_by_turn"]["points"]) == {1: 0, 2: 1, 3: 0}
    assert values(arms["fake"]["reply_chars"]["points"]) == {1: 3, 2: 3, 3: 3}


def test_a_judges_marks_are_the_grades_of_logs(logs, cli):
    marks = tuple(Mark(turn, score, score, 0, ()) for turn, score in ((1, 1.0), (3, 0.25)))
    verdicts = dict.fromkeys(read_slots(logs), Verdict("judge", marks))
    save_findings(logs, verdict_kind("1", "quality"), verdicts)
    (arm,) = json.loads(cli("report", logs, "--json").out)["arms"]
    assert values(arm["turns"]["score_by_turn"]["points"]) == {1: 1, 3: 0.25}
    assert values(arm["turns"]["reply_chars"]["points"]) == {1: 3, 2: 3, 3: 13}
