"""Censored values by the cells that they reach, on the host."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptjax.numerics.tails import masses_between
from ptjax.tree.cells import Cells

_EM_STEPS = 50
_NARROW = 1e-8  # A smaller part of a tail is lost when two tails are subtracted.


class Intervals(NamedTuple):
    """Censored values, by the cells at their two ends.

    An interval inside one cell says only that the value is in that cell, so it counts as all of it.

    Attributes:
        first, last: The first and the last cell that each interval reaches.
        before, after: The parts of those two cells' masses that lie outside it.
    """

    first: NDArray
    last: NDArray
    before: NDArray
    after: NDArray

    @classmethod
    def within(cls, cells: Cells, lower: NDArray, upper: NDArray) -> "Intervals":
        first, last = cells.locate(lower)[0], cells.locate(upper, side="left")[0]
        before, after = cells.fractions(first, lower)[0], cells.fractions(last, upper)[1]
        return cls(first, last, *(np.where(first == last, 0, part) for part in (before, after)))

    def probabilities(self, masses: NDArray) -> NDArray:
        """The mass of each interval."""
        through = np.cumsum(masses)
        start = (through - masses)[self.first] + self.before * masses[self.first]
        return through[self.last] - self.after * masses[self.last] - start

    def expected_counts(self, counts: NDArray, masses: NDArray) -> NDArray:
        """`counts` plus the intervals, shared out by some steps of Turnbull's EM from `masses`."""
        size = counts.size
        for _ in range(_EM_STEPS):
            rate = 1 / np.maximum(self.probabilities(masses), 1e-12)
            opened, closed = (
                np.bincount(end, rate, size + 1) for end in (self.first, self.last + 1)
            )
            cover = np.cumsum(opened - closed)[:-1]
            cover -= np.bincount(self.first, rate * self.before, size)
            cover -= np.bincount(self.last, rate * self.after, size)
            expected = counts + masses * np.maximum(cover, 0)
            masses = expected / expected.sum()
        return expected


def log_probability_in_cells(cells: Cells, lower: NDArray, upper: NDArray) -> float:
    """What `Intervals` leaves out: the log probability of those in one cell, given that cell."""
    cell = cells.locate(lower)[0]
    inside = cell == cells.locate(upper, side="left")[0]
    cell, ends = cell[inside], np.column_stack([lower, upper])[inside]
    below, above = cells.fractions(np.column_stack([cell, cell]), ends)
    parts = masses_between(below, above)[:, 0]
    narrow = parts < _NARROW * np.minimum(below[:, 1], above[:, 0])
    by_density = cells.log_density(cell[narrow], ends[narrow, 0]) + np.log(np.diff(ends[narrow]).T)
    with np.errstate(divide="ignore"):
        return float(np.log(parts[~narrow]).sum() + by_density.sum())
