import copy

import pytest
import torch
from torch import nn

from manyturn.core.calls import Options
from manyturn.core.errors import FatalError
from manyturn.core.messages import Message
from manyturn.models.local import hf, loading
from manyturn.models.local.linear import speed_up
from manyturn.models.local.source import Source
from support.tiny_models import distribution, save_tiny_model


class Layers(nn.Module):
    def __init__(self, bias):
        super().__init__()
        torch.manual_seed(0)
        self.q_proj, self.k_proj, self.v_proj, self.head = (
            nn.Linear(64, size, has_bias)
            for size, has_bias in zip((32, 16, 16, 8), (*bias, False), strict=True)
        )

    def get_output_embeddings(self):
        return self.head


def sped_up(bias, *, int8):
    plain = Layers(bias)
    speed_up(fast := copy.deepcopy(plain), int8=int8)
    return plain, fast


@pytest.mark.parametrize("bias", [(True,) * 3, (False,) * 3, (True, False, True)])
@pytest.mark.parametrize(("int8", "tolerance"), [(False, 1e-5), (True, 0.03)])
@torch.inference_mode()
def test_layers_give_their_own_results_in_any_order_and_on_any_inputs(bias, int8, tolerance):
    plain, fast = sped_up(bias, int8=int8)
    one, other = torch.randn(2, 1, 5, 64)
    for name, inputs in zip("qkvvqkk", (one, one, one, one, other, one, one), strict=True):
        layer, reference = (getattr(model, f"{name}_proj") for model in (fast, plain))
        assert torch.allclose(layer(inputs), reference(inputs), atol=tolerance)
        assert torch.allclose(layer.weight, reference.weight, atol=tolerance / 10)
    assert torch.allclose(fast.head(one), plain.head(one), atol=1e-5)


@torch.inference_mode()
def test_an_int8_row_does_not_depend_on_its_batch():
    _, fast = sped_up((True,) * 3, int8=True)
    rows = torch.randn(4, 64) * torch.tensor([[1], [1000], [0], [1]])
    assert torch.equal(fast.q_proj(rows)[:1], fast.q_proj(rows[:1]))
    assert fast.q_proj(rows).isfinite().all()


@torch.inference_mode()
def test_a_huge_activation_does_not_drown_the_others_in_int8():
    _, fast = sped_up((False,) * 3, int8=True)
    rows = torch.randn(4, 64).index_fill_(1, torch.tensor([0]), 500)
    assert torch.allclose(fast.q_proj(rows), rows @ fast.q_proj.weight.T, atol=0.02)


async def test_int8_is_near_the_model_but_not_the_same_model(tiny):
    model = hf(tiny.folder, dtype="int8")
    options = Options(temperature=0, max_tokens=8, logprobs=0)
    tokens = (await model.reply([Message("user", "Hello")], options)).calls[0].tokens
    exact = distribution(tiny.reference, tokens).log_prob(torch.tensor(tokens.ids))
    assert 1e-4 < (torch.tensor(tokens.logprobs) - exact).abs().mean() < 0.2
    assert model.identity != hf(tiny.folder).identity


async def test_int8_is_refused_where_it_would_do_nothing(tmp_path):
    save_tiny_model(tmp_path, "mamba", max_position_embeddings=None)
    with pytest.raises(FatalError, match="int8 needs"):
        await hf(str(tmp_path), dtype="int8").reply([Message("user", "Hi")], Options())


@pytest.mark.parametrize(
    ("instructions", "stored", "large", "chosen"),
    [
        (True, torch.bfloat16, 1, torch.bfloat16),
        (False, torch.bfloat16, 1, torch.float32),
        (True, torch.float32, 1, torch.float32),
        (True, torch.bfloat16, 1e9, torch.float32),
    ],
)
def test_auto_takes_bfloat16_only_for_a_large_model_on_a_cpu_that_has_it(
    tmp_path, monkeypatch, instructions, stored, large, chosen
):
    save_tiny_model(tmp_path).to(stored).save_pretrained(tmp_path)
    monkeypatch.setattr(loading, "has_bfloat16", lambda: instructions)
    monkeypatch.setattr(loading, "LARGE_WEIGHTS", large)
    assert loading.choose_dtype("auto", torch.device("cpu"), Source(str(tmp_path))) == chosen


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
async def test_half_precision_is_batched_and_near_the_model(tiny, passes, dtype):
    options = Options(temperature=0, max_tokens=8, logprobs=0)
    reply = await hf(tiny.folder, dtype=dtype).reply([Message("user", "Hello " * 9)], options)
    tokens = reply.calls[0].tokens
    exact = distribution(tiny.reference, tokens).log_prob(torch.tensor(tokens.ids))
    assert passes
    assert 0 < (torch.tensor(tokens.logprobs) - exact).abs().mean() < 0.2


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
async def test_half_precision_bears_the_huge_attention_scores_of_qwen2(tmp_path, passes, dtype):
    rope = {"rope_type": "default", "rope_theta": 1e12}
    model = save_tiny_model(
        tmp_path, "qwen2", head_dim=32, rope_parameters=rope, initializer_range=0.1
    )
    attention = model.model.layers[0].self_attn
    for layer in (attention.q_proj, attention.k_proj):  # Adds 65,536 to every product.
        layer.weight.data[15::32], layer.bias.data[15::32] = 0, 256
    model.save_pretrained(tmp_path)
    options = Options(temperature=0, max_tokens=8, logprobs=0)
    reply = await hf(str(tmp_path), dtype=dtype).reply([Message("user", "Hello")], options)
    tokens = reply.calls[0].tokens
    exact = distribution(model, tokens).log_prob(torch.tensor(tokens.ids))
    assert len(passes) >= len(tokens.ids)
    assert (torch.tensor(tokens.logprobs) - exact).abs().mean() < 0.02


@pytest.mark.parametrize("instructions", [True, False])
def test_int8_without_its_instructions_is_said_to_be_slow(instructions, monkeypatch, caplog):
    monkeypatch.setattr(loading, "has_int8", lambda: instructions)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    assert loading.choose_dtype("int8", torch.device("cpu"), None) == torch.float32
    assert ("no int8 instructions" in caplog.text) != instructions
