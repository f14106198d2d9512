"""Each cell's constraint φ between its two slacks, and the grids on which slacks are tried.

`ptjax.robust.kernels` explains the terms. All of this runs on the host, once for all draws.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

GRID_SIZE, FINE_GRID_SIZE = 384, 1024
_LARGEST_SLACK = 1e18
# A corner of an outer cell's φ matters only while every cell between is tight.
_DISCOUNT = 0.8


class Frontier(NamedTuple):
    """The corners of φ: `inner` rises from 0 and `outer` falls. Past the last, φ is constant.

    Attributes:
        mean: The average of g over the cell.
        usual: The inner slack of the line that touches at the usual distance into the cell.
        steepness: -φ' between corners, (corners - 1,).

    An unbounded cell has no outer knot. There `outer` is how far the line's slope lies below
    `mean`, its slope with no inner slack, and it is paid for with the cell's mass.
    """

    inner: NDArray
    outer: NDArray
    steepness: NDArray
    mean: float
    usual: float
    bounded: bool


class Grid(NamedTuple):
    """Slacks to try at one knot, with how sharply the cost can turn at each."""

    slacks: NDArray
    turns: NDArray


NO_SLACK = Grid(np.zeros(1), np.ones(1))


def frontier(widths: NDArray, means: NDArray, usual_width: float, bounded: bool) -> Frontier:
    """φ for a cell whose pieces are listed outward from the mode.

    The lines that matter touch the convex minorant of ∫g, whose slopes are the isotonic
    regression of g.
    """
    from scipy.optimize import isotonic_regression

    if len(means) == 1:
        return Frontier(np.zeros(1), np.zeros(1), np.empty(0), means[0], 0.0, bounded)
    fit = isotonic_regression(means, weights=widths)
    slopes, touches = fit.x[fit.blocks[:-1]], fit.blocks[1:-1]
    rises, before = np.diff(slopes), np.cumsum(widths)[touches - 1]
    inner = np.append(0, np.cumsum(rises * before))
    usual = inner[min(int(np.searchsorted(before, usual_width)) + 1, len(before))]
    if bounded:
        after = np.cumsum(widths[::-1])[::-1][touches]
        outer = np.append(np.cumsum((rises * after)[::-1])[::-1], 0)
        return Frontier(
            inner, outer, after / before, np.average(means, weights=widths), usual, True
        )
    count = np.searchsorted(inner, _LARGEST_SLACK)
    outer = slopes[0] - slopes[:count]
    return Frontier(inner[:count], outer, 1 / before[: count - 1], slopes[0], usual, False)


def inner_grid(cell: Frontier, outer: Grid, size: int) -> Grid:
    """The slacks at a cell's inner end at which the cost from there outward can turn.

    They are φ's corners, and the points that φ maps to the outer grid. With all of them the
    dynamic programme is exact. Beyond `size`, those that matter least are dropped.
    """
    if len(cell.inner) == 1:
        return NO_SLACK
    turns = np.concatenate([[1], 1 - cell.steepness[1:] / cell.steepness[:-1], [1]])
    reached = (outer.slacks > cell.outer[-1]) & (outer.slacks < cell.outer[0])
    inherited = np.interp(-outer.slacks[reached], -cell.outer, cell.inner)
    slacks, which = np.unique(np.append(cell.inner, inherited), return_inverse=True)
    turns = np.bincount(which, np.append(turns, _DISCOUNT * outer.turns[reached]))
    if len(slacks) <= size:
        return Grid(slacks, turns)
    # An error counts relative to the cell's whole cost, in units of inner slack. In a wide cell
    # it counts relative to the cost of the near part, where the mass may well lie.
    rest = np.sqrt(slacks * cell.usual)
    if cell.bounded:
        outer_cost = np.append(cell.outer[:-1] / cell.steepness, 0)
        rest = np.minimum(rest, np.interp(slacks, cell.inner, outer_cost))
    return _thin(slacks, turns, slacks + rest, size)


def _thin(slacks: NDArray, turns: NDArray, scale: NDArray, size: int) -> Grid:
    """Drop the points whose loss bends the cost least, and pass their turns to their neighbours."""
    while len(slacks) > size:
        before, after = np.diff(slacks[:-1]), np.diff(slacks[1:])
        nearer_start = after / (before + after)
        error = np.minimum(turns[1:-1], 1) * before * nearer_start / scale[1:-1]
        # Every other point at most, so that the neighbours stay.
        error[np.argmin(error) % 2 != np.arange(len(error)) % 2] = np.inf
        count = min(len(slacks) - size, max(len(error) // 8, 1))
        dropped = np.argpartition(error, count - 1)[:count]
        turns[dropped] += turns[dropped + 1] * nearer_start[dropped]
        turns[dropped + 2] += turns[dropped + 1] * (1 - nearer_start[dropped])
        slacks, turns, scale = (np.delete(x, dropped + 1) for x in (slacks, turns, scale))
    return Grid(slacks, turns)
