"""What helpers cost, who pays, and that nothing is paid for twice."""

import pytest

import manyturn as mt
from manyturn.context import CONTEXTS, memo
from support.fakes import sum_tasks

TURNS = 200
HELPED = ["rewrite", "summary", "state", "ergo", "selective", "verify", "memory-tree"]


async def long_chat(strategy, options, turns=TURNS):
    history = ()
    for turn in range(turns):
        history += (mt.Message("user", f"Cats eat fish {turn}."),)
        history += ((await strategy.reply(history, options)).message,)


@pytest.mark.parametrize("in_episode", [True, False], ids=["episode", "proxy"])
@pytest.mark.parametrize("name", CONTEXTS.builtin)
async def test_work_on_a_prefix_is_done_once(name, in_episode, tight_specs, wrap, witness):
    model = witness()
    await long_chat(
        wrap(tight_specs[name][0], model), mt.Options(session={} if in_episode else None)
    )
    assert len(model.asked) <= 3 * TURNS
    assert len(model.sent) <= 2 * TURNS
    assert model.asked or name not in HELPED
    if name != "verify":  # It reads all that the user has said, by definition.
        assert max(map(len, model.asked), default=0) < 1000


@pytest.mark.parametrize("name", HELPED)
async def test_the_memo_is_bounded(name, tight_specs, wrap, witness, monkeypatch):
    monkeypatch.setattr(memo, "MAX_ENTRIES", 12)
    model = witness()
    strategy = wrap(tight_specs[name][0], model)
    await long_chat(strategy, mt.Options(), turns=40)
    assert len(strategy.memo) == 12
    assert len(model.asked) <= 3 * 40


async def test_episodes_share_no_memo(wrap, witness):
    strategy = wrap("rewrite", model := witness())
    for _ in range(2):
        await long_chat(strategy, mt.Options(session={}), turns=3)
    assert (len(model.asked), len(strategy.memo)) == (4, 0)


@pytest.mark.parametrize("name", HELPED)
async def test_a_named_helper_does_all_the_helping(name, tight_specs, wrap, witness):
    model, helper, spec = witness(), witness(), tight_specs[name][0]
    strategy = wrap(f"{spec}{',' if ':' in spec else ':'}model=other", model, helper)
    tools = ({"type": "function", "function": {"name": "look"}},)
    await long_chat(strategy, mt.Options(tools=tools, stop=("x",), temperature=1.0), turns=6)
    assert helper.asked
    assert not (model.asked or helper.sent)
    assert {(each.tools, each.stop, each.temperature) for each in helper.options} == {((), (), 0)}


async def test_a_helper_s_prompt_passes_later_strategies_untouched(tight_specs, wrap, witness):
    model = witness()
    await long_chat(wrap(f"rewrite+{tight_specs['lessons'][0]}", model), mt.Options(), turns=2)
    assert [prompt[:11] for prompt in model.asked] == ["A user sent"]


@pytest.mark.parametrize("name", HELPED)
def test_helper_calls_are_counted_stored_and_resumed(name, tight_specs, witness, tmp_path):
    tasks = [task | {"shards": task["shards"] * 2} for task in sum_tasks(2)]
    settings = {"protocols": ["sharded"], "contexts": tight_specs[name][:1], "progress": False}
    whole = witness()
    report = mt.evaluate(tasks, whole, out=tmp_path / "whole.db", **settings).report().to_dict()
    assert whole.asked
    assert report["arms"][0]["prompt_tokens"] == 10 * len(whole.options)

    cut, out = witness(), tmp_path / "cut.db"
    with pytest.raises(mt.FatalError, match="budget"):
        mt.evaluate(tasks, cut, out=out, budget_tokens=15 * (len(whole.options) - 1), **settings)
    resumed = mt.evaluate(tasks, cut, out=out, **settings).report().to_dict()
    assert sorted(cut.asked) == sorted(whole.asked)
    assert resumed["arms"][0]["prompt_tokens"] == report["arms"][0]["prompt_tokens"]
