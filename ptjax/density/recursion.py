"""The exact posterior of a tree with hidden states, for every shift of its partition at once.

The N cells lie on a circle, and a shift is the cell at which the root starts. A node is fixed by
its level and its first cell, so the N shifted trees share N nodes a level, and one pass up and one
down serve them all in O(N log N). Cells without base mass keep the two ends of a support apart.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from ptjax.density.priors import States
from ptjax.sampling.streams import uniform_pair
from ptjax.sampling.variates import beta_logits
from ptjax.tree.beta import branch_sum, shares, split_log_evidence
from ptjax.tree.layout import Balanced


class Splits(NamedTuple):
    """What the posterior knows about each of a set of nodes.

    Attributes:
        given_parent: P(state | parent's state, data), with the parent on the first axis.
        concentration: ν in each state.
        base_shares: G(child | node).
        counts: The number of points in each child.
    """

    given_parent: Float[Array, "states states nodes"]
    concentration: Float[Array, "states nodes"]
    base_shares: Float[Array, "nodes 2"]
    counts: Float[Array, "nodes 2"]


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


@jax.jit
def shifted_posterior(
    states: States,
    base_masses: Float[Array, " cells"],
    counts: Float[Array, " cells"],
    shift_weights: Float[Array, " cells"],
) -> ShiftedPosterior:
    """Update the tree of every shift with `counts`, and average them with `shift_weights`.

    A node in state k has Φ(k) = M(k) · ∏ over children of Σⱼ P(j | k) Φ_child(j), where M(k) is its
    split's Bayes factor against the base. There are 2^levels cells. Weights of (1, 0, 0, ...) give
    the ordinary, unshifted tree.

    >>> import jax.numpy as jnp, ptjax
    >>> states, base = ptjax.PlainTree(1.0).states(depth=1), jnp.array([0.5, 0.5])
    >>> counts, unshifted = jnp.array([2.0, 0.0]), jnp.array([1.0, 0.0])
    >>> print(ptjax.shifted_posterior(states, base, counts, unshifted).masses)
    [0.75 0.25]
    """
    chex.assert_equal_shape([base_masses, counts, shift_weights])
    log_bayes_factors, levels = _pass_up(states, base_masses, counts)

    def descend(mass: Array, level: tuple[Splits, Array]) -> tuple[Array, None]:
        splits, child_width = level
        mass = sum(
            each[None] * given for each, given in zip(mass, splits.given_parent, strict=True)
        )
        alpha, stopped = _alpha(splits.concentration, splits.base_shares[None])
        mean = jnp.where(stopped[..., None], shares(alpha), shares(alpha + splits.counts[None]))
        return mass * mean[..., 0] + jnp.roll(mass * mean[..., 1], child_width, axis=-1), None

    above_root = jnp.zeros_like(levels.concentration[0]).at[0].set(shift_weights)
    masses, _ = lax.scan(descend, above_root, (levels, _child_widths(counts.size)))
    root_states = levels.given_parent[0, 0] @ shift_weights
    return ShiftedPosterior(masses.sum(axis=0), log_bayes_factors, root_states)


@jax.jit
def shifted_splits(states: States, base_masses: Array, counts: Array) -> Splits:
    """The nodes of every shift: number level · N + i, at levels from 0, starts at cell i."""
    levels = _pass_up(states, base_masses, counts)[1]
    return Splits(
        lax.collapse(jnp.moveaxis(levels.given_parent, 0, -2), -2),
        lax.collapse(jnp.moveaxis(levels.concentration, 0, -2), -2),
        lax.collapse(levels.base_shares, 0, 2),
        lax.collapse(levels.counts, 0, 2),
    )


def tree_splits(
    states: States, base_masses: Float[Array, " cells"], counts: Float[Array, "splits 2"]
) -> Splits:
    """The nodes of one unshifted tree, level by level, given the count on each branch."""
    layout = Balanced(len(states.transition))
    level, first_cell = node_positions(layout)
    concentration = states.concentration[level, :, first_cell % states.concentration.shape[-1]].T
    base_shares = shares(layout.branch_totals(base_masses))
    log_factors = _log_factors(concentration, base_shares, counts)
    below, given_parent = jnp.zeros((len(log_factors), 1), log_factors.dtype), []
    for m in reversed(range(layout.depth)):
        own = log_factors[:, 2**m - 1 : 2 ** (m + 1) - 1]
        message, given = _sum_out_state(states.transition[m], own + below)
        below = message[:, 0::2] + message[:, 1::2]
        given_parent.insert(0, given)
    return Splits(jnp.concatenate(given_parent, axis=-1), concentration, base_shares, counts)


def draw_masses(key: Array, splits: Splits, nodes: Int[Array, " splits"]) -> Float[Array, " cells"]:
    """Draw states and then shares for the tree made of `nodes`, which run level by level."""
    layout = Balanced(nodes.size.bit_length())
    # Streams 0, 1, 2, ... go to the Betas and their retries.
    uniform = uniform_pair(key, 2**30, nodes.shape, splits.counts.dtype)[0]
    parent, drawn = jnp.zeros(1, jnp.int32), []
    for m in range(layout.depth):
        level = slice(2**m - 1, 2 ** (m + 1) - 1)
        given = splits.given_parent[parent, :, nodes[level]]
        running = given @ jnp.triu(jnp.ones(2 * given.shape[1:], given.dtype))
        drawn.append(jnp.sum(running < uniform[level, None] * running[:, -1:], 1, jnp.int32))
        parent = jnp.repeat(drawn[-1], 2)
    base_shares = splits.base_shares[nodes]
    alpha, stopped = _alpha(splits.concentration[jnp.concatenate(drawn), nodes], base_shares)
    logits = beta_logits(key, alpha + splits.counts[nodes])
    at_base = jnp.log(base_shares[:, 0]) - jnp.log(base_shares[:, 1])
    return layout.masses(jnp.where(stopped | jnp.isnan(logits), at_base, logits))


def node_positions(layout: Balanced) -> tuple[Array, Array]:
    """The level, from 0, and the first cell of each node of an unshifted tree."""
    level = jnp.asarray(layout.levels - 1)
    return level, (jnp.arange(1, layout.num_cells) - 2**level) << (layout.depth - level)


def children(values: Float[Array, "*batch cells"], width: Array) -> Float[Array, "*batch cells 2"]:
    """For the node that starts at each cell, the values of its two children of this width."""
    return jnp.stack([values, jnp.roll(values, -width, axis=-1)], axis=-1)


def _pass_up(states: States, base_masses: Array, counts: Array) -> tuple[Array, Splits]:
    """Each shift's log Bayes factor, and the nodes, with a first axis of levels."""
    depth, num_states, _ = states.transition.shape
    chex.assert_shape(counts, (2**depth,))
    shape = (num_states, counts.size)

    def ascend(carry: tuple, level: tuple[States, Array]) -> tuple[tuple, Splits]:
        masses, counts, messages = (children(each, level[1]) for each in carry)
        concentration = jnp.broadcast_to(level[0].concentration, shape)
        log_factors = _log_factors(concentration, shares(masses), counts)
        message, given = _sum_out_state(level[0].transition, log_factors + branch_sum(messages))
        splits = Splits(given, concentration, shares(masses), counts)
        return (branch_sum(masses), branch_sum(counts), message), splits

    states = jax.tree.map(lambda each: each.astype(counts.dtype), states)
    leaves = (base_masses, counts, jnp.zeros(shape, counts.dtype))
    root, levels = lax.scan(ascend, leaves, (states, _child_widths(counts.size)), reverse=True)
    return root[2][0], levels


def _child_widths(num_cells: int) -> Array:
    return num_cells >> jnp.arange(1, num_cells.bit_length())


def _alpha(concentration: Array, base_shares: Array) -> tuple[Array, Array]:
    """The alphas, with finite stand-ins where a split has stopped, and where it has."""
    stopped = jnp.isinf(concentration)
    return jnp.where(stopped, 1, concentration)[..., None] * base_shares, stopped


def _log_factors(concentration: Array, base_shares: Array, counts: Array) -> Array:
    """log M for each state and node."""
    alpha, stopped = _alpha(concentration, base_shares[None])
    return jnp.where(stopped, 0, split_log_evidence(alpha, counts[None], base_shares[None]))


def _sum_out_state(transition: Array, log_evidence: Array) -> tuple[Array, Array]:
    """For each state of the parent: the subtree's log evidence, and its own state's posterior."""
    terms = [
        jnp.log(column)[:, None] + own[None]
        for column, own in zip(transition.T, log_evidence, strict=True)
    ]
    # Written out, since XLA vectorises this along the nodes and a reduction less well.
    largest = jax.tree.reduce(jnp.maximum, terms)
    weights = jnp.exp(jnp.stack(terms, axis=1) - largest[:, None])
    total = weights.sum(axis=1)
    return largest + jnp.log(total), weights / total[:, None]
