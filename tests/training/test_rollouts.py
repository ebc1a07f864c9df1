import asyncio
import contextlib
import json
import pickle
import sqlite3
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

import manyturn as mt
from manyturn.core.errors import FatalError, ModelError
from manyturn.core.messages import ToolCall
from manyturn.runs.forks import forked_at
from manyturn.training.recipe import HeldOut, Reward, Stage
from manyturn.training.samples import by_group, sampled, trained
from support.fakes import remembers, sum_tasks, write_tasks
from support.sampled_play import Dice, by_environment, collect, replies, rollouts_of

OWN = """
from manyturn import Ending, Message, Step

class Board:
    def __init__(self, seed):
        self.seed, self.moves = seed, []
    async def start(self):
        return Step((Message("user", f"Board {self.seed}"),), state=self.moves)
    async def step(self, reply):
        self.moves.append(reply.text)
        ending = Ending() if len(self.moves) == 5 else None
        return Step((Message("user", "Next."),), 0.1, ending=ending, state=self.moves)
    async def close(self): ...

def refund() -> str:
    "Refund the order."
    with open(__file__ + ".log", "a") as log:
        log.write("x")
    return "Done."

def helper(messages):
    return "Notes."

async def last_turn(play, fork, *, size: int = 2):
    (root,) = await play(1)
    return await fork([(root, len(root.episode.turns) - 1)] * size)

async def past_the_end(play, fork):
    return await fork([((await play(1))[0], 99)])
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN, "utf-8")
    return f"py:{tmp_path / 'own.py'}"


@pytest.fixture
def opened(tmp_path):
    """Rollouts on the sums t0 to t5, unless other tasks are given."""
    sums, held = write_tasks(tmp_path / "sums.jsonl", 6), HeldOut(tasks="recall:n=1,level=easy")

    def open_(tasks=sums, name="run.db", **settings):
        usual = {"tasks_per_step": 2, "sampling": "groups:size=3", "held_out": held}
        return rollouts_of(tmp_path / name, tasks, **usual | settings)

    return open_


@pytest.fixture
def step(opened):
    async def play(model=None, **settings):
        async with opened(**settings) as rollouts:
            return await collect(rollouts, model)

    return play


def task_ids(samples):
    return [members[0].episode.task.id for members in by_group(samples).values()]


def stored(tmp_path):
    return list(mt.open_run(tmp_path / "run.db").episodes())


def unsure_of_even_tasks(messages, rng):
    right = remembers(messages)
    return rng.choice([right, "No."]) if right[-2] in "357" else right


async def test_a_group_shares_its_start_but_no_sample(step, own):
    samples = await step(tasks=f"{own}:Board", protocols=(), tasks_per_step=3)
    starts = [{s.episode.messages[0].text for s in group} for group in by_group(samples).values()]
    assert list(map(len, starts)) == [1, 1, 1] and len(set.union(*starts)) == 3
    assert len({text for each in samples for text in replies(each.episode)}) == 9 * 5
    first = samples[0]
    assert [step.state for step in first.steps] == [replies(first.episode)[:n] for n in range(6)]
    assert first.components == ((0.1,) * 5,) and len(trained(first)) == 5


async def test_a_group_shares_the_seed_of_a_protocol_that_draws(step):
    samples = await step(protocols=("distract",))
    said = [
        {tuple(m.text for m in each.episode.messages if m.role == "user") for each in group}
        for group in by_group(samples).values()
    ]
    assert list(map(len, said)) == [1, 1]


async def test_each_episode_acts_for_itself_and_a_replayed_step_does_not_act_again(
    step, own, tmp_path
):
    def refunding(messages, rng):
        call = mt.Message("assistant", tool_calls=(ToolCall("c", "refund", "{}"),))
        return call if len(messages) == 1 else "Done."

    for _ in range(2):
        samples = await step(Dice(refunding), tools=f"{own}:refund")
        assert (tmp_path / "own.py.log").read_text() == "x" * 6
    assert not any(each.void for sample in samples for each in sample.steps)


async def test_tasks_come_in_shuffled_epochs_and_any_step_can_be_played_alone(opened):
    async with opened(tasks_per_step=4) as rollouts:
        steps = [await collect(rollouts, step=step) for step in (1, 2, 3)]
    drawn = [task for samples in steps for task in task_ids(samples)]
    assert sorted(drawn[:6]) == sorted(drawn[6:]) == [f"t{n}" for n in range(6)]
    assert drawn[:6] != drawn[6:]
    async with opened(name="resumed.db", tasks_per_step=4) as rollouts:
        assert await collect(rollouts, step=3) == steps[2]
    async with opened(name="other.db", tasks_per_step=4, seed=1) as rollouts:
        assert task_ids(await collect(rollouts)) != drawn[:4]


async def test_groups_take_turns_among_the_protocols_that_apply(opened, tmp_path):
    async with opened(protocols=("sharded", "full"), tasks_per_step=1) as rollouts:
        steps = [await collect(rollouts, step=step) for step in (1, 2, 3)]
    assert [each[0].episode.arm.protocol for each in steps] == ["sharded", "full", "sharded"]
    script = {"id": "s", "turns": [{"user": "Say 1.", "answer": "1"}]}
    (tmp_path / "mixed.json").write_text(json.dumps([script, *sum_tasks(1)]), "utf-8")
    async with opened(tmp_path / "mixed.json") as rollouts:
        episodes = [each.episode for each in await collect(rollouts)]
    assert {(e.task.id, e.arm.protocol) for e in episodes} == {("s", "script"), ("t0", "sharded")}


async def test_all_groups_play_at_once_up_to_the_concurrency(step):
    for concurrency, most in ((64, 6), (4, 4)):
        await step(model := Dice(), name=f"{concurrency}.db", concurrency=concurrency)
        assert model.most_waiting == most


async def test_a_slow_group_holds_up_no_other_groups_forks(step):
    forked, waited = asyncio.Event(), []

    async def rewarded(sample):
        if sample.episode.branch:
            forked.set()
        elif sample.group == 0:
            waited.append(await asyncio.wait_for(forked.wait(), 30))
        return await by_environment(sample)

    await step(sampling="tree", rewarded=rewarded)
    assert waited == [True, True]


@pytest.mark.parametrize("train_helpers", [False, True])
async def test_helper_calls_to_the_policy_are_trained_on_request(step, train_helpers):
    sample, *_ = await step(context="state", temperature=0.7, train_helpers=train_helpers)
    notes, answer = sample.episode.turns[2].calls
    assert (answer.model, answer.trainable, answer.request["temperature"]) == ("step 1", True, 0.7)
    assert (notes.trainable, notes.request["temperature"]) == (train_helpers, 0.7 * train_helpers)
    assert [turn for turn, _, _ in trained(sample)] == sorted([0, 1, 2] + [1, 2] * train_helpers)
    assert bytes(answer.tokens.prompt_ids).decode().count(notes.reply.text) == 1


async def test_another_models_calls_and_rejected_drafts_are_never_trained(step, own):
    sample, *_ = await step(context=f"state:model=[{own}:helper]", train_helpers=True)
    assert len(sample.episode.turns[2].calls) == 2 and len(trained(sample)) == 3
    sample, *_ = await step(Dice(lambda *_: "No."), context="verify", name="verify.db")
    assert [(turn, call) for turn, call, _ in trained(sample)] == [(0, 2), (1, 2), (2, 2)]


async def test_each_stage_has_its_tasks_and_turn_limit(opened, own):
    curriculum = (Stage(max_turns=2, steps=1), Stage(tasks="guess-number:n=2", steps=1))
    async with opened(f"{own}:Board", curriculum=curriculum, max_turns=3) as rollouts:
        firsts = [(await collect(rollouts, step=at + 1, stage=at))[0] for at in range(3)]
    assert [len(each.episode.turns) for each in firsts] == [2, 3, 3]
    assert [each.episode.task.id[:5] for each in firsts] == ["Board", "guess", "Board"]
    assert {each.episode.ending for each in firsts} == {mt.Ending("truncated", "max_turns")}
    assert firsts[0].episode.score.value == pytest.approx(0.2)


async def test_an_episode_that_ends_at_the_turn_limit_is_not_truncated(step):
    assert {each.episode.ending for each in await step(max_turns=3)} == {mt.Ending()}


@pytest.mark.parametrize("silence", ["", " \n", "<think>Hm.</think>"])
async def test_an_empty_reply_is_void_and_ends_the_episode_only_under_the_filter(step, silence):
    model = Dice(lambda messages, rng: silence if len(messages) == 3 else "Fine.")
    sample, *_ = await step(model)
    assert [each.void for each in sample.steps] == [False, False, True, False]
    sample, *_ = await step(model, filters=("void",))
    assert (len(sample.episode.turns), sample.episode.ending.reason) == (2, "void")


async def test_a_reply_without_a_move_is_void_and_a_blocked_move_is_not(step):
    model = Dice(lambda messages, rng: "up" if len(messages) < 13 else "Nice room.")
    sample, *_ = await step(model, tasks="sokoban:n=1", max_turns=7)
    assert any("blocked" in message.text for message in sample.episode.messages)
    assert [each.void for each in sample.steps] == [False] * 7 + [True]


async def test_a_reply_without_a_query_is_void_once_the_request_is_whole(step):
    def say(messages, rng):
        return "```sql\nSELECT 0\n```" if len(messages) == 5 else "What else?"

    protocols = ("attempts:sharded=true",)
    settings = {"sampling": "groups:size=1", "tasks_per_step": 1, "protocols": protocols}
    (sample,) = await step(Dice(say), tasks="sql:n=1,level=easy", **settings)
    assert [each.void for each in sample.steps] == [False, False, True, False, True]


async def test_a_tree_has_a_leaf_for_each_root_and_fork(step):
    samples = await step(model := Dice(), sampling="tree:rounds=2", tasks_per_step=6)
    assert set(Counter((each.group, each.tree) for each in samples).values()) == {1 + 2 * 2}
    by_name = {(each.group, each.tree, each.episode.branch): each.episode for each in samples}
    fresh = 0
    for (group, tree, branch), episode in by_name.items():
        turn, parent = forked_at(branch) or 0, by_name[group, tree, branch.rpartition("/")[0]]
        assert episode.turns[:turn] == parent.turns[:turn]
        assert not branch or replies(episode)[turn] != replies(parent)[turn]
        fresh += 3 - turn
    assert len(by_name) == 60 and len(model.requests) == fresh
    assert {forked_at(branch) for _, _, branch in by_name} == {None, 0, 1, 2}
    assert any("/" in branch for _, _, branch in by_name)


async def test_a_tree_forks_where_the_entropy_is_highest_and_then_elsewhere(step):
    model = Dice(entropy=lambda messages: {1: 0.5, 3: 0.1, 5: 2.0}[len(messages)])
    sampling = "tree:trees=1,rounds=2,forks=1,at=uncertain"
    samples = await step(model, sampling=sampling, tasks_per_step=1)
    assert [each.episode.branch for each in samples] == ["", "t3.1", "t1.2"]


async def test_a_pair_parts_at_one_turn_and_trains_only_that(step):
    groups = by_group(await step(sampling="pairs", tasks_per_step=12)).values()
    for trunk, one, other in groups:
        turn = one.only_turn
        assert (trunk.left_out, trunk.in_baseline, trained(trunk)) == ("trunk", False, [])
        ((at, _, first),), ((_, _, second),) = trained(one), trained(other)
        assert at == turn == other.only_turn and first.prompt_ids == second.prompt_ids
        assert len({replies(each.episode)[turn] for each in (trunk, one, other)}) == 3
    assert {one.only_turn for _, one, _ in groups} == {0, 1, 2}


async def test_one_turn_compares_last_replies_to_one_history(step):
    trunk, *forks = await step(sampling="one-turn:size=3", tasks_per_step=1)
    assert not trunk.in_baseline and [each.only_turn for each in forks] == [2, 2, 2]
    assert {tuple(replies(each.episode)[:2]) for each in forks} == {
        tuple(replies(trunk.episode)[:2])
    }
    assert len({replies(each.episode)[2] for each in forks}) == 3


async def test_the_users_own_sampler(step, own):
    samples = await step(sampling=f"{own}:last_turn,size=3", tasks_per_step=1)
    assert [each.episode.branch for each in samples] == ["t3.1", "t3.2", "t3.3"]
    with pytest.raises(mt.InputError, match=r"past_the_end failed: .*no turn at 99"):
        await step(sampling=f"{own}:past_the_end")
    with pytest.raises(mt.InputError, match="is not a sampler"):
        await step(sampling=f"{own}:refund")


async def test_flat_groups_are_replaced_by_new_tasks_only_on_request(step):
    settings = {"sampling": "groups:size=12", "tasks_per_step": 3}
    plain = await step(Dice(unsure_of_even_tasks), **settings)
    assert len(plain) == 36 and all(each.in_baseline and not each.left_out for each in plain)
    samples = await step(Dice(unsure_of_even_tasks), resample=9, **settings)
    assert len(samples) > 36 and len(set(task_ids(samples))) == len(task_ids(samples))
    assert sorted(task_ids(each for each in samples if each.in_baseline)) == ["t0", "t2", "t4"]
    assert all((each.left_out == "flat") != each.in_baseline for each in samples)


async def test_ties_are_of_weighted_totals_and_resampling_gives_up(step):
    async def cancelling(sample):
        return replace(sample, components=((0.1 * sample.tree, 0, 0), (0, 0, 0.3 * sample.tree)))

    rewards = (Reward(use="environment", weight=-3), "environment")
    samples = await step(rewarded=cancelling, rewards=rewards, resample=4)
    assert len(by_group(samples)) == 10 and {each.left_out for each in samples} == {"flat"}


class Rank:
    """One of several threads that stand for processes."""

    def __init__(self, rank, board, barrier):
        self.rank, self.board, self.barrier, self.leads = rank, board, barrier, rank == 0

    def share(self, items):
        return items[self.rank :: len(self.board)]

    def gather(self, items):
        self.board[self.rank] = pickle.dumps(items)
        self.barrier.wait()
        gathered = [item for each in self.board for item in pickle.loads(each)]
        self.barrier.wait()
        return gathered


def test_the_samples_do_not_depend_on_the_number_of_processes(opened):
    async def play(name, team=None):
        model = Dice(unsure_of_even_tasks)
        async with opened(name=name, sampling="tree", tasks_per_step=4, resample=3) as rollouts:
            return await collect(rollouts, model, team=team), len(model.requests)

    alone, calls = asyncio.run(play("alone.db"))
    shared = [None] * 3, threading.Barrier(3, timeout=60)
    with ThreadPoolExecutor(3) as pool:
        ranks = list(
            pool.map(lambda at: asyncio.run(play(f"{at}.db", Rank(at, *shared))), range(3))
        )
    assert len(by_group(alone)) > 4 and [samples for samples, _ in ranks] == [alone] * 3
    assert sum(share for _, share in ranks) == calls


async def test_a_failed_episode_is_unscored_and_a_failed_step_stops_training(step, caplog):
    def failing(chance):
        def say(messages, rng):
            if rng.random() < chance:
                raise ModelError("The server is down.")
            return "Fine."

        return Dice(say)

    samples = await step(failing(0.2), sampling="tree", tasks_per_step=6)
    marks = {(each.episode.status, each.left_out, each.in_baseline) for each in samples}
    assert marks == {("done", "", True), ("error", "unscored", False)}
    assert caplog.text.count("The server is down.") == 1
    for sampling in ("groups", "tree", "pairs"):
        with pytest.raises(FatalError, match=r"Every episode of step 1 .* The server is down"):
            await step(failing(1), name="down.db", sampling=sampling, resample=2)


async def test_every_episode_is_kept_with_the_advantages_of_its_trained_calls(opened, tmp_path):
    settings = {"context": "state", "train_helpers": True, "tasks_per_step": 8}
    async with opened(sampling="tree", **settings) as rollouts:
        first, second, *rest = await collect(rollouts)
        sizes = [len(tokens.ids) for turn, _, tokens in sampled(first.episode) if turn == 2]
        advantages = (0.5, -1.0, tuple(map(float, range(sum(sizes)))))
        first = replace(first, advantages=advantages)
        rollouts.keep([first, replace(second, advantages=(1.0,) * 3, left_out="void"), *rest])
    kept = {(each.task.id, each.repeat, each.branch): each for each in stored(tmp_path)}
    assert len(kept) == 8 * 6

    def read(sample):
        return kept[sample.episode.task.id, sample.episode.repeat, sample.episode.branch]

    assert all(read(each) == each.episode for each in (second, *rest))
    opening, _, middle, notes, last = (tokens for _, _, tokens in sampled(read(first)))
    assert opening.advantages == (0.5,) * len(opening.ids) and set(middle.advantages) == {-1.0}
    assert len(notes.advantages) == sizes[0] and notes.advantages + last.advantages == advantages[2]


async def test_a_replayed_step_replaces_all_that_the_crashed_job_saved_from_it_on(opened, tmp_path):
    async with opened() as rollouts:
        for step in (1, 2, 3):
            rollouts.keep(await collect(rollouts, step=step))
    async with opened(sampling="groups:size=2") as rollouts:
        rollouts.keep(await collect(rollouts, step=2, version="other weights"))
    assert Counter(each.arm.model for each in stored(tmp_path)) == {"step 1": 6, "step 2": 4}


async def test_calls_are_kept_back_to_the_last_checkpoint_and_no_further(opened, tmp_path):
    async with opened(save_every=2) as rollouts:
        for step in (1, 2, 3, 4):
            rollouts.keep(samples := await collect(rollouts, step=step))
    with contextlib.closing(sqlite3.connect(tmp_path / "run.db")) as sql:
        assert sql.execute("SELECT count(*) FROM replies").fetchone() == (2 * 6 * 3,)
    async with opened(save_every=2) as rollouts:
        rollouts.keep(await collect(rollouts, model := Dice(), step=3))
        assert await collect(rollouts, model, step=4) == samples and not model.requests


async def test_a_step_is_kept_while_the_next_is_collected(opened, tmp_path):
    async with opened(sampling="tree", save_every=1) as rollouts:
        await collect(rollouts)
        earlier = await collect(rollouts, step=2)
        later = asyncio.create_task(collect(rollouts, Dice(), step=3))
        while not later.done():
            rollouts.keep(earlier)
            await asyncio.sleep(0)
        rollouts.keep(later.result())
    counts = Counter((each.arm.model, each.status) for each in stored(tmp_path))
    assert counts == {("step 2", "done"): 12, ("step 3", "done"): 12}


def test_report_reads_each_step_though_stages_use_the_same_ids(opened, tmp_path, cli):
    easy = tmp_path / "easy.json"
    easy.write_text(json.dumps([{"id": "t0", "prompt": "Add 1 and 1.", "answer": "3"}]), "utf-8")

    async def play():
        async with opened(curriculum=(Stage(tasks=str(easy), steps=1),), tasks_per_step=6) as each:
            for at in range(2):
                model = Dice(lambda messages, rng: remembers(messages))
                each.keep(await collect(each, model, step=at + 1, stage=at))

    asyncio.run(play())
    arms = json.loads(cli("report", "run.db", "--json").out)["arms"]
    figures = [(arm["model"], arm["episodes"], arm["score"]) for arm in arms]
    assert figures == [("step 1", 18, 0), ("step 2", 18, 1)]
    assert "step 2" in cli("report", "run.db").out
    assert len(cli("export", "run.db").out.splitlines()) == 36
