"""The errors' tree at one value of the parameters, with what the sampler needs of it."""

from typing import NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from ptjax.numerics.variates import beta_logits, log_gamma
from ptjax.tree import PolyaTree, bases
from ptjax.tree.beta import split_log_evidence, stirling_remainder
from ptjax.tree.layout import Balanced
from ptjax.tree.partition import locate

DEPTH = 6


def _under_branch() -> np.ndarray:
    """Whether each cell lies under each branch below the root, (2, splits - 1, cells).

    One product with this compiles and runs faster than a pass over the tree's levels.
    """
    # In heap order the root is node 1, and split s has the branches 2 s and 2 s + 1.
    branches = 2 * np.arange(2, 2**DEPTH)[None] + np.arange(2)[:, None]
    ancestors = (2**DEPTH + np.arange(2**DEPTH))[None] >> (DEPTH - Balanced(DEPTH).levels[1:, None])
    return branches[..., None] == ancestors[None]


_UNDER_BRANCH = _under_branch()


class Bases(Protocol):
    def curves(self, x: Array) -> tuple[Array, Array, Array]:
        """The log density at each row's `x`, and the mass below and above it."""


class HalvedTree(NamedTuple):
    """The default tree, whose splits all rows share. The root's is fixed at one half.

    Alpha is concentration · 4^m at level m, the rate at which a smooth density's splits approach
    one half. Cells lie at the quantiles of each row's base, so a value's cell follows from its CDF.
    """

    bases: Bases
    concentration: Array

    @property
    def base_masses(self) -> Float[Array, " cells"]:
        return jnp.full(2**DEPTH, 2.0**-DEPTH, self.concentration.dtype)

    def log_bayes_factor(self, counts: Float[Array, " cells"]) -> Array:
        """Of the tree against its base: `split_log_evidence`, summed, for equal alphas.

        This form has a third of the logarithms, and it does not cancel in float32 either.
        """
        alpha, (left, right) = self._alpha(), self._branch_counts(counts)
        first, second, total = alpha + left, alpha + right, 2 * alpha + left + right
        lean = (left - right) / total
        # One call: on large batches, jaxlib 0.10 gets a sum of log1p(x) and log1p(-x) wrong on CPU.
        logs = jnp.log1p(jnp.stack([lean, -lean]))
        leading = (first - 0.5) * logs[0] + (second - 0.5) * logs[1]
        remainders = stirling_remainder(jnp.stack([first, second, 2 * alpha, total, alpha]))
        signs = jnp.array([1, 1, 1, -1, -2], alpha.dtype)
        return jnp.sum(leading - jnp.log(total / (2 * alpha)) / 2) + jnp.sum(signs @ remainders)

    def draw_masses(self, key: Array, counts: Float[Array, " cells"]) -> Float[Array, " cells"]:
        """P(cell), from the tree's posterior given the `counts`."""
        gammas = log_gamma(key, 0, self._alpha()[None] + self._branch_counts(counts))
        log_shares = gammas - jnp.logaddexp(gammas[0], gammas[1])[None]
        return jnp.exp(jnp.tensordot(log_shares, _UNDER_BRANCH.astype(counts.dtype), 2)) / 2

    @property
    def least_mass(self) -> float:
        """Stands in for an interval's mass where that underflows."""
        return 1e-18  # Its square, which a gradient takes, fits in float32.

    def curves(self, x: Array) -> tuple[Array, Array, Array]:
        return self.bases.curves(x)

    def cell_of(self, x: Array, below: Array) -> Array:
        return self.cell_at(below)

    def cell_at(self, probability: Array) -> Array:
        """The cell that holds this quantile of the base."""
        return jnp.clip((probability * 2**DEPTH).astype(jnp.int32), 0, 2**DEPTH - 1)

    def _alpha(self) -> Array:
        return self.concentration * (4 ** Balanced(DEPTH).levels[1:]).astype(
            self.concentration.dtype
        )

    def _branch_counts(self, counts: Array) -> Array:
        return _UNDER_BRANCH.astype(counts.dtype) @ counts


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

    def cell_at(self, probability: Array) -> Array:
        return locate(jnp.cumulative_sum(self.base_masses, include_initial=True), probability)


ErrorTree = HalvedTree | StatedTree
