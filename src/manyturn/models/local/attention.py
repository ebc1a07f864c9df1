"""Attention over pages, for the new tokens of many conversations at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, scaled_dot_product_attention

from manyturn.models.local.pages import Pages
from manyturn.models.local.prefixes import PAGE_TOKENS, pages_for


@dataclass(frozen=True, slots=True)
class Span:
    """New tokens of one conversation, the first of them at position `start`."""

    ids: Sequence[int]
    start: int
    pages: Sequence[int]
    wants_logits: bool = True

    @property
    def end(self) -> int:
        return self.start + len(self.ids)


class Attention:
    """The attention of one forward pass, called by each layer in turn.

    Spans of one token are served together, if they come first.
    """

    def __init__(self, spans: Sequence[Span], pages: Pages) -> None:
        pages.reach(1 + max(max(span.pages) for span in spans))
        self._spans, self._pages = spans, pages
        self._layers = zip(pages.keys, pages.values, strict=True)
        places = [
            (span.pages[position // PAGE_TOKENS], position % PAGE_TOKENS)
            for span in spans
            for position in range(span.start, span.end)
        ]
        self._page, self._offset = torch.tensor(places, device=pages.keys[0].device).T.contiguous()
        self._readers: dict[tuple[int, int | None], list[tuple[slice, Any]]] = {}

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, **asked: Any) -> Tensor:
        """From [1, heads, tokens, head size] to [1, tokens, heads, head size]."""
        keys, values = next(self._layers)
        query, key, value = (each[0].transpose(0, 1) for each in (query, key, value))
        keys[self._page, :, :, self._offset] = key.float()
        values[self._page, :, self._offset] = value
        scale = asked.get("scaling") or query.shape[-1] ** -0.5
        kind = query.shape[1], asked.get("sliding_window")
        if kind not in self._readers:
            self._readers[kind] = self._plan(*kind)
        outputs = [read(query[at], keys, values, scale) for at, read in self._readers[kind]]
        return (torch.cat(outputs) if outputs[1:] else outputs[0])[None]

    def _plan(self, heads: int, window: int | None) -> list[tuple[slice, Any]]:
        singles = list(takewhile(lambda span: len(span.ids) == 1, self._spans))
        runs = self._spans[len(singles) :]
        readers: list[tuple[slice, Any]] = []
        if singles:
            readers.append((slice(len(singles)), _Singles(singles, self._pages, heads, window)))
        starts = accumulate((len(span.ids) for span in runs), initial=len(singles))
        for span, start in zip(runs, starts, strict=False):
            readers.append((slice(start, start + len(span.ids)), _Run(span, self._pages, window)))
        return readers


def scratch_bytes(heads: int, head_size: int) -> int:
    """About what `_Singles` takes for each span and each position of the longest."""
    return heads * (32 + 12 * head_size // PAGE_TOKENS)


class _Singles:
    """One token of each of many conversations.

    Scores are rows of keys weighted by the query, and outputs are rows of values weighted by the
    scores. `embedding_bag` makes such sums in place, so no page is gathered or padded.
    """

    def __init__(self, spans: Sequence[Span], pages: Pages, heads: int, window: int | None) -> None:
        size, device = pages.head_size, pages.keys[0].device
        visible = [_visible(span, window) for span in spans]
        width = max(len(numbers) for numbers, _ in visible)
        padded = [[*numbers, *[-1] * (width - len(numbers))] for numbers, _ in visible]
        table = torch.tensor(padded, device=device)[:, None].expand(-1, heads, -1)
        key_head = torch.arange(heads, device=device)[:, None] // (heads // pages.heads)
        blocks, real = table * pages.heads + key_head, table >= 0  # [spans, heads, width]

        self._key_rows = (blocks[real][:, None] * size + torch.arange(size, device=device)).ravel()
        self._key_bags = _offsets(real * size)
        self._asker = real.ravel().nonzero().ravel() // width

        ages = [span.start - first for span, (_, first) in zip(spans, visible, strict=True)]
        age = torch.tensor(ages, device=device)[:, None]
        hidden = _is_hidden(age - torch.arange(width * PAGE_TOKENS, device=device), window)
        self._hidden = hidden[:, None]  # [spans, 1, positions]
        seen = ~self._hidden.expand(-1, heads, -1)
        self._seen = seen.ravel().nonzero().ravel()
        rows = blocks[..., None] * PAGE_TOKENS + torch.arange(PAGE_TOKENS, device=device)
        self._value_rows, self._value_bags = rows.ravel()[self._seen], _offsets(seen.sum(-1))

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        spans, heads, size = query.shape
        weights = (query.float() * scale).reshape(-1, size).index_select(0, self._asker)
        scores = _sums(keys, self._key_rows, self._key_bags, weights).view(spans, heads, -1)
        shares = scores.masked_fill_(self._hidden, -torch.inf).softmax(-1)
        weights = shares.ravel().index_select(0, self._seen).to(values.dtype)
        return _sums(values, self._value_rows, self._value_bags, weights).view(query.shape)


class _Run:
    """Several tokens of one conversation, which are worth gathering its pages for."""

    def __init__(self, span: Span, pages: Pages, window: int | None) -> None:
        like = pages.values[0]
        numbers, first = _visible(span, window)
        self._numbers = torch.tensor(numbers, device=like.device)
        positions = torch.arange(first, span.end, device=like.device)
        hidden = _is_hidden(positions[-len(span.ids) :, None] - positions, window)
        self._mask = like.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        heads, size, length = keys.shape[1], keys.shape[2], self._mask.shape[1]
        keys = keys.index_select(0, self._numbers).to(values.dtype).permute(1, 0, 3, 2)
        values = values.index_select(0, self._numbers).transpose(0, 1)
        # Each key head is a batch, since `enable_gqa` with a mask rules out most fast kernels.
        query = torch.unflatten(query.transpose(0, 1), 0, (heads, -1))
        keys, values = (
            each.reshape(heads, 1, -1, size)[:, :, :length].expand(-1, query.shape[1], -1, -1)
            for each in (keys, values)
        )
        outputs = scaled_dot_product_attention(query, keys, values, self._mask, scale=scale)
        return outputs.flatten(0, 1).transpose(0, 1)


def _visible(span: Span, window: int | None) -> tuple[Sequence[int], int]:
    """The pages that a span looks at, and the position at which they start."""
    first = max(0, span.start + 1 - window) // PAGE_TOKENS if window else 0
    return span.pages[first : pages_for(span.end)], first * PAGE_TOKENS


def _is_hidden(distance: Tensor, window: int | None) -> Tensor:
    return (distance < 0) | (distance >= window) if window else distance < 0


def _offsets(sizes: Tensor) -> Tensor:
    return torch.cat([sizes.new_zeros(1), sizes.ravel().cumsum(0)])


def _sums(pages: Tensor, rows: Tensor, bags: Tensor, weights: Tensor) -> Tensor:
    table = pages.view(-1, pages.shape[-1])
    return embedding_bag(
        rows, table, bags, mode="sum", per_sample_weights=weights.ravel(), include_last_offset=True
    )
