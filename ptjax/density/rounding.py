"""Rounded values: the interval that each one stands for, and how its count lies within it."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ptjax.checks import InputError

if TYPE_CHECKING:
    from scipy.interpolate import PPoly

MAX_DISTINCT = 2**16  # Beyond this many values, the gaps are far narrower than any cell.
_LEAST_TIED_SHARE, _LEAST_REPEATS = 0.05, 3


def rounding_intervals(
    values: NDArray, total: float, rounding: float | None, support: tuple[float, float]
) -> tuple[NDArray, NDArray] | None:
    """The ends of the interval around each distinct, sorted value; None if they are exact.

    With `rounding=None` the values count as rounded if 5% of the `total`, and 3 or more, are
    repeats. Each then reaches halfway to its neighbours, except across an unusually wide gap.
    """
    if rounding == 0 or values.size == 0:
        return None
    if rounding is None:
        tied = total - values.size >= max(_LEAST_REPEATS, _LEAST_TIED_SHARE * total)
        if not (tied and 1 < values.size <= MAX_DISTINCT):
            return None
        gaps = np.diff(values)
        nearby = np.median(sliding_window_view(np.pad(gaps, 2, "reflect"), 5), axis=1)
        usual = np.minimum(nearby, 16 * np.quantile(gaps, 0.5, method="lower"))
        joined, reach = gaps <= 2.5 * usual, usual
        outer = np.minimum(gaps, usual)[[0, -1]]
    else:
        gaps = np.diff(values)
        if (gaps < 0.9 * rounding).any():
            first = int(np.argmin(gaps))
            raise InputError(
                f"rounding is {rounding:g}, but the values {values[first]:.15g} and "
                f"{values[first + 1]:.15g} are closer than that: give the unit they were rounded to"
            )
        joined, reach, outer = gaps < 1.1 * rounding, np.full_like(gaps, rounding), [rounding] * 2
    middles = values[:-1] + gaps / 2
    starts = np.r_[values[0] - outer[0] / 2, np.where(joined, middles, values[1:] - reach / 2)]
    stops = np.r_[np.where(joined, middles, values[:-1] + reach / 2), values[-1] + outer[1] / 2]
    return np.clip(starts, *support), np.clip(stops, *support)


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
