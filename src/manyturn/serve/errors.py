"""What a client is told of a request that failed."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from manyturn.core.errors import ContextOverflowError, FatalError, InputError, ManyturnError
from manyturn.models.http.answer import decode_leniently
from manyturn.models.http.failures import UpstreamError
from manyturn.models.http.wire import UnsendableError

_MAX_REASON_CHARS = 2000


@dataclass(eq=False)
class RefusalError(Exception):
    """An answer that is not a reply."""

    status: int
    message: str
    code: str | None = None
    body: bytes = b""
    """The model server's own, which is passed on in place of `message` where it can be."""
    headers: Mapping[str, str] = field(default_factory=dict)


def refusal_for(error: Exception, *, verbatim: bool) -> RefusalError:
    """`verbatim` says that the client would have got the server's answer as one body."""
    code = "context_length_exceeded" if isinstance(error, ContextOverflowError) else None
    if isinstance(error, UpstreamError):
        # Not the error's own text, which has the server's address and advice for the owner.
        message = f"The model's server failed: {error.reason[:_MAX_REASON_CHARS].rstrip('.')}."
        status = error.status or 0
        if status >= 400 or (verbatim and 200 <= status < 300 and _is_object(error.body)):
            return RefusalError(status, message, code, error.body, error.headers)
        status = 400 if code else 504 if error.timed_out else 502
        return RefusalError(status, message, code, headers=error.headers)
    if isinstance(error, InputError | ContextOverflowError | UnsendableError):
        return RefusalError(400, str(error), code)
    status = 503 if isinstance(error, FatalError) else 500
    failed = "model" if isinstance(error, ManyturnError) else "proxy"
    return RefusalError(status, f"The {failed} failed. The proxy's log says why.")


def _is_object(body: bytes) -> bool:
    try:
        return isinstance(decode_leniently(body), dict)
    except (ValueError, RecursionError):
        return False
