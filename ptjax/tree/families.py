"""Location–scale families on the host, for a default base and for goodness-of-fit tests."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ptjax.numerics.tails import masses_between

Curve = Callable[[NDArray], NDArray]


@dataclass(frozen=True)
class Shape:
    """A standard distribution. Both tails are given, so that each keeps its precision."""

    below: Curve
    above: Curve
    quantile: Curve
    log_kernel: Curve  # The log density, but for a constant.

    def masses(self, edges: NDArray) -> NDArray:
        """The mass between neighbours on the last axis, taken from the nearer tail."""
        with np.errstate(over="ignore"):
            return masses_between(self.below(edges), self.above(edges))

    def fit(self, quantiles: NDArray, levels: NDArray) -> tuple[float, float]:
        """The location and scale of a line through the probability plot."""
        standard = self.quantile(levels)
        centre = quantiles[quantiles.size // 2]
        # Quantiles are noisier in the tails, where the standard ones are far apart.
        scale, location = np.polyfit(
            standard, quantiles - centre, 1, w=np.gradient(standard) ** -0.5
        )
        return centre + location, scale


def _symmetric(below: Curve, quantile: Curve, log_kernel: Curve) -> Shape:
    return Shape(below, lambda z: below(-z), quantile, log_kernel)


NORMAL = _symmetric(special.ndtr, special.ndtri, lambda z: -(z**2) / 2)
LOGISTIC = _symmetric(special.expit, special.logit, lambda z: -2 * np.logaddexp(z / 2, -z / 2))
CAUCHY = _symmetric(
    lambda z: np.arctan2(1, -z) / np.pi,
    lambda p: np.tan(np.pi * (p - 0.5)),
    lambda z: -np.log1p(z**2),
)
# The logarithms of an exponential variable and of a half-normal one.
LOG_EXPONENTIAL = Shape(
    lambda z: -np.expm1(-np.exp(z)),
    lambda z: np.exp(-np.exp(z)),
    lambda p: np.log(-np.log1p(-p)),
    lambda z: z - np.exp(z),
)
LOG_HALF_NORMAL = Shape(
    lambda z: special.erf(np.exp(z)),
    lambda z: special.erfc(np.exp(z)),
    lambda p: np.log(special.erfinv(p)),
    lambda z: z - np.exp(2 * z),
)

_LEVELS = 99
_TAIL_REACH = 0.05  # The mean distance into a tail, as a share of the bounded cells' range.


def fit_base(edges: NDArray, counts: NDArray) -> NDArray:
    """The cell masses of whichever simple distribution on the support has the best BIC.

    A little of a heavy-tailed one is mixed in, so that no cell is impossible.
    """
    total = counts.sum()
    cumulative = np.cumsum(counts[:-1]) / total
    levels = np.linspace(cumulative[0], cumulative[-1], _LEVELS + 2)[1:-1]
    quantiles = np.interp(levels, cumulative, edges[1:-1])
    location, scale = CAUCHY.fit(quantiles, levels)
    heavy = CAUCHY.masses((edges - location) / scale) + np.finfo(float).tiny
    best, best_score = heavy / heavy.sum(), -np.inf
    for masses, num_parameters in _candidates(edges, quantiles, levels):
        masses = masses / masses.sum() + heavy / heavy.sum() / (100 * max(total, 1))
        masses /= masses.sum()
        score = counts @ np.log(masses) - num_parameters * np.log1p(total) / 2
        if score > best_score:
            best, best_score = masses, score
    return _with_short_tails(best, edges, counts)


def _with_short_tails(masses: NDArray, edges: NDArray, counts: NDArray) -> NDArray:
    """Trim an empty infinite cell, so that a heavy-tailed base does not inflate the moments."""
    widths = np.diff(edges)
    reach = _TAIL_REACH * widths[np.isfinite(widths)].sum()
    for end, neighbour in ((0, 1), (-1, -2)):
        if np.isinf(widths[end]) and counts[end] == 0:
            masses[end] = min(masses[end], reach * masses[neighbour] / widths[neighbour])
    return masses / masses.sum()


def _candidates(
    edges: NDArray, quantiles: NDArray, levels: NDArray
) -> Iterator[tuple[NDArray, int]]:
    """Cell masses, and the number of parameters that were fitted to get them."""
    low, high = edges[0], edges[-1]

    def unbounded(x: NDArray) -> NDArray:
        with np.errstate(divide="ignore"):
            from_low = np.log(x - low) if np.isfinite(low) else np.zeros_like(x)
            return from_low - (np.log(high - x) if np.isfinite(high) else 0)

    for shape in (NORMAL, LOGISTIC, CAUCHY):
        location, scale = shape.fit(quantiles, levels)
        yield shape.masses((edges - location) / scale), 2
    if np.isinf(low) and np.isinf(high):
        return
    # Distances from a single bound run away from it, whichever end it is at.
    side = 1 if np.isfinite(low) else -1
    ends, points = side * unbounded(edges)[::side], side * unbounded(quantiles)[::side]
    levels = levels if side == 1 else 1 - levels[::-1]
    for shape in (NORMAL, LOGISTIC, LOG_EXPONENTIAL):
        location, scale = shape.fit(points, levels)
        yield shape.masses((ends - location) / scale)[::side], 2
    if np.isfinite(high - low):
        yield np.diff(edges), 0
        return
    for shape in (LOG_EXPONENTIAL, LOG_HALF_NORMAL):
        yield shape.masses(ends - np.median(points - shape.quantile(levels)))[::side], 1
