"""Losses: pure functions of a whole minibatch, laid out flat with one entry a trained token.

Only tensors' own methods are used, so a recipe is checked and listed without torch.
"""

from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

from msgspec import Meta

from manyturn.core.registry import Registry
from manyturn.training.recipe import Amount, KlGradient, Share

if TYPE_CHECKING:
    from torch import Tensor
else:  # The registry reads annotations, to check options.
    Tensor = Any

Outcome: TypeAlias = tuple[Tensor, dict[str, Tensor]]
"""A loss, and figures to log."""

_MAX_LOG_RATIO = 20.0
_LOW, _HIGH, _DUAL = 0.2, 0.28, 3.0

TIE = 1e-3
"""A margin within this many nats of 0 is rounding, and prefers neither side."""


def clip(
    log_ratios: Tensor,
    advantages: Tensor,
    importance: Tensor,
    turns: Tensor,
    episodes: Tensor,
    max_tokens: int,
    *,
    ratio: Literal["token", "turn", "sequence"] = "token",
    aggregate: Literal["tokens", "sequences", "constant"] | None = None,
    low: Share | None = None,
    high: Amount | None = None,
    dual: Annotated[float, Meta(gt=1)] | None = None,
) -> Outcome:
    """The clipped policy gradient, with a ratio for each token, turn or sequence."""
    whole = ratio == "sequence"
    if low is None:
        low = 3e-4 if whole else _LOW
    if high is None:
        high = 4e-4 if whole else _HIGH
    spans = {"token": None, "turn": turns, "sequence": episodes}[ratio]
    cap = dual or (None if whole else _DUAL)
    terms, figures = _clipped(ratios(log_ratios, spans), advantages, low, high, cap)
    terms = terms * importance
    match aggregate or ("sequences" if whole else "tokens"):
        case "sequences":
            return _means(terms, episodes).mean(), figures
        case "constant":
            return terms.sum() / ((episodes.max() + 1) * max_tokens), figures
        case _:
            return terms.mean(), figures


def refuel(
    log_ratios: Tensor,
    advantages: Tensor,
    episodes: Tensor,
    groups: Tensor,
    *,
    eta: Amount = 1.0,
) -> Tensor:
    """Regress the difference of two replies' log-ratios on that of their rewards.

    Gao et al., "Regressing the Relative Future". A group is a pair, and an advantage is R - R'.
    """
    own = _sums(log_ratios, episodes)[episodes]
    other = _sums(log_ratios, groups)[groups] - own
    return _means((own - other - eta * advantages) ** 2, groups).mean()


def sft(logprobs: Tensor, weights: Tensor) -> Tensor:
    """The negative log-likelihood of the replies, as a weighted mean over their tokens."""
    return -_weighted(logprobs, weights)


def dpo(
    logprobs: Tensor,
    reference: Tensor,
    weights: Tensor,
    labels: Tensor,
    groups: Tensor,
    *,
    beta: Amount = 0.1,
    sft: Amount = 0.0,
) -> Outcome:
    """Make the better episode of each pair likelier than the worse, against the starting model.

    Rafailov et al., "Direct Preference Optimization", summed over the turns. A group is a pair.
    `sft` times that loss on the better episodes keeps them from growing less likely too.
    """
    margins = _sums(labels * weights * (logprobs - reference), groups)
    losses = (-beta * margins).logaddexp(margins.new_zeros(()))
    loss = losses.mean()
    if sft:
        loss = loss - sft * _weighted(logprobs, weights * (labels > 0))
    return loss, {"margin": margins.mean(), "accuracy": _accuracy(margins)}


def dmpo(
    logprobs: Tensor,
    reference: Tensor,
    weights: Tensor,
    labels: Tensor,
    groups: Tensor,
    turn_indexes: Tensor,
    turn_counts: Tensor,
    *,
    beta: Amount = 0.1,
    gamma: Annotated[float, Meta(gt=0, le=1)] = 0.7,
) -> Outcome:
    """DPO in which earlier turns weigh more, by how much of their episode is still to come.

    Shi et al., "Direct Multi-Turn Preference Optimization for Language Agents".
    """
    weights = weights * discounts(turn_indexes, turn_counts, gamma)
    return dpo(logprobs, reference, weights, labels, groups, beta=beta)


def kto(
    logprobs: Tensor,
    reference: Tensor,
    weights: Tensor,
    labels: Tensor,
    episodes: Tensor,
    drift: float,
    *,
    beta: Amount = 0.1,
    good: Amount = 1.0,
    bad: Amount = 1.0,
) -> Outcome:
    """Make good episodes likelier and bad ones less likely. It needs no pairs.

    Ethayarajh et al., "KTO: Model Alignment as Prospect Theoretic Optimization".
    """
    signs = _means(labels, episodes)
    margins = signs * (_sums(weights * (logprobs - reference), episodes) - max(0.0, drift))
    losses = (-beta * margins).sigmoid()
    losses = (good * losses).where(signs > 0, bad * losses)
    return losses.mean(), {"margin": margins.mean(), "accuracy": _accuracy(margins)}


def distill(divergences: Tensor, weights: Tensor) -> Tensor:
    """The KL divergence of the policy from a teacher, over the whole vocabulary."""
    return _weighted(divergences, weights)


def distill_sampled(
    logprobs: Tensor, log_ratios: Tensor, teacher: Tensor, weights: Tensor, importance: Tensor
) -> Outcome:
    """As distill, from the sampled tokens alone: clip, with the teacher's log-ratio as A."""
    advantages = teacher - (logprobs - log_ratios).detach()
    terms, figures = _clipped(ratios(log_ratios, None), advantages, _LOW, _HIGH, _DUAL)
    return _weighted(terms * importance, weights), figures


OF_PLAY = ("log_ratios", "advantages", "importance", "teacher", "divergences")
OF_DATA = ("labels", "drift")
_OF_BOTH = (
    *("logprobs", "reference", "weights", "turns", "episodes", "groups"),
    *("turn_indexes", "turn_counts", "max_tokens"),
)

LOSSES: Registry[Any] = Registry(
    "losses",
    {
        each.__name__.replace("_", "-"): each
        for each in (clip, refuel, sft, dpo, dmpo, kto, distill, distill_sampled)
    },
    given=(*OF_PLAY, *OF_DATA, *_OF_BOTH),
)


def discounts(turn_indexes: Tensor, turn_counts: Tensor, gamma: float) -> Tensor:
    """DMPO's weight of turn t, counted from 0, in an episode of T turns."""
    left = turn_counts - turn_indexes
    if gamma == 1:
        return left / turn_counts
    weights: Tensor = gamma**turn_indexes * (1 - gamma**left) / (1 - gamma**turn_counts)
    return weights


def ratios(log_ratios: Tensor, spans: Tensor | None) -> Tensor:
    """Each token's ratio, or its span's geometric mean with the gradient of the token alone."""
    bounded = log_ratios.clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    if spans is None:
        return bounded.exp()
    return (log_ratios - log_ratios.detach() + _means(bounded.detach(), spans)[spans]).exp()


def k3(logprobs: Tensor, reference: Tensor, gradient: KlGradient = "k3") -> Tensor:
    """Each token's estimate of the KL divergence from the reference."""
    x = (reference - logprobs).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    value, half_square = (x.expm1() - x).clamp(max=10), x * x / 2
    return value if gradient == "k3" else value.detach() + (half_square - half_square.detach())


def _clipped(
    rho: Tensor, advantages: Tensor, low: float, high: float, cap: float | None
) -> Outcome:
    """Each token's cost."""
    unclipped = -advantages * rho
    terms = unclipped.maximum(-advantages * rho.clamp(1 - low, 1 + high))
    if cap:
        terms = terms.minimum(-cap * advantages).where(advantages < 0, terms)
    return terms, {"clipped": (terms != unclipped).float().mean()}


def _accuracy(margins: Tensor) -> Tensor:
    return ((margins > TIE).float() + (margins >= -TIE).float()).mean() / 2


def _weighted(values: Tensor, weights: Tensor) -> Tensor:
    return (weights * values).sum() / weights.sum()


def _sums(values: Tensor, labels: Tensor) -> Tensor:
    return values.new_zeros(int(labels.max()) + 1).index_add(0, labels, values)


def _means(values: Tensor, labels: Tensor) -> Tensor:
    return _sums(values, labels) / labels.bincount()
