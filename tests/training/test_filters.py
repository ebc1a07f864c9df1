import pytest
from msgspec.structs import replace

import manyturn as mt
from manyturn.training.playing.filters import Filters
from manyturn.training.recipe import Recipe
from manyturn.training.samples import Sample

OWN = """
def finished(episode, *, reason: str = "finished"):
    return episode.ending.reason == reason

def forgetful(episode): ...

def broken(episode):
    return 1 / 0

def lossy(samples):
    return samples[1:]

async def waiting(episode): ...
"""


def sample(group=0, reward=0.0, ending=("terminated", "finished"), **fields):
    episode = mt.Episode((), (), mt.Ending(*ending), mt.Score(0.0))
    return Sample(episode, fields.pop("steps", ()), group, rewards=(0.0, reward), **fields)


def grouped(*rewards):
    return [sample(group, each) for group, row in enumerate(rewards) for each in row]


def applied(samples, *specs):
    return Filters(Recipe(model="m", tasks="t", filters=specs)).apply(samples)


def kept_groups(samples, spec):
    marked = applied(samples, spec)
    assert all(each.in_baseline != bool(each.left_out) for each in marked)
    return {each.group for each in marked if not each.left_out}


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN, "utf-8")
    return f"py:{tmp_path / 'own.py'}"


def test_variance_keeps_the_top_share_of_groups_and_breaks_ties_by_order():
    samples = grouped([0, 1], [0, 3], [0, 0.5], [1, 0], [0, 2], [1, 1], [9], [0, 0.1])
    assert kept_groups(samples, "variance") == {1, 4}
    assert kept_groups(samples, "variance:keep=0.4") == {1, 4, 0}
    assert kept_groups(samples, "variance:keep=0.01") == {1}
    assert kept_groups(samples, "variance:keep=1") == {0, 1, 2, 3, 4, 7}


def test_variance_takes_the_sample_deviation_and_no_rounding_for_a_difference():
    assert kept_groups(grouped([0, 0, 1.1, 1.1], [0, 1]), "variance") == {1}
    assert kept_groups(grouped([0.1 + 0.2, 0.3], [0.7] * 8), "variance:keep=1") == set()


def test_variance_reads_no_unscored_episode():
    unscored = sample(0, 100, left_out="unscored", in_baseline=False)
    marked = applied([*grouped([0, 0], [0, 1]), unscored], "variance")
    assert [each.left_out for each in marked] == ["variance", "variance", "", "", "unscored"]


def test_void_and_truncated_episodes_lose_their_loss_but_stay_in_the_baseline():
    reasons = ("max_turns", "max_tool_steps", "max_tokens", "context_overflow")
    samples = [sample(ending=("truncated", reason)) for reason in reasons]
    samples += [sample(steps=(mt.Step(), mt.Step(void=True), mt.Step())), sample()]
    for spec, masked in {
        "truncated": [0, 1, 2, 3],
        "truncated:by=turns": [0, 1],
        "truncated:by=tokens": [2, 3],
        "void": [4],
    }.items():
        reason = spec.partition(":")[0]
        expected = [replace(s, left_out=reason * (at in masked)) for at, s in enumerate(samples)]
        assert applied(samples, spec) == expected


def test_the_users_predicate_says_what_to_train_on(own):
    samples = [sample(), sample(ending=("truncated", "max_turns")), sample(left_out="flat")]
    spec = f"{own}:finished"
    assert [each.left_out for each in applied(samples, spec)] == ["", spec, "flat"]
    spec += ",reason=max_turns"
    assert [each.left_out for each in applied(samples, spec)] == [spec, "", "flat"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("forgetful", "returned None"),
        ("broken", "failed: ZeroDivisionError"),
        ("lossy", "must return every sample"),
        ("waiting", "is not a filter"),
    ],
)
def test_a_faulty_filter_is_named(own, name, message):
    with pytest.raises(mt.InputError, match=f"{name} {message}"):
        applied([sample()], f"{own}:{name}")
