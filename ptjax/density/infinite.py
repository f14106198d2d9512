"""The exact predictive density and evidence of a Pólya tree with infinitely many levels.

Points are followed down the tree only while they share a cell, which takes O(log n) levels for
most. Below that a path's factors are all 1, or form a product that depends only on the schedule.
"""

from collections.abc import Iterator
from copy import copy
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from numpyro.distributions import Distribution

from ptjax.checks import as_floats, require_rows
from ptjax.density.guarantees import read_schedule
from ptjax.tree import Schedule, bases
from ptjax.tree.base_records import in_float64
from ptjax.tree.cells import on_host

_LEVELS_SUMMED, _LOG_LEVELS_INTEGRATED = 256, 40.0


class InfiniteTree:
    """A Pólya tree on the quantiles of its base, with no last level.

    It runs on the host in float64. Points that the base's CDF cannot tell apart count as tied.

    Args:
        base: A continuous, scalar NumPyro distribution with a CDF.
        concentration, schedule: As for `PolyaTree`; by default alpha = m² at level m.

    >>> import numpyro.distributions as dist, ptjax
    >>> tree = ptjax.InfiniteTree(dist.Uniform(0, 1))
    >>> print(f"{np.exp(tree.update([0.1]).log_prob(0.9)):.4f}")
    0.6667
    """

    def __init__(
        self, base: Distribution, concentration: float = 1.0, *, schedule: Schedule | None = None
    ) -> None:
        bases.require_usable(base)
        self.base, self.concentration = in_float64(base), float(concentration)
        self.schedule = read_schedule(concentration, schedule)
        self._seen = np.zeros(0)

    def update(self, x: ArrayLike) -> "InfiniteTree":
        """The posterior given points `x`."""
        points = as_floats("x", x)
        positions, log_base = self._place(points)
        require_rows(log_base > -np.inf, "x", points, "points must lie within the base's support")
        posterior = copy(self)
        posterior._seen = np.r_[self._seen, positions]
        return posterior

    def log_prob(self, x: ArrayLike) -> NDArray:
        """The predictive log density, log g(x) + Σ_m log[2 (α_m + n_m) / (2 α_m + n_(m-1))].

        Here n_m is the count in x's cell at level m. At a point already seen the density is
        infinite unless the schedule gives densities.
        """
        points = as_floats("x", x)
        positions, log_base = self._place(points)
        distinct, which = np.unique(np.r_[positions, self._seen], return_inverse=True)
        ties = np.bincount(which[positions.size :], minlength=distinct.size)
        log_ratio, last_level = np.zeros(distinct.size), np.zeros(distinct.size, int)
        for level in _descend(distinct, ties):
            alpha, counts = self._alpha(level.number), level.counts
            by_branch = np.log1p(counts / alpha) - np.log1p(
                counts.sum(1, keepdims=True) / alpha / 2
            )
            log_ratio[level.points] += by_branch.ravel()[level.branches]
            last_level[level.points] = level.number
        asked = which[: positions.size]
        log_ratio = log_ratio[asked] + self._alone(ties[asked], last_level[asked])
        return (log_base + np.where(log_base > -np.inf, log_ratio, 0)).reshape(points.shape)[()]

    def log_evidence(self, x: ArrayLike) -> float:
        """The joint log density of the points, given those already seen."""
        positions, log_base = self._place(as_floats("x", x))
        if (log_base == -np.inf).any():
            return -np.inf
        joint = self._log_bayes_factor(np.r_[self._seen, positions])
        return float(log_base.sum() + joint - self._log_bayes_factor(self._seen))

    def __repr__(self) -> str:
        name = type(self.base).__name__
        return f"InfiniteTree(base={name}, schedule={self.schedule}, points={self._seen.size})"

    def _alpha(self, level: ArrayLike) -> NDArray:
        return np.maximum(self.concentration * self.schedule.alpha(np.asarray(level)), 1e-300)

    def _place(self, points: NDArray) -> tuple[NDArray, NDArray]:
        """Positions G(x) or G(x) - 1, in [-½, ½) and so precise in both tails, and log g(x)."""
        require_rows(~np.isnan(points), "x", points, "remove missing values first")
        below, above = on_host(bases.tails, self.base, points.ravel())
        log_base = on_host(bases.log_density, self.base, points.ravel())
        from_top = -np.clip(above, np.finfo(float).tiny, 0.5)
        return np.where(below < 0.5, below, from_top), log_base

    def _log_bayes_factor(self, positions: NDArray) -> float:
        """The log evidence less the base's, by the chain rule, which does not cancel."""
        distinct, ties = np.unique(positions, return_counts=True)
        total, last_level = 0.0, np.zeros(distinct.size, int)
        for level in _descend(distinct, ties):
            in_node = level.counts.sum(axis=1)
            earlier = np.arange(in_node.max()) / self._alpha(level.number)
            child, node = (np.r_[0, np.cumsum(np.log1p(each))] for each in (earlier, earlier / 2))
            total += child[level.counts].sum() - node[in_node].sum()
            last_level[level.points] = level.number
        earlier_ties = np.arange(positions.size) - np.repeat(np.cumsum(ties) - ties, ties)
        return total + self._alone(earlier_ties, np.repeat(last_level, ties)).sum()

    def _alone(self, ties: NDArray, depth: NDArray) -> NDArray:
        """Σ log[2 (α_m + k) / (2 α_m + k)] over m > depth, at a point seen k = `ties` times."""
        from scipy.integrate import quad_vec

        result, seen = np.zeros(ties.size), ties > 0
        if not seen.any() or not self.schedule.gives_densities:
            return np.where(seen, np.inf, result)
        (k, depth), which = np.unique([ties[seen], depth[seen]], axis=1, return_inverse=True)

        def term(level: NDArray) -> NDArray:
            return np.log1p(k / (2 * self._alpha(level) + k))

        # Sum the near levels, integrate the far ones by the midpoint rule with its first
        # correction, and take the rest, where the logarithm is linear, from the schedule.
        last = depth + _LEVELS_SUMMED
        total = sum(term(last - back) for back in range(_LEVELS_SUMMED))
        total += (term(last + 1) - term(last)) / 24
        middle = last + 0.5
        total += quad_vec(
            lambda t: middle * np.exp(t) * term(middle * np.exp(t)),
            0,
            _LOG_LEVELS_INTEGRATED,
            epsabs=1e-13,
            epsrel=1e-12,
        )[0]
        ends, end = np.unique(middle * np.exp(_LOG_LEVELS_INTEGRATED), return_inverse=True)
        tails = np.array([self.schedule.reciprocal_tail(each) for each in ends])
        result[seen] = (total + k * tails[end] / (2 * self.concentration))[which.ravel()]
        return result


class _Level(NamedTuple):
    number: int
    points: NDArray  # The points whose node above this level holds data and another point.
    branches: NDArray  # Where each of them goes: 2 · node + side.
    counts: NDArray  # The data on each branch, (nodes, 2).


def _descend(positions: NDArray, weights: NDArray) -> Iterator[_Level]:
    """Follow distinct positions down the tree until each is alone, or in a cell with no data."""
    points, node, number = np.arange(positions.size), np.zeros(positions.size, int), 0
    while points.size:
        number += 1
        branches, size = 2 * node + (positions < 0), 2 * node.max() + 2
        counts = np.bincount(branches, weights[points], size).astype(int)
        yield _Level(number, points, branches, counts.reshape(-1, 2))
        shared = (np.bincount(branches, minlength=size) > 1) & (counts > 0)
        stays = shared[branches]
        points, node = points[stays], (np.cumsum(shared) - 1)[branches[stays]]
        positions = 2 * positions[stays]  # Doubling and wrapping round are both exact.
        positions = positions - (positions >= 0.5) + (positions < -0.5)
