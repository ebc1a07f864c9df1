"""From a spec, an object or a function to a model that a run can name and recognise."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

from manyturn.core.interfaces import Model
from manyturn.models import close_model, load_model, version_of
from manyturn.models.app import App

ModelSource: TypeAlias = str | Model | Callable[..., Any]


@dataclass(frozen=True, slots=True)
class NamedModel:
    """A model with the name that reports use, and a hash of all that decides its replies."""

    name: str
    model: Model
    version: str
    spec: str | None = None
    """What another process can load it from."""


def name_model(source: ModelSource) -> NamedModel:
    """Load a spec, or adopt an object or function. One with no `identity` is never resumed."""
    if isinstance(source, str):
        name, model = source.strip(), load_model(source)
    else:
        name = str(getattr(source, "name", getattr(source, "__name__", type(source).__name__)))
        is_model = hasattr(source, "reply") and not isinstance(source, type)
        model = source if is_model else App(source, name=name, identity="")  # type: ignore[assignment]
    version = version_of(source if hasattr(source, "identity") else model)
    return NamedModel(name, model, version, name if isinstance(source, str) else None)


def model_loader(stack: AsyncExitStack) -> Callable[[ModelSource], NamedModel]:
    """Names models, and has `stack` close those that it loads. One spec is loaded once."""

    @cache
    def load(spec: str) -> NamedModel:
        named = name_model(spec)
        stack.push_async_callback(close_model, named.model)
        return named

    return lambda source: load(source) if isinstance(source, str) else name_model(source)
