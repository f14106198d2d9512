"""The exact posterior of a tree with hidden states, for every shift of its partition at once.

The N cells lie on a circle, and a shift is the cell at which the root starts. A node is fixed by
its level and its first cell, so the N shifted trees share N nodes a level, and one pass up and one
down serve them all in O(N log N). Cells without base mass keep the two ends of a support apart.
"""

from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from ptjax.numerics.programs import program
from ptjax.tree.gamma_ratios import Pair, log_split_factor
from ptjax.tree.hidden_states import States
from ptjax.tree.layout import Balanced

# By default a GPU rounds float32 products to 10 bits.
_product = partial(jnp.matmul, precision="highest")


class Splits(NamedTuple):
    """What the data say about each of a set of nodes. A pair is the left and the right child.

    Attributes:
        likelihood: Φ for each state, over its largest value at that node.
        concentration: ν in each state.
        base_shares: G(child | node).
        counts: The number of points in each child.
    """

    likelihood: Float[Array, "states nodes"]
    concentration: Float[Array, "states nodes"]
    base_shares: Pair
    counts: Pair


class ShiftedPosterior(NamedTuple):
    """The result of `shifted_posterior`.

    Attributes:
        masses: The posterior mean of each cell's mass, averaged over the shifts.
        log_bayes_factors: For each shift, the log evidence less that of the base.
        root_states: The posterior of the root's state, averaged over the shifts.
    """

    masses: Float[Array, " cells"]
    log_bayes_factors: Float[Array, " cells"]
    root_states: Float[Array, " states"]


@program
def shifted_posterior(
    states: States,
    base_masses: Float[Array, " cells"],
    counts: Float[Array, " cells"],
    shift_weights: Float[Array, " cells"],
    child_widths: Int[Array, " levels"] | None = None,
) -> ShiftedPosterior:
    """Update the tree of every shift with `counts`, and average them with `shift_weights`.

    A node in state k has Φ(k) = M(k) · ∏ over children of Σⱼ P(j | k) Φ_child(j), where M(k) is its
    split's Bayes factor against the base. There are 2^levels cells. Weights of (1, 0, 0, ...) give
    the ordinary, unshifted tree. `child_widths` is how far each level's right child starts from its
    left: by default N/2, N/4, ..., 1. Another order of these makes boxes of a flattened grid.

    >>> import jax.numpy as jnp, ptjax
    >>> states, base = ptjax.PlainTree(1.0).states(depth=1), jnp.array([0.5, 0.5])
    >>> counts, unshifted = jnp.array([2.0, 0.0]), jnp.array([1.0, 0.0])
    >>> print(ptjax.shifted_posterior(states, base, counts, unshifted).masses)
    [0.75 0.25]
    """
    chex.assert_equal_shape([base_masses, counts, shift_weights])
    states = jax.tree.map(lambda each: each.astype(counts.dtype), states)
    widths = _child_widths(counts.size) if child_widths is None else child_widths
    log_bayes_factors, levels = _pass_up(states, base_masses, counts, widths)

    def descend(mass: Array, level: tuple[Splits, Array, Array]) -> tuple[Array, None]:
        splits, transition, child_width = level
        mass = _by_own_state(mass, transition, splits.likelihood)
        (left, right), _ = posterior_alpha(splits)
        mass = mass / (left + right)
        return mass * left + jnp.roll(mass * right, child_width, axis=-1), None

    above_root = jnp.zeros_like(levels.likelihood[0]).at[0].set(shift_weights)
    masses, _ = lax.scan(descend, above_root, (levels, states.transition, widths))
    root_states = _by_own_state(above_root, states.transition[0], levels.likelihood[0])
    return ShiftedPosterior(masses.sum(axis=0), log_bayes_factors, root_states.sum(axis=1))


@program
def shifted_splits(states: States, base_masses: Array, counts: Array) -> Splits:
    """The nodes of every shift: number level · N + i, at levels from 0, starts at cell i."""
    levels = _pass_up(states, base_masses, counts, _child_widths(counts.size))[1]
    return jax.tree.map(lambda each: lax.collapse(jnp.moveaxis(each, 0, -2), -2), levels)


def node_positions(layout: Balanced) -> tuple[Int[Array, " splits"], Int[Array, " splits"]]:
    """The level, from 0, and the first cell of each node of an unshifted tree."""
    level = layout.levels - 1
    first_cell = (np.arange(1, layout.num_cells) - 2**level) << (layout.depth - level)
    return jnp.asarray(level), jnp.asarray(first_cell)


def children(values: Float[Array, "*batch cells"], width: Array) -> Pair:
    """For the node that starts at each cell, the values of its two children of this width."""
    return values, jnp.roll(values, -width, axis=-1)


def _pass_up(
    states: States, base_masses: Array, counts: Array, widths: Array
) -> tuple[Array, Splits]:
    """Each shift's log Bayes factor, and the nodes, with a first axis of levels."""
    depth, num_states, _ = states.transition.shape
    chex.assert_shape(counts, (2**depth,))

    def ascend(carry: tuple, level: tuple[States, Array]) -> tuple[tuple, Splits]:
        (concentration, transition), child_width = level
        masses, counts, messages = (children(each, child_width) for each in carry)
        base_shares = shares(*masses)
        factors = log_factors(concentration, base_shares, counts)
        message, likelihood = sum_out_state(transition, factors + jnp.add(*messages))
        splits = Splits(likelihood, concentration, base_shares, counts)
        return (jnp.add(*masses), jnp.add(*counts), message), splits

    leaves = (base_masses, counts, jnp.zeros((num_states, counts.size), counts.dtype))
    root, levels = lax.scan(ascend, leaves, (states, widths), reverse=True)
    concentration = jnp.broadcast_to(levels.concentration, levels.likelihood.shape)
    return root[2][0], levels._replace(concentration=concentration)


def _child_widths(num_cells: int) -> Array:
    return num_cells >> jnp.arange(1, num_cells.bit_length())


def shares(left: Array, right: Array) -> Pair:
    """Each child's part of their total; one half each where the total is 0."""
    total = left + right
    return jnp.where(total > 0, left / total, 0.5), jnp.where(total > 0, right / total, 0.5)


def posterior_alpha(splits: Splits) -> tuple[list[Array], Array]:
    """The alphas in each state, and whether it has stopped; if so, they are the base's shares."""
    stopped = jnp.isinf(splits.concentration)
    pairs = zip(splits.base_shares, splits.counts, strict=True)
    return [
        jnp.where(stopped, g[None], splits.concentration * g[None] + n[None]) for g, n in pairs
    ], stopped


def log_factors(concentration: Array, base_shares: Pair, counts: Pair) -> Array:
    """log M for each state and node."""
    stopped = jnp.isinf(concentration)
    pairs = jax.tree.map(lambda each: each[None], (base_shares, counts))
    return jnp.where(stopped, 0, log_split_factor(jnp.where(stopped, 1, concentration), *pairs))


def is_absorbing(transition: Array) -> Array:
    """States that are never left. They bypass the scaled Φ, in which they could underflow."""
    return jnp.diagonal(transition) == 1


def sum_out_state(transition: Array, log_evidence: Array) -> tuple[Array, Array]:
    """A subtree's log evidence for each state of its parent, and its scaled Φ."""
    largest = log_evidence.max(axis=0, keepdims=True)
    likelihood = jnp.exp(log_evidence - largest)
    moved = largest + jnp.log(_product(transition, likelihood))
    return jnp.where(is_absorbing(transition)[:, None], log_evidence, moved), likelihood


def _by_own_state(mass: Array, transition: Array, likelihood: Array) -> Array:
    """Share out each node's mass by its own state, given its mass by its parent's state."""
    absorbing = is_absorbing(transition)[:, None]
    moving = jnp.where(absorbing | (mass == 0), 0, mass / _product(transition, likelihood))
    return jnp.where(absorbing, mass, 0) + likelihood * _product(transition.T, moving)
