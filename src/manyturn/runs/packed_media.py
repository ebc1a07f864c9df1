"""Taking images and recordings out of stored JSON, so that a run holds each once.

A file's base64 gives way to `\\/KEY`. The result is still JSON, and no text can be mistaken for a
reference, since our encoder never escapes a slash.
"""

import re
from collections.abc import Callable

# The quotes are escaped where the JSON is itself a message's text, as a tool's recorded result is.
_DATA = re.compile(
    rb'("(?:url|data)\\?":\\?"(?:data:[\w.+/-]{1,80};base64,)?)([A-Za-z0-9+/=]{64,}+)(?=\\?")'
)
_REFERENCE = re.compile(rb'(?<=[",])\\/([\w:]+)')


def without_media(body: bytes, keep: Callable[[str], str]) -> bytes:
    """`keep` stores one file's base64, and returns its key."""
    return _DATA.sub(lambda found: found[1] + rb"\/" + keep(found[2].decode()).encode(), body)


def with_media(body: bytes, fetch: Callable[[str], str]) -> bytes:
    """The inverse of `without_media`."""
    if rb"\/" not in body:
        return body
    return _REFERENCE.sub(lambda found: fetch(found[1].decode()).encode(), body)
