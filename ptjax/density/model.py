"""A density model: the user's choices, checked, and the cells and base that follow from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from jax import Array
from numpy.typing import NDArray
from numpyro.distributions import Distribution

from ptjax.checks import InputError, require_count
from ptjax.density.grid import choose_edges
from ptjax.density.intervals import Intervals
from ptjax.density.observations import Observations
from ptjax.density.one_tree import draw_shifted_masses
from ptjax.density.recursion import ShiftedPosterior, shifted_posterior, shifted_splits
from ptjax.tree import PolyaTree, bases
from ptjax.tree.base_records import in_float64
from ptjax.tree.cells import BaseCells, Cells, GridCells
from ptjax.tree.families import fit_base
from ptjax.tree.hidden_states import AdaptiveTree, OptionalTree, PlainTree, States
from ptjax.tree.layout import Balanced
from ptjax.tree.polya_tree import proper_alpha

DEPTH, CENSORED_DEPTH, MAX_DEPTH = 11, 8, 13
_LEAST_GRID_DEPTH = 4

Prior = AdaptiveTree | OptionalTree | PlainTree | PolyaTree


@dataclass(frozen=True, eq=False)
class Model:
    """A prior on the masses of 2^depth cells, of which `cells` are the first and the rest empty.

    Attributes:
        name: The prior, in words.
        shift: Whether to average over all shifts of the partition.
        depth_is_default: Whether the depth may fall once a censored value arrives.
        cells, base_masses: The cells and their prior mean masses; None until they see the data.
    """

    name: str
    states: States
    shift: bool
    depth_is_default: bool
    cells: Cells | None = None
    base_masses: NDArray | None = None

    @property
    def depth(self) -> int:
        return len(self.states.transition)

    @property
    def num_shifts(self) -> int:
        return 2**self.depth if self.shift else 1

    def padded(self, by_cell: Any) -> Any:
        """A value for every cell of the circle, from a NumPy or a JAX array."""
        return by_cell.__array_namespace__().pad(by_cell, (0, 2**self.depth - by_cell.size))

    def posterior_mean(self, base_masses: NDArray, counts: Any) -> ShiftedPosterior:
        """The exact posterior given uncensored counts. Like `sampler`, it works under `jit`."""
        weights = np.full(self.num_shifts, 1 / self.num_shifts)
        return shifted_posterior(self.states, *map(self.padded, (base_masses, counts, weights)))

    def sampler(self, base_masses: NDArray, counts: Any, key: Array) -> Callable[[Any], Array]:
        """A function from draws' numbers to independent draws of that posterior's masses."""
        splits = shifted_splits(self.states, self.padded(base_masses), self.padded(counts))
        return partial(draw_shifted_masses, self.states.transition, splits, self.num_shifts, key)

    def for_censored_data(self) -> "Model":
        """A default depth drops to what a sampler can afford, whichever batch is censored."""
        if not self.depth_is_default:
            return self
        states = States(*(each[:CENSORED_DEPTH] for each in self.states))
        if not isinstance(self.cells, BaseCells):
            return replace(self, states=states)
        cells = replace(self.cells, edges=self.cells.edges[:: 2 ** (self.depth - CENSORED_DEPTH)])
        return replace(self, states=states, cells=cells, base_masses=cells.masses)

    def cells_for(self, data: Observations) -> tuple[Cells, NDArray]:
        """The cells and their base masses: the user's, or else chosen to suit the data."""
        if self.cells is not None and self.base_masses is not None:
            return self.cells, self.base_masses
        edges = choose_edges(data, _num_cells(self.depth, self.shift))
        counts = data.count(edges)
        if data.lower.size:
            even = np.full(counts.size, 1 / counts.size)
            intervals = Intervals.within(GridCells.under(edges, even), *data.censored_ends)
            counts = intervals.expected_counts(counts, even)
        if np.count_nonzero(counts[1:-1]) < 2:  # Too little to fit a base to, as beside atoms.
            counts = counts + 1 / counts.size
        base_masses = fit_base(edges, counts)
        if data.ends_at_a_visit and counts[-1] == 0:
            # A smooth base would carry mass past the last visit, where no value can have been.
            base_masses[-1] = min(base_masses[-1], 1 / (2 * data.total + 2))
            base_masses /= base_masses.sum()
        return GridCells.under(edges, base_masses), base_masses


def read_model(
    prior: Any, base: Distribution | None, depth: int | None, shift: bool | None
) -> Model:
    """Check the arguments of `fit_density` that describe the prior."""
    if isinstance(prior, PolyaTree):
        if base is not None or depth is not None or shift:
            raise InputError("a PolyaTree fixes its base, depth and partition: leave those out")
        return _from_tree(prior)
    prior = AdaptiveTree() if prior is None else prior
    if not isinstance(prior, AdaptiveTree | OptionalTree | PlainTree):
        raise InputError(
            f"prior is {prior!r}: it must be ptjax.AdaptiveTree(), OptionalTree(), PlainTree() "
            "or a PolyaTree"
        )
    is_default, depth = depth is None, DEPTH if depth is None else depth
    if shift not in (None, True, False):
        raise InputError(f"shift is {shift!r}: it must be True or False")
    shift = True if shift is None else bool(shift)
    require_count("depth", depth, _LEAST_GRID_DEPTH if base is None or shift else 1, MAX_DEPTH)
    if base is None:
        return Model(repr(prior), prior.states(depth), shift, is_default)
    bases.require_usable(base)
    cells = BaseCells.at_quantiles(in_float64(base), _num_cells(depth, shift))
    if np.isnan(cells.edges).any():
        raise InputError("the base's CDF is NaN: check its parameters")
    return Model(repr(prior), prior.states(depth), shift, is_default, cells, cells.masses)


def _num_cells(depth: int, shift: bool) -> int:
    """An eighth of the circle stays empty, so that small nodes never join the two ends."""
    return 2**depth * 7 // 8 if shift else 2**depth


def _from_tree(tree: PolyaTree) -> Model:
    layout = tree.layout
    if not isinstance(layout, Balanced) or layout.depth > MAX_DEPTH:
        raise InputError(
            f"prior is {tree!r}: it must be a balanced tree of depth at most {MAX_DEPTH}. "
            "Use its own update method otherwise"
        )
    alphas = np.asarray(proper_alpha(tree), np.float64)
    levels = np.split(alphas, 2 ** np.arange(1, layout.depth) - 1)
    masses = np.ones(1)
    for alpha in levels:
        masses = (masses[:, None] * alpha / alpha.sum(axis=1, keepdims=True)).ravel()
    totals = [np.repeat(alpha.sum(axis=1), masses.size // len(alpha)) for alpha in levels]
    states = States(np.stack(totals)[:, None], np.ones((layout.depth, 1, 1)))
    cells = BaseCells(*in_float64((tree.edges, tree.base)))
    return Model(repr(tree), states, False, False, cells, masses)
