"""A fit's cells, and how mass lies inside each. Everything here takes and gives float64 NumPy."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray
from numpyro.distributions import Distribution

from ptjax.sampling.threads import map_chunks
from ptjax.tree import bases
from ptjax.tree.partition import Partition

_CHUNK = 4096
_TANH_SINH_STEPS = np.linspace(-3.5, 3.5, 29)


@dataclass(frozen=True, eq=False)
class Cells(ABC):
    """Consecutive intervals that cover the support, each with a distribution inside it."""

    edges: NDArray

    @abstractmethod
    def fractions(self, cell: NDArray, x: NDArray) -> tuple[NDArray, NDArray]:
        """The parts of each cell's mass that lie below and above a point in it."""

    @abstractmethod
    def log_density(self, cell: NDArray, x: NDArray) -> NDArray:
        """The log density at a point in each cell, given that cell."""

    @abstractmethod
    def quantile(self, cell: NDArray, below: NDArray, above: NDArray) -> NDArray:
        """The inverse of `fractions`."""

    @property
    def size(self) -> int:
        return self.edges.size - 1

    def locate(self, x: NDArray, side: Any = "right") -> tuple[NDArray, NDArray]:
        """Each point's cell, and the point moved into the support. See `numpy.searchsorted`."""
        last = np.searchsorted(self.edges, self.edges[-1]) - 1
        cell = np.minimum(np.searchsorted(self.edges[1:-1], x, side), last)
        return cell, np.clip(x, self.edges[0], self.edges[-1])

    def means(self, function: Callable[[NDArray], NDArray]) -> NDArray:
        """E[function(X) | cell]; not finite where the integral over a tail diverges."""
        points, weights = self._quadrature
        terms = function(points) * weights
        outermost = terms[:, 0] + terms[:, -1]
        diverges = np.isinf(np.diff(self.edges)) & (abs(outermost) > 1e-3 * abs(terms).sum(axis=1))
        return np.where(diverges, np.copysign(np.inf, outermost), terms.sum(axis=1))

    @cached_property
    def _quadrature(self) -> tuple[NDArray, NDArray]:
        below = 1 / (1 + np.exp(-np.pi * np.sinh(_TANH_SINH_STEPS)))
        weights = np.cosh(_TANH_SINH_STEPS) * below * below[::-1]
        nodes = np.broadcast_arrays(np.arange(self.size)[:, None], below, below[::-1])
        return self.quantile(*nodes), weights / weights.sum()


@dataclass(frozen=True, eq=False)
class GridCells(Cells):
    """Mass is uniform in a bounded cell, and falls off exponentially in an infinite one.

    Attributes:
        scales: The width of each bounded cell, and the mean distance into each infinite one.
    """

    scales: NDArray

    @classmethod
    def under(cls, edges: NDArray, base_masses: NDArray) -> "GridCells":
        """With tails that carry on from the base's density in the cell next to them."""
        scales = np.diff(edges)
        for end, neighbour in ((0, 1), (-1, -2)):
            if np.isinf(scales[end]):
                scales[end] = scales[neighbour] * base_masses[end] / base_masses[neighbour]
        return cls(edges, scales)

    def fractions(self, cell: NDArray, x: NDArray) -> tuple[NDArray, NDArray]:
        after, before = self._distances(cell, x)
        left, right = np.isinf(self.edges[cell]), np.isinf(self.edges[cell + 1])
        return (
            np.select([left, right], [np.exp(-before), -np.expm1(-after)], after),
            np.select([left, right], [-np.expm1(-before), np.exp(-after)], before),
        )

    def log_density(self, cell: NDArray, x: NDArray) -> NDArray:
        after, before = self._distances(cell, x)
        tails = [np.isinf(self.edges[cell]), np.isinf(self.edges[cell + 1])]
        return -np.select(tails, [before, after], 0) - np.log(self.scales[cell])

    def quantile(self, cell: NDArray, below: NDArray, above: NDArray) -> NDArray:
        start, stop, scale = self.edges[cell], self.edges[cell + 1], self.scales[cell]
        with np.errstate(divide="ignore", invalid="ignore"):
            in_tails = [stop + scale * np.log(below), start - scale * np.log(above)]
        return np.select([np.isinf(start), np.isinf(stop)], in_tails, start + scale * below)

    def _distances(self, cell: NDArray, x: NDArray) -> tuple[NDArray, NDArray]:
        """From the cell's start and to its stop, in units of its scale."""
        with np.errstate(invalid="ignore"):
            scale = self.scales[cell]
            return (x - self.edges[cell]) / scale, (self.edges[cell + 1] - x) / scale


@dataclass(frozen=True, eq=False)
class BaseCells(Cells):
    """Mass lies in each cell as it does under a NumPyro distribution."""

    base: Distribution

    @classmethod
    def at_quantiles(cls, base: Distribution, num_cells: int) -> "BaseCells":
        with jax.enable_x64(True):
            return cls(np.asarray(Partition.at_quantiles(base, num_cells).edges), base)

    @cached_property
    def masses(self) -> NDArray:
        """The base's mass in each cell."""
        return np.asarray(self._partition.base_masses)

    def fractions(self, cell: NDArray, x: NDArray) -> tuple[NDArray, NDArray]:
        return self._apply(_fractions, cell, x)

    def log_density(self, cell: NDArray, x: NDArray) -> NDArray:
        return self._apply(_log_density, cell, x)

    def quantile(self, cell: NDArray, below: NDArray, above: NDArray) -> NDArray:
        return self._apply(_quantile, cell, below, above)

    @cached_property
    def _partition(self) -> Partition:
        with jax.enable_x64(True):
            return Partition.at_edges(self.base, jax.numpy.asarray(self.edges))

    def _apply(self, kernel: Callable, cell: NDArray, *columns: NDArray) -> Any:
        # One spare row, so that empty input still has a row to pad with.
        rows = [np.append(each, each.dtype.type(0)) for each in (cell, *columns)]
        with jax.enable_x64(True):
            results = map_chunks(partial(_call, kernel, self._partition), rows, _CHUNK)
        return jax.tree.map(lambda each: each[:-1].reshape(cell.shape), results)


@jax.jit(static_argnums=0)
def _call(kernel: Callable, partition: Partition, columns: list[Array]) -> Any:
    return kernel(partition, *columns)


def _fractions(partition: Partition, cell: Array, x: Array) -> tuple[Array, Array]:
    below, above = bases.tails(partition.base, partition.edges)
    at_x, mass = bases.tails(partition.base, x), partition.base_masses[cell]
    parts = (
        bases.probability_between((below[cell], above[cell]), at_x),
        bases.probability_between(at_x, (below[cell + 1], above[cell + 1])),
    )
    first, second = (jax.numpy.where(mass == 0, 0.5, part / mass) for part in parts)
    return first, second


_log_density, _quantile = Partition.log_density, Partition.quantile
