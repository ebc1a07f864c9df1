"""The model specs that name a server. Importing this module does not import an HTTP client."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta

from manyturn.core.errors import InputError
from manyturn.core.interfaces import Model
from manyturn.core.messages import Json
from manyturn.models.http.anthropic_wire import AnthropicWire
from manyturn.models.http.endpoint import Endpoint, parse_address
from manyturn.models.http.openai_wire import OpenAIWire

Price = Annotated[float, Meta(ge=0, le=1e6)]
_LOWEST_PRICE = 0.001  # Below any price for a million tokens, and above any for one.

_AT_URL = re.compile(r"@(?=https?:)", re.IGNORECASE)
_AT_BARE_HOST = re.compile(r"://|@(localhost|[\w.-]+:\d+|\d+(\.\d+){3}|[\w.-]+/v1)(/|$)")


@dataclass(frozen=True, slots=True)
class _Provider:
    name: str
    url: str
    url_env: str = ""
    key_envs: tuple[str, ...] = ()
    wire: Literal["openai", "anthropic"] = "openai"
    extra: dict[str, Json] = field(default_factory=dict)


def _factory(provider: _Provider, summary: str) -> Callable[..., Model]:
    def load(
        target: str,
        /,
        *,
        key_env: str | None = None,
        timeout_s: Annotated[float, Meta(gt=0, le=86_400)] = 600.0,
        retries: Annotated[int, Meta(ge=0, le=1000)] = 5,
        price_in: Price | None = None,
        price_out: Price | None = None,
        extra: str | None = None,
        cache_marks: bool = True,
    ) -> Model:
        from manyturn.models.http.model import HttpModel
        from manyturn.models.http.transport import Transport

        if (price_in is None) != (price_out is None):
            raise InputError("A cost needs both price_in and price_out. Give the other too.")
        if any(price and price < _LOWEST_PRICE for price in (price_in, price_out)):
            raise InputError(
                "price_in and price_out are US dollars for a million tokens, and these look like "
                "prices for one. Multiply them by 1,000,000."
            )
        name, url = _split_target(provider, target)
        endpoint = _endpoint(provider, url, key_env)
        self_hosted = provider.name == "openai" and not _is_default(provider, endpoint.url)
        return HttpModel(
            name,
            AnthropicWire() if provider.wire == "anthropic" else OpenAIWire(extensions=self_hosted),
            Transport(endpoint, timeout_s=timeout_s, retries=retries),
            provider.extra | _parse_extra(extra),
            None if price_in is None or price_out is None else (price_in, price_out),
            cache_marks=cache_marks and provider.wire == "anthropic",
        )

    load.__name__ = load.__qualname__ = provider.name
    load.__doc__ = summary
    return load


def _split_target(provider: _Provider, target: str) -> tuple[str, str | None]:
    name, *url = _AT_URL.split(target, maxsplit=1)
    if not name.strip() or _AT_BARE_HOST.search(name):
        raise InputError(
            f"Write {provider.name}:MODEL or {provider.name}:MODEL@URL, "
            "with a URL that begins with http:// or https://."
        )
    return name.strip(), url[0] if url else None


def _endpoint(provider: _Provider, url: str | None, key_env: str | None) -> Endpoint:
    """The provider's own key is used only at an address that the spec did not choose."""
    named_key = key_env is not None
    if url is not None:
        base = parse_address(url, "The address in the model's spec")
    else:
        base = parse_address(_usual_address(provider), provider.url_env or provider.url)
        usual = [*filter(os.environ.get, provider.key_envs), *provider.key_envs]
        key_env = key_env or next(iter(usual), None)
    hosted = url is None and bool(provider.key_envs) and _is_default(provider, base.geturl())
    key = _read_key(key_env, required=named_key or hosted) if key_env else ""
    if provider.wire == "anthropic":
        headers = {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
        path = base.path.removesuffix("/messages").removesuffix("/v1") + "/v1/messages"
    else:
        headers = {"authorization": f"Bearer {key}"} if key else {}
        root = base.path.removesuffix("/chat/completions")
        root = root.removesuffix("/v1") + "/v1" if provider.name == "ollama" else root
        path = f"{root}/chat/completions"
    return Endpoint(base._replace(path=path).geturl(), headers, key, key_env)


def _usual_address(provider: _Provider) -> str:
    url = os.environ.get(provider.url_env, "").strip() or provider.url
    if provider.name == "ollama" and "://" not in url:  # OLLAMA_HOST is HOST or HOST:PORT.
        host = f"localhost{url}" if url.startswith(":") else url
        return f"http://{host}" if re.search(r":\d+(/|$)", host) else f"http://{host}:11434"
    return url


def _is_default(provider: _Provider, url: str) -> bool:
    return urlsplit(url).hostname == urlsplit(provider.url).hostname


def _read_key(variable: str, *, required: bool) -> str:
    key = os.environ.get(variable, "").strip()
    if required and not key:
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*|[a-z_]{1,24}", variable):  # Perhaps the key itself.
            raise InputError("key_env must name a variable that is set, as in key_env=MY_KEY.")
        raise InputError(f"This model needs a key. Set {variable} in the environment.")
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds characters that no key has. Set it again.")
    return key


def _parse_extra(text: str | None) -> dict[str, Json]:
    try:
        extra = msgspec.json.decode(text or "{}", type=dict[str, Json])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(
            f'extra must be a JSON object in brackets, as in extra=[{{"top_k": 20}}] ({error}).'
        ) from error
    if taken := sorted(extra.keys() & {"model", "messages", "stream"}):
        raise InputError(f"extra cannot set {taken[0]}, which each call sets itself. Remove it.")
    return extra


openai = _factory(
    _Provider("openai", "https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",)),
    "openai:MODEL for OpenAI, or openai:MODEL@URL for any compatible server.",
)
anthropic = _factory(
    _Provider(
        "anthropic",
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY",),
        wire="anthropic",
    ),
    "anthropic:MODEL for Anthropic, or anthropic:MODEL@URL for any compatible server.",
)
ollama = _factory(
    _Provider("ollama", "http://localhost:11434", "OLLAMA_HOST"),
    "ollama:MODEL for a model that Ollama serves, on this machine or at OLLAMA_HOST.",
)
openrouter = _factory(
    _Provider(
        "openrouter",
        "https://openrouter.ai/api/v1",
        "OPENROUTER_BASE_URL",
        ("OPENROUTER_API_KEY",),
        # Left on, it cuts the middle out of long prompts, which looks like a model that forgets.
        extra={"plugins": [{"id": "context-compression", "enabled": False}]},
    ),
    "openrouter:VENDOR/MODEL for a model on OpenRouter.",
)
gemini = _factory(
    _Provider(
        "gemini",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        key_envs=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    ),
    "gemini:MODEL for Google's Gemini API.",
)
