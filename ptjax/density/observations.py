"""The data of a density fit: checked, sorted once, and kept in bounded space."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptjax.checks import (
    InputError,
    as_column,
    read_support,
    require_finite,
    require_rows,
    require_weights,
)
from ptjax.inexact import CensoredData, require_rounding
from ptjax.recording.ends import align_ends
from ptjax.recording.intervals import spread
from ptjax.recording.reading import MAX_DISTINCT, Reading, read_values

MAX_CENSORED = 10**5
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
        knot_atoms, knot_atom_counts: The atoms among the values that were too many to keep.
    """

    support: Support
    rounding: float | None
    values: NDArray
    cumulative: NDArray
    knots: NDArray = field(default_factory=_nothing)
    knot_cumulative: NDArray = field(default_factory=_nothing)
    lower: NDArray = field(default_factory=_nothing)
    upper: NDArray = field(default_factory=_nothing)
    knot_atoms: NDArray = field(default_factory=_nothing)
    knot_atom_counts: NDArray = field(default_factory=_nothing)

    @property
    def total(self) -> float:
        compressed = self.knot_cumulative[-1:].sum() + self.knot_atom_counts.sum()
        return float(self.cumulative[-1] + compressed + self.lower.size)

    @property
    def continuous_total(self) -> float:
        """The weight of the uncensored values that are on no atom."""
        return float(self.continuous_below(np.array([np.inf]))[0])

    @property
    def reading(self) -> Reading:
        """How `values` were recorded."""
        return self._aligned[0]

    @cached_property
    def atoms(self) -> tuple[NDArray, NDArray]:
        """The atoms, in order, and the uncensored weight on each."""
        held = np.flatnonzero(self.reading.atoms > 0)
        points = np.r_[self.reading.values[held], self.knot_atoms].clip(*self.support)
        points, cumulative = _tabulate(
            points, np.r_[self.reading.atoms[held], self.knot_atom_counts]
        )
        return points, np.diff(cumulative)

    @property
    def censored_ends(self) -> NDArray:
        """`lower` and `upper` within the support, and past the rounded values that they tie."""
        return np.clip(self._aligned[1:], *self.support)

    @property
    def censored_atoms(self) -> NDArray:
        """For each censored value, the first atom that it may be on, and the one after the last."""
        return self.atoms[0].searchsorted(self._aligned[1:], side="right")

    @property
    def open_ended(self) -> tuple[bool, bool]:
        """Whether some value is censored all the way to -inf, and whether some is to inf."""
        informative = (self.lower > self.support[0]) | (self.upper < self.support[1])
        below, above = np.isinf(self.censored_ends[:, informative]).any(axis=1)
        return bool(below), bool(above)

    @property
    def ends_at_a_visit(self) -> bool:
        """Whether the last value ties with an interval's upper end, and nothing may lie beyond."""
        return bool(self.upper.size and self.values.size and self.upper.max() == self.values[-1])

    def continuous_below(self, x: NDArray) -> NDArray:
        """The uncensored weight to the left of each point, without the atoms."""
        values, cumulative = self._exact
        exact = cumulative[values.searchsorted(x)] + self._knots_below(x)
        return sum((each(x) for each in self._spreads), exact)

    def below(self, x: NDArray) -> NDArray:
        """The uncensored weight to the left of each point."""
        points, counts = self.atoms
        return self.continuous_below(x) + np.r_[0, np.cumsum(counts)][points.searchsorted(x)]

    def count(self, edges: NDArray, with_atoms: bool = False) -> NDArray:
        """The uncensored weight in each cell. The last cell includes both of its ends."""
        below = self.below if with_atoms else self.continuous_below
        return np.maximum(np.diff(below(np.where(edges < edges[-1], edges, np.inf))), 0)

    def quantiles(self, levels: NDArray) -> NDArray:
        """The sample quantiles of `values`, as they were recorded."""
        return self.values[np.searchsorted(self.cumulative[1:-1], levels * self.cumulative[-1])]

    def landmarks(self) -> NDArray:
        """A few thousand sorted points that follow the continuous data from end to end."""
        ends = [end for layer in self.reading.layers for end in (layer.starts, layer.stops)]
        parts = [self.knots, self._exact[0], *ends]
        return np.unique(np.concatenate([_thinned(part) for part in parts]))

    def merged(self, other: "Observations") -> "Observations":
        """These observations and the `other` ones, which have not been compressed."""
        weights = np.r_[np.diff(self.cumulative), np.diff(other.cumulative)]
        values = np.r_[self.values, other.values]
        on_atom = np.isin(values, self.knot_atoms)
        which = self.knot_atoms.searchsorted(values[on_atom])
        more = np.bincount(which, weights[on_atom], self.knot_atoms.size)
        values, cumulative = _tabulate(values[~on_atom], weights[~on_atom])
        _require_few_censored(self.lower.size + other.lower.size)
        lower, upper = _in_order(np.r_[self.lower, other.lower], np.r_[self.upper, other.upper])
        return replace(
            self,
            values=values,
            cumulative=cumulative,
            lower=lower,
            upper=upper,
            knot_atom_counts=self.knot_atom_counts + more,
        )

    def compressed(self, edges: NDArray) -> "Observations":
        """The same counts between `edges`, and nearly the same elsewhere, in bounded space."""
        if self.values.size <= MAX_DISTINCT:
            return self
        points, total = self.landmarks(), self.continuous_total
        # Closest in the tails, where the points are furthest apart.
        levels = total * np.sin(np.linspace(0, np.pi / 2, _KEPT_QUANTILES)) ** 2
        inner = np.r_[edges, np.interp(levels, self.continuous_below(points), points)]
        inner = inner[(inner > points[0]) & (inner < points[-1])]
        knots = np.unique(np.r_[points[0], inner, points[-1]])
        return replace(
            self,
            values=np.zeros(0),
            cumulative=np.zeros(1),
            knots=knots,
            knot_cumulative=np.r_[0, self.continuous_below(knots[1:-1]), total],
            knot_atoms=self.atoms[0],
            knot_atom_counts=self.atoms[1],
        )

    @cached_property
    def _aligned(self) -> tuple[Reading, NDArray, NDArray]:
        read = read_values(self.values, np.diff(self.cumulative), self.rounding)
        return align_ends(read, self.lower, self.upper, self.support)

    @cached_property
    def _exact(self) -> tuple[NDArray, NDArray]:
        """`values` and `cumulative` for the weight that is neither rounded nor on an atom."""
        read = self.reading
        if read.values is self.values and read.exact is read.counts:
            return self.values, self.cumulative
        held = read.exact > 0
        return read.values[held].clip(*self.support), np.r_[0, np.cumsum(read.exact[held])]

    @cached_property
    def _spreads(self) -> list[Callable[[NDArray], NDArray]]:
        return [spread(layer) for layer in self.reading.layers]

    def _knots_below(self, x: NDArray) -> NDArray:
        return (
            np.interp(x, self.knots, self.knot_cumulative) if self.knots.size else np.zeros_like(x)
        )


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
        np.repeat(end[~exact], weights[~exact].astype(int)) for end in (x.lower, x.upper)
    )
    lower, upper = _in_order(lower, upper)
    table = _tabulate(values[exact], weights[exact])
    return Observations(support, rounding, *table, lower=lower, upper=upper)


def observe_exact(
    name: str, x: Any, weights: Any, rounding: float | None, weights_name: str = "weights"
) -> Observations:
    """Check and sort a sample for a test."""
    if isinstance(x, CensoredData):
        raise InputError(
            f"{name} is censored, and the tests need values: compare fits' bands instead"
        )
    return observe(x, weights, read_support(None), rounding, name, weights_name)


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
