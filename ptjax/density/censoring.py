"""Censored values, by Gibbs sampling: place each one given P, then draw P given the counts.

A value is placed only as finely as its interval demands, in the largest node that the interval
covers. Splits that no interval cuts then get no imputed counts, and mix at once.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from ptjax.density.cells import Cells
from ptjax.density.priors import States
from ptjax.density.recursion import draw_masses, tree_splits
from ptjax.sampling.streams import subkey, uniform_pair
from ptjax.sampling.threads import bucket
from ptjax.tree.layout import Balanced

_EM_STEPS = 50


class Intervals(NamedTuple):
    """Censored values, by the cells at their two ends. Padding has weight 0.

    Attributes:
        first, last: The first and the last cell that each interval reaches.
        before, after: The parts of those two cells' masses that lie outside it.
    """

    first: NDArray
    last: NDArray
    before: NDArray
    after: NDArray
    weights: NDArray

    @classmethod
    def within(cls, cells: Cells, lower: NDArray, upper: NDArray) -> "Intervals":
        first, last = cells.locate(lower)[0], cells.locate(upper, side="left")[0]
        before, after = cells.fractions(first, lower)[0], cells.fractions(last, upper)[1]
        # Any interval inside one cell says only that the value is in that cell.
        before, after = (np.where(first == last, 0, part) for part in (before, after))
        return cls(first, last, before, after, np.ones(lower.size))

    def padded(self) -> "Intervals":
        extra = (0, bucket(self.weights.size, 128) - self.weights.size)
        copies = jax.tree.map(lambda each: np.pad(each, extra, mode="edge"), self)
        return copies._replace(weights=np.pad(self.weights, extra))

    def span(self, below: Any, masses: Any) -> tuple[Any, Any]:
        """The CDF at the two ends of each interval, given the mass `below` each cell."""
        start = below[self.first] + self.before * masses[self.first]
        return start, below[self.last] + (1 - self.after) * masses[self.last]


class CensoredModel(NamedTuple):
    """What `gibbs_step` needs. `counts` are those of the uncensored values."""

    states: States
    base_masses: NDArray
    counts: NDArray
    intervals: Intervals
    num_shifts: int


def gibbs_step(key: Array, masses: Array, model: CensoredModel) -> tuple[Array, Array]:
    """One sweep, from cell masses to cell masses, on a partition shifted at random."""
    layout, intervals = Balanced(len(model.states.transition)), model.intervals
    place_key, draw_key = subkey(key, 0), subkey(key, 1)
    shift = (uniform_pair(place_key, 0, (), masses.dtype)[0] * model.num_shifts).astype(int)

    running = jnp.cumsum(masses)
    start, stop = intervals.span(running - masses, masses)
    uniform = uniform_pair(place_key, 1, start.shape, masses.dtype)[0]
    cell = jnp.searchsorted(running, start + uniform * (stop - start))
    cell = jnp.clip(cell, intervals.first, intervals.last)

    # The node may grow until it would take in a cell that the interval does not wholly cover.
    outside = intervals.first - (intervals.before == 0), intervals.last + (intervals.after == 0)
    cell, left, right = ((each - shift) % layout.num_cells for each in (cell, *outside))
    nearest = jnp.minimum(cell ^ left, cell ^ right).astype(jnp.int32)
    node = (layout.num_cells + cell) >> jnp.maximum(31 - lax.clz(nearest), 0)
    placed = jnp.zeros(2 * layout.num_cells, masses.dtype).at[node].add(intervals.weights)
    counts = _with_descendants(placed.at[layout.num_cells :].add(jnp.roll(model.counts, -shift)))

    splits = tree_splits(model.states, jnp.roll(model.base_masses, -shift), counts)
    masses = jnp.roll(draw_masses(draw_key, model.states.transition, splits), shift)
    return masses, masses


def _with_descendants(placed: Array) -> Array:
    """Branch counts from counts placed at nodes, where node i has children 2i and 2i + 1."""
    levels = [placed[placed.size // 2 :]]
    while (size := levels[0].size // 2) > 1:
        levels.insert(0, placed[size : 2 * size] + levels[0][0::2] + levels[0][1::2])
    return jnp.concatenate(levels).reshape(-1, 2)


def expected_counts(counts: NDArray, intervals: Intervals, masses: NDArray) -> NDArray:
    """`counts` plus each interval's weight, shared out by some steps of Turnbull's EM."""
    size = counts.size
    for _ in range(_EM_STEPS):
        start, stop = intervals.span(np.cumsum(masses) - masses, masses)
        rate = intervals.weights / np.maximum(stop - start, 1e-12)
        opened, closed = (
            np.bincount(end, rate, size + 1) for end in (intervals.first, intervals.last + 1)
        )
        cover = np.cumsum(opened - closed)[:-1]
        cover -= np.bincount(intervals.first, rate * intervals.before, size)
        cover -= np.bincount(intervals.last, rate * intervals.after, size)
        expected = counts + masses * np.maximum(cover, 0)
        masses = expected / expected.sum()
    return expected
