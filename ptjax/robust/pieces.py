"""Replaces a function by its averages over small pieces of each cell, on the host.

Pieces crowd towards the cut points, where extreme densities put their steps, and are halved
wherever the function is not yet straight, which finds its jumps and corners.
"""

from dataclasses import dataclass

import jax
import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.numerics.padding import bucket
from ptjax.robust.cells import NEGLIGIBLE, WIDE, Cells
from ptjax.robust.quantities import Quantity

_PIECES_PER_CELL, _STARTING_PIECES, _MOST_ADDED_PIECES = 512, 2**20, 2**20
_TOLERANCE, _HUGE = 1e-5, 1e100
# As shares of a cell: the piece at each end, which stands for an atom, and the narrowest.
_ATOM, _NARROWEST = 1e-9, 1e-12
# Distances into an unbounded cell, in spans. The last stands for infinity.
_OUTWARD = np.concatenate([np.geomspace(1e-6, 1e6, 2048), np.geomspace(2e6, 1e12, 20)])
_FAR_PROBES = np.append(np.geomspace(1e12, 1e288, 70), np.inf)
_GAUSS_OFFSET = 0.5 * (3 / 5) ** 0.5


@dataclass(frozen=True, eq=False)
class Pieces:
    """A function g, piece by piece.

    Attributes:
        points: The ends of the pieces, (pieces + 1,). All are finite.
        means, least, most: The average and the extremes of g on each. Only extremes are infinite.
        firsts: Each cell's first piece, then the number of pieces, (cells + 1,).
        is_step: Whether g is constant on each piece.
    """

    points: NDArray
    means: NDArray
    least: NDArray
    most: NDArray
    firsts: NDArray
    is_step: bool

    def __neg__(self) -> "Pieces":
        """The pieces of -g, whose lower bound is minus the upper bound for g."""
        return Pieces(self.points, -self.means, -self.most, -self.least, self.firsts, self.is_step)

    def cell_least(self) -> NDArray:
        """The infimum of g over each cell."""
        return np.minimum.reduceat(self.least, self.firsts[:-1])


def tabulate(quantity: Quantity, cells: Cells) -> Pieces:
    """Cut the cells into pieces on which the quantity's function is nearly straight."""
    breaks = np.append(quantity.break_points(), [] if cells.mode is None else cells.mode)
    knots = np.union1d(cells.edges, np.clip(cells.snap(breaks), *cells.edges[[0, -1]]))
    points = _starting_points(knots, cells, quantity.is_step)
    if quantity.is_step:
        means = least = most = _call(quantity, (points[:-1] + points[1:]) / 2)
    else:
        function = _OneSided(quantity, knots, cells)
        points = _refine(function, points, cells)
        start, stop = points[:-1], points[1:]
        values = function(start, stop, [0, 0.5 - _GAUSS_OFFSET, 0.5, 0.5 + _GAUSS_OFFSET, 1])
        means = values[2] + 5 / 18 * ((values[1] - values[2]) + (values[3] - values[2]))
        least, most = values.min(axis=0), values.max(axis=0)
        _mark_infinities(quantity, knots, cells.span, points, means, least, most)
    pieces = Pieces(points, means, least, most, _firsts(points, cells), quantity.is_step)
    if cells.shape != "none":
        _require_integrable(quantity, pieces, cells)
    return pieces


def cell_of_piece(firsts: NDArray) -> NDArray:
    return np.repeat(np.arange(len(firsts) - 1), np.diff(firsts))


def _firsts(points: NDArray, cells: Cells) -> NDArray:
    return np.minimum(np.searchsorted(points, cells.edges), len(points) - 1)


def _starting_points(knots: NDArray, cells: Cells, is_step: bool) -> NDArray:
    finite = knots[np.isfinite(knots)]
    count = 1 if is_step else int(np.clip(_STARTING_PIECES // len(knots), 1, _PIECES_PER_CELL))
    fractions = np.sin(np.linspace(0, np.pi / 2, count, endpoint=False)) ** 2
    if count == _PIECES_PER_CELL:
        fractions = np.append(fractions, [_ATOM, 1 - _ATOM])
    parts = [finite, (finite[:-1, None] + np.diff(finite)[:, None] * fractions).ravel()]
    for i in np.flatnonzero((np.diff(finite) > WIDE * cells.usual_width) & (not is_step)):
        inward = np.geomspace(1e-4 * cells.usual_width, (finite[i + 1] - finite[i]) / 2, count * 3)
        parts += [finite[i] + inward, finite[i + 1] - inward]
    for end, last in zip(knots[[0, -1]], finite[[0, -1]], strict=True):
        if np.isinf(end):
            outward = _OUTWARD[-1:] if is_step else _OUTWARD
            parts.append(last + np.sign(end) * cells.span * outward)
    return np.unique(np.concatenate(parts))


def _call(quantity: Quantity, x: NDArray) -> NDArray:
    # Few sizes, since a function written in jax.numpy compiles for each.
    padded = x.ravel() if quantity.is_step else np.resize(x, bucket(x.size, 4096))
    with np.errstate(all="ignore"), jax.enable_x64(True):
        values = np.asarray(quantity(padded), np.float64)
    if values.shape not in (padded.shape, ()):
        raise InputError(
            f"the function of {quantity} gave shape {values.shape} for points of shape "
            f"{padded.shape}: it must give one value for each point"
        )
    return np.broadcast_to(values, padded.shape)[: x.size].reshape(x.shape)


class _OneSided:
    """g just inside each stretch between knots, so that a jump at a knot is on neither side."""

    def __init__(self, quantity: Quantity, knots: NDArray, cells: Cells) -> None:
        self.quantity, self._knots = quantity, knots
        size = np.abs(np.nan_to_num(knots, posinf=0, neginf=0))
        rounding = 2 * np.finfo(cells.precision).eps * size + 1e-30 * cells.span
        room = NEGLIGIBLE * np.diff(knots)
        self._low = knots[:-1] + np.minimum(rounding[:-1], room)
        self._high = knots[1:] - np.minimum(rounding[1:], room)

    def __call__(self, start: NDArray, stop: NDArray, fractions: list[float]) -> NDArray:
        """g at the given fractions of the way along each piece, (fractions, pieces)."""
        stretch = np.searchsorted(self._knots, start, "right") - 1
        x = start + np.array(fractions)[:, None] * (stop - start)
        x = np.clip(x, self._low[stretch], self._high[stretch])
        values = _call(self.quantity, x)
        if np.isnan(values).any():
            where = x[np.isnan(values)]
            raise InputError(
                f"the function of {self.quantity} is NaN at {where[np.abs(where).argmin()]:g}: "
                "it must be defined on the whole support"
            )
        return np.clip(values, -_HUGE, _HUGE)


def _refine(function: _OneSided, points: NDArray, cells: Cells) -> NDArray:
    start, stop, firsts = points[:-1], points[1:], _firsts(points, cells)
    cell = cell_of_piece(firsts)
    # In an unbounded cell, what is typical is judged near its finite end.
    typical = np.where(cells.near(points), function(start, stop, [0.25, 0.75]), np.nan)
    low = np.fmin.reduceat(typical.min(axis=0), firsts[:-1])
    high = np.fmax.reduceat(typical.max(axis=0), firsts[:-1])
    overall = high.max() - low.min() if len(cells) > _PIECES_PER_CELL else 0
    tolerance = _TOLERANCE * np.maximum(high - low, overall)
    narrowest = _NARROWEST * cells.lengths
    added = [points]
    while start.size:
        left, middle, right = function(start, stop, [0, 0.5, 1])
        beyond = np.abs(middle - np.clip(middle, low[cell], high[cell]))
        allowed = tolerance[cell] + 1e-3 * beyond + 1e-14 * np.abs(middle)
        halve = np.abs((left + right) / 2 - middle) > allowed
        halve &= stop - start > np.maximum(narrowest[cell], 1e-15 * np.abs(start))
        start, stop, cell = start[halve], stop[halve], np.tile(cell[halve], 2)
        added.append((start + stop) / 2)
        if sum(map(len, added[1:])) > _MOST_ADDED_PIECES:
            raise InputError(
                f"the function of {function.quantity} varies too fast near {np.median(start):g} "
                f"to follow with {_MOST_ADDED_PIECES:,} pieces: smooth it, or bound the support"
            )
        start, stop = np.append(start, added[-1]), np.append(added[-1], stop)
    return np.unique(np.concatenate(added))


def _mark_infinities(
    quantity: Quantity,
    knots: NDArray,
    span: float,
    points: NDArray,
    means: NDArray,
    least: NDArray,
    most: NDArray,
) -> None:
    """Set `least` and `most` to infinity beside a pole, and where g grows without limit."""
    finite = knots[np.isfinite(knots)]
    poles = np.searchsorted(points, finite[np.isinf(_call(quantity, finite))])
    beside = np.clip(np.append(poles - 1, poles), 0, len(means) - 1)
    least[beside[means[beside] < 0]], most[beside[means[beside] > 0]] = -np.inf, np.inf
    for end in (0, -1):
        if np.isinf(knots[end]):
            with np.errstate(over="ignore"):
                far = _call(quantity, np.sign(knots[end]) * max(span, 1) * _FAR_PROBES)
            least[end] = _far_infimum(least[end], far)
            most[end] = -_far_infimum(-most[end], -far)


def _far_infimum(so_far: float, far: NDArray) -> float:
    """The least of the values, or -inf if they are still falling in their second half."""
    nearer, further = (np.fmin.reduce(half, initial=so_far) for half in np.array_split(far, 2))
    falling = further < nearer - 1e-3 * max(abs(nearer), abs(so_far))
    return -np.inf if falling else min(nearer, further)


def _require_integrable(quantity: Quantity, pieces: Pieces, cells: Cells) -> None:
    widths = np.diff(pieces.points)
    cell = cell_of_piece(pieces.firsts)
    areas = np.abs(pieces.means) * widths
    totals = np.add.reduceat(areas, pieces.firsts[:-1])[cell]
    tiny = widths < 10 * _NARROWEST * cells.lengths[cell]
    spike = tiny & (areas > 1e-4 * totals) & (areas > 1e-9 * np.median(totals))
    if spike.any() and not quantity.is_step:
        raise InputError(
            f"the function of {quantity} is too steep to integrate at "
            f"{pieces.points[np.argmax(spike)]:g}: under a shape its integral must be finite"
        )
