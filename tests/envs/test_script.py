import msgspec
import pytest

import manyturn as mt
from manyturn.scorers.figures import pooled
from manyturn.tasks.records import make_tasks
from support.fakes import FakeModel, play

(TASK,) = make_tasks(
    [
        {
            "system": "Add.",
            "turns": [
                {"user": "Hi.", "assistant": "Hello."},
                {"user": "1 and 1?", "answer": 2, "assistant": "Two.", "metric": "sums"},
                {"user": "Thanks.", "assistant": "Any time."},
                {"user": "And 1?", "answer": 3, "assistant": "Three.", "metric": "sums"},
                {"user": "Bye.", "assistant": "Bye."},
            ],
        }
    ]
)


@pytest.mark.parametrize(("history", "kept"), [("own", "5"), ("gold", "Two.")])
async def test_only_checked_turns_are_asked_and_the_models_reply_is_graded(history, kept):
    episode = await play(f"script:history={history}", TASK, model := FakeModel("5", "3"))
    texts = ["Add.", "Hi.", "Hello.", "1 and 1?", kept, "Thanks.", "Any time.", "And 1?", "3"]
    assert [message.text for message in episode.messages] == texts
    assert [messages for messages, _ in model.requests] == [episode.messages[:n] for n in (4, 8)]
    assert (episode.rewards, episode.score.metrics["sums"]) == ([0, 0.5], 0.5)
    assert next(episode.calls()).reply.text == "5"


async def test_a_named_check_that_is_never_reached_counts_as_failed():
    episode = await play("script", TASK, FakeModel("2", mt.ContextOverflowError()))
    assert episode.score.metrics == {"sums": 0.5, "all_checks_passed": 0}


async def test_gold_history_needs_written_replies():
    with pytest.raises(mt.NotApplicableError, match="written reply"):
        await play("script:history=gold", mt.Task("t", turns=(mt.ScriptTurn("Hi", "1"),)), None)


async def test_a_scorer_sees_each_turns_meta_and_its_figures_are_merged():
    class Counting:
        async def score(self, task, messages, state):
            metrics = pooled("met", task.meta["met"], task.meta["of"])
            return mt.Score(1.0, metrics=metrics | {"length": len(messages)})

    mt.register("scorers", "counting-in-script")(Counting)
    turns = [{"user": "a", "scorer": "counting-in-script", "meta": {"of": of}} for of in (1, 3)]
    (task,) = make_tasks([{"turns": turns, "meta": {"met": 1, "of": 9}}])
    metrics = (await play("script", task, FakeModel(""))).score.metrics
    assert metrics == {"met": 0.5, "met_of": 4, "length": 3, "all_checks_passed": 1}


def test_a_turn_without_the_optional_fields_is_stored_without_them():
    stored = b'{"user":"Hi","answer":"1"}'
    assert (
        msgspec.json.encode(make_tasks([{"turns": [mt.ScriptTurn("Hi", "1")]}])[0].turns[0])
        == stored
    )
    assert not msgspec.json.decode(stored, type=mt.ScriptTurn).fixed
