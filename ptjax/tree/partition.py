"""The cells of a tree, and the base restricted to each of them."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int
from numpyro.distributions import Distribution

from ptjax.checks import InputError
from ptjax.numerics.programs import program
from ptjax.numerics.quadrature import tanh_sinh_rule, tanh_sinh_sum
from ptjax.numerics.tails import masses_between, probability_between
from ptjax.tree import bases


def locate(edges: Float[Array, " cells+1"], x: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    """The cell of each point. A cell includes its left end, and the last includes both.

    Points beyond the ends get the nearest cell.
    """
    last_with_width = jnp.sum(edges[1:-1] < edges[-1])
    return jnp.minimum(jnp.searchsorted(edges[1:-1], x, side="right"), last_with_width)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Partition:
    """Consecutive intervals that cover the base's support.

    Attributes:
        edges: The ends of the cells, in order, (cells + 1,). Equal neighbours make an empty cell.
        stated_base: The base G, or None for a partly specified tree on an unbounded support.
        base_masses: G(cell), (cells,). Without a base, 1 for each cell that is not empty.
    """

    edges: Float[Array, " cells+1"]
    stated_base: Distribution | None
    base_masses: Float[Array, " cells"]

    @classmethod
    def at_quantiles(cls, base: Distribution, num_cells: int) -> "Partition":
        """Cells of equal mass under the base."""
        return cls(
            _quantile_edges(base, jnp.arange(num_cells + 1) / num_cells),
            base,
            jnp.full(num_cells, 1 / num_cells, float),
        )

    @classmethod
    def at_edges(cls, base: Distribution | None, edges: Float[Array, " cells+1"]) -> "Partition":
        """Cells with the given ends."""
        if base is None:
            return cls(edges, None, (edges[1:] > edges[:-1]).astype(edges.dtype))
        return cls(edges, base, _masses_between(base, edges))

    @property
    def base(self) -> Distribution:
        if self.stated_base is None:
            raise InputError(
                "this tree has an unbounded support and no base, so it does not say how mass "
                "lies inside a cell: pass base= when you build it"
            )
        return self.stated_base

    def locate(self, x: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
        """The cell of each point."""
        return locate(self.edges, x)

    def log_density(self, cell: Array, x: Array) -> Array:
        """The log density at `x` of the base restricted to `cell`, which holds `x`."""
        mass = self.base_masses[cell]
        return bases.log_density(self.base, x) - jnp.log(jnp.where(mass > 0, mass, 1))

    def fraction_below(self, cell: Array, x: Array) -> Array:
        """G(X < x | cell)."""
        below, above = bases.tails(self.base, self.edges)
        part = probability_between((below[cell], above[cell]), bases.tails(self.base, x))
        mass = self.base_masses[cell]
        fraction = part / jnp.where(mass > 0, mass, 1)
        return jnp.where((x >= self.edges[cell + 1]) | (fraction > 1), 1, fraction)

    def quantile(self, cell: Array, fraction: Array, complement: Array | None = None) -> Array:
        """The inverse of `fraction_below`. `complement` is 1 - fraction, if known more exactly."""
        below, above = bases.tails(self.base, self.edges)
        mass, start, stop = self.base_masses[cell], self.edges[cell], self.edges[cell + 1]
        complement = 1 - fraction if complement is None else complement
        return bases.quantile(
            self.base,
            below[cell] + fraction * mass,
            above[cell + 1] + complement * mass,
            (start, stop),
        )

    def cell_means(self, function: Callable[[Array], Array]) -> Float[Array, "*batch cells"]:
        """E[function(X) | cell] under the base; infinite where a tail's integral diverges.

        `function` maps points (cells, nodes) to values (..., cells, nodes).
        """
        dtype = self.edges.dtype
        rule = tanh_sinh_rule(4.25, 69) if dtype == np.float64 else tanh_sinh_rule(3.25, 27)
        fraction, complement, weights = (jnp.asarray(x, dtype) for x in rule)
        cell = jnp.arange(self.base_masses.size)[:, None]
        points = self.quantile(cell, fraction[None], complement[None])
        values = function(jnp.where(jnp.isfinite(points), points, 0))
        terms = values * jnp.broadcast_to(weights, values.shape)
        return tanh_sinh_sum(terms, jnp.isinf(jnp.diff(self.edges)))


@program
def _quantile_edges(base: Distribution, below: Array) -> Array:
    return bases.quantile(base, below, 1 - below)


@program
def _masses_between(base: Distribution, edges: Array) -> Array:
    return masses_between(*bases.tails(base, edges))
