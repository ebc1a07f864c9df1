import pytest
from msgspec.structs import replace

import manyturn as mt
from manyturn.training.recipe import Recipe
from manyturn.training.samples import Sample
from manyturn.training.watching.alarms import WINDOW, alarms
from manyturn.training.watching.figures import sample_figures

RECIPE = Recipe(model="m", tasks="t")
ARM = mt.Arm("a", "step 1", "sharded")
HEALTHY = {
    "score": 0.4,
    "reward_std": 0.5,
    "flat_groups": 0.2,
    "entropy": 1.0,
    "grad_norm": 1.0,
    "episodes": 8,
    "unscored": 0,
}
TIED = HEALTHY | {"reward_std": 0.0, "flat_groups": 1.0}


def turn(*entropy, model="step 1", truncated=False):
    tokens = mt.Tokens(ids=(7,) * len(entropy), entropy=entropy)
    call = mt.Call((), mt.Message("assistant", "hi"), model, trainable=True, tokens=tokens)
    return mt.Turn(1, truncated=truncated, calls=(call,))


def sample(score, group=0, *, turns=None, ending=("terminated", "finished"), **fields):
    turns = (turn(1.0),) if turns is None else turns
    graded = None if score is None else mt.Score(score)
    episode = mt.Episode((), turns, mt.Ending(*ending), graded, arm=ARM)
    rewards = (score,) if graded and turns else ()
    return replace(Sample(episode, (), group, components=(rewards,), rewards=rewards), **fields)


def unscored(score=None, group=0):
    return sample(score, group, left_out="unscored", in_baseline=False, rewards=(), components=())


def test_groups_that_resampling_dropped_count_in_the_score_and_as_flat():
    dropped = [sample(0.7, 1, left_out="flat", in_baseline=False)] * 2
    figures = sample_figures(RECIPE, [sample(0.0), sample(1.0), *dropped])
    assert figures["score"] == figures["reward"] == figures["reward/environment"] == 0.6
    assert figures["reward_std"] == pytest.approx(0.5**0.5 / 2)
    assert (figures["flat_groups"], figures["left_out"], figures["episodes"]) == (0.5, 0.5, 4)


def test_a_group_is_flat_by_its_reward_totals_and_not_by_its_scores_or_turns():
    same_total = [sample(0.0, rewards=(0.1, 0.2)), sample(1.0, rewards=(0.3,))]
    same_score = [sample(1.0, rewards=(1.0,)), sample(1.0, rewards=(0.9,))]
    assert [sample_figures(RECIPE, each)["flat_groups"] for each in (same_total, same_score)] == [
        1,
        0,
    ]


def test_the_episode_that_forks_start_from_does_not_hide_that_they_tie():
    trunk = sample(1.0, left_out="trunk", in_baseline=False)
    figures = sample_figures(RECIPE, [trunk, sample(0.0), sample(0.0)])
    assert (figures["flat_groups"], figures["reward_std"]) == (1, 0)


def test_an_unscored_episode_is_counted_and_is_no_zero():
    figures = sample_figures(RECIPE, [sample(1.0), sample(1.0), unscored(), unscored(1.0)])
    assert (figures["score"], figures["reward"], figures["flat_groups"]) == (1, 1, 1)
    assert figures["unscored"] == 2


def test_running_out_of_turns_and_of_tokens_are_told_apart():
    samples = [
        sample(0.0, ending=("truncated", "max_turns")),
        sample(0.0, turns=(turn(1.0, truncated=True), turn(1.0))),
        sample(0.0, turns=(), ending=("truncated", "context_overflow")),
        sample(0.0, steps=(mt.Step(), mt.Step(void=True))),
    ]
    figures = sample_figures(RECIPE, samples)
    assert (figures["truncated_by_turns"], figures["truncated_by_tokens"]) == (0.25, 0.5)
    assert (figures["void"], figures["turns"]) == (0.25, 1)


def test_entropy_is_the_mean_over_the_tokens_that_the_policy_sampled():
    turns = (turn(1.0, 2.0, 3.0), turn(6.0), turn(99.0, model="the user"))
    figures = sample_figures(RECIPE, [sample(1.0, turns=turns)])
    assert (figures["entropy"], figures["reply_tokens"]) == (3, 2)


def test_what_the_samples_cannot_give_is_left_out():
    assert sample_figures(RECIPE, []) == {"episodes": 0, "unscored": 0}
    assert not {"score", "reward"} & set(sample_figures(RECIPE, [unscored()]))
    assert not {"reward", "entropy"} & set(sample_figures(RECIPE, [sample(0.0, turns=())]))
    assert not {"reward_std", "flat_groups"} & set(sample_figures(RECIPE, [sample(1.0)]))


def sounded(history, recipe=RECIPE):
    steps = range(1, len(history) + 1)
    return [(step, text) for step in steps for text in alarms(recipe, history[:step])]


def test_a_healthy_job_and_a_short_lull_give_no_warning():
    lull = [TIED | {"grad_norm": 0.0, "entropy": 0.0}] * (WINDOW - 1)
    assert sounded([HEALTHY] * 10 + lull + [HEALTHY] * 10) == []


def test_each_spell_of_ties_gives_one_warning_though_it_flickers():
    spell = [TIED] * 7 + [HEALTHY] + [TIED] * 7
    found = sounded(spell + [HEALTHY] * 10 + spell)
    assert [step for step, _ in found] == [5, 30]
    assert all("variance" in text and "`resample` (now 0)" in text for _, text in found)


@pytest.mark.parametrize(
    ("name", "remedy"), [("reward_std", "`temperature`"), ("entropy", "`optimiser.learning_rate`")]
)
def test_a_fall_to_a_tenth_is_a_collapse_unless_the_task_is_solved(name, remedy):
    fallen = HEALTHY | {name: 0.01}
    ((step, text),) = sounded([HEALTHY] * 5 + [fallen] * 20)
    assert step == 10 and "to 0.01" in text and remedy in text
    assert sounded([HEALTHY] * 5 + [fallen | {"score": 0.95, "flat_groups": 1.0}] * 20) == []


@pytest.mark.parametrize(
    ("figures", "cause"),
    [
        ({"episodes": 8, "unscored": 8}, "could not be scored"),
        (TIED | {"score": 1.0}, "solved"),
        (TIED | {"trained_tokens": 900}, "Rewards tie"),
        (HEALTHY, "`filters`"),
    ],
)
def test_steps_that_train_nothing_are_reported_once_with_their_cause(figures, cause):
    found = sounded([figures | {"grad_norm": 0.0}] * 12, replace(RECIPE, filters=("void",)))
    ((step, text),) = [each for each in found if "trained nothing" in each[1]]
    assert step == WINDOW and cause in text


def test_without_rewards_only_a_rising_loss_and_idle_steps_are_warned_of():
    def heard(history):
        ends = range(1, len(history) + 1)
        return [text for end in ends for text in alarms(RECIPE, history[:end], rewarded=False)]

    fine = {"stage": 0, "loss": 1.0, "grad_norm": 1.0, "entropy": 1.0, "trained_tokens": 9}
    assert heard([fine] * 5 + [fine | {"entropy": 0.01, "loss": 0.01}] * 9) == []
    assert heard([fine] * 5 + [fine | {"stage": 1, "loss": 9.0}] * 9) == []
    (risen,) = heard([fine] * 5 + [fine | {"loss": 9.0}] * 9)
    (idle,) = heard([{"trained_tokens": 0}] * 9)
    assert "risen from 1 to" in risen and "No reply carried loss" in idle
