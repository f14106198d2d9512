"""Builds the tables that `ptjax.robust.kernels` reads, on the host, in float64.

Lengths are measured in spans, and g is centred and scaled, so that float32 holds the tables
whatever the user's units.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.numerics.padding import bucket
from ptjax.robust import frontier, kernels
from ptjax.robust.cells import NEGLIGIBLE, Cells
from ptjax.robust.frontier import Frontier, Grid
from ptjax.robust.pieces import Pieces

MAX_MODES = 2048
_NUM_SHARES = 4096
_FAR_VALUE = 1e12  # So that float32 holds a function that soars in an unbounded cell.


class Problem:
    """The lower bound for one function. The tables bound (g - centre) / scale."""

    def __init__(self, cells: Cells, pieces: Pieces) -> None:
        self.cells, self.pieces = cells, pieces
        self.widths = np.diff(pieces.points) / cells.span
        self.bounded = np.isfinite(cells.widths)
        near = cells.near(pieces.points)
        self.centre = float(np.median(pieces.means[near]))
        self.scale = float(np.ptp(pieces.means[near])) or 1.0
        self.means = np.clip((pieces.means - self.centre) / self.scale, -_FAR_VALUE, _FAR_VALUE)

    def modes(self) -> NDArray:
        """The modes among which the best must lie, as positions in `pieces.points`.

        If the mode is free, the extreme density either has an atom, which can slide downhill to a
        local minimum of g, or is monotone within each cell, and so has a mode at a cut point.
        """
        cells, points, firsts = self.cells, self.pieces.points, self.pieces.firsts
        if cells.mode is not None:
            return np.searchsorted(points, [cells.mode])
        found = [firsts[np.isfinite(cells.edges)]]
        for cell in np.flatnonzero(np.diff(firsts) > 1):
            ends = firsts[cell] + _ends_of_dips(self.pieces.means[firsts[cell] : firsts[cell + 1]])
            room = np.minimum(*np.abs(points[ends] - points[firsts[cell : cell + 2], None]))
            # A slope's last piece stands for the cut point itself; a step's piece does not.
            margin = 0 if self.pieces.is_step else NEGLIGIBLE * cells.lengths[cell]
            found.append(ends[room > margin])
        modes = np.unique(np.concatenate(found))
        if len(modes) > MAX_MODES:
            raise InputError(
                f"the function's local extremes give {len(modes):,} modes to try, and the limit "
                f"is {MAX_MODES:,}: state the mode, or smooth the function"
            )
        return modes

    def offset(self, mode: int) -> float:
        """-inf if a little mass can reach a place where g is -inf, and otherwise 0."""
        least, open_ends = self.pieces.least, np.isinf(self.cells.edges[[0, -1]])
        reached = np.append(least[max(mode - 1, 0) : mode + 1], least[[0, -1]][open_ends])
        return -np.inf if (reached == -np.inf).any() else 0.0

    def is_infinite(self) -> bool:
        """Whether the bound is -inf with positive probability, and so on average."""
        return any(self.offset(mode) < 0 for mode in self.modes())

    def frontier(self, cell: int, way: int) -> Frontier:
        """φ for a cell to the right of the mode (way 1) or to its left (way -1)."""
        inside = slice(*self.pieces.firsts[cell : cell + 2])
        widths, means = self.widths[inside][::way], self.means[inside][::way]
        return frontier.frontier(
            widths, means, self.cells.usual_width / self.cells.span, self.bounded[cell]
        )

    def cell_means(self) -> NDArray:
        starts = self.pieces.firsts[:-1]
        means = np.add.reduceat(self.means * self.widths, starts)
        means /= np.add.reduceat(self.widths, starts)
        for cell in np.flatnonzero(~self.bounded).tolist():
            means[cell] = self.frontier(cell, 1 if np.isfinite(self.cells.edges[cell]) else -1).mean
        return means

    def averages_from(self, mode: int, start: int, stop: int) -> list[tuple[NDArray, NDArray]]:
        """Distances and averages of g from a mode to each point, out to `start` and to `stop`."""
        sides = []
        for pieces in (np.arange(mode - 1, start - 1, -1), np.arange(mode, stop)):
            distances = np.cumsum(self.widths[pieces])
            areas = self.widths[pieces] * self.means[pieces]
            sides.append((distances, np.cumsum(areas) / distances))
        return sides

    def sharp(self) -> kernels.Sharp:
        """Tables whose grids and modes still have ragged lengths, for `stack` to pad."""
        cells, modes, means = self.cells, self.modes(), self.cell_means()
        places = [cells.around(self.pieces.points[mode]) for mode in modes]
        last = len(cells) - 1
        left, left_grids = self._chain(range(places[-1][0]), -1)
        right, right_grids = self._chain(range(last, places[0][0], -1), 1)
        rows = []
        for mode, (cell, *sides) in zip(modes, places, strict=True):
            lengths, grids = (
                np.array(sides) / cells.span,
                (left_grids[cell], right_grids[last - cell]),
            )
            within = self.pieces.firsts[cell : cell + 2]
            averages = [average for _, average in self.averages_from(mode, *within)]
            slope = np.concatenate(averages).min()
            slacks = lengths * [each[-1] - slope if len(each) else 0 for each in averages]
            ends = list(zip(grids, slacks, lengths, strict=True))
            turns = [(grid.slacks - slack) / length for grid, slack, length in ends if length]
            decrements = np.unique(np.clip(np.concatenate([[0], *turns]), 0, 1e24))
            lookups = tuple(
                _lookup(grid.slacks, s + decrements * length) for grid, s, length in ends
            )
            gain = slope - means[cell]
            rows.append(
                (np.int32(cell), lengths, gain, slacks, decrements, lookups, self.offset(mode))
            )
        stacked = kernels.Modes(*_stack_rows(rows))
        return kernels.Sharp._make((cells.span / cells.widths, means, (left, right), stacked))

    def _chain(self, inward: range, way: int) -> tuple[kernels.Chain, list[Grid]]:
        size = frontier.GRID_SIZE
        if self.cells.uneven or not self.bounded.all():
            size = frontier.FINE_GRID_SIZE
        grids = [frontier.NO_SLACK]
        rows = [(np.zeros(1), np.zeros(1), _lookup(np.zeros(1), np.zeros(1)))]
        for cell in inward:
            edge, outer = self.frontier(cell, way), grids[-1]
            grids.append(frontier.inner_grid(edge, outer, size))
            needed = np.interp(grids[-1].slacks, edge.inner, edge.outer)
            slacks = outer.slacks if edge.bounded else edge.outer[-1:]
            rows.append((slacks, needed, _lookup(slacks, needed)))
        return kernels.Chain(*_stack_rows(rows)), grids

    def relaxed(self) -> kernels.Relaxed:
        way = 1 if self.cells.shape == "nonincreasing" else -1
        order = np.arange(len(self.cells), dtype=np.int32)[::way]
        edges = [self.frontier(cell, way) for cell in order.tolist()]
        count = _NUM_SHARES if any(len(edge.inner) > 1 for edge in edges) else 1
        shares = (np.arange(count) + 0.5) / count
        corners = [np.searchsorted(1 / (1 + edge.steepness), shares) for edge in edges]
        corners[0][:] = 0  # The density may be infinite at the mode, so slack there is dear.
        tables = (
            order,
            (self.cells.span / self.cells.widths)[order],
            self.cell_means()[order],
            np.stack([edge.inner[best] for edge, best in zip(edges, corners, strict=True)]),
            np.stack([edge.outer[best] for edge, best in zip(edges, corners, strict=True)]),
            np.float64(self.offset(self.modes()[0])),
        )
        return kernels.Relaxed._make(tables)

    def unshaped(self) -> kernels.Unshaped:
        return kernels.Unshaped((self.pieces.cell_least() - self.centre) / self.scale)


def stack(problems: Sequence[Problem], method: str) -> kernels.Tables:
    """The tables for several functions, on a new first axis, padded to few sizes."""
    if problems[0].cells.shape == "none":
        return _stack_rows([problem.unshaped() for problem in problems])
    if method == "relaxed":
        return _stack_rows([problem.relaxed() for problem in problems])
    tables = _stack_rows([problem.sharp() for problem in problems])
    modes = tables.modes
    decrements, lookups = _to_bucket((modes.decrements, modes.lookups))
    return tables._replace(
        chains=tuple(_to_bucket(chain) for chain in tables.chains),
        modes=modes._replace(decrements=decrements, lookups=lookups),
    )


def _ends_of_dips(values: NDArray) -> NDArray:
    """Both ends of each level stretch that lies below its neighbours."""
    steps = np.diff(values)
    moves = np.flatnonzero(np.abs(steps) > 1e-14 * np.abs(values[:-1]))
    ends = np.concatenate([[0], moves + 1, [len(values)]])
    down = np.concatenate([[True], steps[moves] < 0, [False]])
    dips = np.flatnonzero(down[:-1] & ~down[1:])
    return np.append(ends[dips], ends[dips + 1])


def _lookup(grid: NDArray, points: NDArray) -> kernels.Lookup:
    position = np.interp(points, grid, np.arange(len(grid)))
    index = np.minimum(position.astype(np.int32), max(len(grid) - 2, 0))
    return kernels.Lookup(index, position - index)


def _pad(array: NDArray, shape: Sequence[int]) -> NDArray:
    """Repeat the last entries, which changes no minimum."""
    for axis, size in enumerate(shape):
        if size > array.shape[axis]:
            array = array.take(np.arange(size), axis, mode="clip")
    return array


def _stack_rows(rows: Sequence[Any]) -> Any:
    def join(*leaves: Any) -> NDArray:
        arrays = [np.asarray(leaf) for leaf in leaves]
        shape = [max(sizes) for sizes in zip(*(array.shape for array in arrays), strict=True)]
        return np.stack([_pad(array, shape) for array in arrays])

    return jax.tree.map(join, *rows)


def _to_bucket(tables: Any) -> Any:
    size = max(leaf.shape[-1] for leaf in jax.tree.leaves(tables))
    size = bucket(size, 8) if size <= 128 else -(-size // 128) * 128
    return jax.tree.map(lambda leaf: _pad(leaf, (*leaf.shape[:-1], size)), tables)
