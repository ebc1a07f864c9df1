import json

import pytest
from msgspec.structs import replace

import manyturn as mt
from manyturn.envs.catalogue import PROTOCOLS
from manyturn.scorers import TaskScorer
from support.fakes import FakeModel, said
from support.servers import chat_server

TASK = mt.Task("t", "What is 3 * 4 + 30?", ("What is 3 * 4 + 30?",), "42")
WRONG = "First, 3 * 4 = 11. Adding 30 gives 41."
START = "First, 3 * 4 = 12."
RIGHT = f"{START} Adding 30 gives 42."


def edit(wrong="= 11.", right="= 12."):
    return json.dumps({"wrong": wrong, "right": right})


def make(user, spec="in-place", task=TASK):
    return PROTOCOLS.find(spec).build(task=task, seed=0, scorer=TaskScorer(), user=user)


async def play(model, user, spec="in-place", task=TASK):
    return await mt.rollout(model, make(user, spec, task), mt.Options(seed=0))


async def test_the_edited_reply_is_continued_and_no_turn_is_added():
    model, env = FakeModel(WRONG, RIGHT), make(FakeModel(f"```json\n{edit()}\n```"))
    episode = await mt.rollout(model, env, mt.Options())
    (first, _), (second, options) = model.requests
    assert (second, options.prefill) == (first, START)
    assert [message.text for message in episode.messages] == [TASK.prompt, RIGHT]
    assert tuple(env.messages) == episode.messages
    assert [call.purpose for call in episode.calls()] == ["policy", "user", "policy"]
    assert episode.rewards == [0, 1]
    assert episode.score.metrics == {
        "first_score": 0,
        "correction_rate": 1,
        "edits": 1,
        "refused_edits": 0,
        "editor_failure_rate": 0,
    }


async def test_an_editors_reasoning_is_not_its_edit():
    user = FakeModel(f"<think>I need {{wrong, right}}.</think>{edit()}")
    assert (await play(FakeModel(WRONG, RIGHT), user)).score.passed


async def test_the_same_correction_can_go_as_a_message():
    users, model = [FakeModel(edit()), FakeModel(edit())], FakeModel(WRONG, RIGHT)
    await play(FakeModel(WRONG, RIGHT), users[0])
    episode = await play(model, users[1], "in-place:via=message")
    assert users[0].requests == users[1].requests
    assert said(episode)[1].startswith('You wrote "= 11.". That should be "= 12.".')
    assert episode.score.passed and model.requests[1][1].prefill is None


async def test_a_right_reply_needs_no_editor_and_a_wrong_one_gets_three_rounds():
    user = FakeModel(edit())
    assert (await play(FakeModel(RIGHT), user)).score.passed and not user.requests
    episode = await play(FakeModel(WRONG), user)
    assert (len(episode.turns), episode.score.metrics["correction_rate"]) == (4, 0)


@pytest.mark.parametrize(
    ("answer", "reply", "leak"),
    [
        ("42", WRONG, edit("41", "42")),
        ("42", WRONG, edit(right="= 12, so we will get forty-two after adding 30")),
        ("42", WRONG, edit("1.", "42.0 minus 30")),
        ("42", "First = 11. It is 43", edit("3", "2")),
        ("Oslo", "First = 11. Rome.", edit("Rome", "not Rome, and not OSLO either")),
    ],
)
async def test_an_edit_that_gives_the_answer_is_refused_and_counted(answer, reply, leak):
    model, user = FakeModel(reply, answer), FakeModel(leak, edit())
    episode = await play(model, user, task=replace(TASK, answer=answer))
    assert model.requests[1][1].prefill.endswith("= 12.")
    assert episode.score.metrics["refused_edits"] == 1
    assert "gives away" in user.requests[1][0][-1].text


@pytest.mark.parametrize(
    "bad", ["No idea.", '{"wrong": 1}', edit("absent"), edit(""), edit(right=" "), edit("11", "11")]
)
async def test_a_failed_editor_is_counted_and_left_out_of_the_correction_rate(bad):
    episode = await play(FakeModel(WRONG), FakeModel(bad))
    assert [call.purpose for call in episode.calls()] == ["policy", "user", "user", "user"]
    assert episode.score.metrics["editor_failure_rate"] == 1
    assert "correction_rate" not in episode.score.metrics


async def test_silence_is_the_models_fault_and_an_outage_is_nobodys():
    metrics = (await play(FakeModel(""), FakeModel(edit()))).score.metrics
    assert (metrics["correction_rate"], metrics["editor_failure_rate"]) == (0, 0)
    assert (await play(FakeModel(WRONG), FakeModel(mt.ModelError("down")))).status == "error"


def test_both_arms_from_the_command_line(cli, tmp_path):
    (tmp_path / "t.jsonl").write_text(json.dumps({"prompt": TASK.prompt, "answer": "42"}), "utf-8")
    (tmp_path / "a.py").write_text(
        f"def editor(messages): return {edit()!r}\ndef app(messages): return {WRONG!r}", "utf-8"
    )
    command = ["eval", "t.jsonl", "--out", "r.db", "--json", "--protocol", "in-place"]
    user = ["--user", "py:a.py:editor"]

    def answer(body):
        return RIGHT.removeprefix(START) if body["messages"][-1]["content"] == START else WRONG

    with chat_server(answer) as server:
        model = ["--model", f"openai:m@{server.url}"]
        result = cli(*command, *model, *user, "--protocol", "in-place:via=message")
    assert [arm["score"] for arm in json.loads(result.out)["arms"]] == [1, 0]
    assert "--user" in cli(*command, *model).err
    refused = cli(*command, "--model", "py:a.py:app", *user)
    assert refused.status and "cannot continue a reply" in refused.err
