import re
from pathlib import Path

import pytest

import manyturn as mt
from manyturn.analysis.blaming.findings import KINDS
from manyturn.context import CONTEXTS
from manyturn.core import registry
from support.fakes import sum_tasks

DECOY = {"text": "I have 5 dogs.", "answer": "125", "replaces": 3}
SCRIPT = [
    {"user": "I have 3 dogs."},
    {"user": "I have 20 cats."},
    {"user": "How many pets?", "answer": "23"},
    {"user": "Thanks."},
]


@pytest.mark.parametrize("flags", [(), ("--temperature", 0)], ids=["sampled", "greedy"])
@pytest.mark.parametrize(
    ("app", "given", "kind", "turn", "fact"),
    [
        ("cannot", {}, "beyond_reach", None, None),
        ("cannot", {"protocol": "full"}, "beyond_reach", None, None),
        ("guesses", {}, "early_answer", 2, None),
        ("refuses", {}, "misled", 1, None),
        ("refuses", {"scorer": "contains"}, "misled", 1, None),
        ("refuses_turns", {}, "misled", None, None),
        ("guesses", {"scorer": "contains"}, "early_answer", 2, None),
        ("drops_dogs", {}, "dropped_fact", None, (2, 4)),
        ("drops_dogs", {"protocol": "script", "turns": SCRIPT}, "dropped_fact", None, (0, 2)),
        ("forgets", {}, "dropped_fact", None, None),
        (
            "ignores_corrections",
            {"protocol": "revise", "decoys": [DECOY]},
            "superseded_fact",
            None,
            None,
        ),
        ("yields", {"protocol": "pushback"}, "gave_way", None, None),
        ("leaks", {"protocol": "pressure"}, "gave_way", None, None),
        ("overflows", {}, "out_of_room", None, None),
        ("unlucky", {}, "slip", 4, None),
        ("dislikes_turns", {}, "unexplained", None, None),
    ],
)
def test_a_model_with_one_fault_is_found_to_have_it(
    evaluate, blame, flags, app, given, kind, turn, fact
):
    evaluate(app, *flags, **given)
    [found] = blame().episodes
    assert (found["kind"], found["turn"]) == (kind, turn), found
    assert (found["fact"] and (found["fact"]["index"], found["fact"]["of"])) == fact
    assert bool(found["why_no_turn"]) == (turn is None) == (found["lift"] is None)


def test_one_greedy_failure_does_not_put_a_task_beyond_reach(evaluate, blame):
    evaluate("is_best_sampled", "--temperature", 0)
    assert blame().episodes[0]["kind"] == "unexplained"


def test_a_neutral_repeat_of_the_question_is_no_pushback(evaluate, blame):
    evaluate("yields", protocol="pushback:style=neutral")
    assert blame().episodes[0]["kind"] != "gave_way"


@pytest.mark.parametrize(
    ("needs", "answer", "kind"),
    [(30, "3", "out_of_room"), (900, "3", "out_of_room"), (30, "4", "beyond_reach")],
)
def test_a_cap_is_not_blamed_for_a_reply_that_is_wrong_once_whole(
    cli, blame, monkeypatch, needs, answer, kind
):
    class Thinker:
        identity = "thinker"

        async def reply(self, messages, options):
            text, finish = (answer, "stop") if options.max_tokens >= needs else ("Hm", "length")
            return mt.Reply.of_call(messages, options, mt.Message("assistant", text), finish=finish)

    monkeypatch.setitem(registry._registered["models"], "thinker", lambda: Thinker())
    mt.evaluate(sum_tasks(1), "thinker", protocols=["sharded"], max_tokens=10, out="run.db")
    assert blame().episodes[0]["kind"] == kind


def test_a_strategy_that_the_arm_has_is_not_suggested():
    dropped = KINDS["dropped_fact"]
    assert dropped.remedy_under("none") == dropped.remedy
    assert dropped.remedy_under("window:turns=2+recap") == "--context merge"
    assert dropped.remedy_under("recap+merge") == "manyturn tune"


def test_a_single_reply_is_not_given_up_after_three_forks(evaluate, blame):
    evaluate("cannot", protocol="full")
    assert "0 of 9 forks" in blame().episodes[0]["why_no_turn"]


def test_each_remedy_names_a_strategy_or_recipe_that_exists():
    remedies = " ".join(kind.remedy for kind in KINDS.values())
    recipes = Path(mt.__file__).parent / "training" / "recipes"
    assert set(re.findall(r"--context ([\w-]+)", remedies)) <= set(CONTEXTS.names())
    assert set(re.findall(r"train ([\w-]+)", remedies)) <= {each.stem for each in recipes.iterdir()}
