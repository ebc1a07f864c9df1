"""Losses: pure functions of a whole minibatch, laid out flat with one entry a trained token.

Only tensors' own methods are used, so a recipe is checked and listed without torch.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

from msgspec import Meta

from manyturn.core.errors import InputError
from manyturn.core.registry import Registry
from manyturn.core.specs import spec_name
from manyturn.core.usercode import describe_user_error
from manyturn.training.recipe import Amount, KlGradient, Recipe, Share
from manyturn.training.samples import Sample, by_group, trained

if TYPE_CHECKING:
    from torch import Tensor
else:  # The registry reads annotations, to check options.
    Tensor = Any

Outcome: TypeAlias = tuple[Tensor, dict[str, Tensor]]
"""A loss, and figures to log."""

_MAX_LOG_RATIO = 20.0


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
        low = 3e-4 if whole else 0.2
    if high is None:
        high = 4e-4 if whole else 0.28
    spans = {"token": None, "turn": turns, "sequence": episodes}[ratio]
    unclipped = -advantages * (rho := ratios(log_ratios, spans))
    terms = unclipped.maximum(-advantages * rho.clamp(1 - low, 1 + high))
    if cap := dual or (None if whole else 3.0):
        terms = terms.minimum(-cap * advantages).where(advantages < 0, terms)
    figures = {"clipped": (terms != unclipped).float().mean()}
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


LOSSES: Registry[Any] = Registry(
    "losses",
    {"clip": clip, "refuel": refuel},
    given=("log_ratios", "advantages", "importance", "turns", "episodes", "groups", "max_tokens"),
)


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


def _sums(values: Tensor, labels: Tensor) -> Tensor:
    return values.new_zeros(int(labels.max()) + 1).index_add(0, labels, values)


def _means(values: Tensor, labels: Tensor) -> Tensor:
    return _sums(values, labels) / labels.bincount()


class Loss:
    """The recipe's loss, checked against the rest of it, and what a learner may assume of it."""

    def __init__(self, recipe: Recipe) -> None:
        self._part = part = LOSSES.find(recipe.loss)
        is_clip, self._takes_pairs = part.factory is clip, part.factory is refuel
        self.ignores_ties = is_clip
        """An episode whose advantages are all 0 adds nothing, whatever its ratios."""
        self.couples_ratios = not is_clip or part.options.get("ratio", "token") != "token"
        """A token's gradient may depend on other tokens' ratios."""
        self.couples_importance = not is_clip and "importance" in part.wants
        if "log_ratios" not in part.wants:
            raise InputError(
                f"The loss {part.spec} does not ask for log_ratios, so it would train nothing. "
                f"Its parameters may be: {', '.join(LOSSES.given)}."
            )
        parts = spec_name(recipe.sampling), spec_name(recipe.credit)
        if self._takes_pairs and parts != ("pairs", "rloo"):
            raise InputError(
                "refuel learns from the difference in reward between two replies from one state. "
                'Set sampling="pairs" and credit="rloo", or start from the recipe refuel.'
            )

    def usable(self, samples: Sequence[Sample]) -> list[Sample]:
        """Those that have tokens to train; for refuel, whole pairs whose replies differ."""
        samples = [each for each in samples if trained(each)]
        if not self._takes_pairs:
            return samples
        pairs = [group for group in by_group(samples).values() if len(group) == 2]
        return [each for pair in pairs if _said(pair[0]) != _said(pair[1]) for each in pair]

    def __call__(self, **given: Any) -> Outcome:
        try:
            result = self._part.build(**given)
        except Exception as error:
            raise InputError(
                f"The loss {self._part.spec} failed: {describe_user_error(error)}"
            ) from error
        loss, figures = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
        detached = given["log_ratios"].requires_grad and not getattr(loss, "requires_grad", False)
        if detached or getattr(loss, "shape", None) != () or not isinstance(figures, dict):
            raise InputError(
                f"The loss {self._part.spec} must return a tensor of one number that is computed "
                "from log_ratios, or that and a dict of figures. End it with .mean() or .sum()."
            )
        return loss, figures


def _said(sample: Sample) -> list[tuple[int, ...]]:
    return [tokens.ids for _, _, tokens in trained(sample)]
