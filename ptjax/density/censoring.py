"""Censored values in one tree, by Gibbs sampling: place each given P, then draw P given the counts.

A value is placed only as finely as its interval demands, in the largest node that the interval
covers. Splits that no interval cuts then get no imputed counts, and mix at once.

The same sweep anneals to give the evidence. Let Q be a guess at P, R a guess at the
placed counts n, and x the uncensored counts. At inverse temperature β the target is

    prior(P) · ∏ over nodes of P^(x + β n + (1 - β) R) · Q^((1 - β) n).

At β = 1 this is the posterior. At β = 0 the placements follow Q and the tree is conjugate, so the
integral is known. Good guesses make the path short, and any guesses leave the estimate unbiased.

Atoms lie outside the tree. The parts of P, which are the tree and then each atom, have Dirichlet
masses. They follow the cells in every array of masses, and the nodes in every array of placements.

Nodes are numbered as in `one_tree`. Number 0 stands for no node, and has no mass.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import xlogy
from numpy.typing import NDArray

from ptjax.density.atoms import log_dirichlet_evidence
from ptjax.density.intervals import Intervals
from ptjax.density.one_tree import draw_masses, subtree_totals, tree_splits
from ptjax.density.recursion import Splits
from ptjax.numerics.padding import bucket
from ptjax.numerics.streams import subkey, uniform_pair
from ptjax.numerics.variates import log_gamma
from ptjax.tree.hidden_states import States

_BLOCK, _LEAST_BLOCKS = 64, 256


class Arcs(NamedTuple):
    """Intervals on the circle of cells, in blocks: each array is (blocks, 64).

    Attributes:
        left, right: The arc covers every cell strictly between these two.
        left_part, right_part: The parts of those two cells' masses that it also covers.
        first_atom, end_atom: The first atom that it covers, and the one after the last.
        used: False for padding.
    """

    left: Any
    right: Any
    left_part: Any
    right_part: Any
    first_atom: Any
    end_atom: Any
    used: Any

    @classmethod
    def of(cls, intervals: Intervals, atoms: NDArray, num_real: int, num_cells: int) -> "Arcs":
        """An arc that reaches an end of the support takes in the empty cells beyond it."""
        first, last, before, after = intervals
        left, right = first - (before == 0), last + (after == 0)
        from_start, to_end = left < 0, right == num_real
        columns = (
            np.where(from_start, num_real - num_cells - 1, left).astype(np.int32),
            np.where(to_end, num_cells, right).astype(np.int32),
            *(np.where(outside == 0, 0, 1 - outside) for outside in (before, after)),
            *atoms.astype(np.int32),
            np.ones(first.size, bool),
        )
        padding = (0, bucket(first.size, _BLOCK * _LEAST_BLOCKS) - first.size)
        return cls(*(np.pad(each, padding).reshape(-1, _BLOCK) for each in columns))


class CensoredModel(NamedTuple):
    """What all runs share.

    Attributes:
        counts: Those of the uncensored values.
        part_alpha, part_counts: The parts' Dirichlet prior, 0 for padding, and uncensored counts.
        num_stages: The sweeps from β = 0 to 1, or 0 to stay at 1.
    """

    states: States
    base_masses: Any
    counts: Any
    arcs: Arcs
    part_alpha: Any
    part_counts: Any
    num_stages: int = 0


class Run(NamedTuple):
    """The state of one tree's sampler.

    Attributes:
        shift: The cell at which the root starts.
        masses, guessed_masses: P and Q, by cell.
        placed, guessed_placed: n and R, by node.
        stages_done: The annealing sweeps so far.
        log_weight: After the last of them, the log of an unbiased estimate of the evidence.
    """

    shift: Any
    masses: Any
    guessed_masses: Any
    placed: Any
    guessed_placed: Any
    stages_done: Any
    log_weight: Any


def gibbs_step(key: Array, run: Run, model: CensoredModel) -> tuple[Run, Array]:
    """Place the values at this β, move on to the next, and draw the cell masses there."""
    annealing, size = model.num_stages > 0, model.counts.size
    (masses, parts), (guess, guessed_parts) = (
        jnp.split(each, [size]) for each in (run.masses, run.guessed_masses)
    )
    cells = jnp.stack([masses, guess, model.base_masses, model.counts])
    at_leaves = jnp.pad(jnp.roll(cells, -run.shift, axis=1), ((0, 0), (size, 0)))
    (masses, guess, base), exact = subtree_totals(at_leaves[:3]), at_leaves[3]
    # The steps shrink towards β = 1, where the guessed counts give out.
    left_to_do = 1 - (run.stages_done + jnp.arange(2)) / jnp.maximum(model.num_stages, 1)
    betas = jnp.where(annealing, 1 - left_to_do**2, 1).astype(base.dtype)

    # A mass that underflowed must not leave an interval with nowhere to go.
    masses = jnp.maximum(masses, base * jnp.finfo(base.dtype).tiny ** 0.5)
    guess = jnp.concatenate([guess, guessed_parts])
    tempered = jnp.concatenate([masses, parts]) ** betas[0] * guess ** (1 - betas[0])
    by_node, by_part = jnp.split(tempered, [2 * size])
    placed, log_arcs = _place(subkey(key, 0), by_node, by_part, model.arcs, run.shift)
    log_guess, exact = xlogy(placed, guess).sum(), jnp.concatenate([exact, model.part_counts])

    def counts_at(beta: Array) -> list[Array]:
        return jnp.split(exact + beta * placed + (1 - beta) * run.guessed_placed, [2 * size])

    @jax.jit  # So that it is traced once for its shapes and its body.
    def update(beta: Array) -> tuple[Splits, Array]:
        """The splits given the placements, and the log target with P integrated out."""
        counts, part_counts = counts_at(beta)
        splits, log_bayes_factor = tree_splits(model.states, base, subtree_totals(counts))
        log_base = xlogy(counts, base).sum() + log_dirichlet_evidence(model.part_alpha, part_counts)
        return splits, log_bayes_factor + log_base + (1 - beta) * log_guess

    def visit(i: Array, carry: tuple[Splits, Array]) -> tuple[Splits, Array]:
        splits, log_target = update(betas[i])
        return splits, carry[1].at[i].set(log_target)

    # A loop, so that the pass is compiled once, and runs twice only while annealing.
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(update, betas[0])[0])
    splits, log_targets = lax.fori_loop(1 - annealing, 2, visit, (blank, jnp.zeros_like(betas)))
    log_proposal = jnp.where(run.stages_done == 0, log_guess - log_arcs, log_targets[0])
    masses = jnp.roll(draw_masses(subkey(key, 1), model.states.transition, splits), run.shift)
    parts = jax.nn.softmax(log_gamma(subkey(key, 2), 0, model.part_alpha + counts_at(betas[1])[1]))
    return run._replace(
        masses=jnp.concatenate([masses, parts]),
        placed=placed,
        stages_done=run.stages_done + annealing,
        log_weight=run.log_weight + jnp.where(annealing, log_targets[1] - log_proposal, 0),
    ), jnp.concatenate([parts[0] * masses, parts[1:]])


def _place(
    key: Array, masses: Array, parts: Array, arcs: Arcs, shift: Array
) -> tuple[Array, Array]:
    """Draw a node or an atom in each arc. Give the counts, and the sum of the arcs' log masses."""
    atoms = jnp.arange(parts.size - 1)[:, None]

    def place_block(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        block = jax.tree.map(lambda each: each[index], arcs)
        nodes = _nodes_within(block, shift, masses.size // 2)
        covered = jnp.ones(nodes.shape, masses.dtype)
        covered = covered.at[:2].set(jnp.stack([block.left_part, block.right_part]))
        in_tree = parts[0] * covered * masses.at[nodes].get(mode="promise_in_bounds")
        inside = (block.first_atom[None] <= atoms) & (atoms < block.end_atom[None])
        weights = jnp.concatenate([in_tree, inside * parts[1:, None]])
        places = jnp.concatenate([nodes, jnp.broadcast_to(masses.size + 1 + atoms, inside.shape)])
        running = np.tri(len(places), dtype=masses.dtype) @ weights
        uniform = uniform_pair(key, index, (1, _BLOCK), masses.dtype)[0]
        chosen = jnp.sum(running < uniform * running[-1:], axis=0, keepdims=True)
        placed = carry[0].at[jnp.take_along_axis(places, chosen, 0)[0]].add(block.used)
        return placed, carry[1] + jnp.log(jnp.where(block.used, running[-1], 1)).sum()

    start = jnp.zeros(masses.size + parts.size, masses.dtype), jnp.zeros((), masses.dtype)
    placed, log_arcs = lax.fori_loop(0, arcs.used[:, 0].sum(), place_block, start)
    return placed.at[masses.size].set(placed[: masses.size].sum()), log_arcs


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
    # An arc round the whole circle, which leaves out only atoms, is the root.
    whole = right - left > num_cells
    inner = jnp.where(whole, height == 0, inner[0]), jnp.where(whole, 0, inner[1])
    return jnp.concatenate([node(left, 0), node(right, 0), *inner])
