"""A fit's cells, and how mass lies inside each. Everything here takes and gives float64 NumPy."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray
from numpyro.distributions import Distribution

from ptjax.numerics.programs import program
from ptjax.numerics.quadrature import tanh_sinh_rule, tanh_sinh_sum
from ptjax.numerics.tails import masses_between
from ptjax.sampling.threads import map_chunks
from ptjax.tree import bases

_CHUNK = 4096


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
        return tanh_sinh_sum(function(points) * weights, np.isinf(np.diff(self.edges)))

    @cached_property
    def _quadrature(self) -> tuple[NDArray, NDArray]:
        *fractions, weights = tanh_sinh_rule(3.5, 29)
        nodes = np.broadcast_arrays(np.arange(self.size)[:, None], *fractions)
        return self.quantile(*nodes), weights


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
        below = np.arange(num_cells + 1) / num_cells
        return cls(on_host(_quantile, base, below, below[::-1], -np.inf, np.inf), base)

    @cached_property
    def masses(self) -> NDArray:
        """The base's mass in each cell."""
        return masses_between(*self._tails)

    def fractions(self, cell: NDArray, x: NDArray) -> tuple[NDArray, NDArray]:
        tails = zip(self._tails, on_host(bases.tails, self.base, x), strict=True)
        parts = masses_between(*(np.stack([at[cell], mid, at[cell + 1]], -1) for at, mid in tails))
        mass = self.masses[cell][..., None]
        parts = np.divide(parts, mass, out=np.full_like(parts, 0.5), where=mass > 0)
        return parts[..., 0], parts[..., 1]

    def log_density(self, cell: NDArray, x: NDArray) -> NDArray:
        mass = self.masses[cell]
        return on_host(bases.log_density, self.base, x) - np.log(np.where(mass > 0, mass, 1))

    def quantile(self, cell: NDArray, below: NDArray, above: NDArray) -> NDArray:
        mass = self.masses[cell]
        tails = self._tails[0][cell] + below * mass, self._tails[1][cell + 1] + above * mass
        return on_host(_quantile, self.base, *tails, self.edges[cell], self.edges[cell + 1])

    @cached_property
    def _tails(self) -> tuple[NDArray, NDArray]:
        return on_host(bases.tails, self.base, self.edges)


def on_host(kernel: Callable, base: Distribution, *columns: Any) -> Any:
    """An elementwise kernel of the base, in float64. One program serves every shape of input."""
    arrays = np.broadcast_arrays(*columns)
    # One spare row, so that empty input still has a row to pad with.
    rows = [np.append(each, 0.0) for each in arrays]
    with jax.enable_x64(True):
        results = map_chunks(lambda chunk: kernel(base, *chunk), rows, _CHUNK)
    return jax.tree.map(lambda each: each[:-1].reshape(arrays[0].shape), results)


@program
def _quantile(base: Distribution, below: Array, above: Array, low: Array, high: Array) -> Array:
    lowest, highest = bases.support(base)
    return bases.quantile(base, below, above, (low.clip(min=lowest), high.clip(max=highest)))
