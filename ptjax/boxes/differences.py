"""The Bayes factor for two samples of points, from their counts in trees, balls and slabs.

A table is the counts of one split: the first sample's left and right, then the second's.
"""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray
from scipy.special import logsumexp

from ptjax.boxes.partitions import BALL_SHARES
from ptjax.boxes.points import distinct_rows
from ptjax.density.relabelling import log_relabelled_factor
from ptjax.density.simple_differences import with_simple_differences
from ptjax.numerics.programs import program
from ptjax.sampling.threads import map_chunks

_PERSISTENCE = 0.3  # The chance that a split differs, given that its parent does.
_CHUNK = 256


class Differences(NamedTuple):
    """All that the test needs of the samples.

    Attributes:
        trees: For each level, root first, the tables of (trees, splits).
        balls: The tables of inside against outside, (sizes, centres).
        ball_priors: The prior probability of each centre.
        ranks: Counts in cells along each of several directions, (directions, 2, cells).
    """

    dimensions: int
    trees: list[NDArray]
    balls: NDArray
    ball_priors: NDArray
    ranks: NDArray

    def log_bayes_factors(self, concentrations: ArrayLike) -> NDArray:
        """The test at each concentration."""
        mixed = np.array([*map(self._of_trees_and_balls, np.ravel(concentrations))])
        by_direction = [with_simple_differences(mixed, each) for each in self.ranks]
        return logsumexp(by_direction, axis=0) - np.log(len(by_direction))

    def _of_trees_and_balls(self, concentration: float) -> float:
        """A tree's alphas are c m², where a split is its axis's m-th."""
        by_level = [
            table_factors(tables, 2 * concentration * (level // self.dimensions + 1) ** 2)
            for level, tables in enumerate(self.trees)
        ]
        by_ball = logsumexp(self.ball_factors(concentration) + np.log(self.ball_priors), axis=1)
        return _log_mean([_log_mean(sum_over_differences(by_level)), _log_mean(by_ball)])

    def ball_factors(self, concentration: float) -> NDArray:
        """Each ball's log Bayes factor, as a split whose inside has an alpha of c."""
        pairs = zip(self.balls, BALL_SHARES, strict=True)
        return np.stack([table_factors(tables, concentration / share) for tables, share in pairs])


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
        differs, chance = (
            by_level[level] + every[..., 0::2] + every[..., 1::2],
            0.5**level / (depth + 1),
        )
        shared = np.logaddexp(below, 2 * log_none)
        every = np.logaddexp(np.log(_PERSISTENCE) + differs, np.log1p(-_PERSISTENCE) + shared)
        some = np.logaddexp(np.log(chance) + differs, np.log1p(-chance) + below)
        log_none = np.log1p(-chance) + 2 * log_none
    return some[..., 0] - np.log(-np.expm1(log_none))


def table_factors(tables: NDArray, concentration: float) -> NDArray:
    """The log Bayes factors of tables (..., 4). Many are alike, and each is worked out once."""
    distinct, which = distinct_rows(tables.reshape(-1, 4).round(9))
    with jax.enable_x64(True):
        factors = map_chunks(lambda x: _factors(x.T, np.float64(concentration)), distinct, _CHUNK)
    return factors[which].reshape(tables.shape[:-1])


@program
def _factors(tables: Array, concentration: Array) -> Array:
    return log_relabelled_factor(concentration, (tables[0], tables[1]), (tables[2], tables[3]))


def _log_mean(logs: list | NDArray) -> float:
    return float(logsumexp(logs) - np.log(len(logs)))
