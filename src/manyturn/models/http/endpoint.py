"""Where requests go and with what key. Nothing here opens a connection."""

import json
import re
from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qsl, quote, urlsplit

from manyturn.core.errors import InputError

_SECRET_NAME = re.compile(r"key|token|secret|passw|auth|credential|^sig|^code$", re.IGNORECASE)
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1|0\.0\.0\.0")


@dataclass(frozen=True, slots=True)
class Endpoint:
    """The full URL to post to, and the headers to send there and nowhere else."""

    url: str
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    key: str = field(default="", repr=False)
    key_env: str | None = None

    def redact(self, text: str) -> str:
        """The text without the key, in any spelling that a server might echo."""
        if not self.key:
            return text
        escaped = json.dumps(self.key)[1:-1]
        forms = (self.key, escaped, escaped.replace("/", r"\/"), quote(self.key, safe=""))
        pattern = "|".join(map(re.escape, forms))
        if len(self.key) < 8:  # A stand-in such as "x" is also a part of ordinary words.
            pattern = rf"(?<!\w)(?:{pattern})(?!\w)"
        return re.sub(pattern, "[key]", text)

    def proxy(self) -> str | None:
        """The proxy that the environment names for this address. This machine needs none."""
        from urllib.request import getproxies, proxy_bypass

        url, proxies = urlsplit(self.url), getproxies()
        proxy = proxies.get(url.scheme) or proxies.get("all")
        if not proxy or _LOOPBACK.fullmatch(url.hostname or "") or proxy_bypass(url.netloc):
            return None
        proxy = proxy if "://" in proxy else f"http://{proxy}"
        if not proxy.startswith(("http://", "https://")):
            raise InputError(
                f"Only HTTP proxies work, and the environment names another kind for {self.url}. "
                f"Set {url.scheme.upper()}_PROXY to an http:// URL, or add the host to NO_PROXY."
            )
        return proxy


def parse_address(text: str, source: str) -> SplitResult:
    """Check a base URL. Errors name its `source` and never quote it, as it may hold a secret."""
    try:
        url = urlsplit(text.strip())
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        (url.hostname or "").encode("idna")
    except ValueError:
        valid = False
    if not valid or re.search(r"[\s\\]", text.strip()):
        raise InputError(f"{source} is not a valid URL. Write it like http://localhost:8000/v1.")
    names = (name for name, _ in parse_qsl(url.query, keep_blank_values=True))
    if "@" in url.netloc or any(map(_SECRET_NAME.search, names)):
        raise InputError(
            f"{source} carries a credential, and addresses are stored with a run. "
            "Put the key in an environment variable, and add key_env=VARIABLE to the spec."
        )
    return url._replace(path=url.path.rstrip("/"), fragment="")
