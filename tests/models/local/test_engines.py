import asyncio

import pytest
import torch
from msgspec.structs import replace
from transformers import AutoModelForCausalLM, AutoTokenizer

from manyturn.core.calls import Options
from manyturn.core.errors import ContextOverflowError, InputError, ModelError
from manyturn.core.messages import Message
from manyturn.models.local import hf
from manyturn.models.local.packed import PackedModel
from support.needs import SMALL_MODEL
from support.tiny_models import END, EOS, distribution, generate, save_tiny_model, tiny_tokenizer

GREEDY = Options(temperature=0, max_tokens=8, logprobs=0)
SYSTEM = Message("system", "Keep it short. " * 20)  # More than one step reads.


async def ask(model, text, options=GREEDY):
    return (await model.reply([Message("user", text)], options)).calls[0]


async def converse(model, opening, turns=3, options=GREEDY, system=SYSTEM):
    history, calls = [system], []
    for text in [opening, "And then?", "Why?"][:turns]:
        history.append(Message("user", text))
        reply = await model.reply(history, options)
        history.append(reply.message)
        calls += reply.calls
    return calls


async def converse_together(model, count=3, **settings):
    chats = (converse(model, f"{number} apples" * number, **settings) for number in range(count))
    return [call for calls in await asyncio.gather(*chats) for call in calls]


def assert_same_as_transformers(calls, reference, ends=(EOS, END)):
    for call in calls:
        assert call.tokens.ids == generate(reference, call.tokens.prompt_ids, 8, ends)
    assert_same_scores(calls, reference)


def assert_same_scores(calls, reference):
    for call in calls:
        expected = distribution(reference, call.tokens)
        logprobs = expected.log_prob(torch.tensor(call.tokens.ids))
        assert call.tokens.logprobs == pytest.approx(logprobs.tolist(), abs=5e-4)
        assert call.tokens.entropy == pytest.approx(expected.entropy().tolist(), abs=5e-4)


async def test_greedy_replies_equal_generate_with_the_cache_cold_and_warm(tiny):
    model = hf(tiny.folder)
    cold, warm = await converse_together(model), await converse_together(model)
    assert_same_as_transformers(cold + warm, tiny.reference)
    assert len({call.tokens.ids for call in cold}) > 3
    assert cold[0].usage.cached_tokens == 0
    assert cold[1].usage.cached_tokens >= cold[0].usage.prompt_tokens
    assert all(call.usage.cached_tokens == call.usage.prompt_tokens - 1 for call in warm)


@pytest.mark.parametrize("room", [1, 850])
async def test_greedy_replies_equal_generate_while_the_cache_evicts(tiny, room):
    model = hf(tiny.folder, cache_gb=room * 256 / 1e9)
    await converse_together(model)
    again = await converse_together(model)
    assert_same_as_transformers(again, tiny.reference)
    assert any(call.usage.cached_tokens < call.usage.prompt_tokens - 1 for call in again)
    assert any(call.usage.cached_tokens for call in again) == (room > 1)


@pytest.mark.parametrize(
    ("kind", "settings", "batched"),
    [
        ("mistral", {"sliding_window": 16}, True),
        (
            "gemma3_text",
            {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]},
            True,
        ),
        ("qwen3", {}, True),
        ("mixtral", {"num_local_experts": 4}, True),
        ("gemma2", {"sliding_window": 16}, False),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, False),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, False),
        ("mamba", {"max_position_embeddings": None}, False),
    ],
)
async def test_other_architectures_equal_generate(tmp_path, passes, kind, settings, batched):
    reference = save_tiny_model(tmp_path, kind, **settings)
    system = Message("system", "Keep it short.")
    calls = await converse_together(hf(str(tmp_path)), count=2, turns=2, system=system)
    assert_same_as_transformers(calls, reference)
    assert bool(passes) == batched


def test_the_trial_rejects_a_model_that_mixes_tokens_outside_attention(tmp_path):
    model = save_tiny_model(tmp_path)
    model.model.layers[0].mlp.register_forward_hook(lambda _, __, output: output.cumsum(1))
    with torch.inference_mode():
        assert PackedModel.adopt(model) is None
    assert model.config._attn_implementation == "sdpa"


async def test_a_system_prompt_that_arrives_many_times_at_once_is_read_once(tiny, passes):
    calls = await converse_together(hf(tiny.folder), count=6, turns=1)
    assert sum(call.usage.cached_tokens < len(SYSTEM.text) for call in calls) == 1
    owed = [c.usage.prompt_tokens - c.usage.cached_tokens + len(c.tokens.ids) - 1 for c in calls]
    assert sum(map(sum, passes)) == sum(owed)
    assert max(map(len, passes)) > 3


async def test_no_more_rows_run_than_batch_allows(tiny, passes):
    await converse_together(hf(tiny.folder, batch=2), count=5, turns=1)
    assert max(map(len, passes)) == 2


async def test_a_sample_depends_on_its_seed_and_not_on_its_batch(tiny):
    seeded = [
        Options(max_tokens=12, seed=seed, logprobs=0) for seed in (0, 1, 2**30, 2**62 + 2, -1)
    ]
    alone, together = hf(tiny.folder, batch=1), hf(tiny.folder)
    expected = [(await ask(alone, "Hi", options)).tokens.ids for options in seeded]
    calls = await asyncio.gather(*(ask(together, "Hi", options) for options in reversed(seeded)))
    assert [call.tokens.ids for call in reversed(calls)] == expected
    assert len(set(expected)) == len(seeded)
    over_http = Options(max_tokens=12, seed=seeded[3].seed % 2**31, logprobs=0)
    assert (await ask(alone, "Hi", over_http)).tokens.ids == expected[3]
    assert_same_scores(calls, tiny.reference)


async def test_scores_are_the_models_own_whatever_the_sampling(tiny):
    call = await ask(hf(tiny.folder), "Hi", replace(GREEDY, temperature=0.5, top_p=0.7, seed=1))
    assert_same_scores([call], tiny.reference)


@pytest.fixture
def endless(tmp_path):
    """A model that never ends its turn when greedy."""
    model = save_tiny_model(tmp_path, max_position_embeddings=100_000)
    model.lm_head.weight.data[[EOS, END]] = 0
    model.save_pretrained(tmp_path)
    return hf(str(tmp_path))


async def test_turns_pass_a_long_reply_which_leaves_the_batch_when_cancelled(endless, passes):
    long = asyncio.create_task(ask(endless, "Go on", replace(GREEDY, max_tokens=90_000)))
    await converse(endless, "Hi")
    assert not long.done()
    long.cancel()
    await asyncio.wait([long])
    await ask(endless, "Bye")
    assert [1, 1] in passes
    assert passes[-7:] == [[1]] * 7


async def test_an_unset_cap_is_a_thousand_tokens(endless):
    call = await ask(endless, "Hi", Options(temperature=0))
    assert (call.usage.completion_tokens, call.finish, call.tokens) == (1000, "length", None)


async def test_a_reply_stops_at_the_end_of_the_window(tmp_path):
    save_tiny_model(tmp_path, max_position_embeddings=30)
    call = await ask(hf(str(tmp_path)), "Hello")
    assert (call.usage.prompt_tokens + call.usage.completion_tokens, call.finish) == (30, "length")


async def test_a_bad_request_does_not_fail_its_batch_mates(tiny, monkeypatch):
    forward, (poison,) = PackedModel.forward, tiny_tokenizer().encode("~", add_special_tokens=False)

    def fragile(self, spans):
        if any(poison in span.ids[:-1] for span in spans):
            raise RuntimeError("out of memory")
        return forward(self, spans)

    monkeypatch.setattr(PackedModel, "forward", fragile)
    model = hf(tiny.folder)
    *errors, call = await asyncio.gather(
        ask(model, "a" * 3000),
        ask(model, "Hi", Options(temperature=-1)),
        ask(model, "Hi", Options(max_tokens=0)),
        model.reply([Message("narrator", "Once")], GREEDY),
        model.reply([Message("system", "~")], GREEDY),
        ask(model, "Hi"),
        return_exceptions=True,
    )
    assert list(map(type, errors)) == [ContextOverflowError, *[InputError] * 3, ModelError]
    assert_same_as_transformers([call], tiny.reference)


@pytest.mark.real_model
async def test_a_real_model_equals_generate_and_ends_its_turn():
    model, system = hf(SMALL_MODEL), Message("system", "Be brief.")
    calls = await converse_together(model, count=2, turns=2, system=system)
    tokenizer = AutoTokenizer.from_pretrained(SMALL_MODEL)
    reference = AutoModelForCausalLM.from_pretrained(SMALL_MODEL, dtype=torch.float32)
    assert_same_as_transformers(calls, reference, [tokenizer.eos_token_id])
    for call in calls:
        conversation = [message.to_dict() for message in call.messages]
        expected = tokenizer.apply_chat_template(conversation, add_generation_prompt=True)
        assert list(call.tokens.prompt_ids) == expected["input_ids"]
        assert call.reply.text == tokenizer.decode(call.tokens.ids, skip_special_tokens=True)

    opening = "The capital of France is"
    call = await ask(model, "What is the capital of France?", replace(GREEDY, prefill=opening))
    assert (call.reply.text, call.finish) == (f"{opening} Paris.", "stop")
    assert tokenizer.decode(call.tokens.ids) == " Paris.<|im_end|>"
    await model.close()


async def test_rows_that_share_a_long_prompt_are_charged_for_it_once(tiny, passes):
    model = hf(tiny.folder, cache_gb=(len(SYSTEM.text) + 6 * 100) * 256 / 1e9)
    assert_same_as_transformers(await converse_together(model, count=6, turns=1), tiny.reference)
    assert max(map(len, passes)) > 3


async def test_the_scratch_memory_of_a_step_limits_its_rows(tiny, passes, monkeypatch):
    monkeypatch.setattr("manyturn.models.local.engines.MIN_SCRATCH_BYTES", 0)
    await converse_together(hf(tiny.folder, cache_gb=5e-4), count=6, turns=1)
    assert max(map(len, passes)) == 2


async def test_a_prompt_that_overflows_does_not_spoil_the_cache(tmp_path):
    reference = save_tiny_model(tmp_path)
    (poison,) = tiny_tokenizer().encode("~", add_special_tokens=False)
    reference.get_input_embeddings().weight.data[poison] = torch.inf
    reference.save_pretrained(tmp_path)
    model = hf(str(tmp_path))
    with pytest.raises(ModelError, match="not numbers"):
        await ask(model, "One opening for both, then ~")
    assert_same_as_transformers([await ask(model, "One opening for both, then a")], reference)
