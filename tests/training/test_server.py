import math
from contextlib import aclosing
from types import SimpleNamespace

import pytest
import torch
from msgspec.structs import replace
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from manyturn.core.calls import Options
from manyturn.core.errors import ContextOverflowError, FatalError, InputError
from manyturn.core.messages import Message
from manyturn.models import close_model, load_model
from manyturn.models.local.chat import Chat
from manyturn.training.recipe import Recipe, Server
from manyturn.training.scaling.server import Vllm
from manyturn.training.scaling.server_model import ServerModel
from manyturn.training.supply import check_server
from support.servers import closed_port
from support.tiny_models import BOS, END, EOS, TEMPLATE, distribution, tiny_tokenizer
from support.vllm_server import vllm_server

HELLO = [Message("user", "Hello")]
OPTIONS = Options(max_tokens=12, seed=2**40 + 5, logprobs=0)


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("manyturn.models.http.transport.FIRST_WAIT_S", 0.001)


@pytest.fixture(scope="module")
def adapter(tiny, tmp_path_factory):
    torch.manual_seed(0)
    base = AutoModelForCausalLM.from_pretrained(tiny.folder)
    model = get_peft_model(
        base, LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)
    )
    model.save_pretrained(folder := tmp_path_factory.mktemp("adapter"))
    return SimpleNamespace(folder=folder, model=model.eval())


@pytest.fixture
async def served(adapter):
    with vllm_server() as server:
        async with aclosing(Vllm(Server(url=server.url))) as client:
            await client.load(adapter.folder)
            chat = Chat(tiny_tokenizer())
            server.model = ServerModel(client, adapter.folder.name, "step 3", chat, 2048)
            yield server


def says(text, *last, finish="stop"):
    ids = [*tiny_tokenizer().encode(text, add_special_tokens=False), *last]
    logprobs = {"token_logprobs": [-1.0] * len(ids)}
    return lambda _, choice: (
        choice | {"token_ids": ids, "logprobs": logprobs, "finish_reason": finish}
    )


def recipe_for(model, url, **settings):
    return Recipe(model=f"hf:{model.folder}", tasks="unused", server=Server(url=url, **settings))


@pytest.mark.parametrize("prefill", [None, "Well"])
async def test_a_served_adapter_replies_as_it_does_in_process(served, adapter, tiny, prefill):
    options, local = replace(OPTIONS, prefill=prefill), load_model(f"hf:{adapter.folder}")
    (expected,) = (await local.reply(HELLO, options)).calls
    await close_model(local)
    (call,) = (await served.model.reply(HELLO, options)).calls
    tokens = call.tokens
    assert (call.model, call.trainable) == ("step 3", True)
    assert (call.reply, call.finish) == (expected.reply, expected.finish)
    assert (tokens.prompt_ids, tokens.ids) == (expected.tokens.prompt_ids, expected.tokens.ids)
    adapted, plain = (
        distribution(model, tokens).log_prob(torch.tensor(tokens.ids)).tolist()
        for model in (adapter.model, tiny.reference)
    )
    assert tokens.logprobs == pytest.approx(adapted, abs=1e-4)
    assert tokens.logprobs != pytest.approx(plain, abs=1e-2)


async def test_a_request_is_ids_and_leaves_nothing_to_the_servers_defaults(served, adapter):
    (call,) = (await served.model.reply(HELLO, OPTIONS)).calls
    assert call.tokens.prompt_ids.count(BOS) == 1
    assert served.received("completions") == [
        {
            "model": adapter.folder.name,
            "prompt": list(call.tokens.prompt_ids),
            "max_tokens": 12,
            "seed": 5,
            "temperature": 1,
            "top_p": 1,
            "top_k": 0,
            "min_p": 0,
            "repetition_penalty": 1,
            "presence_penalty": 0,
            "frequency_penalty": 0,
            "stop_token_ids": [EOS, END],
            "logprobs": 0,
            "return_token_ids": True,
            "return_tokens_as_token_ids": True,
        }
    ]


async def test_the_end_of_a_turn_is_in_the_ids_and_not_in_the_text(served):
    served.edit = says("né", END)
    (call,) = (await served.model.reply(HELLO, OPTIONS)).calls
    assert (call.reply.text, call.finish) == ("né", "stop")
    assert (len(call.tokens.ids), call.tokens.ids[-1], len(call.tokens.logprobs)) == (4, END, 4)


async def test_tokens_past_a_stop_string_are_not_trained(served):
    served.edit = says("ab;cd", finish="length")
    (call,) = (await served.model.reply(HELLO, replace(OPTIONS, stop=(";",)))).calls
    assert served.received("completions")[0]["stop"] == [";"]
    assert (call.reply.text, call.finish) == ("ab", "stop")
    assert len(call.tokens.ids) == len(call.tokens.logprobs) == 3


async def test_reasoning_that_the_prompt_opened_is_not_the_answer(served):
    template = TEMPLATE.replace("assistant\n{% endif %}", "assistant\n<think>{% endif %}")
    served.model.chat = Chat(tiny_tokenizer(template))
    served.edit = says("maybe 5\n</think>\n\n4", END)
    message = (await served.model.reply(HELLO, OPTIONS)).message
    assert (message.reasoning, message.text) == ("maybe 5", "4")


async def test_tool_calls_need_no_parser_on_the_server(served):
    tool = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}
    served.edit = says('<tool_call>{"name": "add", "arguments": {}}</tool_call>', END)
    (call,) = (await served.model.reply(HELLO, replace(OPTIONS, tools=(tool,)))).calls
    assert ([each.name for each in call.reply.tool_calls], call.finish) == (["add"], "tool_calls")


async def test_entropy_comes_from_the_likeliest_alternatives(served):
    top = {"sampled": math.log(0.01), "a": math.log(0.5), "b": math.log(0.25)}
    logprobs = {"token_logprobs": [top["sampled"]], "top_logprobs": [top]}
    served.edit = lambda _, choice: choice | {"token_ids": [END], "logprobs": logprobs}
    (call,) = (await served.model.reply(HELLO, replace(OPTIONS, logprobs=2))).calls
    assert call.tokens.entropy == pytest.approx([math.log(2)])


async def test_a_smaller_window_on_the_server_shortens_replies_and_then_overflows(served):
    served.max_model_len = len(served.model.chat.prompt(HELLO, OPTIONS)[0]) + 2
    for _ in range(2):
        assert (await served.model.reply(HELLO, OPTIONS)).truncated
    assert [body["max_tokens"] for body in served.received("completions")] == [12, 2, 2]
    with pytest.raises(ContextOverflowError):
        await served.model.reply(HELLO * 2, OPTIONS)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"token_ids": None}, "returns no token ids"),
        ({"logprobs": None}, "a log-probability for each token"),
        ({"prompt_token_ids": [BOS, BOS]}, "changed the ids"),
    ],
)
async def test_samples_that_cannot_be_trained_on_stop_the_job(served, change, fault):
    served.edit = lambda _, choice: choice | change
    with pytest.raises(FatalError, match=f"{fault}.* Use a vLLM that has return_token_ids"):
        await served.model.reply(HELLO, OPTIONS)


async def test_an_aborted_reply_is_asked_for_again(served):
    edits = iter([says("cut", finish="abort"), says("whole", END)])
    served.edit = lambda *seen: next(edits)(*seen)
    assert (await served.model.reply(HELLO, OPTIONS)).message.text == "whole"


async def test_a_restarted_server_stops_the_job(served):
    served.adapters.clear()
    with pytest.raises(FatalError, match=r"no longer has the adapter .* resume"):
        await served.model.reply(HELLO, OPTIONS)


async def test_loading_and_unloading_can_be_repeated(served, adapter):
    await served.model.server.load(adapter.folder)
    assert list(served.adapters) == [adapter.folder.name]
    for _ in range(2):
        await served.model.server.unload(adapter.folder.name)
    assert not served.adapters


async def test_a_refused_adapter_gives_the_cause_and_the_remedy(adapter, tmp_path):
    with vllm_server(max_lora_rank=1) as server:
        async with aclosing(Vllm(Server(url=server.url))) as client:
            with pytest.raises(FatalError, match=r"rank 4 is greater .* --max-lora-rank"):
                await client.load(adapter.folder)
            with pytest.raises(FatalError, match=r"No adapter found .* must be able to read"):
                await client.load(tmp_path)


async def test_a_server_is_checked_without_changing_it(tiny, monkeypatch):
    monkeypatch.setenv("VLLM_KEY", "s3cret-s3cret")
    monkeypatch.setenv("OPENAI_API_KEY", "s3cret-s3cret")  # It must not be sent unasked.
    with vllm_server(key="s3cret-s3cret") as server:
        await check_server(recipe_for(tiny, server.url, key_env="VLLM_KEY"))
        assert [route for route, _ in server.log] == ["unload_lora_adapter"]
        with pytest.raises(InputError, match=r"wants a key.* server\.key_env"):
            await check_server(recipe_for(tiny, server.url))


async def test_a_server_that_is_not_ready_is_bad_input(tiny):
    with vllm_server(runtime_lora=False) as server:
        for url, remedy in [
            (server.url, "VLLM_ALLOW_RUNTIME_LORA_UPDATING=True"),
            (server.url.removesuffix("/v1"), "ends in /v1"),
            (f"http://127.0.0.1:{closed_port()}/v1", "that the server is running"),
            ("not a url", r"server\.url is not a valid URL"),
        ]:
            with pytest.raises(InputError, match=remedy):
                await check_server(recipe_for(tiny, url))
