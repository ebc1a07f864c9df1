"""The names under which a server on a loopback address may be called."""

import re

_THIS_MACHINE = r"([\w.-]+\.)?localhost\.?|127(\.\d+){3}|\[::1\]"


def local_hosts(host: str) -> re.Pattern[str]:
    """The Host headers to accept. Any other is a web page whose own name resolves to us."""
    return re.compile(rf"({_THIS_MACHINE}|{re.escape(host)})(:\d+)?", re.IGNORECASE)
