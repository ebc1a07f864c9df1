import os
import re
import subprocess
import sys
from collections import Counter

import pytest

from manyturn.core.errors import InputError
from manyturn.core.hashing import digest
from manyturn.core.registry import Registry, summary
from manyturn.tasks.families import FAMILIES, SHARDED_FAMILIES
from manyturn.tasks.families.draw import vocabulary, wordings
from manyturn.tasks.families.driver import Puzzle, factory

LEVELS = ["easy", "medium", "hard"]
FINGERPRINT = """
from manyturn.core.hashing import digest
from manyturn.tasks.families import FAMILIES
levels = ["easy", "medium", "hard"]
print(digest([make(n=8, level=level) for make in FAMILIES.values() for level in levels]))
"""

each_family = pytest.mark.parametrize("family", FAMILIES)
each_sharded_family = pytest.mark.parametrize("family", SHARDED_FAMILIES)


def text_of(task):
    parts = [task.prompt, *(turn.user for turn in task.turns), *(d.undo for d in task.decoys)]
    return " ".join(parts)


def templates(name, split):
    table = dict(wordings(name, split))
    frames = table.pop("frames", [])
    return [text for texts in [*frames, *table.values()] for text in texts]


def words_of(texts):
    return set(re.findall(r"\w+", " ".join(texts).lower()))


@each_sharded_family
@pytest.mark.parametrize("level", LEVELS)
def test_a_task_has_all_that_the_protocols_need(family, level):
    for task in FAMILIES[family](n=16, level=level, length=6):
        assert len(task.shards) == 7
        assert all(shard in task.prompt for shard in task.shards)
        assert not re.search(r"[{}]|  ", task.prompt)
        assert task.id.startswith(f"{family}-{level}-")
        assert (task.meta["family"], task.meta["level"]) == (family, level)
        revision, retraction = task.decoys
        assert 2 <= revision.replaces <= 7
        assert retraction.replaces is None
        for decoy in task.decoys:
            assert decoy.answer != task.answer
            assert decoy.text not in task.shards
            assert task.shards[-1].endswith(decoy.undo[-25:])
            if family != "instructions":
                named = [decoy.answer] if isinstance(decoy.answer, str) else decoy.answer
                assert set(named) < set(task.choices)


@each_family
def test_raising_n_extends_the_set(family):
    assert FAMILIES[family](n=12)[:5] == FAMILIES[family](n=5)


@each_family
def test_other_options_give_other_tasks_and_ids(family):
    variants = [{}, {"seed": 1}, {"split": "train"}, {"length": 9}, {"level": "easy", "length": 8}]
    tasks = [task for options in variants for task in FAMILIES[family](n=10, **options)]
    assert len({task.id for task in tasks}) == len(set(map(text_of, tasks))) == 50


def test_tasks_are_the_same_in_every_process_and_version():
    for hash_seed in ("1", "2"):
        env = os.environ | {"PYTHONHASHSEED": hash_seed}
        printed = subprocess.check_output([sys.executable, "-c", FINGERPRINT], env=env, text=True)
        # A change here changes everyone's tasks, and makes their old scores incomparable.
        assert printed.strip() == "57ac1f68791ff05e8da0ff12ad4f307a"


def test_a_family_that_runs_out_of_tasks_refuses_rather_than_repeats():
    def shopping(draw):
        facts = [draw.fact("add", value="milk")]
        extra = draw.fact("add", value="tea")
        return Puzzle(facts, lambda facts: [f.value for f in facts], "set", lambda _: "jam", extra)

    space = 8 * len(wordings("shopping", "test")["add"])
    assert len({task.prompt for task in factory(shopping)(n=space)}) == space
    with pytest.raises(InputError, match=f"ran out of different tasks after {space}"):
        factory(shopping)(n=space + 1)


@each_sharded_family
def test_a_set_uses_eight_frames_equally(family):
    for split in ("test", "train"):
        tasks = FAMILIES[family](n=24, level="easy", split=split)
        assert list(Counter(task.meta["wording"] for task in tasks).values()) == [3] * 8
        openers, questions = zip(*wordings(family, split)["frames"], strict=True)
        assert len(set(openers)) == len(set(questions)) == 8


def test_the_splits_share_no_wording():
    test, train = (
        {
            re.sub(r"\{\w+\}|\W", "", text.lower())
            for name in [*FAMILIES, "undo"]
            for text in templates(name, split)
        }
        for split in ("test", "train")
    )
    assert not test & train


def test_every_item_is_in_one_split_and_kind_and_in_no_wording():
    items = [
        item.lower()
        for split in ("test", "train")
        for kind in vocabulary(split).values()
        for item in kind
    ]
    assert [item for item, count in Counter(items).items() if count > 1] == []
    for name in [*FAMILIES, "undo"]:
        assert not set(items) & words_of(templates(name, "test") + templates(name, "train"))


@each_family
def test_no_task_names_an_item_of_the_other_split(family):
    for split, other in [("test", "train"), ("train", "test")]:
        kinds = dict(vocabulary(other))
        if family != "corrections":  # Prices and counts are numbers too, but not items.
            del kinds["code"]
        tasks = [t for level in LEVELS for t in FAMILIES[family](n=16, level=level, split=split)]
        text = " ".join(map(text_of, tasks))
        items = "|".join(item for kind in kinds.values() for item in kind)
        assert not re.findall(rf"\b(?:{items})\b", text)


@each_family
def test_a_spec_sets_the_options(family):
    part = Registry("tasks", FAMILIES).find(f"{family}:n=2,length=50,level=hard,split=train,seed=3")
    expected = FAMILIES[family](n=2, length=50, level="hard", split="train", seed=3)
    assert digest(part.build()) == digest(expected)
    assert summary(part.factory).endswith(".")


@pytest.mark.parametrize(
    ("key", "value"),
    [("n", 0), ("n", 100_001), ("length", 2), ("length", 51), ("level", "hrad"), ("split", "dev")],
)
def test_options_out_of_range_are_refused_in_a_spec_and_in_python(key, value):
    with pytest.raises(InputError, match=f"recall cannot take {key}={value}"):
        Registry("tasks", FAMILIES).find(f"recall:{key}={value}")
    with pytest.raises(InputError, match=f"recall cannot take {key}={value}"):
        FAMILIES["recall"](**{key: value})
