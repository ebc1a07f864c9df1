import math

import pytest

from manyturn import InputError
from manyturn.core.episodes import Ending, Step
from manyturn.core.messages import Message
from manyturn.core.tasks import ScriptTurn, Task
from manyturn.training.learning.crediting import Credit, hidden_from_policy
from support.learning import call_of, recipe_of, sample_of


def paid(*rewards, calls=1, **fields):
    return sample_of([[call_of([0], [5])] * calls for _ in rewards], rewards=rewards, **fields)


def assign(credit, samples, values=None):
    return Credit(recipe_of(credit=credit)).assign(samples, values)


def near(*values):
    return pytest.approx(values, abs=2e-4)


def test_an_episode_of_many_rows_counts_once_in_its_baseline():
    (many, one), _ = assign("dr-grpo", [paid(0, 0, 1, calls=3), paid(0)])
    assert (many.advantages, one.advantages) == ((0.5,) * 3, (-0.5,))


@pytest.mark.parametrize("rewards", [[0.699999988] * 8, [0.1] * 3, [0, 0], [1]])
def test_tied_rewards_give_exactly_nothing(rewards):
    samples, _ = assign("grpo", list(map(paid, rewards)))
    assert {each.advantages for each in samples} == {(0.0,)}


def test_unscored_episodes_are_outside_the_baseline_and_the_loss():
    crashed = paid(0, left_out="unscored", in_baseline=False)
    samples, _ = assign("dr-grpo", [paid(1), paid(1), crashed, paid(math.nan)])
    assert [each.advantages for each in samples] == [(0.0,)] * 4
    assert [each.left_out for each in samples] == ["", "", "unscored", "unscored"]


def test_a_filtered_episode_stays_in_the_baseline():
    (kept, _), _ = assign("dr-grpo", [paid(1), paid(0, left_out="void")])
    assert kept.advantages == (0.5,)


@pytest.mark.parametrize(
    "step",
    [
        lambda key, at: Step((Message("user", f"move {at}"),), state={"board": key}),
        lambda key, at: Step((Message("tool", key, tool_call_id=f"call{at}"),)),
    ],
)
def test_gigpo_compares_states_or_else_new_messages(step):
    episodes = [((0, 0, 1), "abcz"), ((0, 1), "acz"), ((0, 0), "abz")]
    samples = [
        paid(*rewards, steps=tuple(step(key, at) for key in keys))
        for at, (rewards, keys) in enumerate(episodes)
    ]
    samples, figures = assign("gigpo", [*samples, paid(1, group=1, steps=(step("a", 0), Step()))])
    assert samples[0].advantages == near(0.6183, 0.8083, 0.3333)
    assert figures == {"lone_states": 0.25}


def test_trees_are_told_apart_within_a_group():
    leaves = [paid(each, tree=at // 3) for at, each in enumerate([1, 0, 0, 1, 1, 0.5])]
    samples, _ = assign("tree-grpo", [*leaves, paid(9, group=1)])
    assert (samples[0].advantages, samples[5].advantages) == (near(2.0023), near(-1.3242))


def test_only_an_unfinished_episode_is_bootstrapped_and_targets_are_not_scaled():
    samples = [
        paid(0, 0, 1, ending=Ending("truncated", "max_tokens")),
        paid(0, 0, 0, ending=Ending("truncated", "max_turns")),
        paid(0, 0, 0, ending=Ending("truncated", "context_overflow")),
    ]
    values = [(0.5, 0.6, 0.4), *[(0.5, 0.6, 0.4, 0.7)] * 2]
    (cut, *unfinished), _ = assign("gae:lam=0.9", samples, values)
    assert cut.value_targets == near(0.8205, 0.8930, 1)
    assert [each.value_targets for each in unfinished] == [near(0.5756, 0.6066, 0.6650)] * 2
    assert sum(sum(each.advantages) for each in (cut, *unfinished)) == pytest.approx(0, abs=1e-9)


def test_bilevel_gae_gives_each_token_an_advantage_and_a_target():
    samples, values = [paid(0, 1), paid(0, in_baseline=False)], [((0.2, 0.5), (0.6, 0.8)), ()]
    (sample, _), _ = assign("bilevel-gae:standardise=false", samples, values)
    assert sample.advantages == (near(0.75, 0.45), near(0.4, 0.2))
    assert sample.value_targets == (near(0.95, 0.95), near(1, 1))


def test_a_rule_in_a_file_that_asks_for_values_gets_a_critic_of_returns(tmp_path):
    (path := tmp_path / "mine.py").write_text(
        "def rule(rewards, values, gamma=0.9):\n"
        "    return [row.sum() - own for row, own in zip(rewards, values)]\n",
        "utf-8",
    )
    credit = Credit(recipe_of(credit=f"py:{path}:rule,gamma=0.5"))
    sample = paid(0, 1, ending=Ending("truncated", "max_turns"))
    assert credit.needs_values and not credit.is_truncated(sample)
    (sample,), _ = credit.assign([sample], [(0.25, 0.5)])
    assert (sample.advantages, sample.value_targets) == ((0.75, 0.5), (0.5, 1))


def test_a_critic_is_shown_the_answer_or_else_the_meta():
    script = Task("s", turns=(ScriptTurn("Hi"), ScriptTurn("How many?", answer=0)))
    tasks = [Task("a", answer="Oslo", meta={"x": 1}), script, Task("g", meta={"secret": 7})]
    assert list(map(hidden_from_policy, tasks)) == ["Oslo", "0", '{"secret":7}']
    Credit(recipe_of(credit="gae")).check([Task("bare")])
    with pytest.raises(InputError, match="task 'bare' has no answer"):
        Credit(recipe_of(credit="gae", critic={"sees_answer": True})).check([*tasks, Task("bare")])
