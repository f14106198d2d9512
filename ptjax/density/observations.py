"""The data of a density fit: checked, sorted once, and kept in bounded space."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError, as_column, as_floats, require_rows
from ptjax.density.rounding import past_ties, spread
from ptjax.inexact import MAX_DISTINCT, CensoredData, require_rounding, rounding_intervals

MAX_CENSORED = 10**6
_KEPT_QUANTILES = 2**14
_PROBES = 4097

Support = tuple[float, float]


def _nothing() -> NDArray:
    return np.zeros(0)


@dataclass(frozen=True, eq=False)
class Observations:
    """Everything that a fit has seen.

    Attributes:
        support: The lowest and highest possible value.
        rounding: The unit that `values` were rounded to; 0 for none, or None to read it from ties.
        values: The distinct uncensored values, in order.
        cumulative: The weight before each of `values`, then their total.
        knots, knot_cumulative: Values too many to keep, as the weight below each knot.
        lower, upper: The ends of each censored value, in order.
    """

    support: Support
    rounding: float | None
    values: NDArray
    cumulative: NDArray
    knots: NDArray = field(default_factory=_nothing)
    knot_cumulative: NDArray = field(default_factory=_nothing)
    lower: NDArray = field(default_factory=_nothing)
    upper: NDArray = field(default_factory=_nothing)

    @property
    def uncensored_total(self) -> float:
        return float(self.cumulative[-1] + self.knot_cumulative[-1:].sum())

    @property
    def total(self) -> float:
        return self.uncensored_total + self.lower.size

    @property
    def open_ended(self) -> tuple[bool, bool]:
        """Whether some value is censored all the way to -inf, and whether some is to inf."""
        informative = (self.lower > self.support[0]) | (self.upper < self.support[1])
        below, above = (np.isinf(end[informative]).any() for end in (self.lower, self.upper))
        return bool(below), bool(above)

    @cached_property
    def censored_ends(self) -> tuple[NDArray, NDArray]:
        """`lower` and `upper`, with one-sided censoring put beyond the rounded values it ties."""
        if self.intervals is None:
            return self.lower, self.upper
        (starts, stops), (low, high) = self.intervals, self.support
        lower = past_ties(self.lower, self.values, stops)
        upper = -past_ties(-self.upper, -self.values[::-1], -starts[::-1])
        right, left = self.upper == high, self.lower == low
        return (
            np.where(right & ~left & (lower < high), lower, self.lower),
            np.where(left & ~right & (upper > low), upper, self.upper),
        )

    @cached_property
    def intervals(self) -> tuple[NDArray, NDArray] | None:
        """What each of `values` stands for, if they are rounded."""
        return rounding_intervals(self.values, self.cumulative[-1], self.rounding, self.support)

    @cached_property
    def _spread(self) -> Any:
        return self.intervals and spread(*self.intervals, self.cumulative)

    def below(self, x: NDArray) -> NDArray:
        """The uncensored weight to the left of each point."""
        kept = self._spread(x) if self._spread else self.cumulative[self.values.searchsorted(x)]
        return kept + self._knots_below(x)

    def count(self, edges: NDArray) -> NDArray:
        """The uncensored weight in each cell. The last cell includes both of its ends."""
        below = np.where(edges < edges[-1], self.below(edges), self.uncensored_total)
        return np.maximum(np.diff(below), 0)

    def quantiles(self, levels: NDArray) -> NDArray:
        """The sample quantiles of `values`, as they were recorded."""
        return self.values[np.searchsorted(self.cumulative[1:-1], levels * self.cumulative[-1])]

    def landmarks(self) -> NDArray:
        """A few thousand sorted points that follow the uncensored data from end to end."""
        parts = [self.knots, *(self.intervals or [self.values])]
        return np.unique(np.concatenate([_thinned(part) for part in parts]))

    def merged(self, other: "Observations") -> "Observations":
        """These observations and the `other` ones."""
        weights = np.r_[np.diff(self.cumulative), np.diff(other.cumulative)]
        knots = np.union1d(self.knots, other.knots)
        lower, upper = np.r_[self.lower, other.lower], np.r_[self.upper, other.upper]
        _require_few_censored(lower.size)
        return Observations(
            self.support,
            self.rounding,
            *_tabulate(np.r_[self.values, other.values], weights),
            knots,
            self._knots_below(knots) + other._knots_below(knots),
            *_in_order(lower, upper),
        )

    def compressed(self, edges: NDArray) -> "Observations":
        """The same counts between `edges`, and nearly the same elsewhere, in bounded space."""
        if self.values.size <= MAX_DISTINCT:
            return self
        points = self.landmarks()
        # Closest in the tails, where the points are furthest apart.
        levels = self.uncensored_total * np.sin(np.linspace(0, np.pi / 2, _KEPT_QUANTILES)) ** 2
        inner = np.r_[edges, np.interp(levels, self.below(points), points)]
        inner = inner[(inner > points[0]) & (inner < points[-1])]
        knots = np.unique(np.r_[points[0], inner, points[-1]])
        cumulative = np.r_[0, self.below(knots[1:-1]), self.uncensored_total]
        return replace(
            self,
            values=np.zeros(0),
            cumulative=np.zeros(1),
            knots=knots,
            knot_cumulative=cumulative,
        )

    def _knots_below(self, x: NDArray) -> NDArray:
        return (
            np.interp(x, self.knots, self.knot_cumulative) if self.knots.size else np.zeros_like(x)
        )


def read_support(support: Any) -> Support:
    """The stated support, where None stands for no bound."""
    if support is None:
        return -np.inf, np.inf
    if np.shape(support) == (2,):
        low, high = (
            float(as_floats("support", default if end is None else end))
            for end, default in zip(support, (-np.inf, np.inf), strict=True)
        )
        if low < high:
            return low, high
    raise InputError(f"support is {support}: it must be (lowest, highest), such as (0, inf)")


def observe(
    x: Any,
    weights: Any,
    support: Support,
    rounding: float | None,
    name: str = "x",
    weights_name: str = "weights",
) -> Observations:
    """Check one batch of values, or of `CensoredData`, and sort it."""
    require_rounding(rounding)
    values = x.lower if isinstance(x, CensoredData) else as_column(name, x)
    if weights is not None:
        weights = as_column(weights_name, weights, values.size)
        require_weights(weights_name, weights)
    if values.size == 0 or (weights is not None and not weights.any()):
        raise InputError(f"{name} has no values{'' if values.size == 0 else ' with any weight'}")
    if not isinstance(x, CensoredData):
        table = _tabulate(values, weights)
        # NaN sorts last, so the two ends show whether any row is bad.
        if not _possible(table[0][[0, -1]], support).all():
            _require_possible(name, values, support, weights is not None and weights == 0)
        return Observations(support, rounding, *table)

    weights = np.ones(values.size) if weights is None else weights
    exact = x.lower == x.upper
    _require_possible(name, values, support, ~exact | (weights == 0))
    rule = f"the interval lies outside the support, from {support[0]:g} to {support[1]:g}"
    require_rows(exact | (weights == 0) | (x.lower < support[1]), "lower", x.lower, rule)
    require_rows(exact | (weights == 0) | (x.upper > support[0]), "upper", x.upper, rule)
    rule = "a censored row needs a whole number as its weight"
    require_rows(exact | (weights == np.round(weights)), "weights", weights, rule)
    _require_few_censored(weights[~exact].sum())
    lower, upper = (
        np.repeat(np.clip(end[~exact], *support), weights[~exact].astype(int))
        for end in (x.lower, x.upper)
    )
    lower, upper = _in_order(lower, upper)
    table = _tabulate(values[exact], weights[exact])
    return Observations(support, rounding, *table, lower=lower, upper=upper)


def observe_exact(
    name: str, x: Any, weights: Any, rounding: float | None = 0, weights_name: str = "weights"
) -> Observations:
    """Check and sort a sample for a test."""
    if isinstance(x, CensoredData):
        raise InputError(
            f"{name} is censored, and the tests need values: compare fits' bands instead"
        )
    return observe(x, weights, read_support(None), rounding, name, weights_name)


def require_weights(name: str, weights: NDArray) -> None:
    rule = "it must be finite and at least 0"
    require_rows(np.isfinite(weights) & (weights >= 0), name, weights, rule)


def require_finite(name: str, values: NDArray, exempt: Any) -> None:
    rule = "values must be finite numbers, so remove the missing ones first"
    require_rows(np.isfinite(values) | exempt, name, values, rule)


def _tabulate(values: NDArray, weights: NDArray | None) -> tuple[NDArray, NDArray]:
    """The distinct values that have weight, and the weight before each and in all."""
    if weights is None:
        values, cumulative = np.sort(values), np.arange(values.size + 1.0)
    else:
        order = np.argsort(values)
        order = order[weights[order] > 0]
        values, cumulative = values[order], np.r_[0, np.cumsum(weights[order])]
    first = np.ones(values.size + 1, bool)
    first[1:-1] = values[1:] != values[:-1]
    return (values, cumulative) if first.all() else (values[first[:-1]], cumulative[first])


def _in_order(lower: NDArray, upper: NDArray) -> tuple[NDArray, NDArray]:
    """Sorted intervals, so that a seed gives the same draws whatever the order of the rows."""
    order = np.lexsort((upper, lower))
    return lower[order], upper[order]


def _possible(values: NDArray, support: Support) -> NDArray:
    return np.isfinite(values) & (values >= support[0]) & (values <= support[1])


def _require_possible(name: str, values: NDArray, support: Support, exempt: Any) -> None:
    require_finite(name, values, exempt)
    rule = f"values must lie within the support, from {support[0]:g} to {support[1]:g}"
    require_rows(_possible(values, support) | exempt, name, values, rule)


def _require_few_censored(count: float) -> None:
    if count > MAX_CENSORED:
        raise InputError(
            f"there are {count:,.0f} censored values, and the limit is {MAX_CENSORED:,}: "
            "fit a random sample of the rows, or use rounding= for evenly grouped values"
        )


def _thinned(points: NDArray) -> NDArray:
    return points[np.linspace(0, points.size - 1, min(points.size, _PROBES)).round().astype(int)]
