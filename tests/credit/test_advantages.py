import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyturn import InputError, stats
from manyturn.credit import ESTIMATORS, advantages

FOUR = [[0, 0, 1], [0, 0], [0, 0, 0], [0.5]]
THREE, STATES = [[0, 0, 1], [0, 1], [0, 0]], ["abc", "ac", "ab"]
BATCHES = st.lists(
    st.lists(st.integers(-4, 4).map(lambda n: n / 4), min_size=1, max_size=4),
    min_size=1,
    max_size=6,
)


def near(rows):
    return [pytest.approx(row, abs=2e-4) for row in rows]


def estimate(name, rewards, **keywords):
    """Any estimator, with what it needs made from the rewards, as one flat list an episode."""
    values = [[[0.5, 0.2] if name == "bilevel-gae" else 0.5 for _ in row] for row in rewards]
    states, trees = [range(len(row)) for row in rewards], [len(row) % 2 for row in rewards]
    rows = advantages(name, rewards, values=values, states=states, trees=trees, **keywords)
    return [np.ravel(row).tolist() for row in rows]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("grpo", [1.3056, -0.7833, -0.7833, 0.2611]),
        ("dr-grpo", [0.625, -0.375, -0.375, 0.125]),
        ("rloo", [0.8333, -0.5, -0.5, 0.1667]),
    ],
)
def test_group_baselines(name, expected):
    assert advantages(name, FOUR) == near([a] * len(r) for a, r in zip(expected, FOUR, strict=True))


def test_returns_and_their_normalisation_over_the_batch():
    assert advantages("return", THREE, gamma=0.9) == near([[0.81, 0.9, 1], [0.9, 1], [0, 0]])
    expected = [[0.3598, 0.5736, 0.8112], [0.5736, 0.8112], [-1.5647, -1.5647]]
    assert advantages("rebn", THREE, gamma=0.9, groups=[1, 2, 3]) == near(expected)


def test_gigpo_compares_turns_from_one_state():
    expected = [[0.6183, 0.8083, 0.3333], [0.6658, 0.3333], [-1.2842, -1.1417]]
    assert advantages("gigpo", THREE, states=STATES) == near(expected)
    boards = [[{"at": [each]} for each in row] for row in STATES]
    assert advantages("gigpo", THREE, states=boards) == near(expected)
    expected = [[1.1098, 1.2845, 0.5773], [1.1985, 0.5773], [-2.3083, -1.8618]]
    assert advantages("gigpo", THREE, states=STATES, standardise=True) == near(expected)
    by_turn = advantages("gigpo", THREE, states=STATES, weight=0, by_turn=True)
    assert by_turn == near([[2 / 7] * 3, [2 / 7] * 2, [-5 / 7] * 2])


def test_mt_grpo_pays_a_turns_reward_to_it_and_those_before():
    first, second = [2.1716, 0.0827, -1.6494, -0.6049], [1.3056, -0.7833, -0.7833, 0.2611]
    rows = advantages("mt-grpo", [[1, 1], [1, 0], [0, 0], [0, 0.5]])
    assert rows == near(map(list, zip(first, second, strict=True)))
    z = math.sqrt(0.5)
    assert advantages("mt-grpo", [[0, 1, 0], [0, 0, 0]]) == near([[z, z, 0], [-z, -z, 0]])


def test_tree_grpo_adds_the_tree_and_the_group():
    rows = advantages("tree-grpo", [[1], [0], [0], [1], [1], [0.5]], trees="aaabbb")
    assert rows == near([a] for a in [2.0023, -1.7640, -1.7640, 1.4249, 1.4249, -1.3242])


def test_turn_batch_mixes_the_turn_and_the_batch():
    at_turn, high, low = math.sqrt(0.5), math.sqrt(1 / 3), -math.sqrt(4 / 3)
    expected = [[(at_turn + high) / 2, high / 2], [(low - at_turn) / 2]]
    assert advantages("turn-batch", [[0, 1], [0]]) == near(expected)


def test_gae_looks_past_the_end_only_of_a_truncated_episode():
    arguments = {"values": [[0.5, 0.6, 0.4], [0.5, 0.6, 0.4, 0.7]], "truncated": [False, True]}
    rewards, expected = [[0, 0, 1], [0, 0, 0]], [[0.3205, 0.2930, 0.6], [0.0756, 0.0066, 0.2650]]
    assert advantages("gae", rewards, lam=0.9, standardise=False, **arguments) == near(expected)
    scaled = (np.array(expected) - np.mean(expected)) / np.std(expected, ddof=1)
    assert np.allclose(advantages("gae", rewards, lam=0.9, **arguments), scaled, atol=1e-3)


def test_bilevel_gae_credits_tokens_even_in_a_turn_that_earns_nothing():
    values = [[[0.2, 0.5], [0.6, 0.8]]]
    (turns,) = advantages("bilevel-gae", [[0, 1]], values=values, standardise=False)
    assert turns == near([[0.75, 0.45], [0.4, 0.2]])


@given(BATCHES)
def test_gae_with_no_decay_is_the_return_less_the_value(rewards):
    returns = advantages("return", rewards, gamma=0.95)
    expected = [[each - 0.5 for each in row] for row in returns]
    assert estimate("gae", rewards, lam=1, standardise=False) == near(expected)


@pytest.mark.parametrize(
    "name", sorted(ESTIMATORS.builtin.keys() - {"return", "gae", "bilevel-gae"})
)
@pytest.mark.parametrize("totals", [np.full(8, 0.7, np.float32), [0.1] * 3, [0, 0], [1]])
def test_equal_rewards_give_exactly_nothing(name, totals):
    assert estimate(name, [[each] for each in totals]) == [[0.0]] * len(totals)


@pytest.mark.parametrize("name", ESTIMATORS.builtin)
@given(rewards=BATCHES)
def test_an_unscored_episode_changes_no_other(name, rewards):
    first, *others = estimate(name, [[math.nan, 1], *rewards])
    assert (set(first), others) == ({0.0}, estimate(name, rewards))


@pytest.mark.parametrize("name", ["grpo", "dr-grpo", "rloo", "mt-grpo", "gigpo", "tree-grpo"])
@given(one=BATCHES, other=BATCHES)
def test_groups_do_not_affect_each_other(name, one, other):
    groups = np.array([7] * len(one) + [3] * len(other))
    assert estimate(name, one + other, groups=groups) == estimate(name, one) + estimate(name, other)


def test_nothing_scored_gives_nothing():
    assert (advantages("rebn", []), advantages("grpo", [None, [], [None]])) == ([], [[], [], [0]])


@pytest.mark.parametrize(
    ("name", "rewards", "keywords", "message"),
    [
        ("gpro", FOUR, {}, "Did you mean 'grpo'"),
        ("gae", FOUR, {}, "needs values="),
        ("gigpo", FOUR, {}, "needs states="),
        ("tree-grpo", FOUR, {}, "needs trees="),
        ("rebn", FOUR, {"gama": 1}, "Did you mean 'gamma'"),
        ("rebn", FOUR, {"gamma": 1.5}, "from 0 to 1"),
        ("grpo", [1, 0], {}, "Episode 0 needs a list"),
        ("grpo", [[1], [math.inf]], {}, "Episode 1 needs a list"),
        ("grpo", FOUR, {"groups": [0]}, "1 entries for 4"),
        ("gigpo", THREE, {"states": ["abc", "a", "ab"]}, "Episode 1 has 2 turns"),
        ("gae", [None, [1]], {"values": [None, [0]], "truncated": [0, 1]}, "Episode 1.*one more"),
        ("bilevel-gae", [[1]], {"values": [[0.5]]}, "each token"),
    ],
)
def test_what_is_wrong_is_named(name, rewards, keywords, message):
    with pytest.raises(InputError, match=message):
        advantages(name, rewards, **keywords)


def test_a_spec_carries_options_and_checks_them():
    assert advantages("return:gamma=0.5", [[0, 1]]) == [[0.5, 1]]
    with pytest.raises(InputError, match=r"cannot take gamma=1\.5"):
        advantages("return:gamma=1.5", FOUR)


def test_each_estimator_has_a_summary_of_one_line():
    assert all(20 < len(entry["summary"]) < 90 for entry in ESTIMATORS.catalogue())


def test_a_function_gets_what_it_asks_for_of_the_scored_episodes():
    def rule(rewards, groups, *, scale=1.0):
        return [row * group * scale for row, group in zip(rewards, groups, strict=True)]

    rows = advantages(rule, [[1, 2], [math.nan], [3]], groups=[1, 5, 2], scale=-1)
    assert rows == [[-1, -2], [0], [-6]]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda rewards: None, "returned None"),
        (lambda rewards: rewards[:1], "1 rows for 2 episodes"),
        (lambda rewards: [sum(row) for row in rewards], "gave 1.0 for episode 1, which has 2"),
        (lambda rewards: [[0, 0], [0, 0]], "episode 2, which has 1 turn"),
        (lambda rewards: [[0, math.nan], [0]], r"gave \[0.0, nan\] for episode 1"),
        (lambda rewards: 1 / 0, r"ZeroDivisionError.*test_advantages.py, line"),
        (lambda reward: reward, "asks for 'reward'.*rewards, groups"),
        (lambda rewards, states: rewards, "needs states="),
        (7, "not an estimator"),
    ],
)
def test_what_is_wrong_with_a_function_is_named(rule, message):
    with pytest.raises(InputError, match=message):
        advantages(rule, [None, [0, 1], [1]])


def test_tensors_count_by_their_content():
    torch = pytest.importorskip("torch")
    rewards, labels = [[0, 1], [0, 0], [1, 1], [0.5, 0]], [0, 0, 1, 1]
    rows = list(torch.tensor(rewards, dtype=torch.bfloat16, requires_grad=True))
    items = list(torch.tensor(labels))
    expected = advantages("tree-grpo", rewards, groups=labels, trees=labels)
    assert advantages("tree-grpo", rows, groups=items, trees=items) == expected
    assert advantages("gae", rows, values=rows) == advantages("gae", rewards, values=rewards)
    assert stats.mean_score(rewards, torch.tensor(labels)) == stats.mean_score(rewards, labels)
    assert stats.noise_floor(torch.tensor(labels)) == stats.noise_floor(labels)
