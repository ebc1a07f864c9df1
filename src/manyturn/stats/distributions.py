"""The beta and t distributions. Importing scipy for them took a quarter of a short command's time.

Both are computed in log-odds, where the beta's log-probability is concave, so that Newton's method
finds a quantile from any start.
"""

from itertools import count
from math import exp, lgamma, log, log1p, sqrt

_MAX_FREEDOM = 1e7  # Beyond it `lgamma` loses more than the t differs from the normal.
_MAX_STEPS = 50  # Rounding can keep a quantile of a billion trials from settling.


def beta_below(a: float, b: float, chance: float) -> float:
    """The value that a beta variable falls below with this chance."""
    return exp(_log_share(_quantile(a, b, chance)))


def beta_above(a: float, b: float, chance: float) -> float:
    """The value that a beta variable exceeds with this chance."""
    return exp(_log_share(-_quantile(b, a, chance)))


def critical_t(freedom: float, alpha: float) -> float:
    """The distance from zero that Student's t exceeds with chance `alpha`."""
    freedom = min(freedom, _MAX_FREEDOM)
    return sqrt(freedom) * exp(-_quantile(freedom / 2, 0.5, alpha) / 2)


def two_sided_p(freedom: float, t: float) -> float:
    """The chance that Student's t lies further from zero than `t`."""
    if not t:
        return 1.0
    freedom = min(freedom, _MAX_FREEDOM)
    return exp(_logs(freedom / 2, 0.5, log(freedom) - 2 * log(abs(t)))[0])


def _quantile(a: float, b: float, chance: float) -> float:
    log_odds = log(a) - log(b)
    for _ in range(_MAX_STEPS):
        log_chance, log_density = _logs(a, b, log_odds)
        miss = log_chance - log(chance)
        log_odds -= miss * exp(log_chance - log_density)
        if abs(miss) < 1e-7:  # The step just taken has squared it.
            break
    return log_odds


def _logs(a: float, b: float, log_odds: float) -> tuple[float, float]:
    """The logarithms of the chance of lower log-odds than these, and of the density there."""
    log_x, log_rest = _log_share(log_odds), _log_share(-log_odds)
    log_density = a * log_x + b * log_rest + (lgamma(a + b) - lgamma(a) - lgamma(b))
    if exp(log_x) < (a + 1) / (a + b + 2):
        return log_density - log(a * _fraction(a, b, exp(log_x))), log_density
    return log1p(-exp(log_density) / (b * _fraction(b, a, exp(log_rest)))), log_density


def _fraction(a: float, b: float, x: float) -> float:
    """The incomplete beta function's continued fraction, by Lentz's method."""
    value, upper, lower = 1.0, 1.0, 0.0
    for m in count():
        odd = -(a + m) / (a + 2 * m) * (a + b + m) / (a + 2 * m + 1)
        even = (m + 1) * (b - m - 1) / ((a + 2 * m + 1) * (a + 2 * m + 2))
        before = value
        for term in (odd * x, even * x):
            upper, lower = 1 + term / upper, 1 / (1 + term * lower)
            value *= upper * lower
        if not abs(value / before - 1) > 1e-14:
            break
    return value


def _log_share(log_odds: float) -> float:
    return min(log_odds, 0.0) - log1p(exp(-abs(log_odds)))
