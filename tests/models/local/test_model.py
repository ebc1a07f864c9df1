import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import torch
from msgspec.structs import replace
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from manyturn.core.calls import Options
from manyturn.core.errors import FatalError, InputError, ModelError
from manyturn.core.messages import Message
from manyturn.models.local import hf
from support.needs import SMALL_MODEL
from support.tiny_models import distribution, generate, save_tiny_model

HELLO = [Message("user", "Hello")]
GREEDY = Options(temperature=0, max_tokens=20, logprobs=0)


@pytest.fixture
def folder(tiny, tmp_path):
    return Path(shutil.copytree(tiny.folder, tmp_path / "model"))


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes), encoding="utf-8")


def python(code, *arguments, **variables):
    return subprocess.Popen(
        [sys.executable, "-c", code, *arguments],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_one_model_serves_successive_event_loops_and_reloads_after_close(tiny):
    model = hf(tiny.folder)
    calls = [asyncio.run(model.reply(HELLO, GREEDY)).calls[0] for _ in range(2)]
    asyncio.run(model.close())
    calls += asyncio.run(model.reply(HELLO, GREEDY)).calls
    assert len({call.tokens.ids for call in calls}) == 1
    assert [call.usage.cached_tokens > 0 for call in calls] == [False, True, False]


async def test_closing_ends_the_calls_that_wait(tiny):
    model = hf(tiny.folder)
    waiting = asyncio.create_task(model.reply(HELLO, Options(temperature=0)))
    await asyncio.sleep(0)
    await model.close()
    with pytest.raises(ModelError, match="closed"):
        await waiting


async def test_a_prefilled_reply_is_streamed_up_to_its_stop_string(tiny):
    model, pieces, options = hf(tiny.folder), [], replace(GREEDY, prefill="Well,")

    async def collect(delta):
        pieces.append(delta)

    whole = (await model.reply(HELLO, options)).message.text.removeprefix("Well,")
    stop = [char for char in whole if char.isalpha()][-1]
    reply = await model.reply(HELLO, replace(options, stop=(stop,), on_piece=collect))
    assert reply.message.text == "Well," + whole.partition(stop)[0]
    assert reply.message.text == "".join(piece["content"] for piece in pieces)
    assert (reply.calls[0].finish, pieces[0]["role"]) == ("stop", "assistant")
    assert len(pieces) > 1


async def test_an_adapter_is_applied_to_its_base(tiny, folder, tmp_path):
    settings = LoraConfig(
        target_modules=["q_proj", "v_proj"], init_lora_weights=False, lora_alpha=64
    )
    adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(folder), settings).eval()
    adapted.save_pretrained(tmp_path / "adapter")
    model = hf(str(tmp_path / "adapter"))
    tokens = (await model.reply(HELLO, GREEDY)).calls[0].tokens
    assert tokens.ids == generate(adapted, tokens.prompt_ids, 20)
    assert tokens.ids != generate(tiny.reference, tokens.prompt_ids, 20)

    save_tiny_model(folder, initializer_range=0.2)
    assert hf(str(tmp_path / "adapter")).identity != model.identity
    shutil.rmtree(folder)
    with pytest.raises(InputError, match="needs the model"):
        hf(str(tmp_path / "adapter"))


async def test_bfloat16_does_not_round_an_adapter_away(folder, tmp_path):
    """Each weight moves by less than bfloat16 can tell, but all the same way."""
    base = AutoModelForCausalLM.from_pretrained(folder)
    mlp = base.model.layers[-1].mlp
    for layer in (mlp.gate_proj, mlp.up_proj):  # Alike, so that all they pass on is positive.
        layer.weight.data[:] = mlp.gate_proj.weight.data[0]
    mlp.down_proj.weight.data[:] = torch.tensor([4.0, -4.0]).repeat(32)  # They cancel.
    base.save_pretrained(folder)
    adapted = get_peft_model(base, LoraConfig(target_modules=["down_proj"], r=1, lora_alpha=1))
    changed = adapted.get_base_model().model.layers[-1].mlp.down_proj
    changed.lora_A["default"].weight.data[:], changed.lora_B["default"].weight.data[:] = 1, 0.007
    adapted.save_pretrained(tmp_path / "adapter")
    model = hf(str(tmp_path / "adapter"), dtype="bfloat16")
    tokens = (await model.reply(HELLO, GREEDY)).calls[0].tokens

    def error():
        exact = distribution(adapted, tokens).log_prob(torch.tensor(tokens.ids))
        return (torch.tensor(tokens.logprobs) - exact).abs().mean()

    with adapted.disable_adapter():
        without = error()
    assert error() < without / 2


def test_identity_follows_the_weights_and_their_format(folder):
    before = hf(str(folder)).identity
    (folder / "run.db").touch()
    assert hf(str(folder), batch=2).identity == before
    assert hf(str(folder), dtype="bfloat16").identity != before
    save_tiny_model(folder, initializer_range=0.2)
    assert hf(str(folder)).identity != before


async def test_bfloat16_is_batched_too(tiny, passes):
    reply = await hf(tiny.folder, dtype="bfloat16").reply(HELLO, GREEDY)
    assert len(passes) == reply.calls[0].usage.completion_tokens


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("config.json", "no config.json"),
        ("model.safetensors", "no weights"),
        ("chat_template.jinja", "no chat template"),
    ],
)
def test_a_folder_that_lacks_a_file_is_refused_at_once(folder, name, reason):
    (folder / name).unlink()
    with pytest.raises(InputError, match=reason):
        hf(str(folder))


def test_other_mistakes_are_refused_at_once(folder, monkeypatch):
    with pytest.raises(InputError, match="no folder"):
        hf(str(folder / "absent"))
    with pytest.raises(InputError, match="is a file"):
        hf(str(folder / "config.json"))
    with pytest.raises(InputError, match="cuda:N"):
        hf(str(folder), device="gpu")
    (folder / "config.json").write_bytes(b"{")
    with pytest.raises(InputError, match=r"Cannot read .*config\.json"):
        hf(str(folder))
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r"needs torch.*\[local\]"):
        hf(str(folder))


def test_a_name_that_the_hub_lacks_is_refused_without_importing_torch(tmp_path):
    class EmptyHub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(401)
            self.end_headers()

    code = """
import sys
from manyturn.models.local import InputError, hf
try:
    hf("nobody/nothing")
except InputError as error:
    print(error, {"torch", "transformers"} & set(sys.modules))
"""
    with HTTPServer(("127.0.0.1", 0), EmptyHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{hub.server_port}"
        process = python(code, HF_ENDPOINT=address, HF_HOME=str(tmp_path), HF_TOKEN="")
        output, _ = process.communicate(timeout=60)
        hub.shutdown()
    assert "nobody/nothing is not a folder" in output
    assert output.endswith("set()\n")


async def test_broken_weights_are_fatal_at_each_reply(folder):
    (folder / "model.safetensors").write_bytes(b"cut short")
    model = hf(str(folder))
    for _ in range(2):
        with pytest.raises(FatalError, match="Cannot run hf:"):
            await model.reply(HELLO, GREEDY)


async def test_missing_weights_are_not_made_up(folder):
    edit(folder / "config.json", num_hidden_layers=3)
    with pytest.raises(FatalError, match=r"lack 9 weights"):
        await hf(str(folder)).reply(HELLO, GREEDY)


async def test_code_in_a_models_folder_is_never_run(folder):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')", encoding="utf-8")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    edit(folder / "config.json", model_type="own", auto_map=classes)
    with pytest.raises(FatalError, match="custom code"):
        await hf(str(folder)).reply(HELLO, GREEDY)
    assert not (folder / "ran").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_in_mid_reply_exits_quietly_without_close(tiny):
    code = """
import asyncio, signal, sys
from manyturn.core.calls import Options
from manyturn.core.messages import Message
from manyturn.models.local import hf

async def show(delta):
    if "role" in delta:
        print("replying", flush=True)

async def talk():
    while True:
        await model.reply([Message("user", "Hi")], Options(on_piece=show))

signal.signal(signal.SIGINT, signal.default_int_handler)
model = hf(sys.argv[1])
try:
    asyncio.run(talk())
except KeyboardInterrupt:
    sys.exit(130)
"""
    process = python(code, tiny.folder)
    try:
        assert process.stdout.readline() == "replying\n"
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=30)[1], process.returncode) == ("", 130)
    finally:
        process.kill()


@pytest.mark.real_model
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_closing_gives_the_memory_of_the_weights_back():
    code = """
import asyncio, sys, manyturn as mt

def pages():
    return int(open("/proc/self/statm").read().split()[1])

async def main():
    for _ in range(2):
        model = mt.load_model(f"hf:{sys.argv[1]}")
        await model.reply([mt.Message("user", "Hi")], mt.Options(max_tokens=1))
        loaded = pages()
        await model.close()
    print(pages() / loaded)

asyncio.run(main())
"""
    assert float(python(code, SMALL_MODEL).communicate()[0]) < 0.6
