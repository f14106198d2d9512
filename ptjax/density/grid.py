"""Chooses the default cells: fine where the data are, and ever wider towards the tails."""

import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.density.observations import Observations

_MARGIN = 0.15  # Of the data's range, on each side, on the grid's own axis.
_CROWDED_CELLS = 24  # A cell is crowded if it has this many times its share of the data.
_LEAST_CROWD = 8
_REFINEMENTS = 3


def choose_edges(data: Observations, num_cells: int) -> NDArray:
    """At most `num_cells` cells that cover the support, evenly spaced in asinh((x - m) / s).

    An unbounded side ends in one infinite cell. Cells that would hold much of the data, as when
    tight clusters lie far apart, are divided further.
    """
    low, high = data.support
    ends = data.censored_ends
    if data.total == data.lower.size and ((ends[0] == low).all() or (ends[1] == high).all()):
        raise InputError(
            "every value is censored on the same side, which gives a density no scale: give base="
        )
    ends = np.sort(ends[(ends > low) & (ends < high)])
    points = np.union1d(data.landmarks(), ends)
    if points.size < 2:  # Only the atoms can give the rest a scale.
        points, ends = np.union1d(points, data.atoms[0]), np.union1d(ends, data.atoms[0])
    if points.size < 2:
        seen = f"only the value {points[0]:.15g}" if points.size else "no value"
        raise InputError(
            f"the data show {seen}, which gives a density no scale: give rounding= or base="
        )
    weight_below = data.continuous_below(points) + np.searchsorted(ends, points)
    centre, scale = _centre_and_scale(points, weight_below / weight_below[-1], low, high)

    first, last = np.arcsinh((points[[0, -1]] - centre) / scale)
    # Past the last censoring time the data say nothing of shape, so one cell is enough there.
    cut_short = np.logical_or(data.open_ended, (False, data.ends_at_a_visit))
    before, after = (last - first) * np.where(cut_short, 1e-6, _MARGIN)
    limits = np.arcsinh((np.array([low, high]) - centre) / scale)
    axis = np.linspace(max(first - before, limits[0]), min(last + after, limits[1]), num_cells - 1)
    edges = centre + scale * np.sinh(axis)
    edges[[0, -1]] = np.where(axis[[0, -1]] == limits, (low, high), edges[[0, -1]])

    for _ in range(_REFINEMENTS):
        landmarks = np.diff(np.searchsorted(points, edges))
        crowded = landmarks >= max(_LEAST_CROWD, _CROWDED_CELLS * points.size / num_cells)
        if not crowded.any():
            break
        share = np.where(crowded, landmarks, 0) / points.size
        room = np.r_[0, np.cumsum(1 + num_cells * share)]
        edges = np.interp(np.linspace(0, room[-1], edges.size), room, edges)
    return np.unique(np.r_[low, np.clip(edges, low, high), high])


def _centre_and_scale(
    points: NDArray, cdf: NDArray, low: float, high: float
) -> tuple[float, float]:
    """The median and twice the interquartile range, unless the data pile against one bound."""
    tenth, first, median, third, ninth = np.interp([0.1, 0.25, 0.5, 0.75, 0.9], cdf, points)
    width, least = third - first, 1e-9 * (third - first)
    if first - low < width / 4 and high - third > width:
        return low, max(4 * (tenth - low), least)
    if high - third < width / 4 and first - low > width:
        return high, max(4 * (high - ninth), least)
    return median, 2 * width or points[-1] - points[0]
