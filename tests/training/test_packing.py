"""A packer's outputs and gradients, against those of each row alone in plain transformers."""

import copy
import logging
import random
from contextlib import nullcontext

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from manyturn.training.packing import Packer, Row, attention, tiles
from support.tiny_models import save_tiny_model
from support.trees import forests, prefixes


def branching(seed=0, trunk=9, lengths=(3, 5, 4)):
    """Two groups that open alike and fork at every turn, with one row a turn and a duplicate."""
    draw = random.Random(seed)

    def words(count):
        return tuple(draw.randrange(4, 250) for _ in range(count))

    opening, rows = words(2), []
    histories = [opening + words(trunk) for _ in range(2)]
    for length in lengths:
        turn = [Row(each + words(length), len(each)) for each in histories for _ in range(2)]
        rows += turn
        histories = [row.ids + words(2) for row in turn[1:]]
    return [*rows, rows[0]]


def head_for(rows):
    targets = torch.tensor([token for row in rows for token in row.ids[row.start :]], dtype=int)

    def head(logits, hidden, at, index):
        logprobs = logits.float().log_softmax(-1)[at, targets[index]]
        return torch.stack([logprobs, hidden.float()[at, 0]], 1)

    return head


def loss(outputs, index):
    """Not linear, and different for each target."""
    return ((index + 1.0).sin() * outputs[:, 0] + 0.1 * outputs.square().sum(1)).sum()


def take_gradient(model):
    trained = [each for each in model.parameters() if each.requires_grad]
    flat = [(torch.zeros_like(each) if each.grad is None else each.grad) for each in trained]
    model.zero_grad()
    return torch.cat([each.flatten() for each in flat]).float()


def unpacked(model, rows):
    logits, hidden = [], []
    for row in rows:
        result = model(torch.tensor([row.ids]), output_hidden_states=True, use_cache=False)
        logits.append(result.logits[0, row.start - 1 : -1])
        hidden.append(result.hidden_states[-1][0, row.start - 1 : -1])
    index = torch.arange(sum(map(len, logits)))
    outputs = head_for(rows)(torch.cat(logits), torch.cat(hidden), index, index)
    loss(outputs, index).backward()
    return outputs.detach(), take_gradient(model)


def error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


def assert_equal_to_unpacked(model, rows, packer, tolerance=1e-4):
    outputs, gradient = unpacked(model, rows)
    assert error(packer.read(rows, head_for(rows)), outputs) < tolerance
    assert all(each.grad is None for each in model.parameters())
    found = packer.backward(rows, head_for(rows), loss)
    assert not found.requires_grad
    assert error(found, outputs) < tolerance
    assert error(take_gradient(model), gradient) < tolerance


@pytest.fixture
def llama(tiny):
    return copy.deepcopy(tiny.reference)


@pytest.fixture
def small_tiles(monkeypatch):
    """Short rows then meet every kind of tile."""
    monkeypatch.setattr(tiles, "_SMALL", 3)
    monkeypatch.setattr(attention, "_MOST_QUERIES", 16)


def test_any_tree_and_budget_give_the_unpacked_outputs_and_gradients(llama, small_tiles):
    @settings(max_examples=30, deadline=None, derandomize=True)
    @given(forests(), st.integers(1, 40), st.booleans())
    def check(rows, budget, checkpoints):
        packer = Packer(llama, tokens_per_pass=budget, checkpoint_activations=checkpoints)
        assert packer.packs
        assert_equal_to_unpacked(llama, rows, packer)
        assert packer.tokens_computed == 2 * len(prefixes(rows))

    check()


@pytest.mark.parametrize("budget", [200, 2000])
def test_long_branches_of_a_long_prompt(llama, budget):
    rows = branching(trunk=300, lengths=[140])
    assert_equal_to_unpacked(llama, rows, Packer(llama, tokens_per_pass=budget))


def test_a_shared_token_is_clipped_for_each_row_apart(llama):
    rows = [Row((5, 6, 7, 8), 2), Row((5, 6, 7, 9), 2), Row((5, 6, 4), 2)]
    advantages, losses = torch.tensor([1, 1, -0.5, -0.5, -0.5]), []

    def clipped(outputs, index):
        ratio = 1.5 * (outputs[:, 0] - outputs[:, 0].detach()).exp()
        gains = torch.minimum(ratio * advantages[index], ratio.clamp(0.8, 1.28) * advantages[index])
        losses.append(-gains.sum())
        return losses[-1]

    packer = Packer(llama, tokens_per_pass=16)
    packer.backward(rows, head_for(rows), clipped)
    assert sum(losses).item() == pytest.approx(-0.31, abs=1e-6)
    assert packer.tokens_computed == 3


def test_logits_are_made_once_for_each_position_that_predicts(llama):
    rows, seen = [Row((5, 6, 7, 8), 3)] * 3 + [Row((5, 6, 7, 9, 4), 3)], []

    def head(logits, hidden, at, index):
        seen.append((logits.shape, hidden.shape, at.tolist(), index.tolist()))
        return logits[at, :1]

    Packer(llama, tokens_per_pass=16).read(rows, head)
    assert seen == [((2, 260), (2, 32), [0, 0, 0, 0, 1], [0, 1, 2, 3, 4])]


KINDS = {
    "qwen3": {},
    "mistral": {"sliding_window": 5},
    "gemma3_text": {
        "sliding_window": 4,
        "layer_types": ["sliding_attention", "full_attention"],
        "final_logit_softcapping": 2.0,
    },
    "granite": {"logits_scaling": 4.0},
    "gpt2": {"head_dim": None, "num_key_value_heads": None},
}


@pytest.mark.parametrize("kind", KINDS)
def test_other_architectures_are_packed(kind, tmp_path, small_tiles):
    model = save_tiny_model(tmp_path, kind, **KINDS[kind])
    packer = Packer(model, tokens_per_pass=20)
    assert packer.packs
    assert_equal_to_unpacked(model, branching(lengths=(3, 5)), packer)


def test_the_kernel_for_other_devices_gives_the_same(tmp_path, small_tiles, monkeypatch):
    monkeypatch.setattr(attention, "can_merge", lambda key, value: False)
    model = save_tiny_model(tmp_path, "mistral", sliding_window=12)
    packer = Packer(model, tokens_per_pass=24, checkpoint_activations=True)
    assert packer.packs
    assert_equal_to_unpacked(model, branching(), packer)


UNPACKABLE = {
    "mamba": {"state_size": 4},
    "gemma2": {"attn_logit_softcapping": 1.0, "attn_implementation": "eager"},
    "bloom": {},
}


@pytest.mark.parametrize("kind", UNPACKABLE)
def test_a_model_that_cannot_be_packed_gets_padded_rows_and_one_warning(kind, tmp_path, caplog):
    save_tiny_model(tmp_path, kind, **UNPACKABLE[kind])
    model = AutoModelForCausalLM.from_pretrained(tmp_path)
    with caplog.at_level(logging.WARNING, "manyturn"):
        Packer(model, tokens_per_pass=50)
        packer = Packer(model, tokens_per_pass=50, checkpoint_activations=True)
    assert not packer.packs
    assert caplog.text.count("cannot be packed") == 1
    assert_equal_to_unpacked(model, branching(trunk=3, lengths=(2, 3)), packer)
    before, turns = packer.tokens_computed, [Row(tuple(range(4, 4 + n)), n - 2) for n in (4, 8, 12)]
    packer.read(turns, head_for(turns))
    assert packer.tokens_computed - before == 11


@pytest.mark.parametrize("checkpoints", [False, True])
@pytest.mark.parametrize(
    "where",
    [
        {"target_modules": "all-linear"},
        {"target_modules": ["q_proj"]},
        {"target_modules": ["down_proj", "v_proj"], "layers_to_transform": [1]},
        {"target_modules": ["lm_head"]},
    ],
    ids=["everywhere", "queries", "last layer", "output"],
)
@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
def test_lora(llama, where, checkpoints):
    model = get_peft_model(llama, LoraConfig(r=2, init_lora_weights=False, **where)).eval()
    packer = Packer(model, tokens_per_pass=16, checkpoint_activations=checkpoints)
    assert packer.packs
    assert_equal_to_unpacked(model, branching(lengths=(3, 5)), packer)


def test_checkpointing_keeps_few_activations_in_eval_mode(llama):
    llama.get_input_embeddings().requires_grad_(False)
    rows, sizes = branching(), {}
    for checkpoints in (False, True):
        packer = Packer(llama, tokens_per_pass=32, checkpoint_activations=checkpoints)
        assert_equal_to_unpacked(llama, rows, packer)
        kept = []

        def keep(tensor, kept=kept):
            kept.append(tensor.numel() * (tensor.shape[-1] != 260))
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            packer.backward(rows, head_for(rows), loss)
        llama.zero_grad()
        sizes[checkpoints] = sum(kept)
    assert sizes[True] < sizes[False] / 4
    assert not any(each.training for each in llama.modules())


@pytest.mark.parametrize("way", ["autocast", "autocast within", "weights"])
def test_bfloat16_is_about_as_close_to_float32_as_unpacked(tmp_path, way, small_tiles):
    model, rows = save_tiny_model(tmp_path, initializer_range=0.1), branching(lengths=(3, 5))
    outputs, gradient = unpacked(model, rows)
    precision = torch.autocast("cpu", torch.bfloat16) if way == "autocast" else nullcontext()
    if way == "weights":
        model.bfloat16()
    if way == "autocast within":
        for part in (model.model, model.lm_head):
            part.forward = torch.autocast("cpu", torch.bfloat16)(part.forward)
    with precision:
        plain = error(unpacked(model, rows)[1], gradient)
    with precision:
        packer = Packer(model, tokens_per_pass=16, checkpoint_activations=True)
        assert packer.packs
        assert error(packer.read(rows, head_for(rows)), outputs) < 0.01
        packer.backward(rows, head_for(rows), loss)
    assert 1e-4 < error(take_gradient(model), gradient) < 2 * plain


def test_waiting_passes_share_the_weights_that_autocast_has_rounded(tmp_path):
    model, copies = save_tiny_model(tmp_path), {}
    model.model.forward = torch.autocast("cpu", torch.bfloat16)(model.model.forward)
    packer, rows = Packer(model, tokens_per_pass=10), [Row(tuple(range(4, 55)), 1)]

    def keep(tensor):
        if tensor.shape == (64, 32):  # The weight of a `down_proj`.
            copies[tensor.data_ptr()] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        packer.backward(rows, head_for(rows), loss)
    assert (len(packer.plan(rows)), len(copies)) == (5, len(model.model.layers))


def test_a_thousand_turns(llama):
    """Each reply is dropped from the next prompt, so the tree forks at every turn."""
    history = tuple(4 + turn % 200 for turn in range(1000))
    rows = [Row((*history[:turn], 250, 251), turn) for turn in range(1, 1001)]
    packer = Packer(llama, tokens_per_pass=256)
    some = {0: rows[0], 599: rows[599], 999: rows[999]}
    outputs, gradient = unpacked(llama, list(some.values()))
    places = torch.tensor([2 * turn + offset for turn in some for offset in (0, 1)])

    def loss_of_some(outputs, index):
        chosen = torch.isin(index, places)
        return loss(outputs[chosen], torch.searchsorted(places, index[chosen]))

    assert error(packer.backward(rows, head_for(rows), loss_of_some)[places], outputs) < 1e-4
    assert error(take_gradient(llama), gradient) < 1e-4
    assert packer.tokens_computed == 2000


def test_rows_without_targets_cost_nothing(llama):
    packer = Packer(llama, tokens_per_pass=16)
    for rows in ([], [Row((5, 6), 2)]):
        assert packer.backward(rows, head_for(rows), loss).shape == (0, 2)
    assert packer.tokens_computed == 0


def test_a_head_learns_on_a_frozen_model(llama):
    probe, rows = torch.nn.Linear(32, 1), branching()
    Packer(llama.requires_grad_(False), tokens_per_pass=16).backward(
        rows, lambda logits, hidden, at, index: probe(hidden)[at], lambda values, _: values.sum()
    )
    assert probe.bias.grad.item() == sum(len(row.ids) - row.start for row in rows)


def test_the_model_is_left_as_it_was_even_by_an_interrupt(llama, tmp_path):
    ids, rows = torch.tensor([[5, 6, 7]]), branching()
    before = llama(ids).logits
    packer = Packer(llama, tokens_per_pass=16, checkpoint_activations=True)

    def interrupt(outputs, index):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        packer.backward(rows, head_for(rows), interrupt)
    assert not any("forward" in vars(each) for each in llama.modules())
    assert torch.equal(llama(ids).logits, before)
    llama.save_pretrained(tmp_path)
    assert torch.equal(AutoModelForCausalLM.from_pretrained(tmp_path)(ids).logits, before)
    assert_equal_to_unpacked(llama, rows, packer)
