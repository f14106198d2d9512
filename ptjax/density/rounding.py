"""Rounded values in a density fit: how each one's count lies within its interval."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.interpolate import PPoly


def spread(starts: NDArray, stops: NDArray, cumulative: NDArray) -> Callable[[NDArray], NDArray]:
    """The count below any point, if each interval's count is spread smoothly over it.

    `cumulative` is the count before each interval, then the total. Every interval keeps its count.
    """
    from scipy.interpolate import CubicHermiteSpline, CubicSpline

    knots, first = np.unique(np.r_[starts, stops], return_index=True)
    below = np.r_[cumulative[:-1], cumulative[1:]][first]
    # A spline's slopes, limited so that the curve never falls (Hyman 1983).
    rates = np.pad(np.diff(below) / np.diff(knots), 1, "edge")
    slopes = CubicSpline(knots, below)(knots, 1).clip(0, 3 * np.minimum(rates[:-1], rates[1:]))
    return partial(_flat_outside, CubicHermiteSpline(knots, below, slopes))


def _flat_outside(curve: "PPoly", x: NDArray) -> NDArray:
    return curve(np.clip(x, curve.x[0], curve.x[-1]))


def past_ties(times: NDArray, values: NDArray, stops: NDArray) -> NDArray:
    """Move each time that lies from a rounded value to its interval's stop, to that stop.

    As in Kaplan and Meier's estimate, a value censored at t outlasts all those recorded as t.
    Otherwise the later half of them would seem to be the fate of everything censored there.
    """
    index = values.searchsorted(times, side="right") - 1
    return np.where(index < 0, times, np.maximum(times, stops[index]))


def between_intervals(cuts: NDArray, intervals: tuple[NDArray, NDArray] | None) -> NDArray:
    """Move each cut that falls inside a rounded value's interval to that interval's nearer end."""
    if intervals is None:
        return cuts
    index = np.maximum(np.searchsorted(intervals[0], cuts) - 1, 0)
    start, stop = (ends[index] for ends in intervals)
    nearer = np.where(cuts - start < stop - cuts, start, stop)
    return np.where((start < cuts) & (cuts < stop), nearer, cuts)
