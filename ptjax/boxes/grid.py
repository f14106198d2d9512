"""Trees on the unit cube that halve its axes in turn, for every shift of their boxes at once.

The grid of smallest boxes is flattened onto the circle of `ptjax.density.recursion`. Halving an
axis is then a split whose children start a fixed distance apart, so that recursion serves as it is.
An eighth of each axis stays empty, so that small boxes never join opposite faces of the cube.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from ptjax.density.one_tree import draw_masses, subtree_totals, tree_splits
from ptjax.density.recursion import shifted_posterior
from ptjax.numerics.programs import program
from ptjax.numerics.streams import subkey
from ptjax.tree.hidden_states import States

DRAWS_PER_SHIFT = 4


@dataclass(frozen=True)
class Grid:
    """2^depth boxes, of which those inside the cube have equal volumes."""

    dimensions: int
    depth: int

    @cached_property
    def shape(self) -> NDArray:
        return 2 ** np.bincount(np.arange(self.depth) % self.dimensions, minlength=self.dimensions)

    @cached_property
    def inner_shape(self) -> NDArray:
        return self.shape - self.shape // 8

    @cached_property
    def volumes(self) -> NDArray:
        volumes = np.zeros(self.shape)
        volumes[*map(slice, self.inner_shape)] = 1 / math.prod(self.inner_shape)
        return volumes.ravel()

    @cached_property
    def child_widths(self) -> NDArray:
        """At each level, how far a right child starts from its left one on the flattened grid."""
        turn, axis = np.divmod(np.arange(self.depth), self.dimensions)
        return (2**self.depth // np.cumprod(self.shape) * self.shape)[axis] >> (turn + 1)

    @cached_property
    def leaves(self) -> NDArray:
        """The box of each leaf of the unshifted tree, from left to right."""
        turns = np.arange(2**self.depth)[:, None] >> np.arange(self.depth)[::-1] & 1
        return turns @ self.child_widths

    def locate(self, cube: NDArray) -> NDArray:
        """The box that holds each point of the cube."""
        index = np.minimum((cube * self.inner_shape).astype(int), self.inner_shape - 1)
        return np.ravel_multi_index(tuple(index.T), self.shape)

    def mean_density(self, states: States, counts: NDArray) -> NDArray:
        """The posterior mean density in each box, averaged over all shifts."""
        weights = np.full(counts.size, 1 / counts.size)
        with jax.enable_x64(True):
            found = shifted_posterior(states, self.volumes, counts, weights, self.child_widths)
            return np.asarray(found.masses) * math.prod(self.inner_shape)

    def draw_densities(self, states: States, counts: NDArray, rng: np.random.Generator) -> NDArray:
        """`DRAWS_PER_SHIFT` posterior draws of the density in each box, for one random shift."""
        boxes = (self.leaves + rng.integers(counts.size)) % counts.size
        drawn = np.empty((DRAWS_PER_SHIFT, counts.size), np.float32)
        with jax.enable_x64(True):
            seed = rng.integers(2**32)
            drawn[:, boxes] = _draw_leaves(states, self.volumes[boxes], counts[boxes], seed)
        return drawn * np.float32(math.prod(self.inner_shape))


@program
def _draw_leaves(states: States, base_masses: Array, counts: Array, seed: Array) -> Array:
    by_node = subtree_totals(jnp.pad(jnp.stack([base_masses, counts]), ((0, 0), (counts.size, 0))))
    splits, key = tree_splits(states, *by_node)[0], jax.random.key(seed)
    return lax.map(
        lambda index: draw_masses(subkey(key, index), states.transition, splits),
        jnp.arange(DRAWS_PER_SHIFT),
    )
