"""Content hashes and seeds that are the same in every process and release."""

from hashlib import blake2b
from typing import Any

import msgspec

_encode = msgspec.json.Encoder(order="sorted").encode


def digest(*values: object) -> str:
    """A 128-bit hash of JSON-like values, in hexadecimal. The order of keys does not matter."""
    return blake2b(_encode(values), digest_size=16).hexdigest()


def as_builtin(value: Any) -> Any:
    """An array or a tensor as lists and numbers. Tensors hash by identity, and numpy reads few."""
    return value.tolist() if hasattr(value, "tolist") else value


def derive_seed(*values: object) -> int:
    """A 63-bit seed, independent of the seeds derived from any other values."""
    return int(digest(*values)[:16], 16) >> 1
