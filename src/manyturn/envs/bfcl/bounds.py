"""What keeps a call from hanging the services, or from filling the memory through them."""

import inspect
import json
import math
from collections.abc import Mapping

from manyturn.core.errors import InputError
from manyturn.core.messages import Json
from manyturn.envs.tools.toolbox import ToolError

MAX_CALL_CHARS = 100_000
MAX_NUMBER_CHARS = 100
MAX_DIGITS = 1000
MAX_VALUES = 20_000
MAX_DEPTH = 100

_CHARS_A_VALUE = 256
_COUNTS_OF_DIGITS = ("precision", "decimal_places")


class OvergrownError(InputError):
    """A service's state is past its bounds."""


def refuse_costly(
    name: str, arguments: Mapping[str, Json], parameters: Mapping[str, inspect.Parameter]
) -> None:
    """Types are otherwise left unchecked, as the benchmark leaves them."""
    if len(json.dumps(arguments)) > MAX_CALL_CHARS:
        raise ToolError(f"The arguments may have {MAX_CALL_CHARS:,} characters.")
    for key in filter(parameters.__contains__, arguments):
        value = arguments[key]
        # A text or a list in a number's place would be multiplied too.
        if parameters[key].annotation in (int, float) and len(repr(value)) > MAX_NUMBER_CHARS:
            raise ToolError(f"{key} must be a number of at most {MAX_NUMBER_CHARS} characters.")
        if key in _COUNTS_OF_DIGITS and _size(value) > MAX_DIGITS:
            raise ToolError(f"{key} may be at most {MAX_DIGITS:,}.")
    base, exponent = arguments.get("base"), arguments.get("exponent")
    is_exact = name == "power" and isinstance(base, int) and isinstance(exponent, int)
    if is_exact and _size(exponent) * math.log10(max(1, _size(base))) > MAX_DIGITS:
        raise ToolError(f"The result would have over {MAX_DIGITS:,} digits.")


def _size(value: Json) -> float:
    try:
        return abs(float(value))
    except (TypeError, ValueError):  # The service says what is wrong with it.
        return 0.0


def snapshot(service: object) -> Json:
    """The public attributes as JSON, equal for two services if the benchmark finds them so.

    Copied folders share their contents, so a few calls can describe a vast or an endless tree.
    """
    room = MAX_VALUES

    def plain(value: object, depth: int, path_chars: int) -> Json:
        nonlocal room
        # A listing repeats the names of all the folders above each file.
        room -= 1 + (path_chars + (len(value) if isinstance(value, str) else 0)) // _CHARS_A_VALUE
        if room < 0 or depth > MAX_DEPTH:
            raise OvergrownError(
                f"a service may hold {MAX_VALUES:,} values, nested {MAX_DEPTH} deep"
            )
        if isinstance(value, float):
            return value if math.isfinite(value) else repr(value)
        if value is None or isinstance(value, int | str):
            return value
        if isinstance(value, list | tuple | set):
            items = sorted(value, key=repr) if isinstance(value, set) else value
            return [plain(each, depth + 1, path_chars) for each in items]
        fields = value if isinstance(value, dict) else _attributes(value)
        return {
            str(key): plain(each, depth + 1, path_chars + len(str(key)))
            for key, each in fields.items()
        }

    state, room = plain(service, 0, 0), MAX_VALUES
    plain(getattr(service, "_current_dir", None), 0, 0)  # It can be one that has been removed.
    return state


def _attributes(value: object) -> dict[str, object]:
    named = getattr(value, "__dict__", None) or {"value": repr(value)}
    return {key: each for key, each in named.items() if key[0] != "_" and key != "parent"}
