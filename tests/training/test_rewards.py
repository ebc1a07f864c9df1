import re
import subprocess
import sys

import pytest
from msgspec.structs import replace
from pytest import approx

import manyturn as mt
from manyturn.core.errors import ContextOverflowError, FatalError, InputError
from manyturn.core.tasks import ScriptTurn
from manyturn.envs.toolset import Toolset
from manyturn.runs.taskset import load_tasks
from manyturn.training.recipe import Reward
from manyturn.training.rewards import REWARDS
from support.fakes import FakeModel
from support.needs import ROOT
from support.rewarding import NINE, UNRECORDED, paid, played, rewards_of

FRUIT = mt.Task("fruit", "Name them.", tuple("abcde"), ["fig", "yam"], "set:partial=true")
SCRIPT = mt.Task("s", turns=(ScriptTurn("a", "1"), ScriptTurn("b"), ScriptTurn("c", "2")))
OWN = """
import asyncio, numpy, manyturn

def lengths(messages, scale: float = 1.0):
    return [scale * len(m["content"]) for m in messages if m["role"] == "assistant"]

async def knows(task, episode, case="upper"):
    await asyncio.sleep(0)
    return numpy.float32(len(episode.turns)) + int(task.answer) + (case == "lower")

def evaluated(messages):
    return eval(messages[-1]["content"])

def fatal():
    raise manyturn.FatalError("the disk is full")

def unsupplied(reply):
    return 1
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN, "utf-8")
    return f"py:{tmp_path / 'own.py'}"


def with_turn(sample, index, **fields):
    turns = list(sample.episode.turns)
    turns[index] = replace(turns[index], **fields)
    return replace(sample, episode=replace(sample.episode, turns=tuple(turns)))


async def test_the_environment_pays_by_turn_and_the_outcome_at_the_end():
    sample = await played("script", "1", "ok", "2", task=SCRIPT)
    assert await paid("environment", sample) == [0.5, 0, 0.5]
    assert await paid("outcome", sample) == [0, 0, 1]


async def test_an_environment_that_only_scores_pays_on_the_last_turn():
    sample = with_turn(await played("sharded", "9"), -1, reward=0.0)
    assert await paid("environment", sample) == [0, 0, 1]


async def test_costs_fall_on_the_turn_that_ran_them_up():
    sample = await played("sharded", "9")
    call = replace(sample.episode.turns[1].calls[0], tokens=mt.Tokens((1,), (2, 3, 4)))
    users = replace(call, purpose="user", trainable=False)
    sample = with_turn(sample, 1, calls=(call, users), truncated=True)
    assert await paid("turn-cost:cost=0.1", sample) == [-0.1] * 3
    assert await paid("token-cost:cost=0.5", sample) == [0, -1.5, 0]
    assert await paid("cut-off", sample) == [0, -0.5, 0]


@pytest.mark.parametrize("protocol", ["retry", "sharded"])
async def test_decay_and_repetition_give_the_worked_value(protocol):
    rewards = rewards_of("decay", "repetition")
    sample = await rewards.grader(None, UNRECORDED)(await played(protocol, "7", "It is 7.", "9"))
    assert sample.components == ((0, 0, 0.25), (0, 0, approx(-1 / 6)))
    assert rewards.combine([sample])[0].rewards == approx((0, 0, 0.0833), abs=1e-4)


async def test_a_failure_earns_no_decay_and_an_empty_answer_is_no_repeat():
    task = replace(NINE, answer="Oslo")
    sample = await played("retry", "", "", "New York", "newyork", "", task=task)
    assert await paid("decay", sample) == [0] * 5
    assert await paid("repetition", sample) == [0, 0, 0, 0, -0.25]
    assert await paid("repetition", await played("retry", "", task=task)) == [0] * 5


async def test_tool_steps_are_not_attempts(tmp_path):
    (tmp_path / "t.py").write_text("def look() -> str:\n    return 'x'\nTOOLS = [look]", "utf-8")
    tools = Toolset(f"py:{tmp_path / 't.py'}:TOOLS")
    look = mt.Message("assistant", tool_calls=(mt.ToolCall("", "look", "{}"),))
    sample = await played("retry", "7", look, look, "9", tools=tools)
    assert await paid("decay", sample) == [0, 0, 0, 0.5]
    assert await paid("repetition", sample) == [0] * 4
    # The steps carry a placeholder of 0, which is no grade of the reply.
    sample = await played("sharded", look, "9", "9", "9", tools=tools)
    assert await paid("progress", sample) == [0, 1, 0, 0]


async def test_progress_pays_for_a_new_best_and_charges_for_falling_back():
    replies = "fig", "fig", "Which ones?", "kale", "fig and yam"
    sample = await played("sharded", *replies, task=FRUIT)
    assert await paid("progress", sample) == approx([2 / 3, 0, 0, -1 / 3, 1 / 3])
    assert sum(await paid("progress:kappa=0", sample)) == approx(1)


async def test_progress_charges_for_an_early_guess_that_is_never_repeated():
    assert await paid("progress", await played("sharded", "9", "Why?", "Why?")) == [1, 0, -0.5]


async def test_progress_takes_the_scores_of_a_protocol_that_grades_each_reply(tmp_path):
    (tmp_path / "s.py").write_text(
        "def ok(reply):\n    open(__file__ + '.log', 'a').write('x')\n    return reply == '9'",
        "utf-8",
    )
    sample = await played("retry", "7", "9", task=replace(NINE, scorer=f"py:{tmp_path}/s.py:ok"))
    assert await paid("progress", sample) == [0, 1]
    assert (tmp_path / "s.py.log").read_text("utf-8") == "xx"
    script = await played("script", "1", "ok", "2", task=SCRIPT)
    assert await paid("progress", script) == [0.5, 0, 0.5]


async def test_a_game_is_rewarded_though_no_scorer_can_grade_it():
    (task,) = load_tasks("sokoban:n=1").by_version.values()
    sample = await played("sokoban", "up", task=task)
    assert await paid("environment", sample) == sample.episode.rewards
    assert sum(await paid("progress", sample)) == sample.episode.score.value
    with pytest.raises(InputError, match="no task here has one answer"):
        rewards_of("repetition", tasks=[task, SCRIPT])


async def test_a_users_function_gets_what_it_names_and_its_options(own):
    sample = await played("sharded", "a", "bb", "ccc")
    assert await paid(f"{own}:lengths,scale=0.5", sample) == [0.5, 1, 1.5]
    assert await paid(f"{own}:knows", sample) == [0, 0, 12]
    assert await paid(f"{own}:knows,case=lower", sample) == [0, 0, 13]
    assert await paid(f"{own}:evaluated", await played("full", "True")) == [1]


async def test_a_crash_or_nan_is_unscored_and_spares_the_rest_of_its_group(own, caplog):
    rewards = rewards_of(Reward(use=f"{own}:evaluated", standardise="group"), "turn-cost:cost=0")
    replies = "1", "1", "1 / 0", "float('nan')", "[float('inf')]", "exit()"
    samples = [
        await rewards.grader(None, UNRECORDED)(await played("full", reply)) for reply in replies
    ]
    assert [
        (each.left_out, each.in_baseline, each.rewards) for each in rewards.combine(samples)
    ] == [
        *[("", True, (0.0,))] * 2,
        *[("unscored", False, ())] * 4,
    ]
    (warning,) = caplog.messages
    assert "task 'nine': ZeroDivisionError: division by zero (own.py, line" in warning


@pytest.mark.parametrize("failure", [RuntimeError("down"), ContextOverflowError("too long")])
async def test_an_episode_without_a_reply_is_unscored(failure, caplog):
    assert await paid("outcome", await played("full", failure)) is None
    assert ("context_overflow" in caplog.text) == isinstance(failure, ContextOverflowError)


@pytest.mark.parametrize("result", ["None", "'1'", "[1, 2]", "[]", "[[1]]", "[1, [2]]", "{'a': 1}"])
async def test_a_wrong_shape_says_what_came_and_what_is_wanted(own, result):
    with pytest.raises(InputError, match=f"returned {re.escape(result)}. Return a number.*makes 1"):
        await paid(f"{own}:evaluated", await played("full", result))


async def test_a_fatal_error_or_endless_failures_stop_training(own):
    good, bad = await played("full", "1"), await played("full", "float('nan')")
    with pytest.raises(FatalError, match="disk is full"):
        await paid(f"{own}:fatal", good)
    grade = rewards_of(f"{own}:evaluated").grader(None, UNRECORDED)
    for sample in [*[bad] * 99, good, *[bad] * 99]:
        await grade(sample)
    with pytest.raises(FatalError, match=r"100 episodes in a row.*it gave nan"):
        await grade(bad)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("outcom", "Did you mean 'outcome'"),
        ("decay:gamma=2", "cannot take gamma=2"),
        ("progress:kappa=nan", "cannot take kappa=nan"),
        ("turn-cost:price=1", "no option 'price'"),
        ("judge:rubric=Kind", "needs the option model"),
        ("judge:model=gpt,rubric=Kind", "Say where the model"),
        ("judge:model=gpt,rubric=absent.md", "Cannot read the rubric absent.md"),
        ("judge:model=gpt,rubric=", "rubric is empty"),
        ("{own}:unsupplied", "Only these are supplied: episode, task, messages"),
    ],
)
def test_a_wrong_spec_is_refused_up_front(own, spec, words):
    with pytest.raises(InputError, match=words):
        rewards_of(spec.format(own=own))


async def test_a_reply_that_was_edited_in_place_is_judged_as_the_model_gave_it():
    editor, judge = FakeModel('{"wrong": "minus", "right": "plus"}'), FakeModel("3")
    sample = await played("in-place", "Use minus: 1", "Use plus: 9", user=editor)
    assert await paid("judge:model=judge,rubric=Kind,per=turn", sample, judge=judge) == [0.3] * 2
    first, second = (messages[0].text for messages, _ in judge.requests)
    assert "Use minus" in first and "Use plus" not in first and "Use plus" in second


async def test_the_manual_has_every_component_and_its_example_works(tmp_path):
    manual = (ROOT / "docs" / "rewards.md").read_text("utf-8")
    for entry in REWARDS.catalogue():
        (row,) = re.findall(rf"^\| `{entry['name']}[:`].*", manual, re.MULTILINE)
        assert all(f"{key}={value or ''}" in row for key, value in entry["options"].items())
    code = re.search(r'title="my_rewards.py"\n(.*?)```', manual, re.DOTALL)[1]
    (tmp_path / "r.py").write_text(code, "utf-8")
    sample = await played("sharded", "one two three", "one", "one")
    assert await paid(f"py:{tmp_path / 'r.py'}:brevity,words=2", sample) == [-1, 0, 0]


def test_listing_the_rewards_loads_no_torch():
    code = "import sys, manyturn.training.rewards; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


async def test_a_void_turn_is_penalised_where_it_happens():
    sample = await played("sharded", "9")
    opening, first, second, last = sample.steps
    sample = replace(sample, steps=(opening, first, replace(second, void=True), last))
    assert await paid("void:penalty=0.5", sample) == [0, -0.5, 0]
