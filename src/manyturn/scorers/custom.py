"""The user's own scorer: a function, or an object or class with the `Scorer` interface."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from manyturn.core.episodes import Score
from manyturn.core.errors import FatalError, InputError, ManyturnError
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import Task
from manyturn.core.usercode import call_user_code, describe_user_error, load_user_code
from manyturn.scorers.adapter import last_reply
from manyturn.scorers.prose import MAX_EXTRACTED_CHARS, unmatched

_NAMES = ("reply", "answer", "task", "messages", "state")


def py(target: str, /) -> "UserScorer":
    """Your own function, as py:FILE:FUNCTION, returning a bool, a number in [0, 1] or a Score."""
    return UserScorer(target)


class UserScorer:
    """Calls the user's code, and turns its every failure into an error, never a zero."""

    def __init__(self, target: str) -> None:
        code = load_user_code(target)
        self.revision = code.revision
        self._name = f"The scorer py:{target}"
        try:
            self._object = code.value() if inspect.isclass(code.value) else code.value
        except Exception as error:
            raise InputError(
                f"{self._name} cannot be made: {describe_user_error(error)}"
            ) from error
        self._function: Any = getattr(self._object, "score", self._object)
        if not callable(self._function):
            raise InputError(f"{self._name} is not a function and has no `score`. Name a function.")
        self._has_interface = self._function is not self._object
        if not self._has_interface:
            self._positional, self._named = self._plan()

    def check(self, task: Task) -> None:
        """Let the user's object refuse a task."""
        try:
            if check := getattr(self._object, "check", None):
                check(task)
        except Exception as error:
            raise InputError(f"{self._name} refuses it: {describe_user_error(error)}") from error

    async def score(self, task: Task, messages: Sequence[Message], state: Json) -> Score:
        """Grade the conversation so far."""
        reply = last_reply(messages)
        args: list[Any] = [task, messages, state]
        kwargs = {}
        if not self._has_interface:
            wanted = "messages" in self._positional + self._named
            dicts = [message.to_dict() for message in messages] if wanted else None
            given = dict(zip(_NAMES, (reply, task.answer, task, dicts, state), strict=True))
            args = [given[name] for name in self._positional]
            kwargs = {name: given[name] for name in self._named}
        try:
            result = await call_user_code(self._function, *args, **kwargs)
        except FatalError:
            raise
        except (Exception, SystemExit) as error:
            raise ManyturnError(f"{self._name} failed: {describe_user_error(error)}") from error
        return self._as_score(result, reply)

    def _plan(self) -> tuple[list[str], list[str]]:
        """What to pass by position, and what by name."""
        try:
            parameters = inspect.signature(self._function).parameters
        except ValueError:  # Written in C.
            return ["reply", "answer"], []
        spare = [name for name in _NAMES[:2] if name not in parameters]
        positional: list[str] = []
        named: list[str] = []
        in_order, by_name = True, not parameters.keys().isdisjoint(_NAMES)
        for name, each in parameters.items():
            in_order = in_order and each.kind is not each.KEYWORD_ONLY
            if each.kind is each.VAR_KEYWORD:
                named += [known for known in _NAMES if known not in positional + named]
            elif each.kind is each.VAR_POSITIONAL:
                positional += spare
            elif name in _NAMES:
                (positional if in_order else named).append(name)
            elif each.default is not each.empty and (by_name or not spare):
                in_order = False
            elif spare and in_order:
                positional.append(spare.pop(0))
            elif each.default is each.empty:
                raise InputError(
                    f"{self._name} takes {name!r}, which nothing supplies. "
                    f"Give it a default, or use these names: {', '.join(_NAMES)}."
                )
        return positional, named

    def _as_score(self, result: object, reply: str) -> Score:
        if isinstance(result, Score):
            try:
                extracted = msgspec.to_builtins(result.extracted, enc_hook=_from_numpy)
                metrics = {str(name): float(each) for name, each in result.metrics.items()}
                return Score(float(result.value), extracted, metrics)
            except (TypeError, ValueError) as error:
                raise ManyturnError(
                    f"{self._name}{_place(self._function)} returned a Score that cannot be stored "
                    f"({error}). Keep to JSON values in `extracted`, and numbers in `metrics`."
                ) from error
        value = _real(result)
        if value is None or not 0 <= value <= 1:
            raise ManyturnError(
                f"{self._name}{_place(self._function)} returned {repr(result)[:60]}. "
                "Return a bool, a number from 0 to 1, or a Score."
            )
        return Score(value, reply.strip()[:MAX_EXTRACTED_CHARS] if value else unmatched(reply))


def _real(result: Any) -> float | None:
    try:
        return None if isinstance(result, str | bytes) else float(result)
    except (TypeError, ValueError, OverflowError):
        return None


def _from_numpy(value: Any) -> Json:
    if not hasattr(value, "tolist"):
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.tolist()


def _place(function: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f" ({Path(code.co_filename).name}, line {code.co_firstlineno})" if code else ""
