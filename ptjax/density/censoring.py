"""Censored values in one tree, by Gibbs sampling: place each given P, then draw P given the counts.

A value is placed only as finely as its interval demands, in the largest node that the interval
covers. Splits that no interval cuts then get no imputed counts, and mix at once.

The same sweep anneals to give the evidence. Let Q be a guess at P, R a guess at the
placed counts n, and x the uncensored counts. At heat β the target is

    prior(P) · ∏ over nodes of P^(x + β n + (1 - β) R) · Q^((1 - β) n).

At β = 1 this is the posterior. At β = 0 the placements follow Q and the tree is conjugate, so the
integral is known. Good guesses make the path short, and any guesses leave the estimate unbiased.

Nodes are numbered as in `one_tree`. Number 0 stands for no node, and has no mass.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import xlogy

from ptjax.density.intervals import Intervals
from ptjax.density.one_tree import draw_masses, subtree_totals, tree_splits
from ptjax.density.priors import States
from ptjax.density.recursion import Splits
from ptjax.numerics.padding import bucket
from ptjax.numerics.streams import subkey, uniform_pair

_BLOCK, _LEAST_BLOCKS = 64, 256


class Arcs(NamedTuple):
    """Intervals on the circle of cells, in blocks: each array is (blocks, 64).

    Attributes:
        left, right: The arc covers every cell strictly between these two.
        left_part, right_part: The parts of those two cells' masses that it also covers.
        used: False for padding.
    """

    left: Any
    right: Any
    left_part: Any
    right_part: Any
    used: Any

    @classmethod
    def of(cls, intervals: Intervals, num_real: int, num_cells: int) -> "Arcs":
        """An arc that reaches an end of the support takes in the empty cells beyond it."""
        first, last, before, after = intervals
        left, right = first - (before == 0), last + (after == 0)
        from_start, to_end = left < 0, right == num_real
        columns = (
            np.where(from_start, num_real - num_cells - 1, left).astype(np.int32),
            np.where(to_end, num_cells, right).astype(np.int32),
            *(np.where(outside == 0, 0, 1 - outside) for outside in (before, after)),
            np.ones(first.size, bool),
        )
        informative = ~(from_start & to_end)
        size = informative.sum()
        padding = (0, bucket(size, _BLOCK * _LEAST_BLOCKS) - size)
        return cls(*(np.pad(each[informative], padding).reshape(-1, _BLOCK) for each in columns))


class CensoredModel(NamedTuple):
    """What all runs share.

    Attributes:
        counts: Those of the uncensored values.
        num_heats: The sweeps from β = 0 to 1, or 0 to stay at 1.
    """

    states: States
    base_masses: Any
    counts: Any
    arcs: Arcs
    num_heats: int = 0


class Run(NamedTuple):
    """The state of one tree's sampler.

    Attributes:
        shift: The cell at which the root starts.
        masses, guessed_masses: P and Q, by cell.
        placed, guessed_placed: n and R, by node.
        heats_done: The annealing sweeps so far.
        log_weight: After the last of them, the log of an unbiased estimate of the evidence.
    """

    shift: Any
    masses: Any
    guessed_masses: Any
    placed: Any
    guessed_placed: Any
    heats_done: Any
    log_weight: Any


def gibbs_step(key: Array, run: Run, model: CensoredModel) -> tuple[Run, Array]:
    """Place the values at this heat, move on to the next heat, and draw the cell masses there."""
    annealing = model.num_heats > 0
    cells = jnp.stack([run.masses, run.guessed_masses, model.base_masses, model.counts])
    at_leaves = jnp.pad(jnp.roll(cells, -run.shift, axis=1), ((0, 0), (cells.shape[1], 0)))
    (masses, guess, base), exact = subtree_totals(at_leaves[:3]), at_leaves[3]
    # The steps shrink towards β = 1, where the guessed counts give out.
    left_to_do = 1 - (run.heats_done + jnp.arange(2)) / jnp.maximum(model.num_heats, 1)
    heats = jnp.where(annealing, 1 - left_to_do**2, 1).astype(base.dtype)

    # A mass that underflowed must not leave an interval with nowhere to go.
    masses = jnp.maximum(masses, base * jnp.finfo(base.dtype).tiny ** 0.5)
    tempered = masses ** heats[0] * guess ** (1 - heats[0])
    placed, log_arcs = _place(subkey(key, 0), tempered, model.arcs, run.shift)
    log_guess = xlogy(placed, guess).sum()

    @jax.jit  # So that it is traced once for its shapes and its body.
    def update(heat: Array) -> tuple[Splits, Array]:
        """The splits given the placements, and the log target with P integrated out."""
        counts = exact + heat * placed + (1 - heat) * run.guessed_placed
        splits, log_bayes_factor = tree_splits(model.states, base, subtree_totals(counts))
        log_base = xlogy(counts, base).sum()
        return splits, log_bayes_factor + log_base + (1 - heat) * log_guess

    def visit(i: Array, carry: tuple[Splits, Array]) -> tuple[Splits, Array]:
        splits, log_target = update(heats[i])
        return splits, carry[1].at[i].set(log_target)

    # A loop, so that the pass is compiled once, and runs twice only while annealing.
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(update, heats[0])[0])
    splits, log_targets = lax.fori_loop(1 - annealing, 2, visit, (blank, jnp.zeros_like(heats)))
    log_proposal = jnp.where(run.heats_done == 0, log_guess - log_arcs, log_targets[0])
    masses = jnp.roll(draw_masses(subkey(key, 1), model.states.transition, splits), run.shift)
    return run._replace(
        masses=masses,
        placed=placed,
        heats_done=run.heats_done + annealing,
        log_weight=run.log_weight + jnp.where(annealing, log_targets[1] - log_proposal, 0),
    ), masses


def _place(key: Array, masses: Array, arcs: Arcs, shift: Array) -> tuple[Array, Array]:
    """Draw a node in each arc by `masses`. Give the counts, and the sum of the arcs' log masses."""

    def place_block(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        block = jax.tree.map(lambda each: each[index], arcs)
        nodes = _nodes_within(block, shift, masses.size // 2)
        parts = jnp.ones(nodes.shape, masses.dtype)
        parts = parts.at[:2].set(jnp.stack([block.left_part, block.right_part]))
        weights = parts * masses.at[nodes].get(mode="promise_in_bounds")
        running = np.tri(len(nodes), dtype=masses.dtype) @ weights
        uniform = uniform_pair(key, index, (1, _BLOCK), masses.dtype)[0]
        chosen = jnp.sum(running < uniform * running[-1:], axis=0, keepdims=True)
        placed = carry[0].at[jnp.take_along_axis(nodes, chosen, 0)[0]].add(block.used)
        return placed, carry[1] + jnp.log(jnp.where(block.used, running[-1], 1)).sum()

    start = jnp.zeros_like(masses), jnp.zeros((), masses.dtype)
    return lax.fori_loop(0, arcs.used[:, 0].sum(), place_block, start)


def _nodes_within(arcs: Arcs, shift: Array, num_cells: int) -> Array:
    """Each arc's two end cells, then the largest nodes between them, or 0: (2 + 2 depth, arcs).

    Those nodes are siblings of the end cells' ancestors, so each end gives at most one a level.
    """
    left = ((arcs.left - shift) & (num_cells - 1))[None]
    right = left + (arcs.right - arcs.left)[None]
    height = jnp.arange(num_cells.bit_length() - 1, dtype=left.dtype)[:, None]

    def node(position: Array, height: Array | int) -> Array:
        in_level = num_cells >> height
        return in_level + (position & (in_level - 1))

    after, before = (left >> height) + 1, (right >> height) - 1
    fits_after = (after & 1 == 1) & ((after + 1) << height <= right)
    fits_before = (before & 1 == 0) & (before << height > left)
    inner = fits_after * node(after, height), fits_before * node(before, height)
    return jnp.concatenate([node(left, 0), node(right, 0), *inner])
