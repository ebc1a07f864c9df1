"""The two ways to move generations forward: batched, and one at a time for any architecture."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from manyturn.core.errors import ModelError, describe
from manyturn.models.local.attention import Span
from manyturn.models.local.generation import Generation
from manyturn.models.local.packed import PackedModel
from manyturn.models.local.patches import model_inputs
from manyturn.models.local.prefixes import Page, PrefixCache, pages_for, shared_length

PROMPT_TOKENS_PER_STEP = 256  # Enough for full-speed matmuls; cancelling waits for one step.
WORTH_WAITING_TOKENS = 8
MIN_SCRATCH_BYTES = 2**28


@dataclass(eq=False, slots=True)
class _Row:
    generation: Generation
    pages: list[Page] = field(default_factory=list)
    computed: int = 0

    @property
    def prompt_left(self) -> int:
        return max(0, self.generation.prompt_tokens - self.computed)

    @property
    def pages_left(self) -> int:
        return pages_for(self.generation.max_length) - len(self.pages)


class BatchEngine:
    """Continuous batching: rows join and leave between any two tokens.

    Running rows and the prefix cache share `max_bytes`, and rows come first. A step may take a
    quarter as much again.
    """

    def __init__(self, model: PackedModel, max_rows: int, max_bytes: float) -> None:
        self.waiting: deque[Generation] = deque()
        self._model, self._max_rows = model, max_rows
        self._rows: list[_Row] = []
        self._max_scratch = max(MIN_SCRATCH_BYTES, max_bytes / 4)
        model.pages.limit = int(max_bytes / model.pages.bytes_per_page)
        self._cache = PrefixCache(model.pages.limit, model.pages.copy)

    @property
    def busy(self) -> bool:
        """Whether a step has anything to do."""
        return bool(self.waiting or self._rows)

    def step(self) -> None:
        """Give each running reply one token, and read some of the new prompts."""
        self._admit()
        work, allowance = [], PROMPT_TOKENS_PER_STEP
        for row in self._rows:
            size = min(row.prompt_left, allowance) if row.prompt_left else 1
            allowance -= size if row.prompt_left else 0
            if size and not row.generation.request.over:
                work.append((row, size))
        work.sort(key=lambda item: item[1])  # Single tokens first, as attention wants them.
        if work and not self._run(work) and len(work) > 1:
            for item in work:  # Find the row at fault, and spare the others.
                self._run([item])
        for row in [row for row in self._rows if row.generation.request.over]:
            self._rows.remove(row)
            self._remember(row)
            self._cache.release(row.pages)

    def _admit(self) -> None:
        deferred = []
        while self.waiting and self._has_place(self.waiting[0]):
            generation = self.waiting.popleft()
            if generation.request.over:
                continue
            if self._gains_by_waiting(generation):
                deferred.append(generation)
                continue
            self._rows.append(row := _Row(generation))
            try:  # The last token is always run, for its logits.
                row.computed = self._cache.load(generation.ids[:-1], row.pages)
            except RuntimeError as error:
                generation.request.end(_failure(error))
            generation.cached_tokens = row.computed
        self.waiting.extendleft(reversed(deferred))

    def _has_place(self, generation: Generation) -> bool:
        room = self._cache.room - sum(row.pages_left for row in self._rows)
        lengths = [generation.max_length, *(row.generation.max_length for row in self._rows)]
        return not self._rows or (
            len(self._rows) < self._max_rows
            and sum(row.prompt_left for row in self._rows) < PROMPT_TOKENS_PER_STEP
            and len(lengths) * max(lengths) * self._model.scratch_bytes <= self._max_scratch
            and pages_for(generation.max_length) - self._cache.in_use(generation.ids[:-1]) <= room
        )

    def _gains_by_waiting(self, generation: Generation) -> bool:
        """Whether a prompt that is being read now will put more of this one in the cache."""
        reading = (row.generation.ids for row in self._rows if row.prompt_left)
        shared = max((shared_length(generation.ids, ids) for ids in reading), default=0)
        return shared >= self._cache.match(generation.ids) + WORTH_WAITING_TOKENS

    def _run(self, work: list[tuple[_Row, int]]) -> bool:
        """Run so many tokens of each row, and say whether that worked."""
        spans = []
        for row, size in work:
            ids, end = row.generation.ids, row.computed + size
            self._cache.extend(row.pages, end)
            pages = [page.number for page in row.pages]
            spans.append(Span(ids[row.computed : end], row.computed, pages, end == len(ids)))
        try:
            logits = iter(self._model.forward(spans).numpy())
        except Exception as error:
            if len(work) == 1:
                work[0][0].generation.request.end(_failure(error))
            return False
        for (row, size), span in zip(work, spans, strict=True):
            row.computed += size
            if span.wants_logits:
                row.generation.advance(scores := next(logits))
                if not np.isfinite(scores.max()):
                    row.computed = 0  # An overflow also spoils the earlier tokens of its span.
            if row.computed == row.generation.prompt_tokens:
                self._remember(row)
        return True

    def _remember(self, row: _Row) -> None:
        self._cache.store(row.generation.ids[: row.computed], row.pages)


class PlainEngine:
    """One reply at a time through `generate`, which knows every architecture's own cache."""

    def __init__(self, model: Any) -> None:
        self.waiting: deque[Generation] = deque()
        self._model = model
        model.generation_config = type(model.generation_config)()  # No hidden penalties.

    @property
    def busy(self) -> bool:
        """Whether a step has anything to do."""
        return bool(self.waiting)

    def step(self) -> None:
        """Produce one whole reply."""
        generation = self.waiting.popleft()
        if generation.request.over:
            return

        def choose(ids: Tensor, logits: Tensor) -> Tensor:
            generation.advance(logits[0].float().cpu().numpy())
            forced = torch.full_like(logits, -torch.inf)
            forced[0, generation.ids[-1]] = 0
            return forced

        def is_over(ids: Tensor, *_: Any, **__: Any) -> Tensor:
            return torch.tensor([generation.request.over], device=ids.device)

        mask = torch.ones(1, len(generation.ids), dtype=torch.long, device=self._model.device)
        try:
            self._model.generate(
                **model_inputs(self._model, generation.ids),
                attention_mask=mask,
                max_new_tokens=generation.max_length - generation.prompt_tokens,
                logits_processor=[choose],
                stopping_criteria=[is_over],
            )
        except Exception as error:
            generation.request.end(_failure(error))
        generation.request.end(ModelError("transformers ended the reply for a reason of its own."))


def _failure(error: Exception) -> ModelError:
    return ModelError(
        f"The model failed ({describe(error)}). If memory ran out, lower batch or cache_gb."
    )
