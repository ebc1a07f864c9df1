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
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader, Config

from manyturn.core.errors import FatalError, InputError, describe
from manyturn.runs.cluster.node import Node

_HOST_AND_PORT = re.compile(r"\[?([\w.:-]+?)\]?:(\d{1,5})", re.ASCII)
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")
_KNOCK_S = 5


class Connection:
    """Making it checks the address. `open` blocks, and may run in another thread."""

    def __init__(self, address: str) -> None:
        self._address = address = address.strip()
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
        try:  # Ray itself would go on trying for minutes.
            socket.create_connection((match[1], int(match[2])), _KNOCK_S).close()
        except (OSError, UnicodeError) as error:
            raise InputError(
                f"No Ray cluster answers at {address} ({describe(error)}). Start one with "
                "`ray start --head`, or give --ray local."
            ) from error

    def open(self) -> None:
        with self._lock:
            if self._closed or ray.is_initialized():
                return
            address, stack = self._address, self._stack
            if self._stays_here:
                stack.enter_context(_this_machine_only())
            if address == "local":
                stack.enter_context(_own_token())
                address = stack.enter_context(contextlib.closing(Node())).address()
            stack.callback(ray.shutdown)
            try:
                ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False)
            except Exception as error:
                reason = " ".join(describe(error.__cause__ or error).split())[:400].rstrip(".")
                raise FatalError(
                    f"Could not join the Ray cluster at {address}: {reason}. Run the command on "
                    "one of its machines, with its versions of Python and Ray."
                ) from error

    def close(self) -> None:
        self._closed = True
        # If Ray is stuck in connecting, a node that was started still ends with this process.
        if self._lock.acquire(timeout=_KNOCK_S):
            self._stack.close()
            self._lock.release()


@contextlib.contextmanager
def _this_machine_only() -> Iterator[None]:
    """Or Ray puts in place of a loopback address the one from which it can reach 8.8.8.8."""
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


@contextlib.contextmanager
def _own_token() -> Iterator[None]:
    """Whoever can reach a cluster can run code on it, and other users can reach loopback."""
    own = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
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
