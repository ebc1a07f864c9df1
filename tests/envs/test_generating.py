import pytest

import manyturn as mt
from manyturn.envs.generating import task_sets


def draw(rng, level, split):
    number = rng.randrange(80)
    if number < 20:
        return None
    return mt.Task("", answer=number, protocol="dice", meta={"split": split, "sides": 80})


dice = task_sets("dice", "Rolls.", draw)


def test_a_small_space_gives_different_tasks_and_splits_that_share_none():
    test, train = (
        {task.answer for seed in range(5) for task in dice(n=20, split=split, seed=seed)}
        for split in ("test", "train")
    )
    assert test.isdisjoint(train)
    assert len(test | train) > 50 and min(test | train) >= 20
    assert len({task.answer for task in dice(n=20)}) == 20


def test_a_larger_set_extends_a_smaller_and_the_seed_changes_it():
    assert dice(n=20)[:5] == dice(n=5) != dice(n=5, seed=1)


def test_tasks_are_labelled():
    (task,) = dice(n=1, level="easy", split="train")
    assert task.id.startswith("dice-easy-1-")
    assert task.meta == {"family": "dice", "level": "easy", "split": "train", "sides": 80}


@pytest.mark.parametrize(
    ("options", "words"),
    [({"n": 60}, "ran out of different tasks"), ({"n": 0}, "n=0"), ({"level": "x"}, "level=x")],
)
def test_what_cannot_be_drawn_is_refused(options, words):
    with pytest.raises(mt.InputError, match=words):
        dice(**options)
