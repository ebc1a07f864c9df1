"""Finding likely near duplicates without comparing all pairs (Broder's MinHash, in bands)."""

from collections import Counter
from collections.abc import Callable, Iterator
from hashlib import shake_128

import numpy as np
from numpy.typing import NDArray

from manyturn.data.selecting.words import Hashes, Shingles

# A pair of Jaccard similarity J shares a band with probability 1 - (1 - J^6)^20: 99.8% at 0.8.
BANDS, ROWS = 20, 6
MAX_COMPARED = 3
_SHINGLES_AT_ONCE = 4096

# Odd numbers from a hash, since numpy's generators may change between releases.
_FACTORS = np.frombuffer(shake_128(b"minhash").digest(4 * BANDS * ROWS), "<u4") | np.uint32(1)
_FOLD = np.frombuffer(shake_128(b"bands").digest(8 * ROWS), "<u8") | np.uint64(1)
_HIGH_HALF = np.uint64(32)


def bands_of(shingles: Shingles, salt: int) -> Hashes:
    """Items meet in a band only if they have the same salt."""
    short = (shingles >> _HIGH_HALF).astype(np.uint32)
    least = np.full(BANDS * ROWS, 2**32 - 1, np.uint32)
    for start in range(0, len(short), _SHINGLES_AT_ONCE):
        permuted = short[start : start + _SHINGLES_AT_ONCE, None] * _FACTORS
        np.minimum(least, permuted.min(axis=0), out=least)
    folded = least.reshape(BANDS, ROWS).astype(np.uint64) @ _FOLD + np.uint64(salt)
    bands: Hashes = (folded >> _HIGH_HALF).astype(np.uint32)
    return bands


def near_pairs(bands: Hashes, alike: Callable[[int, int], bool]) -> Iterator[tuple[int, int]]:
    """Each row that is `alike` an earlier row that stays, with that row. `bands` is (rows, BANDS).

    A bucket remembers only its latest row, and a row is compared with the few that share the most
    bands with it, so a crowd of similar rows takes linear time.
    """
    buckets, crowded = _buckets(bands)
    holders = np.full(buckets.size, -1, np.int32)
    for row in np.flatnonzero(crowded).tolist():
        own = buckets[row]
        met = Counter(holder for holder in holders[own].tolist() if holder >= 0)
        likely = (holder for holder, _ in met.most_common(MAX_COMPARED))
        if (kept := next((holder for holder in likely if alike(row, holder)), None)) is None:
            holders[own] = row
        else:
            yield row, kept


def _buckets(bands: Hashes) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
    """A number for each bucket, and which rows share any."""
    buckets = np.empty(bands.shape, np.int32)
    crowded = np.zeros(len(bands), np.bool_)
    for band in range(BANDS):
        _, numbers, sizes = np.unique(bands[:, band], return_inverse=True, return_counts=True)
        buckets[:, band] = numbers + band * len(bands)
        crowded |= sizes[numbers] > 1
    return buckets, crowded
