"""The three routes of a vLLM server that training uses."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from manyturn.core.errors import FatalError
from manyturn.core.messages import Json
from manyturn.models.http import providers
from manyturn.models.http.answer import Answer
from manyturn.models.http.endpoint import parse_address
from manyturn.models.http.failures import Kind, UpstreamError
from manyturn.models.http.model import HttpModel
from manyturn.models.http.transport import Transport
from manyturn.training.recipe import Server

_LOADING_S = 300.0
_UNLOADING_S = 30.0


class Logprobs(Struct, frozen=True):
    token_logprobs: list[float]
    top_logprobs: list[dict[str, float] | None] = []


class Choice(Struct, frozen=True):
    """What the server sampled."""

    finish_reason: str | None = None
    prompt_token_ids: list[int] | None = None
    token_ids: list[Annotated[int, Meta(ge=0)]] | None = None
    logprobs: Logprobs | None = None


class _Completion(Struct, frozen=True):
    choices: tuple[Choice]


class Vllm:
    """A client. A failure to load or unload an adapter stops the job."""

    def __init__(self, settings: Server) -> None:
        self.url = parse_address(settings.url, "server.url").geturl()
        self._key_env = settings.key_env
        self._completions = self._route("completions")
        # vLLM answers 500 for an adapter that it cannot take, so more tries would only delay that.
        self._load = self._route("load_lora_adapter", timeout_s=_LOADING_S, retries=2)
        self._unload = self._route("unload_lora_adapter", timeout_s=_UNLOADING_S, retries=2)

    async def complete(self, request: dict[str, Json]) -> Choice:
        try:
            return await self._completions.post(msgspec.json.encode(request), _read_choice)
        except UpstreamError as error:
            if error.status != 404:
                raise
            raise FatalError(
                f"The server at {self.url} no longer has the adapter {request['model']}. "
                "If it was restarted, run the same command to resume."
            ) from error

    async def load(self, folder: Path) -> None:
        """Serve an adapter under its folder's name."""
        request = {"lora_name": folder.name, "lora_path": str(folder)}
        try:
            await self._load.post(msgspec.json.encode(request), Answer.read)
        except UpstreamError as error:
            if "already been loaded" not in error.reason:  # By an attempt whose answer was lost.
                raise self._explain(
                    error,
                    f"The server must be able to read {folder}, and needs --enable-lora and a "
                    "--max-lora-rank of at least lora.rank.",
                ) from error

    async def unload(self, name: str, *, retry: bool = True) -> None:
        """Stop serving an adapter, if it is served."""
        post = self._unload.post if retry else self._unload.post_once
        try:
            await post(msgspec.json.encode({"lora_name": name}), Answer.read)
        except UpstreamError as error:
            if not (error.status in (400, 404) and name in error.reason):
                raise self._explain(error, "See the server's log.") from error

    async def aclose(self) -> None:
        for route in (self._completions, self._load, self._unload):
            await route.close()

    def _route(self, name: str, **limits: float) -> Transport:
        chat = providers.openai(f"adapter@{self.url}", key_env=self._key_env, **limits)
        assert isinstance(chat, HttpModel)
        return chat.transport.beside(name)

    def _explain(self, error: UpstreamError, remedy: str) -> FatalError:
        if error.status == 404 and "adapter" not in error.reason.lower():
            return FatalError(
                f"The server at {self.url} has no routes for adapters. Start vLLM with "
                "VLLM_ALLOW_RUNTIME_LORA_UPDATING=True, and check that server.url ends in /v1."
            )
        if error.status in (401, 403) and not self._key_env:
            return FatalError(
                f"The server at {self.url} wants a key. Put it in an environment variable, "
                "and name that in server.key_env."
            )
        if error.status in (None, 401, 403):
            return FatalError(str(error))
        # In place of the transport's remedy, which is about chat.
        cause = str(error).removesuffix("Check the model's name and the address.").strip()
        return FatalError(f"{cause} {remedy}")


async def _read_choice(answer: Answer) -> Choice:
    data = await answer.read()
    try:
        (choice,) = msgspec.convert(answer.decode(data), _Completion).choices
    except msgspec.ValidationError as error:
        raise answer.failure(Kind.NOT_CHAT, f"the answer is no completion ({error})") from None
    if choice.finish_reason not in ("stop", "length"):
        raise answer.failure(Kind.PASSING, f"the reply ended with {choice.finish_reason}")
    return choice
