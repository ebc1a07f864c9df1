"""Who may use the proxy, which spends its owner's keys."""

import hmac
import ipaddress
import os
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field

from manyturn.core.errors import InputError
from manyturn.core.hosts import local_hosts
from manyturn.serve.errors import RefusalError

KEY_VARIABLE = "MANYTURN_API_KEY"


@dataclass(frozen=True, slots=True)
class Access:
    """A key, if one is set. Without one, any program may call, but no web page."""

    key: bytes = field(repr=False)
    hosts: re.Pattern[str] | None
    """The values that the Host header may take, if they are known."""

    def check(self, headers: Mapping[str, str]) -> None:
        """Refuse a request that may not be served."""
        if self.key:
            scheme, _, token = headers.get("Authorization", "").partition(" ")
            offered = (token if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
            if not any(hmac.compare_digest(_bytes(each), self.key) for each in offered):
                message = f"Wrong or missing API key. Send the value of the proxy's {KEY_VARIABLE}."
                raise RefusalError(401, message, "invalid_api_key")
        elif "Origin" in headers:
            message = f"Web pages may not use a proxy that has no key. Set {KEY_VARIABLE}."
            raise RefusalError(403, message)
        elif self.hosts and not self.hosts.fullmatch(headers.get("Host", "")):
            # A page whose own name resolves to this machine counts as the same origin.
            message = f"Call this proxy as localhost or 127.0.0.1, or set {KEY_VARIABLE}."
            raise RefusalError(403, message)


def access_for(host: str, *, allow_no_key: bool) -> Access:
    """The rules for a proxy that listens on `host`."""
    key = _bytes(os.environ.get(KEY_VARIABLE, ""))
    if _is_loopback(host):
        return Access(key, local_hosts(host))
    if not key and not allow_no_key:
        raise InputError(
            f"Anyone who can reach {host} could use the model at your cost. Set {KEY_VARIABLE} "
            "to a key that clients must send, or add --allow-no-key."
        )
    return Access(key, None)


def _is_loopback(host: str) -> bool:
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"{host!r} is not an address of this machine. Give --host one, such as 127.0.0.1."
        ) from error
    return all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found)


def _bytes(key: str) -> bytes:
    return key.strip().encode(errors="surrogateescape")
