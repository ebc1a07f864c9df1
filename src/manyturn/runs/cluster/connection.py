"""From what `--ray` says to a connection with Ray."""

import contextlib
import logging
import os
import re
import secrets
import socket
import threading
from collections.abc import Iterator, Mapping

import ray
from ray._private import ray_constants, worker
from ray._raylet import AuthenticationTokenLoader, Config
from ray.exceptions import AuthenticationError

from manyturn.core.errors import FatalError, InputError, describe
from manyturn.runs.cluster.node import Node

_HOST_AND_PORT = re.compile(r"\[?([\w.:-]+?)\]?:(\d{1,5})", re.ASCII)
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")
_KNOCK_S = 5
# Ray tries once a second. A head that answered the knock needs no time to start.
_PATIENCE = {"RAY_gcs_server_port_wait_time_s": "5"}
# A head speaks gRPC, and so HTTP/2, in which both sides open with a frame of settings.
_SETTINGS = b"\4\0\0\0\0\0"
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes(3) + _SETTINGS


class Connection:
    """Making it checks the address. `open` blocks, and may run in another thread."""

    def __init__(self, address: str) -> None:
        self._address = address = _named(address.strip())
        self._stack, self._lock = contextlib.ExitStack(), threading.Lock()
        self._closed = False
        self._stays_here = address == "local"
        if ray.is_initialized() and address != "auto":
            raise InputError("This program is connected to Ray already. Give ray='auto' to use it.")
        if address in ("local", "auto"):
            return
        match = _HOST_AND_PORT.fullmatch(address)
        if not match or not 0 < int(match[2]) < 2**16:
            raise InputError(
                f"ray cannot be {address[:80]!r}. Give local, auto, or the HOST:PORT of a "
                "cluster's head, such as 10.0.0.5:6379."
            )
        self._stays_here = bool(_LOOPBACK.fullmatch(match[1]))
        if fault := _knock(match[1], int(match[2])):
            raise InputError(
                f"No Ray cluster answers at {address}: {fault}. Give the address that "
                "`ray start --head` prints, or --ray local."
            )

    def open(self) -> None:
        with self._lock:
            if self._closed or ray.is_initialized():
                return
            address, stack = self._address, self._stack
            # Or Ray tells of a lost worker on standard output, where it would spoil --json.
            stack.enter_context(_replaced(worker, "print_to_stdstream", lambda *_, **__: None))
            if self._stays_here:
                # Or in place of loopback, Ray takes the address from which it can reach 8.8.8.8.
                stack.enter_context(_replaced(ray_constants, "ENABLE_RAY_CLUSTER", False))
            if address == "local":
                # Whoever can reach a cluster can run code on it, and other users reach loopback.
                token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
                stack.enter_context(_variables(token))
                address = stack.enter_context(contextlib.closing(Node())).address()
            elif address != "auto" and os.environ.keys().isdisjoint(_PATIENCE):
                stack.enter_context(_variables(_PATIENCE))
            stack.callback(ray.shutdown)
            try:
                ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False)
            except Exception as error:
                reason = _explain(error.__cause__ or error)
                raise FatalError(f"Could not join a Ray cluster at {address}: {reason}") from error

    def close(self) -> None:
        self._closed = True
        # If Ray is stuck in connecting, a node that was started still ends with this process.
        if self._lock.acquire(timeout=_KNOCK_S):
            self._stack.close()
            self._lock.release()


def _named(address: str) -> str:
    """The address that Ray would take for `auto`, if a variable gives it, so that it is checked."""
    named = os.environ.get("RAY_ADDRESS", "")
    is_plain = named == "local" or _HOST_AND_PORT.fullmatch(named)
    return named if address == "auto" and is_plain and not ray.is_initialized() else address


def _knock(host: str, port: int) -> str | None:
    """Why no head is there. Ray itself would go on trying for minutes."""
    try:
        connection = socket.create_connection((host, port), _KNOCK_S)
    except (OSError, UnicodeError) as error:
        return str(getattr(error, "strerror", None) or error).lower()
    with connection, connection.makefile("rb") as answer, contextlib.suppress(OSError):
        if os.environ.get("RAY_USE_TLS", "").lower() in ("1", "true"):
            return None
        connection.sendall(_GREETING)
        if answer.read(9)[3:] == _SETTINGS:
            return None
    return "the port is open, but no Ray head speaks on it (with TLS, set RAY_USE_TLS)"


def _explain(error: BaseException) -> str:
    if isinstance(error, AuthenticationError):
        return (
            "its token is missing or wrong. Put it in RAY_AUTH_TOKEN, or if the cluster has none, "
            "set RAY_AUTH_MODE=disabled."
        )
    if "Failed to connect to GCS" in str(error):  # The rest is a traceback.
        return "no head answers there. Give the address that `ray start --head` prints."
    return (
        f"{' '.join(describe(error).split())[:400].rstrip('.')}. Run the command on one of its "
        "machines, with its versions of Python and Ray."
    )


@contextlib.contextmanager
def _replaced(module: object, name: str, value: object) -> Iterator[None]:
    before = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, before)


@contextlib.contextmanager
def _variables(own: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in own}
    _set_for_ray(own)
    try:
        yield
    finally:
        _set_for_ray(before)


def _set_for_ray(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    Config.initialize("")  # Ray read them when it was imported.
    AuthenticationTokenLoader.instance().reset_cache()
