"""The user's own chat app, called as a Python function."""

import copy
import inspect
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from typing import Any

from manyturn.core.calls import Options, Reply
from manyturn.core.errors import (
    ContextOverflowError,
    FatalError,
    InputError,
    ModelError,
)
from manyturn.core.hashing import digest
from manyturn.core.interfaces import Model
from manyturn.core.messages import Message, split_reasoning
from manyturn.core.usercode import call_user_code, describe_user_error, load_user_code

_SETTINGS = ("seed", "temperature", "max_tokens", "tools")


def python_app(target: str, /, *, replayable: bool = False) -> Model:
    """Your own app, as py:FILE:FUNCTION. It takes OpenAI-style messages and returns the reply."""
    code = load_user_code(target)
    return App(code.value, name=target, identity=f"py:{code.revision}", replayable=replayable)


class App:
    """A function, or a class that gets one instance an episode."""

    def __init__(self, app: Any, *, name: str, identity: str, replayable: bool = False) -> None:
        self.app = app
        self.name = name
        self.identity = identity
        self.replayable = replayable
        self.keeps_session = inspect.isclass(app)
        self._method = _method_name(app, name)
        function = getattr(app, self._method) if self._method else app
        parameters = inspect.signature(function).parameters
        self._settings = [setting for setting in _SETTINGS if setting in parameters]
        unbound = self.keeps_session and inspect.isfunction(
            inspect.getattr_static(app, self._method)
        )
        try:
            inspect.signature(function).bind(
                *[None] * (1 + unbound), **dict.fromkeys(self._settings)
            )
        except TypeError as error:
            raise InputError(
                f"{name} must take one argument, the list of messages ({error})."
            ) from error

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        if options.prefill is not None:
            raise FatalError(f"{self.name} cannot continue a reply. Use hf: or a server that can.")
        # The app may change what it is given, and the record must not change with it.
        history = copy.deepcopy([message.to_dict() for message in messages])
        request = options.request()
        settings = {name: request[name] for name in self._settings if name in request}
        started = time.perf_counter()
        try:
            result = await call_user_code(await self._function(options), history, **settings)
            if isinstance(result, Iterator | AsyncIterator):
                result = await _joined(result)
        except (ContextOverflowError, FatalError):
            raise
        except Exception as error:
            raise ModelError(f"{self.name} raised {describe_user_error(error)}") from error
        *trace, message = self._read(result, messages)
        return Reply.of_call(
            messages,
            options,
            split_reasoning(message),
            trace=tuple(trace),
            model=self.name,
            latency_s=time.perf_counter() - started,
        )

    async def _function(self, options: Options) -> Callable[..., Any]:
        app = self.app
        if self.keeps_session:
            session = options.session if options.session is not None else {}
            if self not in session:
                session[self] = await call_user_code(app)
            app = session[self]
        function: Callable[..., Any] = getattr(app, self._method) if self._method else app
        return function

    def _read(self, result: Any, history: Sequence[Message]) -> list[Message]:
        items = list(result) if isinstance(result, list | tuple) else [result]
        messages = [self._message(item) for item in items]
        # Many agents return the whole conversation, trimmed or behind a system prompt of their own.
        if history and history[-1] in messages:
            del messages[: len(messages) - messages[::-1].index(history[-1])]
        if not messages or messages[-1].role != "assistant":
            raise ModelError(f"What {self.name} returns must end with an assistant message.")
        try:
            digest(messages)
        except (TypeError, UnicodeError) as error:
            raise ModelError(f"What {self.name} returns must be valid JSON ({error}).") from error
        return messages

    def _message(self, item: Any) -> Message:
        if choices := getattr(item, "choices", None):  # A whole response of the openai client.
            item = getattr(choices[0], "message", item)
        if hasattr(item, "model_dump"):  # One of its messages.
            item = item.model_dump(exclude_none=True)
        if isinstance(item, str):
            return Message("assistant", str(item))
        if isinstance(item, Mapping) and ("content" in item or "tool_calls" in item):
            return Message.from_dict({"role": "assistant", **item})
        raise ModelError(
            f"{self.name} returned {item!r:.80}. "
            "Return text, an OpenAI-style message with `content`, or a list of such messages."
        )


async def _joined(stream: Iterator[Any] | AsyncIterator[Any]) -> str:
    """The reply of an app that yields it in pieces. A delta without text is `None`."""
    if isinstance(stream, AsyncIterator):
        pieces = [piece async for piece in stream]
    else:
        pieces = await call_user_code(list, stream)
    for piece in pieces:
        if not isinstance(piece, str | None):
            raise TypeError(f"it yielded {piece!r:.80}. Yield pieces of text")
    return "".join(filter(None, pieces))


def _method_name(app: Any, name: str) -> str:
    """The method of a class that answers: `__call__`, `reply`, or its only public one."""
    if not inspect.isclass(app):
        if callable(app):
            return ""
        raise InputError(f"{name} is not a function or a class. Name one that takes the messages.")
    methods = [method for method, _ in inspect.getmembers(app, inspect.isfunction)]
    public = [method for method in methods if not method.startswith("_")]
    for method in ("__call__", "reply", *(public if len(public) == 1 else ())):
        if method in methods:
            return method
    raise InputError(f"Give the class {name} a method __call__(self, messages).")
