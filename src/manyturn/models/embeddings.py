"""Embedding models, each as a `Model`, so that a run stores and counts their calls like any other.

The messages are the texts to embed, and `vectors_of` reads the reply.
"""

import asyncio
import base64
import threading
import time
from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from manyturn.core.calls import Options, Reply, Usage
from manyturn.core.errors import FatalError, InputError, ModelError, describe, missing_extra
from manyturn.core.interfaces import Model
from manyturn.core.messages import Message
from manyturn.core.specs import parse_spec
from manyturn.models import load_openai_style

if TYPE_CHECKING:
    from manyturn.models.http.model import HttpModel


def load_embedder(spec: str) -> Model:
    """A sentence-transformers model as `hf:NAME`, or any OpenAI-style model spec."""
    parsed = parse_spec(spec)
    if parsed.name == "hf" and parsed.target and not parsed.options:
        return _LocalEmbedder(parsed.target)
    if chat := load_openai_style(spec):
        return _ServedEmbedder(chat)
    raise InputError(
        f"{spec!r} gives no embeddings. Write hf:sentence-transformers/all-MiniLM-L6-v2, "
        "openai:text-embedding-3-small or openai:MODEL@URL."
    )


def vectors_of(reply: Message) -> Any:
    """One row of unit length for each text."""
    import numpy as np

    rows = [np.frombuffer(base64.b64decode(row), "<f4") for row in reply.extra["embeddings"]]
    return np.stack(rows)


def _reply(messages: Sequence[Message], options: Options, rows: Any, **details: Any) -> Reply:
    import numpy as np

    vectors = np.asarray(rows, "<f4")
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    packed = [base64.b64encode(row.tobytes()).decode() for row in vectors]
    message = Message("assistant", "", extra={"embeddings": packed})
    return Reply.of_call(messages, options, message, **details)


class _Row(msgspec.Struct):
    embedding: Annotated[list[float], msgspec.Meta(min_length=1)]
    index: int = 0


class _ServedEmbedder:
    def __init__(self, chat: "HttpModel") -> None:
        self.identity = f"embeddings:{chat.identity}"
        self._chat = chat
        self._transport = chat.transport.beside("embeddings")

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        started = time.perf_counter()
        request = {"model": self._chat.name, "input": [message.text for message in messages]}
        body = await self._transport.post(
            msgspec.json.encode(request), lambda answer: answer.read_json()
        )
        try:
            rows = sorted(msgspec.convert(body.get("data"), list[_Row]), key=lambda row: row.index)
            counts = msgspec.convert(body.get("usage") or {}, dict[str, Any])
        except msgspec.ValidationError as error:
            raise ModelError(f"{self._chat.name} did not answer with vectors: {error}.") from error
        if len(rows) != len(messages) or len({len(row.embedding) for row in rows}) != 1:
            raise ModelError(f"{self._chat.name} did not give one vector for each text.")
        tokens = counts.get("prompt_tokens")
        return _reply(
            messages,
            options,
            [row.embedding for row in rows],
            model=self._chat.name,
            usage=self._chat.priced(Usage(tokens, 0)) if isinstance(tokens, int) else None,
            latency_s=time.perf_counter() - started,
        )

    async def close(self) -> None:
        await self._transport.close()


class _LocalEmbedder:
    def __init__(self, name: str) -> None:
        if find_spec("sentence_transformers") is None:
            raise missing_extra(f"hf:{name}", "embed", ImportError(name="sentence-transformers"))
        from manyturn.models.local.source import find

        self._source = find(name)
        self.identity = f"embeddings:hf:{self._source.revision()}"
        self._model: Any = None
        self._lock = threading.Lock()

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        started = time.perf_counter()
        rows, tokens = await asyncio.to_thread(self._encode, [each.text for each in messages])
        return _reply(
            messages,
            options,
            rows,
            model=self._source.name,
            usage=Usage(tokens, 0),
            latency_s=time.perf_counter() - started,
        )

    def _encode(self, texts: list[str]) -> tuple[Any, int]:
        with self._lock:
            self._model = self._model or self._load()
            ids = self._model.tokenizer(texts, truncation=True)["input_ids"]
            return self._model.encode(texts, show_progress_bar=False), sum(map(len, ids))

    def _load(self) -> Any:
        from sentence_transformers import SentenceTransformer

        from manyturn.models.local.loading import quiet

        try:
            with quiet():
                return SentenceTransformer(self._source.name, revision=self._source.commit)
        except Exception as error:
            raise FatalError(
                f"Cannot embed with hf:{self._source.name} ({describe(error)}). "
                "Name a sentence-transformers model."
            ) from error
