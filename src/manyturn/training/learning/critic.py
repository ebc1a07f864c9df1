"""A value head on the policy's last hidden state, and the rows that it reads and learns from."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from manyturn.core.calls import Tokens
from manyturn.core.hashing import derive_seed
from manyturn.training.learning.batch import Batch, Column
from manyturn.training.learning.crediting import Credit, hidden_from_policy
from manyturn.training.learning.passes import VALUE, Passes
from manyturn.training.packing import Row
from manyturn.training.recipe import Recipe
from manyturn.training.samples import PerTurn, Sample, per_call, sampled

if TYPE_CHECKING:
    from manyturn.training.model.policy import Policy

_WIDTH = 128
_MAX_ANSWER_TOKENS = 512


class ValueHead(nn.Module):
    """Two layers, whose value is 0 at first. `weight` scales the gradient that it hands down."""

    def __init__(self, hidden_size: int, weight: float, seed: int) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(derive_seed(seed, "critic"))
        inner = torch.randn(hidden_size, _WIDTH, generator=generator) / hidden_size**0.5
        self.inner, self.inner_bias = nn.Parameter(inner), nn.Parameter(torch.zeros(_WIDTH))
        self.outer, self.bias = nn.Parameter(torch.zeros(_WIDTH)), nn.Parameter(torch.zeros(()))
        self._weight = weight

    def forward(self, hidden: Tensor) -> Tensor:
        with torch.autocast(hidden.device.type, enabled=False):
            fixed = hidden.detach().float()
            state = fixed + self._weight * (hidden.float() - fixed) if self._weight else fixed
            state = nn.functional.layer_norm(state, state.shape[-1:])
            return nn.functional.gelu(state @ self.inner + self.inner_bias) @ self.outer + self.bias


class Critic:
    """A token's value is read where the token is predicted, so a turn's is at its first token.

    What follows a truncated episode is valued at the end of its last reply. The ends of other
    replies teach that, by learning the target of the turn after them.
    """

    def __init__(self, recipe: Recipe, policy: "Policy") -> None:
        hidden_size = policy.model.get_output_embeddings().weight.shape[1]
        self.head = ValueHead(hidden_size, recipe.critic.weight, recipe.seed).to(policy.device)
        self._policy, self._sees_answer = policy, recipe.critic.sees_answer
        self._encoded = lru_cache(maxsize=1024)(self._encode)

    def values(self, samples: Sequence[Sample], credit: Credit, passes: Passes) -> list[PerTurn]:
        """Each sample's values, in the shape that the estimator takes."""
        wanted = [self._valued(each, credit) if each.in_baseline else [] for each in samples]
        entries: Iterable[tuple[Row, int, dict[str, Column]]] = (
            (row, sample.group, {})
            for sample, turns in zip(samples, wanted, strict=True)
            for rows in turns
            for row in rows
        )
        read = iter(passes.read(Batch.of(entries, self._policy.device))[:, VALUE].tolist())
        return [tuple(_by_turn(turns, read, credit.per_token)) for turns in wanted]

    def batch(self, samples: Sequence[Sample]) -> Batch:
        """The rows to learn from, with a column of `targets`."""
        entries = (
            (row, sample.group, {"targets": list(map(float, targets))})
            for sample in samples
            if sample.value_targets
            for row, targets in self._lessons(sample)
        )
        return Batch.of(entries, self._policy.device)

    def _valued(self, sample: Sample, credit: Credit) -> list[list[Row]]:
        """The rows that give each turn's values, and then the value after a truncated episode."""
        calls: list[list[Tokens]] = [[] for _ in sample.episode.turns]
        for turn, _, tokens in sampled(sample.episode):
            calls[turn].append(tokens)
        if credit.per_token:
            return [[self._through(sample, each) for each in turn] for turn in calls]
        rows = [[self._before(sample, each) for each in turn[:1]] for turn in calls]
        if calls and credit.is_truncated(sample):
            rows.append([self._after(sample, each) for each in calls[-1][-1:]])
        return rows

    def _lessons(self, sample: Sample) -> Iterator[tuple[Row, Column]]:
        targets = sample.value_targets
        calls = [(turn, tokens, own) for turn, _, tokens, own in per_call(sample, targets)]
        if isinstance(targets[0], tuple):
            yield from ((self._through(sample, tokens), own) for _, tokens, own in calls)
            return
        for turn, tokens in {turn: tokens for turn, tokens, _ in reversed(calls)}.items():
            yield self._before(sample, tokens), _one(targets, turn)
        for turn, tokens in {turn: tokens for turn, tokens, _ in calls}.items():
            if turn + 1 < len(targets):
                yield self._after(sample, tokens), _one(targets, turn + 1)

    def _before(self, sample: Sample, tokens: Tokens) -> Row:
        return self._row(sample, tokens.prompt_ids, tokens.ids[:1])

    def _through(self, sample: Sample, tokens: Tokens) -> Row:
        return self._row(sample, tokens.prompt_ids, tokens.ids)

    def _after(self, sample: Sample, tokens: Tokens) -> Row:
        # Any target will do: only the position that predicts it is read.
        return self._row(sample, tokens.prompt_ids + tokens.ids, tokens.ids[-1:])

    def _row(self, sample: Sample, context: tuple[int, ...], targets: tuple[int, ...]) -> Row:
        if self._sees_answer:
            context = self._encoded(hidden_from_policy(sample.episode.task)) + context
        return Row(context + targets, len(context))

    def _encode(self, answer: str) -> tuple[int, ...]:
        encoded = self._policy.tokenizer(f"{answer}\n", add_special_tokens=False, verbose=False)
        return tuple(encoded["input_ids"][:_MAX_ANSWER_TOKENS])


def _one(targets: PerTurn, turn: int) -> Column:
    return own if isinstance(own := targets[turn], tuple) else (own,)


def _by_turn(
    turns: Sequence[Sequence[Row]], read: Iterator[float], per_token: bool
) -> Iterator[float | tuple[float, ...]]:
    latest: tuple[float, ...] = (0.0,)
    for rows in turns:
        # A turn that another model answered has no row, and keeps the value before it.
        latest = tuple(islice(read, sum(len(row.ids) - row.start for row in rows))) or latest[-1:]
        yield latest if per_token else latest[0]
