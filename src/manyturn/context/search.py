"""How near texts are to a query: the cosine of their embeddings, or else BM25."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from manyturn.context.reading import clipped
from manyturn.context.strategy import Job
from manyturn.core.hashing import digest
from manyturn.core.interfaces import Model
from manyturn.core.messages import Message
from manyturn.models.embeddings import vectors_of

_K1, _B = 1.5, 0.75
_TEXTS_PER_CALL = 64
_EMBEDDED_TOKENS = 2000
# Chinese and Japanese put no spaces between words, so each character is a term.
_TERM = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")
_ASCII_GAPS = "".join(char if _TERM.match(char) else " " for char in map(chr, range(128)))
_COMMON_WORDS = (
    "a about am an and are as at be but by can could did do does don for had has have how i if in "
    "is it me my no not of on or please s should so t that the this to was we were what when where "
    "which who will with would you your"
)
_COMMON = frozenset(_COMMON_WORDS.split())


def terms(text: str) -> list[str]:
    """The words that carry meaning, without case or an English plural's s."""
    text = text.casefold()
    words = text.translate(_ASCII_GAPS).split() if text.isascii() else _TERM.findall(text)
    return [word.removesuffix("s") for word in words if word not in _COMMON]


def bm25(query: Sequence[str], documents: Sequence[Sequence[str]]) -> list[float]:
    """Lucene's BM25, divided by what the query itself would score: 0 to about 1."""
    counts = [Counter(document) for document in documents]
    mean_length = sum(map(len, documents)) / len(documents) or 1
    weights = {}
    for term in dict.fromkeys(query):
        holders = sum(term in count for count in counts)
        weights[term] = math.log(1 + (len(counts) - holders + 0.5) / (holders + 0.5))

    def score(count: Counter[str]) -> float:
        damping = _K1 * (1 - _B + _B * count.total() / mean_length)
        return sum(weight * count[t] / (count[t] + damping) for t, weight in weights.items())

    whole = score(Counter(query)) or 1
    return [score(count) / whole for count in counts]


async def nearness(
    job: Job, embedder: Model | None, query: str, texts: Sequence[str]
) -> list[float]:
    """One figure for each text. A text is embedded only once."""
    if not texts:
        return []
    if embedder is None:
        return bm25(terms(query), [terms(text) for text in texts])
    vectors = {text: job.memo.get(digest("vector", text)) for text in (*texts, query)}
    missing = [text for text, vector in vectors.items() if vector is None]
    for start in range(0, len(missing), _TEXTS_PER_CALL):
        batch = missing[start : start + _TEXTS_PER_CALL]
        inputs = [Message("user", clipped(text, _EMBEDDED_TOKENS).strip() or ".") for text in batch]
        for text, vector in zip(batch, vectors_of(await job.call(embedder, inputs)), strict=True):
            vectors[text] = vector.copy()  # A view would keep its whole batch alive.
            job.memo.put(digest("vector", text), vectors[text])
    return [float(vectors[text] @ vectors[query]) for text in texts]


def nearest(scores: Sequence[float], count: int, floor: float = -math.inf) -> list[int]:
    """The positions of the highest scores, the highest first; of equals, the later."""
    order = sorted(range(len(scores)), key=lambda index: (scores[index], index), reverse=True)
    return [index for index in order[:count] if scores[index] >= floor]
