import json

import pytest

import manyturn as mt
from manyturn.training.playing.curriculum import stage_after
from manyturn.training.recipe import HeldOut, Recipe, Stage
from support.fakes import sum_tasks, write_tasks
from support.needs import ROOT
from support.sampled_play import cast_of

LOCK = f"py:{ROOT / 'examples' / 'own_env.py'}:Lock"
WITH_TOOLS = """
from manyturn import Message, Step

class Till:
    async def start(self):
        return Step((Message("user", "Go."),), tools=({"type": "function", "function": {}},))
    async def step(self, reply): ...
    async def close(self): ...

class Level(Till):
    def __init__(self, split): ...

class Customer:
    def __call__(self, messages):
        return "Hello."

def refund(order: str) -> str:
    "Refund an order."

def made(split: str):
    return [{"prompt": f"Say {split} {n}.", "answer": split} for n in range(3)]
"""


def tasks_in(task_set):
    return list(task_set.by_version.values())


def ids(task_set):
    return {task.id for task in tasks_in(task_set)}


def write(path, records):
    path.write_text("".join(json.dumps(each) + "\n" for each in records), "utf-8")
    return path


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(WITH_TOOLS, "utf-8")
    return f"py:{tmp_path / 'own.py'}"


@pytest.mark.parametrize(
    ("tasks", "trained", "measured"),
    [
        ("recall:n=6,level=easy", ["sharded"], ["sharded", "full"]),
        ("guess-number:n=6", ["guess-number"], ["guess-number"]),
        (f"{LOCK},n=6", [LOCK], [LOCK]),
    ],
)
async def test_generated_tasks_train_on_one_split_and_hold_out_the_other(
    tasks, trained, measured, caplog
):
    cast = await cast_of(tasks, held_out=HeldOut(limit=4))
    assert [task.meta["split"] for task in tasks_in(cast.stages[0])] == ["train"] * 6
    assert [task.meta["split"] for task in tasks_in(cast.held_out)] == ["test"] * 4
    assert (cast.protocols, cast.held_out_protocols) == (trained, measured)
    assert not caplog.messages


async def test_the_users_own_parts_are_told_the_split(own):
    cast = await cast_of(f"{own}:Level,n=2")
    assert cast.protocols == [f"{own}:Level,split=train"]
    assert cast.held_out_protocols == [f"{own}:Level,split=test"]
    cast = await cast_of(f"{own}:made")
    assert {task.answer for task in tasks_in(cast.stages[0])} == {"train"}
    assert {task.answer for task in tasks_in(cast.held_out)} == {"test"}


async def test_training_on_the_test_split_warns_and_holds_out_a_part_of_it(caplog):
    cast = await cast_of("recall:n=20,level=easy,split=test")
    assert "Leave out split=test" in caplog.text
    assert ids(cast.held_out) and len(ids(cast.held_out) ^ ids(cast.stages[0])) == 20


async def test_a_file_gives_up_a_fifth_by_cluster_and_keeps_it_as_it_grows(tmp_path):
    records = [task | {"cluster": f"c{at // 2}"} for at, task in enumerate(sum_tasks(400))]
    small = await cast_of(write(tmp_path / "small.jsonl", records[:200]))
    large = await cast_of(write(tmp_path / "large.jsonl", records[::-1]), seed=7)
    held, trained = ({t.cluster for t in tasks_in(s)} for s in (large.held_out, large.stages[0]))
    assert 25 <= len(held) <= 55 and len(held ^ trained) == 200
    assert ids(small.held_out) < ids(large.held_out) and ids(small.stages[0]) < ids(large.stages[0])
    capped = await cast_of(tmp_path / "large.jsonl", held_out=HeldOut(limit=11))
    assert len(ids(capped.held_out)) == 10 and len(ids(capped.stages[0])) == 390


async def test_a_curriculum_trains_on_no_cluster_of_the_fifth(tmp_path):
    records = [task | {"cluster": f"c{at % 20}"} for at, task in enumerate(sum_tasks(40))]
    first = Stage(tasks=str(write(tmp_path / "easy.jsonl", records[20:])), steps=1)
    cast = await cast_of(write(tmp_path / "all.jsonl", records[:20]), curriculum=(first,))
    held, trained = ({t.cluster for t in tasks_in(s)} for s in (cast.held_out, cast.stages[0]))
    assert held and len(held ^ trained) == 20


async def test_two_tasks_are_enough_to_split_and_one_is_not(tmp_path):
    cast = await cast_of(write_tasks(tmp_path / "two.jsonl", 2))
    assert len(ids(cast.held_out)) == len(ids(cast.stages[0])) == 1
    with pytest.raises(mt.InputError, match="none can be held out"):
        await cast_of(write_tasks(tmp_path / "one.jsonl", 1))


async def test_held_out_content_is_removed_from_every_stage_whatever_its_id(tmp_path, caplog):
    renamed = [task | {"id": f"other-{task['id']}"} for task in sum_tasks(2)]
    held = HeldOut(tasks=str(write(tmp_path / "held.jsonl", renamed)))
    first = Stage(tasks=str(write_tasks(tmp_path / "easy.jsonl", 3)), steps=1)
    cast = await cast_of(write_tasks(tmp_path / "all.jsonl", 4), held_out=held, curriculum=(first,))
    assert list(map(ids, cast.stages)) == [{"t2"}, {"t2", "t3"}]
    assert caplog.text.count("2 of the tasks") == 2
    with pytest.raises(mt.InputError, match="leaves none to train on"):
        await cast_of(tmp_path / "held.jsonl", held_out=held)


async def test_a_stage_may_put_the_same_tasks_in_an_easier_way():
    cast = await cast_of("recall:n=2", curriculum=(Stage(protocols=("full",), steps=1),))
    played = [[arm.protocol.spec for arm in plan.arms] for plan in cast.plans]
    assert played == [["full"], ["sharded"]]
    assert cast.held_out_protocols == ["sharded", "full"]


async def test_held_out_tasks_of_another_kind_get_their_own_protocol():
    held = HeldOut(tasks="guess-number:n=2")
    cast = await cast_of("recall:n=2", protocols=("snowball",), held_out=held)
    assert cast.held_out_protocols == ["guess-number"]


async def test_full_is_not_added_for_tasks_that_it_could_not_grade(tmp_path, own):
    records = [{"shards": ["Plan a trip.", f"I have {n} days."]} for n in range(4)]
    path, user = write(tmp_path / "open.jsonl", records), f"{own}:Customer"
    cast = await cast_of(path, protocols=("hidden-context",), user=user)
    assert cast.held_out_protocols == ["hidden-context"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"context": "windw"}, "Did you mean 'window'"),
        ({"protocols": ("converse",)}, "needs a model to play the user"),
        ({"scorer": "numbr"}, "Did you mean 'number'"),
        ({"sampling": "tree:at=sometimes"}, "cannot take at=sometimes"),
        ({"sampling": "groups:size=1", "resample": 1}, "always ties"),
        ({"held_out": HeldOut(protocols=("sokoban",))}, "held-out tasks: .* applies to none"),
        ({"curriculum": (Stage(max_turns=2),)}, "Stage 1 .* never end"),
        (
            {"protocols": ("sharded",), "curriculum": (Stage(tasks="guess-number:n=2", steps=1),)},
            "curriculum's tasks guess-number:n=2: .* applies to none",
        ),
    ],
)
async def test_what_cannot_be_played_is_refused(settings, message):
    with pytest.raises(mt.InputError, match=message):
        await cast_of("recall:n=2,level=easy", **settings)


async def test_a_sampler_that_forks_refuses_what_may_act_on_the_world(own):
    tasks = "recall:n=2,level=easy"
    for part in ({"tools": f"{own}:refund"}, {"user": f"{own}:Customer"}):
        await cast_of(tasks, **part)
        await cast_of(
            tasks, sampling="tree", **{k: f"{v},replayable=true" for k, v in part.items()}
        )
        with pytest.raises(mt.InputError, match=r"tree forks episodes.*replayable=true"):
            await cast_of(tasks, sampling="tree", **part)
    with pytest.raises(mt.InputError, match="replayable = True"):
        await cast_of(f"{own}:Till,n=2", sampling="pairs")


async def test_a_turn_limit_below_the_shards_warns(caplog):
    await cast_of("recall:n=2,level=easy", max_turns=2)
    assert "ends 2 of 2 tasks before their last shard" in caplog.text


def stages_along(curriculum, scores):
    recipe = Recipe(model="m", tasks="t", curriculum=curriculum)
    history = [{} if score is None else {"score": score} for score in scores]
    return [stage_after(recipe, history[:done]) for done in range(len(history) + 1)]


def test_a_stage_ends_after_its_steps_or_at_its_score():
    assert stages_along((), [1, 1]) == [0, 0, 0]
    assert stages_along((Stage(steps=2), Stage(steps=1)), [0] * 4) == [0, 0, 1, 2, 2]
    assert stages_along((Stage(score=0.7),), [1, 0, 0.7, 0.7, 0.7, 0]) == [0, 0, 0, 0, 0, 1, 1]
    assert stages_along((Stage(score=0.9, steps=2),), [0, 0]) == [0, 0, 1]
    assert stages_along((Stage(score=0.5),), [1, None, 1]) == [0] * 4


def test_the_scores_of_one_stage_do_not_end_the_next():
    assert stages_along((Stage(score=0.5),) * 2, [1] * 6) == [0, 0, 0, 1, 1, 1, 2]
