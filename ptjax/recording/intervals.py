"""What a fit or a test takes from a column's layers of rounding intervals."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ptjax.recording.reading import Layer, Reading

if TYPE_CHECKING:
    from scipy.interpolate import PPoly

_LEAST_Z = 2  # A smaller heap is within the noise of the finer values beneath it.
_OVERLAP = 0.01


def main_intervals(read: Reading) -> tuple[NDArray, NDArray]:
    """For each value, the ends of the interval that holds most of its count; equal if exact."""
    lower, upper, most = read.values.copy(), read.values.copy(), read.exact.copy()
    on_atom = 2 * read.atoms > read.counts
    for layer in read.layers:
        wins = (layer.counts > most[layer.rows]) & (layer.certain | ~on_atom[layer.rows])
        index = layer.rows[wins]
        lower[index], upper[index] = layer.starts[wins], layer.stops[wins]
        most[index] = layer.counts[wins]
    return lower, upper


def coarsest_intervals(readings: Iterable[Reading], only_certain: bool = False) -> NDArray:
    """The widest intervals that any of the columns was rounded to, in order: (2, intervals).

    Counts in these do not depend on how finely each value was recorded.
    """
    sets = []
    for read in readings:
        finer = read.exact.copy()
        for layer in read.layers:
            clear = layer.counts > _LEAST_Z * np.sqrt(finer[layer.rows])
            finer[layer.rows] += layer.counts
            if clear.any() and (layer.certain or not only_certain):
                sets.append(np.stack([layer.starts[clear], layer.stops[clear]]))
    chosen = np.zeros((2, 0))
    for starts, stops in sorted(sets, key=lambda ends: -np.median(ends[1] - ends[0])):
        # Each interval keeps the part of it that lies in one gap between wider ones.
        slack = _OVERLAP * (stops - starts)
        gap = chosen[0].searchsorted(starts + slack)
        starts = np.maximum(starts, np.r_[-np.inf, chosen[1]][gap])
        stops = np.minimum(stops, np.r_[chosen[0], np.inf][gap])
        free = stops - starts > slack
        chosen = np.sort(np.c_[chosen, np.stack([starts[free], stops[free]])])
    return chosen


def between_intervals(cuts: NDArray, intervals: NDArray) -> NDArray:
    """Move each cut that falls inside one of the ordered intervals to its nearer end."""
    if intervals.size == 0:
        return cuts
    start, stop = intervals[:, np.maximum(np.searchsorted(intervals[0], cuts) - 1, 0)]
    nearer = np.where(cuts - start < stop - cuts, start, stop)
    return np.maximum.accumulate(np.where((start < cuts) & (cuts < stop), nearer, cuts))


def spread(layer: Layer) -> Callable[[NDArray], NDArray]:
    """The count below any point, if each interval's own count is spread smoothly over it."""
    from scipy.interpolate import CubicHermiteSpline, CubicSpline

    cumulative = np.r_[0, np.cumsum(layer.counts)]
    knots, first = np.unique(np.r_[layer.starts, layer.stops], return_index=True)
    below = np.r_[cumulative[:-1], cumulative[1:]][first]
    # A spline's slopes, limited so that the curve never falls (Hyman 1983).
    rates = np.pad(np.diff(below) / np.diff(knots), 1, "edge")
    slopes = CubicSpline(knots, below)(knots, 1).clip(0, 3 * np.minimum(rates[:-1], rates[1:]))
    return partial(_flat_outside, CubicHermiteSpline(knots, below, slopes))


def _flat_outside(curve: "PPoly", x: NDArray) -> NDArray:
    return curve(np.clip(x, curve.x[0], curve.x[-1]))
