import asyncio
import gc
import json
import shutil
import sys
import weakref

import pytest
import torch
from msgspec.structs import replace
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer

from manyturn.core.calls import Options
from manyturn.core.errors import FatalError, InputError, ModelError
from manyturn.core.messages import Message
from manyturn.models.local import hf, loading
from manyturn.models.local.packed import PackedModel
from manyturn.models.local.sampling import Distribution
from manyturn.training.model.policy import Policy
from manyturn.training.packing import Row
from manyturn.training.scaling.team import Team
from support.policies import loaded, logits_of, nudge, recipe_for
from support.tiny_models import BOS, END, TEMPLATE, generate, save_tiny_model

HELLO = [Message("user", "Hello")]
GREEDY = Options(temperature=0, max_tokens=10, logprobs=0)
ROWS = [Row((0, 9, 8, 7, 6), 2), Row((0, 9, 8, 20), 3)]
LORA = {"lora": {"rank": 2}}

both_ways = pytest.mark.parametrize("way", [{}, LORA], ids=["full", "lora"])


async def ask(named, messages=HELLO, options=GREEDY):
    return (await named.model.reply(messages, options)).calls[0]


def row_of(call):
    return Row(call.tokens.prompt_ids + call.tokens.ids, len(call.tokens.prompt_ids))


def flat(lists):
    return [value for values in lists for value in values]


def pick_first(logits, hidden, at, index):
    return logits.float().log_softmax(-1)[at, :1]


def assert_trainer_agrees(policy, calls, tolerance=1e-4):
    trainers = flat(policy.logprobs([row_of(call) for call in calls]))
    assert trainers == pytest.approx(flat(call.tokens.logprobs for call in calls), abs=tolerance)


@both_ways
async def test_the_sampler_follows_each_update_and_leaves_the_model_trainable(tiny, way):
    replies = set()
    with loaded(tiny.folder, **way) as policy:
        for step in (1, 2):
            nudge(policy, step)
            before = logits_of(policy.model)
            async with policy.sampler(f"step {step}") as named:
                call = await ask(named)
            assert named.name == call.model == f"step {step}"
            assert call.tokens.ids == generate(policy.model, call.tokens.prompt_ids, 10)
            assert torch.equal(logits_of(policy.model), before)
            replies.add(call.tokens.ids)
        await policy.run(policy.packer.backward, ROWS, pick_first, lambda found, _: found.sum())
        assert all(weight.grad.any() for weight in policy.parameters().values())
    assert len(replies) == 2


@both_ways
@pytest.mark.parametrize(("dtype", "tolerance"), [("auto", 1e-4), ("bfloat16", 0.4)])
async def test_the_trainers_logprobs_are_the_samplers(tiny, way, dtype, tolerance):
    with loaded(f"hf:{tiny.folder},dtype={dtype},batch=2", **way) as policy:
        nudge(policy)
        async with policy.sampler("step 1") as named:
            seeded = [replace(GREEDY, temperature=0.7, seed=seed) for seed in range(4)]
            calls = await asyncio.gather(*(ask(named, options=each) for each in seeded))
        assert_trainer_agrees(policy, calls, tolerance)
        assert policy.packer.packs
        policy.packer.backward(ROWS, pick_first, lambda found, _: found.sum())
        assert {weight.grad.dtype for weight in policy.parameters().values()} == {torch.float32}
        computed = logits_of(policy.model).dtype
        assert computed == (torch.float32 if dtype == "auto" else torch.bfloat16)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("gpt2", {"head_dim": None}), ("mixtral", {"num_local_experts": 2}), ("gemma2", {})],
)
async def test_adapters_of_other_architectures_are_sampled(tmp_path, kind, settings):
    save_tiny_model(tmp_path, kind, **settings)
    with loaded(tmp_path, **LORA) as policy:
        nudge(policy)
        async with policy.sampler("step 1") as named:
            assert_trainer_agrees(policy, [await ask(named)])


async def test_a_model_that_cannot_be_batched_is_tried_and_warned_of_once(
    tmp_path, caplog, monkeypatch
):
    save_tiny_model(tmp_path, "gemma2")
    trials, adopt = [], PackedModel.adopt
    monkeypatch.setattr(PackedModel, "adopt", lambda model: trials.append(1) or adopt(model))
    with loaded(tmp_path) as policy:
        for step in (1, 2):
            async with policy.sampler(f"step {step}") as named:
                await ask(named)
        assert policy.model.generation_config.eos_token_id is not None
    assert (len(trials), caplog.text.count("cannot be batched")) == (1, 1)


@both_ways
async def test_a_sampler_is_closed_and_freed_on_leaving(tiny, way, monkeypatch):
    copies, serve = [], loading.serve

    def watched(model, *rest, **options):
        engine = serve(model, *rest, **options)
        copies.extend(map(weakref.ref, model.modules()))
        return engine

    monkeypatch.setattr(loading, "serve", watched)
    with loaded(tiny.folder, **way) as policy:
        gc.disable()
        try:
            async with policy.sampler("step 1") as named:
                await ask(named)
            assert copies and not any(each() is not None for each in copies)
        finally:
            gc.enable()
        with pytest.raises(ModelError, match="closed"):
            await ask(named)


async def test_other_work_runs_between_the_tokens_of_a_reply(tiny, monkeypatch):
    monkeypatch.setattr(Distribution, "sample", lambda *_: 50)
    begun = asyncio.Event()

    async def note(delta):
        begun.set()

    with loaded(tiny.folder) as policy:
        expected = policy.logprobs(ROWS)
        async with policy.sampler("step 1") as named:
            long = asyncio.create_task(ask(named, options=Options(max_tokens=2000, on_piece=note)))
            await begun.wait()
            assert flat(await policy.run(policy.logprobs, ROWS)) == pytest.approx(flat(expected))
            assert not long.done()
        with pytest.raises(ModelError, match="closed"):
            await long


async def converse(policy, monkeypatch, replies, max_tokens=40):
    """The calls of a conversation in which the model samples these ids."""
    forced, messages, calls = iter(flat(replies)), [], []
    monkeypatch.setattr(Distribution, "sample", lambda *_: next(forced))
    async with policy.sampler("step 1") as named:
        for _ in replies:
            messages += HELLO
            calls.append(await ask(named, messages, replace(GREEDY, max_tokens=max_tokens)))
            messages.append(calls[-1].reply)
    assert [list(row.ids[row.start :]) for row in map(row_of, calls)] == replies
    assert_trainer_agrees(policy, calls)
    return calls


def spelled(policy, text):
    return policy.tokenizer.encode(text, add_special_tokens=False)


async def test_the_sampled_ids_are_trained_where_the_text_would_tokenise_otherwise(
    tmp_path, monkeypatch
):
    save_tiny_model(tmp_path, vocab_size=261)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    tokenizer.add_tokens(["hello"])
    tokenizer.save_pretrained(tmp_path)
    with loaded(tmp_path) as policy:
        pieces = [*spelled(policy, "he"), *spelled(policy, "llo"), END]
        first, second = await converse(policy, monkeypatch, [pieces, pieces])
    assert first.reply.text == "hello"
    assert 260 in second.tokens.prompt_ids


@pytest.mark.parametrize("cut", [False, True])
async def test_start_and_closing_tokens_come_once_and_carry_loss_only_if_sampled(
    tiny, monkeypatch, cut
):
    with loaded(tiny.folder) as policy:
        reply = spelled(policy, "abc") if cut else [*spelled(policy, "ab"), END]
        first, second = await converse(policy, monkeypatch, [reply, reply], max_tokens=3)
        said = [message.to_dict() for message in second.messages]
        whole = policy.tokenizer.apply_chat_template(
            said, add_generation_prompt=True, tokenize=False
        )
        assert policy.tokenizer.decode(second.tokens.prompt_ids) == whole
    assert first.finish == ("length" if cut else "stop")
    assert second.tokens.prompt_ids[: len(row_of(first).ids)] == row_of(first).ids
    assert [second.tokens.prompt_ids.count(token) for token in (BOS, END)] == [1, 3]


async def test_reasoning_that_the_template_drops_is_trained_in_its_own_context(
    tmp_path, monkeypatch
):
    stripping = TEMPLATE.replace("m.content", "m.content.split('</think>')[-1]")
    save_tiny_model(tmp_path, template=stripping)
    with loaded(tmp_path) as policy:
        reply = [*spelled(policy, "<think>a</think>b"), END]
        first, second = await converse(policy, monkeypatch, [reply, reply])
        assert "think" not in policy.tokenizer.decode(second.tokens.prompt_ids)
    assert first.reply.reasoning == "a"


@both_ways
async def test_the_version_follows_the_weights(tiny, way):
    with loaded(tiny.folder, **way) as policy, loaded(tiny.folder, **way) as twin:
        versions = [policy.version()]
        assert twin.version() == versions[0]
        with torch.no_grad():
            for weight in policy.parameters().values():
                weight.view(-1)[-1:].view(torch.int32).add_(1)  # The smallest change there is.
                versions.append(policy.version())
                weight.neg_()
                versions.append(policy.version())
        for one, name in [(policy, "step 1"), (policy, "step 2"), (twin, "step 1")]:
            async with one.sampler(name) as named:
                versions.append(named.version)
    assert len(set(versions)) == len(versions)


def test_an_adapter_starts_from_the_seed_alone(tiny):
    def start(seed, team):
        state = torch.get_rng_state()
        with loaded(tiny.folder, team, seed=seed, **LORA) as policy:
            assert torch.equal(torch.get_rng_state(), state)
            torch.rand(1)
            return policy.version()

    assert start(1, Team()) == start(1, Team(rank=1, size=2)) != start(2, Team())


@both_ways
def test_the_reference_is_the_starting_model_however_late_it_is_asked_for(tiny, way):
    with loaded(tiny.folder, **way) as policy:
        start, trained = policy.packer.read(ROWS, pick_first), policy.parameters()
        nudge(policy)
        with policy.reference() as reference:
            assert torch.allclose(reference.read(ROWS, pick_first), start, atol=1e-5)
        assert not torch.allclose(policy.packer.read(ROWS, pick_first), start, atol=1e-2)
        assert all(weight.requires_grad for weight in trained.values())


@pytest.mark.parametrize(
    ("tied", "asked", "frozen"),
    [(True, False, [True, True]), (False, False, [True, False]), (True, True, [False, False])],
)
def test_embeddings_are_frozen_unless_asked_for(tmp_path, tied, asked, frozen):
    save_tiny_model(tmp_path, tie_word_embeddings=tied).bfloat16().save_pretrained(tmp_path)
    with loaded(tmp_path, train_embeddings=asked) as policy:
        ends = policy.model.get_input_embeddings(), policy.model.get_output_embeddings()
        assert [not each.weight.requires_grad for each in ends] == frozen
        assert policy.model.dtype == torch.float32


def test_an_adapter_takes_the_modules_that_are_named(tiny):
    with loaded(tiny.folder, lora={"modules": ["q_proj", "1.mlp.up_proj"]}) as policy:
        assert len(policy.parameters()) == 2 * 3
    for name, hint in [("qproj", "'q_proj'"), ("lm_head", "not a linear layer")]:
        with pytest.raises(InputError, match=hint), loaded(tiny.folder, lora={"modules": [name]}):
            pass


@pytest.mark.parametrize("first", [{}, LORA], ids=["full", "lora"])
@both_ways
async def test_what_is_saved_loads_everywhere_and_can_be_trained_on(tmp_path, first, way):
    save_tiny_model(start := tmp_path / "base", tie_word_embeddings=True)
    settings = b'{"eos_token_id": [1, 3], "do_sample": false, "temperature": 0.6}'
    (start / "generation_config.json").write_bytes(settings)
    expected = logits_of(AutoModelForCausalLM.from_pretrained(start))
    for number, each in enumerate([first, way]):
        with loaded(start, **each) as policy:
            assert torch.allclose(logits_of(policy.model), expected, atol=1e-4)
            nudge(policy, number)
            expected = logits_of(policy.model)
            policy.save(start := tmp_path / f"out{number}")
            assert torch.equal(logits_of(policy.model), expected)
    is_adapter = bool(way and not first)
    assert (start / "adapter_config.json").exists() == is_adapter
    for library in [AutoModelForCausalLM, *[AutoPeftModelForCausalLM] * is_adapter]:
        assert torch.allclose(
            logits_of(model := library.from_pretrained(start)), expected, atol=1e-4
        )
    assert AutoTokenizer.from_pretrained(start).chat_template == TEMPLATE
    if not is_adapter:
        assert (start / "generation_config.json").read_bytes() == settings
    tokens = (await hf(str(start)).reply(HELLO, GREEDY)).calls[0].tokens
    assert tokens.ids == generate(model, tokens.prompt_ids, 10)


def test_each_process_takes_its_own_gpu_unless_the_spec_names_one(tiny, monkeypatch):
    asked = []
    monkeypatch.setattr(
        loading, "choose_device", lambda name: asked.append(name) or torch.device("cpu")
    )
    for device in ("cuda", "cuda:0"):
        with loaded(f"{tiny.folder},device={device}", Team(device="cuda:1")):
            pass
    assert asked == ["cuda:1", "cuda:0"]


async def test_running_out_of_memory_is_explained(tiny):
    with Policy(recipe_for(tiny.folder), Team()) as policy:
        with pytest.raises(FatalError, match="Lower tokens_per_pass"):
            await policy.run(torch.empty, 2**58)
        with pytest.raises(RuntimeError, match="negative"):
            await policy.run(torch.empty, -1)


def test_the_launchers_device_wins_over_auto_but_not_the_cpu(tiny):
    launched = Team(device="mps" if torch.cuda.is_available() else "cuda:1")
    with loaded(f"{tiny.folder},device=cpu", launched) as policy:
        assert policy.device.type == "cpu"
    with pytest.raises(FatalError, match="torch finds no"), loaded(tiny.folder, launched):
        pass


@pytest.mark.parametrize(
    ("model", "settings", "reason"),
    [
        ("openai:gpt-4o-mini", {}, "Set model to hf:"),
        ("app.py:chat", {}, "Set model to hf:"),
        ("hf:{},dtype=int8", {}, "dtype=int8"),
        ("{},dtype=float16", {}, "dtype=float16"),
        ("hf:{},device=gpu", {}, "cuda:N"),
        ("{}/absent", {}, "no folder"),
        ("{}", LORA | {"train_embeddings": True}, "Remove one"),
    ],
)
def test_what_cannot_be_trained_is_refused_at_once(tiny, model, settings, reason):
    with pytest.raises(InputError, match=reason):
        Policy(recipe_for(model.format(tiny.folder), **settings), Team())


def test_stacking_adapters_in_bfloat16_is_warned_of(tiny, tmp_path, caplog):
    with loaded(f"{tiny.folder},dtype=bfloat16", **LORA) as policy:
        policy.save(tmp_path)
    for dtype, warnings in (("float32", 0), ("bfloat16", 1)):
        with loaded(f"{tmp_path},dtype={dtype}", **LORA):
            assert caplog.text.count("rounds small changes away") == warnings


def test_a_server_cannot_stack_adapters(tiny, tmp_path):
    (tmp_path / "adapter_model.safetensors").touch()
    config = json.dumps({"base_model_name_or_path": tiny.folder})
    (tmp_path / "adapter_config.json").write_text(config, "utf-8")
    with pytest.raises(InputError, match="Merge it"):
        Policy(recipe_for(tmp_path, server={"url": "http://unused.invalid"}, **LORA), Team())


def test_a_missing_extra_is_named(tiny, monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(InputError, match=r"needs peft.*\[train\]"):
        Policy(recipe_for(tiny.folder), Team())


def test_broken_weights_are_explained(tiny, tmp_path):
    shutil.copytree(tiny.folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(FatalError, match="Cannot load hf:"), loaded(tmp_path):
        pass
