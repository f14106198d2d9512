"""Rounded values that tie with the ends of censoring intervals, which are (lower, upper]."""

import numpy as np
from numpy.typing import NDArray

from ptjax.recording.lattices import nearest
from ptjax.recording.reading import Layer, Reading

_NOISE = 1e-4  # Of the gap between neighbouring values.
_VISIT_SHARE = 0.1  # With this share of the rows in tied intervals, all times are those of visits.


def align_ends(
    read: Reading, lower: NDArray, upper: NDArray, support: tuple[float, float]
) -> tuple[Reading, NDArray, NDArray]:
    """Put rounding intervals and censored ends in the order that their records imply.

    As in Kaplan and Meier's estimate, a value right-censored at t outlasts all those recorded as t.
    Left censoring mirrors this. Intervals with two ends that tie with values show that times were
    recorded at visits, so that t stands for the time since the visit before, as in Turnbull's.
    """
    if lower.size == 0 or read.values.size == 0:
        return _within(read, *support), lower, upper
    values, (low, high) = read.values, support
    lower, upper = _snapped(lower, values), _snapped(upper, values)
    right, left = upper >= high, (lower < low) | np.isinf(lower)
    rounded = values[read.counts > read.exact + read.atoms]
    tied = ~right & ~left & (np.isin(lower, rounded) | np.isin(upper, rounded))
    back = min(tied.sum() / (_VISIT_SHARE * (read.counts.sum() + lower.size)), 1)
    layers = tuple(_moved_back(each, values, back) for each in read.layers)

    starts, stops = values.copy(), values.copy()
    for layer in layers[::-1]:  # The finest has the last word.
        starts[layer.rows], stops[layer.rows] = layer.starts, layer.stops
    after_lower, after_upper = _past_ties(lower, values, stops), _past_ties(upper, values, stops)
    before_upper = -_past_ties(-upper, -values[::-1], -starts[::-1])
    with np.errstate(invalid="ignore"):
        left_upper = before_upper + back * (after_upper - before_upper)
    new_lower = np.where(left | (~right & ~tied), lower, after_lower)
    new_upper = np.select([right, left, tied], [upper, left_upper, after_upper], upper)
    possible = np.maximum(new_lower, low) < np.minimum(new_upper, high)

    # Nothing is seen after the last end, so a value recorded there came no later.
    ends = np.r_[lower, upper]
    if ends[np.isfinite(ends)].max(initial=-np.inf) == values[-1]:
        high = values[-1]
    read = _within(read._replace(layers=layers), low, high)
    return read, np.where(possible, new_lower, lower), np.where(possible, new_upper, upper)


def _snapped(ends: NDArray, values: NDArray) -> NDArray:
    """Each end, or the value that it equals but for float noise."""
    gap = np.median(np.diff(values)) if values.size > 1 else _NOISE * abs(values[0])
    closest = values[nearest(values, ends)]
    return np.where(abs(closest - ends) <= _NOISE * gap, closest, ends)


def _moved_back(layer: Layer, values: NDArray, share: float) -> Layer:
    """The intervals, moved a `share` of the way to where each stops at its own value."""
    steps = share * (layer.stops - values[layer.rows])
    stops = values[layer.rows] if share == 1 else layer.stops - steps
    joined = np.r_[False, layer.starts[1:] == layer.stops[:-1]]
    before = np.r_[-np.inf, stops[:-1]]
    starts = np.where(joined, before, np.maximum(layer.starts - steps, before))
    return layer._replace(starts=starts, stops=stops)


def _past_ties(times: NDArray, values: NDArray, stops: NDArray) -> NDArray:
    """Move each time that lies from a rounded value to its interval's stop, to that stop."""
    index = values.searchsorted(times, side="right") - 1
    return np.where(index < 0, times, np.maximum(times, stops[index]))


def _within(read: Reading, low: float, high: float) -> Reading:
    """Cut the intervals at these bounds. One with no room left is an atom."""
    if not read.layers:
        return read
    atoms, layers = read.atoms.copy(), []
    for index, starts, stops, counts, certain in read.layers:
        starts, stops = starts.clip(low, high), stops.clip(low, high)
        room = starts < stops
        atoms[index[~room]] += counts[~room]
        layers.append(Layer(index[room], starts[room], stops[room], counts[room], certain))
    return read._replace(atoms=atoms, layers=tuple(each for each in layers if each.rows.size))
