"""Calls between the tests' process and the code's, in both directions."""

from __future__ import annotations

import _thread
import io
import sys
import types

from .proxy import BASES, OPERATIONS, Proxy
from .values import Codec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .channel import Channel

SOURCE_NAME = "solution.py"
MAX_PRINTED_CHARS = 100_000

# These lead to the source of the tests, so the code gets `None` in their place.
_INTERNALS = (types.FrameType, types.CodeType, types.TracebackType, types.ModuleType)


class PeerLost(BaseException):
    """The other process ended, or sent nonsense."""


class Printed(io.StringIO):
    """Standard output, which goes along with the next message as far as it fits."""

    def write(self, text: str) -> int:
        super().write(text[: max(0, MAX_PRINTED_CHARS - self.tell())])
        return len(text)

    def take(self) -> str:
        text = self.getvalue()
        self.seek(0)
        self.truncate()
        return text


class Peer:
    """The other process. The side without `printed` is the tests', and trusts nothing."""

    def __init__(self, channel: Channel, printed: Printed | None = None) -> None:
        self.lost = False
        self.returned: list[Any] = []
        """The result of the last call, if it gave one."""
        self.raised: tuple[BaseException, int] | None = None
        """The last exception from the other side, with its line in the code."""
        self._channel, self._printed, self._guarded = channel, printed, printed is None
        self._lock = _thread.RLock()
        self._lent: dict[int, Any] = {}
        self._handles: dict[int, int] = {}
        self._borrowed: dict[int, Any] = {}
        self._origins: dict[int, int] = {}

    def ask(self, operation: str, *arguments: Any) -> Any:
        """Have the other side do it, and serve its own calls meanwhile."""
        codec = Codec(self)
        request = ["ask", operation, codec.encode_all(arguments)]
        with self._lock:
            try:
                self._send(request)
                while (message := self._receive())[0] == "ask":
                    self._answer(message[1], message[2])
                _, changes, data, line = message
                codec.apply(changes)
                value = codec.decode(data)
                if line is not None:
                    self.raised = (_raisable(value, operation), int(line))
            except Exception as error:
                self.lost = True
                raise PeerLost from error
        if line is not None and self.raised:
            raise self.raised[0]
        if operation == "call":
            self.returned = [value]
        return value

    def serve(self) -> None:
        """Answer until the other side has gone."""
        while True:
            self._answer(*self._receive()[1:])

    def refer(self, value: Any, codec: Codec) -> list[Any]:
        """A value that is not plain, as JSON."""
        if id(value) in self._origins:
            return ["yours", self._origins[id(value)]]
        if isinstance(value, BaseException):
            public = {name: each for name, each in vars(value).items() if name[:1] != "_"}
            return ["error", codec.encode((type(value), value.args, public)), str(value)]
        if self._guarded and isinstance(value, _INTERNALS):
            return ["withheld"]
        handle = self._handles.setdefault(id(value), len(self._handles))
        self._lent[handle] = value
        if _is_error_class(value):
            bases = codec.encode_all(filter(_is_error_class, value.__bases__))
            builtin = value.__module__ == "builtins"
            return [
                "error-class",
                handle,
                value.__module__,
                value.__name__,
                [] if builtin else bases,
            ]
        if isinstance(value, types.CoroutineType):
            return ["coroutine", handle]
        return [
            "mine",
            handle,
            next((n for n, base in BASES.items() if isinstance(value, base)), ""),
        ]

    def resolve(self, data: Any, codec: Codec) -> Any:
        """What the other side's `refer` stands for."""
        match data:
            case ["withheld"]:
                return None
            case ["yours", int(handle)]:
                return self._lent[handle]
            case ["mine", int(handle), str(base)]:
                return self._borrow(handle, Proxy(self, handle, BASES.get(base)))
            case ["coroutine", int(handle)]:
                return self._await(self._borrow(handle, Proxy(self, handle, None)))
            case ["error-class", int(handle), str(module), str(name), bases]:
                standard = module.partition(".")[0] in sys.stdlib_module_names
                known = getattr(sys.modules.get(module), name, None) if standard else None
                if _is_error_class(known):
                    return known
                body = {
                    "__str__": lambda self: vars(self).get("_text", ""),
                    "__module__": "solution",
                }
                parents = tuple(filter(_is_error_class, codec.decode_all(bases))) or (Exception,)
                return self._borrow(handle, type(name, parents, body))
            case ["error", parts, str(text)]:
                return _error(*codec.decode(parts), text=text)
        raise ValueError("not a value")

    def _borrow(self, handle: int, stand_in: Any) -> Any:
        """One stand-in for each object, so that `is` works."""
        stand_in = self._borrowed.setdefault(handle, stand_in)
        self._origins[id(stand_in)] = handle
        return stand_in

    async def _await(self, coroutine: Proxy) -> Any:
        return self.ask("await", coroutine)

    def _answer(self, operation: str, data: list[Any]) -> None:
        codec = Codec(self)
        arguments = codec.decode_all(data)
        before, line = codec.snapshot(), None
        try:
            if self._guarded and operation in ("getattr", "setattr", "delattr"):
                self._check_access(*arguments[:2])
            value = OPERATIONS[operation](*arguments)
        except PeerLost:
            raise
        except BaseException as error:
            value, line = error, line_in_code(error)
        self._send(["answer", codec.changes(before), codec.encode(value), line])

    def _check_access(self, target: Any, name: Any) -> None:
        """Keep the code to the public side of what the tests gave it. A format string pries too."""
        is_text = issubclass(target if isinstance(target, type) else type(target), str)
        private = type(name) is not str or (name[:1] == "_" and name != "__name__")
        if private or id(target) not in self._handles or (is_text and name.startswith("format")):
            raise AttributeError(name)

    def _send(self, message: list[Any]) -> None:
        self._channel.send([self._printed.take() if self._printed else "", *message])

    def _receive(self) -> list[Any]:
        printed, *message = self._channel.receive()
        if printed:
            sys.stdout.write(printed)
        return list(message)


def line_in_code(error: BaseException) -> int:
    """The innermost line of the reply's code that an exception passed through, or 0."""
    line, trace = 0, error.__traceback__
    while trace:
        if trace.tb_frame.f_code.co_filename == SOURCE_NAME:
            line = trace.tb_lineno
        trace = trace.tb_next
    return line


def _is_error_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, BaseException)


def _error(kind: Any, arguments: Any, attributes: Any, *, text: str) -> BaseException:
    if not _is_error_class(kind):
        raise TypeError("not an exception")
    error: BaseException = kind.__new__(kind, *arguments)
    error.args = arguments
    if kind.__module__ == "builtins" and len(arguments) > 1:
        error = kind(*arguments)  # Fills in the fields of, say, a UnicodeDecodeError.
    vars(error).update(attributes, _text=text)
    return error


def _raisable(error: Any, operation: str) -> BaseException:
    if not _is_error_class(type(error)):
        raise TypeError("not an exception")
    # It would quietly cut short a loop of the tests, such as `all(map(check, cases))`.
    if isinstance(error, StopIteration) and operation != "next":
        return RuntimeError("the code raised StopIteration")
    return error  # type: ignore[no-any-return]
