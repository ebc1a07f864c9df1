"""The simulated services of the bfcl-eval package. Calls reach them as data, never as code."""

import contextlib
import decimal
import importlib
import inspect
import json
import sys
from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import cache
from typing import Any

from manyturn.core.errors import InputError, describe
from manyturn.core.hashing import digest
from manyturn.core.messages import Json
from manyturn.envs.bfcl.bounds import OvergrownError, refuse_costly, snapshot
from manyturn.envs.bfcl.entry import Entry
from manyturn.envs.tools.toolbox import ToolError

INSTALL = "pip install --no-deps bfcl-eval==2026.3.23 mpmath==1.3.0"
MODULES = {
    "GorillaFileSystem": "gorilla_file_system",
    "MathAPI": "math_api",
    "MessageAPI": "message_api",
    "TicketAPI": "ticket_api",
    "TradingBot": "trading_bot",
    "TravelAPI": "travel_booking",
    "TwitterAPI": "posting_api",
    "VehicleControlAPI": "vehicle_control",
}
"""The only classes that a file can name. Each has a file of schemas named as its module is."""

_PACKAGE = "bfcl_eval.eval_checker.multi_turn_eval.func_source_code"
_OVERGROWN = "The services have grown too large to go on, or a folder holds itself."


class Services:
    """One copy of the services of an entry. It shares nothing with any other."""

    def __init__(self, entry: Entry) -> None:
        self._instances = {
            name: _started(name, settings, long_context=entry.kind == "long_context")
            for name, settings in (entry.services or {}).items()
        }
        self._owners = {method: name for name in self._instances for method in methods(name)}
        self.state: Json = {name: snapshot(each) for name, each in self._instances.items()}
        """Replaced, never changed. `None` once the services have outgrown their bounds."""
        self.results: tuple[str, ...] = ()
        """A hash of each result so far, errors among them."""

    def call(self, name: str, arguments: Mapping[str, Json]) -> str:
        """The result as the benchmark words it. A call that fails raises `ToolError`."""
        if self.state is None:
            raise ToolError(_OVERGROWN)
        owner = self._owners[name]
        parameters, instance = methods(owner)[name].parameters, self._instances[owner]
        refuse_costly(name, arguments, parameters)
        # A service keeps and extends a default list, which all instances would then share.
        lists: Json = {key: [] for key, each in parameters.items() if type(each.default) is list}
        failed = False
        try:
            with _own_precision():
                text = _worded(getattr(instance, name)(**deepcopy({**lists, **arguments})))
        except Exception as error:
            text, failed = str(error), True
        self.results += (digest(ascii(text), failed),)
        try:
            self.state = self.state | {owner: snapshot(instance)}
        except OvergrownError as error:
            self.state = None
            raise ToolError(_OVERGROWN) from error
        if failed:
            raise ToolError(text)
        return text


@cache
def methods(service: str) -> Mapping[str, inspect.Signature]:
    """The public methods of a service: all that a call can reach."""
    members = inspect.getmembers(_class(service), inspect.isfunction)
    return {name: inspect.signature(each) for name, each in members if not name.startswith("_")}


@cache
def version() -> str:
    """That of the installed package."""
    from importlib import metadata

    try:
        return metadata.version("bfcl-eval")
    except metadata.PackageNotFoundError:  # A clone on the path.
        return ""


def require_package() -> None:
    for service in MODULES:
        _class(service)


def _class(service: str) -> Any:
    try:
        return getattr(importlib.import_module(f"{_PACKAGE}.{MODULES[service]}"), service)
    except ImportError as error:
        raise InputError(
            f"bfcl needs its makers' simulated services ({error}). Run: {INSTALL}\n"
            "Or add services=false to the spec, to match calls instead: not the official score."
        ) from error


def _started(service: str, settings: dict[str, Json], *, long_context: bool) -> Any:
    instance = _class(service)()
    try:
        if hasattr(instance, "_load_scenario"):
            instance._load_scenario(deepcopy(settings), long_context=long_context)
    except Exception as error:
        raise InputError(f"{service} cannot start from it ({describe(error)})") from error
    # The padding of a long context comes as the package's own dicts, which a booking changes.
    return deepcopy(instance) if long_context else instance


@contextlib.contextmanager
def _own_precision() -> Iterator[None]:
    """The maths service sets the precision of the whole process."""
    mpmath = sys.modules.get("mpmath")
    with decimal.localcontext(), mpmath.workprec(53) if mpmath else contextlib.nullcontext():
        yield


def _worded(result: object) -> str:
    if isinstance(result, dict):
        with contextlib.suppress(TypeError, ValueError):
            return json.dumps(result)
    return str(result)
