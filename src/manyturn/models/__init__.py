"""Back ends: servers, local weights and the user's own app, each as a `Model`."""

from typing import TYPE_CHECKING
from uuid import uuid4

from manyturn.core.errors import InputError
from manyturn.core.hashing import digest
from manyturn.core.interfaces import Model
from manyturn.core.registry import Registry
from manyturn.core.specs import parse_spec, spec_name
from manyturn.models.app import python_app
from manyturn.models.http import providers
from manyturn.models.local import hf

if TYPE_CHECKING:
    from manyturn.models.http.model import HttpModel

MODELS: Registry[Model] = Registry(
    "models",
    {
        "openai": providers.openai,
        "anthropic": providers.anthropic,
        "ollama": providers.ollama,
        "openrouter": providers.openrouter,
        "gemini": providers.gemini,
        "hf": hf,
        "py": python_app,
    },
)


def load_model(spec: str) -> Model:
    """The model that a spec names, such as `openai:gpt-4o-mini` or `py:app.py:chat`."""
    if ":" not in spec and not MODELS.knows(spec):
        name = spec_name(spec)
        raise InputError(
            f"Say where the model {name!r} runs, as in openai:{name}, "
            f"openai:{name}@http://localhost:8000/v1 or hf:{name}. See: manyturn list models"
        )
    if spec.startswith(("http://", "https://")):
        raise InputError("Put the model's name before its server's address: openai:NAME@URL")
    return MODELS.find(spec).build()


def load_openai_style(spec: str) -> "HttpModel | None":
    """The model, if it is on a server with OpenAI's routes. No weights or code are loaded."""
    from manyturn.models.http.model import HttpModel

    parsed = parse_spec(spec)
    chat = load_model(spec) if parsed.target and parsed.name not in ("hf", "py") else None
    return chat if isinstance(chat, HttpModel) and chat.wire.name == "openai" else None


async def close_model(model: Model) -> None:
    """Free a model's connections or weights, if it holds any."""
    if close := getattr(model, "close", None):
        await close()


def version_of(model: object) -> str:
    """A hash of all that decides a model's replies. With no `identity` it is new each time."""
    return digest(getattr(model, "identity", None) or uuid4().hex)
