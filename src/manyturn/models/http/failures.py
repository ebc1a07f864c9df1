"""What went wrong with one attempt, and whether anything can be done about it."""

import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, auto

import msgspec

from manyturn.core.errors import ContextOverflowError, FatalError, ManyturnError, ModelError
from manyturn.core.messages import Json

_MAX_REASON_CHARS = 20_000
_WEB_PAGE = "a web page"

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum context length|prompt is too long"
    r"|max_tokens must be at least 1|exceeds the maximum number of tokens|model takes at most"
    r"|exceeds? (the )?(available |model's )?context (limit|size|window|length)"
    r"|longer than the (maximum model|model's context) length",
    re.IGNORECASE,
)
_QUOTA = re.compile(
    r"insufficient_quota|enforced_spend_limit_reached|credit balance|API usage limits|billing_",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"API.key.(not.valid|invalid|expired)|(valid|incorrect).API.key", re.I)
_NO_MODEL = re.compile(
    r"model_not_found|(unknown|invalid|not a valid) model\b|is pinned to"
    r"|\bmodel:? (\S+ )?(does not exist|(is |was )?not found)",
    re.IGNORECASE,
)
_FLAGGED = re.compile(r"flagged|moderation", re.IGNORECASE)
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}


class UpstreamError(ManyturnError):
    """A failed call, with the server's last answer for a proxy to pass on. None holds the key."""

    status: int | None = None
    """None if no answer came; 200 if the failure was inside a stream or a body."""
    body: bytes = b""
    headers: Mapping[str, str] = {}
    """The content type, the request's id, and the retry and rate-limit headers."""
    reason: str = ""
    """The server's own words."""
    timed_out: bool = False


class UpstreamModelError(UpstreamError, ModelError):
    """This call failed; others may not."""


class UpstreamOverflowError(UpstreamError, ContextOverflowError):
    """The server says that the conversation is too long."""


class UpstreamFatalError(UpstreamError, FatalError):
    """No call to this server can succeed."""


class Kind(Enum):
    """The kinds of failure that call for different handling."""

    PASSING = auto()
    BUSY = auto()
    TIMEOUT = auto()
    REFUSED = auto()
    OVERFLOW = auto()
    KEY = auto()
    QUOTA = auto()
    NOT_FOUND = auto()
    UNREACHABLE = auto()
    NOT_CHAT = auto()


@dataclass(eq=False, repr=False)
class AttemptError(Exception):
    """One failed attempt. It may hold an echo of the key, so it never leaves the transport."""

    kind: Kind
    reason: str
    status: int | None = None
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)


def classify(status: int, body: bytes) -> tuple[Kind, str]:
    """The kind of an error response, or of an error inside a 200, and the server's words."""
    error = _error_object(body)
    reason = _reason(error)[:_MAX_REASON_CHARS]
    if 200 <= status < 300:
        code = str(error.get("code"))
        is_status = re.fullmatch(r"[45]\d\d", code)
        status = int(code) if is_status else _STATUS_OF_TYPE.get(str(error.get("type")), 500)
    signs = f"{reason} {error.get('type')} {error.get('code')} {error.get('details')}"
    if status != 429 and _OVERFLOW.search(signs):
        return Kind.OVERFLOW, reason
    if status == 402 or _QUOTA.search(signs):
        return Kind.QUOTA, reason
    if status == 403 and _FLAGGED.search(signs):  # OpenRouter's verdict on one conversation.
        return Kind.REFUSED, reason
    if status in (401, 403, 407) or (status == 400 and _BAD_KEY.search(signs)):
        return Kind.KEY, reason
    if status == 404 or (status in (400, 422) and _NO_MODEL.search(signs)):
        return Kind.NOT_FOUND, reason
    if status < 400 or status in (405, 501) or (status, reason) == (400, _WEB_PAGE):
        return Kind.NOT_CHAT, reason
    if status in (429, 529):
        return Kind.BUSY, reason
    return Kind.PASSING if status in (408, 409) or status >= 500 else Kind.REFUSED, reason


def requested_wait_s(headers: Mapping[str, str]) -> float | None:
    """How long the server asks us to wait, if it says."""
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            wait_s = float(headers[name]) * unit_s
        except (KeyError, ValueError):
            continue
        if 0 <= wait_s < math.inf:
            return wait_s
    try:
        date = parsedate_tz(headers.get("retry-after", ""))
        return max(0.0, mktime_tz(date) - time.time()) if date else None
    except (ValueError, OverflowError):
        return None


def _error_object(body: bytes) -> dict[str, Json]:
    try:
        data = msgspec.json.decode(body)
    except (ValueError, RecursionError, msgspec.DecodeError):
        text = body[:_MAX_REASON_CHARS].decode(errors="replace")
        return {"message": _WEB_PAGE if text.lstrip().startswith("<") else text}
    if isinstance(data, list) and data:  # Gemini.
        data = data[0]
    if isinstance(data, dict):
        data = data.get("error") or data
    return data if isinstance(data, dict) else {"message": data}


def _reason(error: Mapping[str, Json]) -> str:
    said = error.get("message") or error.get("detail") or error
    if isinstance(said, dict):
        said = said.get("detail", said)
    if isinstance(said, list):  # Pydantic's errors also quote the input, which could say anything.
        items = [item for item in said if isinstance(item, dict)]
        said = "; ".join(f"{item.get('loc')}: {item.get('msg')}" for item in items) or said
    metadata = error.get("metadata")  # OpenRouter keeps the provider's own words apart.
    raw = metadata.get("raw") if isinstance(metadata, dict) else None
    param = error.get("param")
    notes = (raw, param if param and str(param) not in str(said) else None)
    return str(said or "") + "".join(f" ({note})" for note in notes if note)
