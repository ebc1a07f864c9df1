"""Log-probabilities and entropy from logits, which are the largest tensor of an update."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor


def token_scores(
    logits: Tensor, at: Tensor, tokens: Tensor, temperature: float, *, with_entropy: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """For `tokens` [m], each predicted by row `at` of `logits` [n, V], three float32 tensors [m].

    They are the log-probability, the same at temperature 1 with no gradient, and the entropy, or
    zeros if it is not wanted.
    """
    scores: tuple[Tensor, Tensor, Tensor]
    scores = _Scores.apply(logits, at, tokens, temperature, with_entropy)  # type: ignore[no-untyped-call]
    return scores


def divergences(logits: Tensor, teacher: Tensor) -> Tensor:
    """KL(policy || teacher) for each row of two sets of logits [m, V], in float32.

    Models with one tokenizer may pad their vocabularies differently, so the padding is left out.
    """
    size = min(logits.shape[1], teacher.shape[1])
    own, other = (each[:, :size].float().log_softmax(-1) for each in (logits, teacher))
    return (own.exp() * (own - other)).sum(-1)


class _Scores(torch.autograd.Function):
    """Autograd would hold three more tensors the size of the logits; this makes their gradient."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, at: Tensor, tokens: Tensor, temperature: float, with_entropy: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        totals, plain_totals, entropy = (
            logits.new_zeros(len(logits), dtype=torch.float32) for _ in range(3)
        )
        for rows in _blocks(logits):
            block = logits[rows].float()
            totals[rows] = plain_totals[rows] = block.logsumexp(-1)
            if temperature != 1:
                block = block / temperature
                totals[rows] = block.logsumexp(-1)
            if with_entropy:
                entropy[rows] = torch.special.entr(block.softmax(-1)).sum(-1)
        chosen = logits[at, tokens].float()
        plain = chosen - plain_totals[at]
        ctx.save_for_backward(logits, at, tokens, entropy)
        ctx.temperature, ctx.with_entropy = temperature, with_entropy
        ctx.mark_non_differentiable(plain)
        return chosen / temperature - totals[at], plain, entropy[at]

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor | None, ...]:
        logits, at, tokens, entropy = ctx.saved_tensors
        of_logprob, _, of_entropy = (each / ctx.temperature for each in slopes)
        spread = torch.zeros_like(entropy).index_add(0, at, of_entropy)
        # What each row takes from every token, in proportion to the token's probability.
        taken = (spread * entropy).index_add(0, at, of_logprob)
        gradient = torch.empty_like(logits)
        for rows in _blocks(logits):
            block = logits[rows].float()
            block = (block if ctx.temperature == 1 else block / ctx.temperature).softmax(-1)
            flatter = torch.special.entr(block) * spread[rows, None] if ctx.with_entropy else None
            block *= -taken[rows, None]
            if flatter is not None:
                block += flatter
            # Still in float32: for a likely token the two terms almost cancel.
            inside = (at - rows.start).clamp(0, len(block) - 1)
            given = of_logprob * (inside + rows.start == at)
            gradient[rows] = block.index_put_((inside, tokens), given, accumulate=True)
        return gradient, None, None, None, None


CPU_BLOCK, DEVICE_BLOCK = 1 << 19, 1 << 25  # Logits: few for a CPU's cache, many for a kernel.


def _blocks(logits: Tensor) -> Iterator[slice]:
    size = max(1, (CPU_BLOCK if logits.is_cpu else DEVICE_BLOCK) // logits.shape[1])
    return (slice(start, start + size) for start in range(0, len(logits), size))
