"""Bayes factors for two samples of points: from trees on boxes, and from single balls.

`counts` is how often each sample has each pooled row, (2, rows). A table is the counts of one
split: the first sample's left and right, then the second's.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from ptjax.boxes.points import distinct_rows
from ptjax.density.relabelling import log_relabelled_factor
from ptjax.numerics.programs import program
from ptjax.sampling.threads import map_chunks

_BALL_SHARES = 0.5 ** np.arange(1, 9)
_CUT_RANGE = (0.3, 0.7)
_PERSISTENCE = 0.3  # The chance that a split differs, given that its parent does.
_CHUNK = 512


def cut_in_turn(view: NDArray, pooled: NDArray, shares: NDArray) -> NDArray:
    """Each row's leaf, when level m cuts each box on the next axis with sharesₘ of it below."""
    orders, boxes = np.argsort(view.T, kind="stable"), np.zeros(len(view), np.uint16)
    for level, share in enumerate(shares):
        order = orders[level % len(orders)]
        order = order[np.argsort(boxes[order], kind="stable")]
        totals, weights = np.bincount(boxes, pooled), pooled[order]
        cuts = np.cumsum(totals) - (1 - share) * totals
        boxes[order] = 2 * boxes[order] + (np.cumsum(weights) - weights / 2 > cuts[boxes[order]])
    return boxes


def tree_factors(
    views: list[NDArray],
    counts: NDArray,
    depth: int,
    concentrations: NDArray,
    rng: np.random.Generator,
) -> NDArray:
    """The log of the mean Bayes factor of a tree on each view, at each concentration."""
    cuts = rng.uniform(*_CUT_RANGE, (len(views), depth))
    leaves = [cut_in_turn(x, counts.sum(axis=0), y) for x, y in zip(views, cuts, strict=True)]
    totals = np.array([[np.bincount(x, each, 2**depth) for x in leaves] for each in counts])
    by_level = []
    for level in reversed(range(depth)):
        pairs = totals.reshape(2, len(views), -1, 2)
        tables, totals = np.concatenate(pairs, axis=-1), pairs.sum(axis=-1)
        turn = level // views[0].shape[1] + 1
        by_level.append(table_factors(tables, 2 * concentrations * turn**2))
    return logsumexp(sum_over_differences(by_level[::-1]), axis=-1) - np.log(len(views))


def sum_over_differences(by_level: list[NDArray]) -> NDArray:
    """A tree's log Bayes factor, from those of its splits: (..., 2^m) at level m, root first.

    Each split either differs or is shared, as a Markov chain down the tree (after Soriano and Ma
    2017). Below a shared one the chance is 2^-m / levels, so that every level is as likely to start
    a difference. The result is conditional on some split's differing.
    """
    depth = len(by_level)
    # Under a shared parent, the evidence that some split differs; and under one that differs, all.
    some, every, log_none = np.full(2**depth, -np.inf), np.zeros(2**depth), 0.0
    for level in reversed(range(depth)):
        left, right = some[..., 0::2], some[..., 1::2]
        below = np.logaddexp(left + right, log_none + np.logaddexp(left, right))
        differs, chance = by_level[level] + every[..., 0::2] + every[..., 1::2], 0.5**level / (depth + 1)
        shared = np.logaddexp(below, 2 * log_none)
        every = np.logaddexp(np.log(_PERSISTENCE) + differs, np.log1p(-_PERSISTENCE) + shared)
        some = np.logaddexp(np.log(chance) + differs, np.log1p(-chance) + below)
        log_none = np.log1p(-chance) + 2 * log_none
    return some[..., 0] - np.log(-np.expm1(log_none))


def ball_factors(
    view: NDArray, centres: NDArray, counts: NDArray, concentrations: NDArray
) -> tuple[NDArray, NDArray]:
    """For the ball around each centre that holds 1/2, 1/4, ..., 1/256 of the pooled points.

    A ball is a split into inside and outside, and the inside's alpha is 2c. The results are the log
    Bayes factors, (concentrations, balls), and the rows in each ball, packed into bits.
    """
    distances, pooled = cdist(centres, view, "sqeuclidean"), counts.sum(axis=0)
    order, each_centre = np.argsort(distances), np.arange(len(centres))
    running, factors, members = np.cumsum(pooled[order], axis=1), [], []
    for share in _BALL_SHARES:
        last = order[each_centre, np.argmax(running >= share * pooled.sum(), axis=1)]
        inside = distances <= distances[each_centre, last][:, None]
        within = inside @ counts.T
        tables = np.stack([within, (counts.sum(axis=1) - within).clip(min=0)], axis=-1)
        factors.append(table_factors(tables.reshape(-1, 4), 2 * concentrations / share))
        members.append(np.packbits(inside, axis=1))
    return np.concatenate(factors, axis=1), np.concatenate(members)


def table_factors(tables: NDArray, concentrations: NDArray) -> NDArray:
    """The log Bayes factors (concentrations, ...) of tables (..., 4), each distinct one once."""
    distinct, which = distinct_rows(tables.reshape(-1, 4).round(9))
    rows = np.tile(distinct, (len(concentrations), 1)), np.repeat(concentrations, len(distinct))
    with jax.enable_x64(True):
        factors = map_chunks(lambda chunk: _table_factors(*chunk), rows, _CHUNK)
    return factors.reshape(-1, len(distinct))[:, which].reshape(-1, *tables.shape[:-1])


@program
def _table_factors(tables: Array, concentrations: Array) -> Array:
    def of_table(table: Array, concentration: Array) -> Array:
        first, second = jnp.reshape(table, (2, 2, 1))
        return log_relabelled_factor(concentration, tuple(first), tuple(second))[0]

    return jax.vmap(of_table, in_axes=(1, 0))(tables.T, concentrations)
