"""The errors' tree at one value of the parameters, with what the sampler needs of it."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from ptjax.numerics.variates import beta_logits, log_gamma
from ptjax.tree import bases
from ptjax.tree.beta import deviance, split_log_evidence, stirling_remainder
from ptjax.tree.partition import locate
from ptjax.tree.polya_tree import PolyaTree


class Bases(Protocol):
    def curves(self, x: Array) -> tuple[Array, Array, Array]:
        """The log density at each row's `x`, and the mass below and above it."""


@dataclass(frozen=True)
class HalvedTree:
    """The default tree, whose splits all rows share. The root's is fixed at one half.

    Alpha is concentration / 2^m at level m, so each half's masses are Dirichlet. That leaves the
    broad shape to the base, and doubts the fine one. Cells lie at the quantiles of each row's base,
    so a value's cell follows from its CDF.
    """

    bases: Bases
    concentration: Array
    num_cells: ClassVar[int] = 1024

    @property
    def base_masses(self) -> Float[Array, " cells"]:
        return jnp.full(self.num_cells, 1 / self.num_cells, self.concentration.dtype)

    def log_bayes_factor(self, counts: Float[Array, " cells"]) -> Array:
        """Of the tree against its base, in a form that does not cancel in float32."""
        alpha, half = self.concentration / self.num_cells, self.concentration / 2
        cells, halves = counts.reshape(2, -1), jnp.sum(counts.reshape(2, -1), axis=1, keepdims=True)

        def corrections(prior: Array, added: Array) -> Array:
            remainders = stirling_remainder(prior + added) - stirling_remainder(prior)
            return jnp.sum(remainders - jnp.log1p(added / prior) / 2)

        leading = jnp.sum(deviance(alpha + cells, alpha + halves * (2 / self.num_cells)))
        return leading + corrections(alpha, cells) - corrections(half, halves)

    def draw_masses(self, key: Array, counts: Float[Array, " cells"]) -> Float[Array, " cells"]:
        """P(cell), from the tree's posterior given the `counts`."""
        gammas = log_gamma(key, 0, self.concentration / self.num_cells + counts.reshape(2, -1))
        return jax.nn.softmax(gammas, axis=1).ravel() / 2

    @property
    def least_mass(self) -> float:
        """Stands in for an interval's mass where that underflows."""
        return 1e-18  # Its square, which a gradient takes, fits in float32.

    def curves(self, x: Array) -> tuple[Array, Array, Array]:
        return self.bases.curves(x)

    def cell_of(self, x: Array, below: Array) -> Array:
        return self.cell_at(below)

    def base_cells(self, cell: Array) -> tuple[Array, Array, Array]:
        """The base's mass in each of these cells, below it and above it."""
        width = jnp.full(cell.shape, 1 / self.num_cells, self.concentration.dtype)
        return width, cell * width, 1 - (cell + 1) * width

    def cell_at(self, probability: Array) -> Array:
        """The cell that holds this quantile of the base."""
        return jnp.clip((probability * self.num_cells).astype(jnp.int32), 0, self.num_cells - 1)


class StatedTree(NamedTuple):
    """A user's tree, with the members of `HalvedTree`."""

    tree: PolyaTree
    alpha: Float[Array, "splits 2"]

    @property
    def base_masses(self) -> Float[Array, " cells"]:
        return self.tree.partition.base_masses

    def log_bayes_factor(self, counts: Float[Array, " cells"]) -> Array:
        totals = self.tree.layout.branch_totals(counts)
        return jnp.sum(split_log_evidence(self.alpha, totals, self.tree.base_shares))

    def draw_masses(self, key: Array, counts: Float[Array, " cells"]) -> Float[Array, " cells"]:
        layout = self.tree.layout
        return layout.masses(beta_logits(key, self.alpha + layout.branch_totals(counts)))

    @property
    def least_mass(self) -> float:
        return 0.0

    def curves(self, x: Array) -> tuple[Array, Array, Array]:
        return bases.log_density(self.tree.base, x), *bases.tails(self.tree.base, x)

    def cell_of(self, x: Array, below: Array) -> Array:
        return self.tree.partition.locate(x)

    def base_cells(self, cell: Array) -> tuple[Array, Array, Array]:
        masses = self.base_masses
        below, above = (jax.lax.cumsum(masses, reverse=way) - masses for way in (False, True))
        return masses[cell], below[cell], above[cell]

    def cell_at(self, probability: Array) -> Array:
        return locate(jnp.cumulative_sum(self.base_masses, include_initial=True), probability)


ErrorTree = HalvedTree | StatedTree
