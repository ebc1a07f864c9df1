"""Attention over tiles, forward and backward.

Queries are [key heads, queries of a key head, tokens, size]. Keys and values are
[key heads, 1, tokens, size], and are never repeated in memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import scaled_dot_product_attention

from manyturn.training.packing.tiles import Tile


class States:
    """One layer's keys and values, of the path that waits and then of the running pass.

    Later passes leave their gradients here, for the backward pass of the tokens that they saw.
    """

    def __init__(self, key: Tensor, value: Tensor, room: int) -> None:
        self.both = [each.new_empty(len(each), 1, room, each.shape[-1]) for each in (key, value)]

    @cached_property
    def gradients(self) -> list[Tensor]:
        return [torch.zeros_like(each, dtype=_exact(each)) for each in self.both]

    def of(self, tile: Tile, query: Tensor) -> list[Tensor]:
        return [each[:, :, tile.keys].expand(-1, query.shape[1], -1, -1) for each in self.both]


@dataclass(frozen=True, slots=True)
class Job:
    states: States
    own: slice
    """Where this pass's keys and values lie in the states."""
    tiles: Sequence[Tile]
    scale: float
    merges: bool
    """Whether a query may be in several tiles."""


def can_merge(key: Tensor, value: Tensor) -> bool:
    """Merging tiles takes the sums of their scores, which we have from the CPU's kernel alone."""
    return key.device.type == "cpu" and key.shape[-1] == value.shape[-1]


class TiledAttention(torch.autograd.Function):
    """Running forward again, as checkpointing does, writes the same states again."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, job: Job) -> Tensor:
        for kept, new in zip(job.states.both, (key, value), strict=True):
            kept[:, :, job.own] = new
        output = _zeros(query, value.shape[-1])
        log_sum = output.new_full(query.shape[:3], -torch.inf)
        for tile in job.tiles:
            at = (slice(None), slice(None), tile.queries)
            inputs = query[at], *job.states.of(tile, query)
            if job.merges:
                part, log_part = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
                    *inputs, attn_mask=tile.mask, scale=job.scale
                )
                log_sum[at] = torch.logaddexp(log_sum[at], log_part)
                output[at].lerp_(part.to(output.dtype), (log_part - log_sum[at]).exp()[..., None])
            else:
                output[at] = _plain(inputs, tile, job)
        output = output.to(query.dtype)
        ctx.job = job
        ctx.save_for_backward(query, output, log_sum)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        job: Job = ctx.job
        query, output, log_sum = ctx.saved_tensors
        to_query = _zeros(query, query.shape[-1])
        for tile in job.tiles:
            at = (slice(None), slice(None), tile.queries)
            inputs = query[at], *job.states.of(tile, query)
            if job.merges:
                # Given the merged output and sum, each tile's kernel gives its exact share.
                parts = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward(
                    *(gradient[at], *inputs, output[at], log_sum[at], 0.0, False),
                    attn_mask=tile.mask,
                    scale=job.scale,
                )
            else:
                with torch.enable_grad():
                    inputs = tuple(each.detach().requires_grad_() for each in inputs)
                    parts = torch.autograd.grad(_plain(inputs, tile, job), inputs, gradient[at])
            to_query[at].add_(parts[0])
            for total, part in zip(job.states.gradients, parts[1:], strict=True):
                total[:, :, tile.keys] += part.sum(1, keepdim=True, dtype=total.dtype)
        to_own = [total[:, :, job.own].to(query.dtype, copy=True) for total in job.states.gradients]
        for total in job.states.gradients:
            total[:, :, job.own] = 0
        return to_query.to(query.dtype), *to_own, None


def _plain(inputs: Sequence[Tensor], tile: Tile, job: Job) -> Tensor:
    query, key, value = inputs
    return scaled_dot_product_attention(query, key, value, tile.mask, scale=job.scale)


def _zeros(query: Tensor, size: int) -> Tensor:
    """Tokens come first in memory, as the layers around attention have them."""
    heads, group, tokens, _ = query.shape
    return query.new_zeros(tokens, heads, group, size, dtype=_exact(query)).permute(1, 2, 0, 3)


def _exact(like: Tensor) -> torch.dtype:
    return torch.promote_types(like.dtype, torch.float32)
