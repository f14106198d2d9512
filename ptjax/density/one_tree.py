"""The posterior of one unshifted tree with hidden states, and draws from it.

Nodes are numbered as in a heap: the root is 1, and node i has children 2i and 2i + 1. Both passes
take a window of nodes at a time, so that one compiled loop body serves every level. A window on a
narrow level spills into deeper ones, and what it computes there is never used.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float
from numpy.typing import NDArray

from ptjax.density import recursion
from ptjax.density.recursion import Splits
from ptjax.numerics.programs import program
from ptjax.numerics.streams import subkey, uniform_pair
from ptjax.numerics.variates import beta_logits
from ptjax.tree.hidden_states import States
from ptjax.tree.layout import Balanced

_WINDOW = 32


def subtree_totals(by_node: Float[Array, "*batch nodes"]) -> Float[Array, "*batch nodes"]:
    """The sum over each node and all below it. There are twice as many nodes as cells."""
    num_cells = by_node.shape[-1] // 2

    def pass_up(_: Array, totals: Array) -> Array:
        return by_node.at[..., 1:num_cells].add(totals[..., 2::2] + totals[..., 3::2])

    return lax.fori_loop(1, num_cells.bit_length(), pass_up, by_node)


def tree_splits(
    states: States, base_masses: Float[Array, " nodes"], counts: Float[Array, " nodes"]
) -> tuple[Splits, Array]:
    """The splits, level by level, and the tree's log Bayes factor against the base."""
    layout = Balanced(len(states.transition))
    level, first_cell = recursion.node_positions(layout)
    concentration = states.concentration[level, :, first_cell % states.concentration.shape[-1]].T
    pairs = recursion.shares(base_masses[2::2], base_masses[3::2]), (counts[2::2], counts[3::2])
    log_factors = recursion.log_factors(concentration, *pairs)
    width, levels, starts = _windows(layout)

    def ascend(messages: Array, window: tuple) -> tuple[Array, Array]:
        transition, start = window
        own = lax.dynamic_slice_in_dim(log_factors, start - 1, width, axis=1)
        below = lax.dynamic_slice_in_dim(messages, 2 * start, 2 * width, axis=1)
        log_evidence = own + below[:, 0::2] + below[:, 1::2]
        message, likelihood = recursion.sum_out_state(transition, log_evidence)
        return lax.dynamic_update_slice_in_dim(messages, message, start, axis=1), likelihood

    leaves = jnp.zeros((len(log_factors), counts.size), log_factors.dtype)
    messages, by_window = lax.scan(
        ascend, leaves, (states.transition[levels], starts), reverse=True
    )
    nodes = np.arange(1, layout.num_cells)
    window = starts.searchsorted(nodes, side="right") - 1
    likelihood = by_window[window, :, nodes - starts[window]].T
    return Splits(likelihood, concentration, *pairs), messages[0, 1]


def draw_masses(key: Array, transition: Array, splits: Splits) -> Float[Array, " cells"]:
    """Draw the states and then the shares of a tree whose `splits` run level by level."""
    layout = Balanced(len(transition))
    # Streams 0, 1, 2, ... go to the Betas and their retries.
    uniforms = uniform_pair(key, 2**30, (1, layout.num_splits), transition.dtype)[0]
    width, levels, starts = _windows(layout)

    def descend(drawn: Array, window: tuple) -> tuple[Array, None]:
        step, start = window
        parent = drawn[(start + jnp.arange(width)) // 2]
        likelihood, uniform = (
            lax.dynamic_slice_in_dim(each, start - 1, width, axis=1)
            for each in (splits.likelihood, uniforms)
        )
        running = np.tri(len(step), dtype=step.dtype) @ (step[parent].T * likelihood)
        moved = jnp.sum(running < uniform * running[-1:], 0, jnp.int32)
        state = jnp.where(recursion.is_absorbing(step)[parent], parent, moved)
        return lax.dynamic_update_slice_in_dim(drawn, state, start, axis=0), None

    above_root = jnp.zeros(layout.num_cells, jnp.int32)
    drawn, _ = lax.scan(descend, above_root, (transition[levels], starts))
    concentration = jnp.take_along_axis(splits.concentration, drawn[None, 1:], 0)
    (left, right), stopped = recursion.posterior_alpha(splits._replace(concentration=concentration))
    logits = beta_logits(key, jnp.stack([left, right], axis=-1))
    return layout.masses(jnp.where(stopped, jnp.log(left) - jnp.log(right), logits)[0])


@program
@partial(jax.vmap, in_axes=(None, None, None, None, 0))
def draw_shifted_masses(
    transition: Array, splits: Splits, num_shifts: int, key: Array, index: Array
) -> Array:
    """For each index, draw a shift and then its tree, from the `splits` of all shifts."""
    key, layout = subkey(key, index), Balanced(len(transition))
    shift = (uniform_pair(subkey(key, 0), 0, (), transition.dtype)[0] * num_shifts).astype(int)
    level, first_cell = recursion.node_positions(layout)
    nodes = level * layout.num_cells + (first_cell + shift) % layout.num_cells
    tree = jax.tree.map(lambda each: each[..., nodes], splits)
    return jnp.roll(draw_masses(subkey(key, 1), transition, tree), shift)


def _windows(layout: Balanced) -> tuple[int, NDArray, NDArray]:
    """The windows' width, and the level (from 0) and first node of each, root first."""
    width = min(_WINDOW, layout.num_cells // 2)
    starts = np.union1d(2 ** np.arange(layout.depth), np.arange(width, layout.num_cells, width))
    return width, layout.levels[starts - 1] - 1, starts
