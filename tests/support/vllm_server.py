"""vLLM's routes for completions and adapters on the loopback address, over our own engine."""

import inspect
import json
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import torch
from aiohttp import web

from manyturn.core.calls import Options
from manyturn.models.local.generation import Request
from manyturn.models.local.loading import load
from manyturn.models.local.source import locate
from manyturn.models.local.worker import Settings
from support.servers import failure, serving
from support.tiny_models import EOS

CONFIGURED = {"temperature": 0.6, "top_p": 0.5}
"""What the model's generation_config.json gives to a request that does not say."""


class VllmServer:
    def __init__(self, *, max_model_len=2048, max_lora_rank=16, runtime_lora=True, key=None):
        self.url, self.max_model_len, self.max_lora_rank = "", max_model_len, max_lora_rank
        self.runtime_lora, self.key = runtime_lora, key
        self.adapters = {}
        self.log = []
        """The route and the body of each request."""
        self.most_adapters = 0
        self.edit = lambda request, choice: choice
        """Sees each choice, and returns it, another, or a response. It may be async."""

    def received(self, route):
        return [body for name, body in self.log if name == route]

    async def handle(self, request):
        route, body = request.match_info["route"], await request.json()
        self.log.append((route, body))
        if self.key and request.headers.get("authorization") != f"Bearer {self.key}":
            return web.json_response({"error": "Unauthorized"}, status=401)
        if route == "completions":
            return await self._complete(body)
        if self.runtime_lora and route == "load_lora_adapter":
            return self._load(body["lora_name"], Path(body["lora_path"]))
        if self.runtime_lora and route == "unload_lora_adapter":
            return self._unload(body["lora_name"])
        return web.json_response({"detail": "Not Found"}, status=404)

    def _load(self, name, path):
        if name in self.adapters:
            return failure(400, f"The lora adapter '{name}' has already been loaded.")
        if not (path / "adapter_config.json").is_file():
            return failure(404, f"Loading lora {name} failed: No adapter found for {path}")
        rank = json.loads((path / "adapter_config.json").read_text())["r"]
        if rank > self.max_lora_rank:
            words = f"LoRA rank {rank} is greater than max_lora_rank {self.max_lora_rank}."
            return failure(500, words)
        self.adapters[name] = load(locate(str(path)), Settings("cpu", "float32", 1, 0.01))
        self.most_adapters = max(self.most_adapters, len(self.adapters))
        return web.Response(text=f"Success: LoRA adapter '{name}' added successfully.")

    def _unload(self, name):
        if self.adapters.pop(name, None) is None:
            return failure(404, f"The lora adapter '{name}' cannot be found.")
        return web.Response(text=f"Success: LoRA adapter '{name}' removed successfully.")

    async def _complete(self, body):
        if body["model"] not in self.adapters:
            return failure(404, f"The model `{body['model']}` does not exist.")
        if (total := len(body["prompt"]) + body.get("max_tokens", 16)) > self.max_model_len:
            words = f"This model's maximum context length is {self.max_model_len} tokens."
            return failure(400, f"{words} However, you requested {total} tokens.")
        outcome = _sample(*self.adapters[body["model"]], CONFIGURED | body)
        tokens, with_ids = outcome.tokens, body.get("return_token_ids")
        names = [f"token_id:{token}" for token in tokens.ids]
        logprobs = {
            "tokens": names,
            "token_logprobs": tokens.logprobs,
            "top_logprobs": [dict([pair]) for pair in zip(names, tokens.logprobs, strict=True)],
        }
        choice = {
            "index": 0,
            "text": outcome.message.text,
            "finish_reason": outcome.finish,
            "logprobs": None if body.get("logprobs") is None else logprobs,
            "prompt_token_ids": tokens.prompt_ids if with_ids else None,
            "token_ids": tokens.ids if with_ids else None,
        }
        if inspect.isawaitable(choice := self.edit(body, choice)):
            choice = await choice
        if isinstance(choice, web.Response):
            return choice
        return web.json_response({"object": "text_completion", "choices": [choice]})


@torch.inference_mode()
def _sample(engine, prepare, body):
    untemplated = SimpleNamespace(
        prompt=lambda *_: (list(body["prompt"]), False),
        decode=prepare.keywords["chat"].decode,
        end_ids={EOS, *body.get("stop_token_ids", ())},
    )
    options = Options(
        temperature=body["temperature"],
        top_p=body["top_p"],
        max_tokens=body.get("max_tokens", 16),
        stop=tuple(body.get("stop", ())),
        seed=body.get("seed"),
        logprobs=0,
    )
    events = []
    engine.waiting.append(prepare(Request((), options, events.append), chat=untemplated))
    while engine.busy:
        engine.step()
    return events[-1]


@contextmanager
def vllm_server(**settings):
    server = VllmServer(**settings)
    with serving(server.handle, "/v1/{route}") as server.url:
        yield server
