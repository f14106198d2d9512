"""The errors' tree at one value of the parameters, with what the sampler needs of it."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from ptjax.numerics.variates import beta_logits, log_gamma
from ptjax.regression.mixture import StudentMixture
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


class HalvedTree(NamedTuple):
    """The default tree. Its base is `mixture`, rescaled on each side of 0 to have mass one half,
    and its root's split is fixed at one half.

    Alpha is concentration · 4^m at level m, the rate at which a smooth density's splits approach
    one half. Cells lie at base quantiles, so a value's cell follows from its CDF.
    """

    mixture: StudentMixture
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

    def with_doubt_of_base(self) -> "HalvedTree":
        """The tree from which a fit's P is drawn, given β.

        A mixture of many components has followed the noise in these very rows. A tree stiff enough
        to keep the posterior of β smooth would report that noise as a certain shape.
        """
        num_components = jnp.maximum(jnp.sum(self.mixture.weights > 0), 2)
        factor = (2 / num_components.astype(self.concentration.dtype)) ** 4
        return self._replace(concentration=factor * self.concentration)

    @property
    def least_mass(self) -> float:
        """Stands in for an interval's mass where that underflows."""
        return float(np.finfo(np.float32).tiny)

    def log_density(self, x: Array) -> Array:
        left, right = self._stretches()
        return self.mixture.log_density(x) + jnp.where(x < 0, jnp.log(left), jnp.log(right))

    def tails(self, x: Array) -> tuple[Array, Array]:
        (below, above), (left, right) = self.mixture.tails(x), self._stretches()
        outer = jnp.where(x < 0, left * below, right * above)
        return jnp.where(x < 0, outer, 1 - outer), jnp.where(x < 0, 1 - outer, outer)

    def cell_of(self, x: Array) -> Array:
        return self.cell_at(self.tails(x)[0])

    def cell_at(self, probability: Array) -> Array:
        """The cell that holds this quantile of the base."""
        return jnp.clip((probability * 2**DEPTH).astype(jnp.int32), 0, 2**DEPTH - 1)

    def _alpha(self) -> Array:
        return self.concentration * (4 ** Balanced(DEPTH).levels[1:]).astype(
            self.concentration.dtype
        )

    def _branch_counts(self, counts: Array) -> Array:
        return _UNDER_BRANCH.astype(counts.dtype) @ counts

    def _stretches(self) -> list[Array]:
        halves = self.mixture.tails(jnp.zeros_like(self.concentration))
        return [0.5 / jnp.maximum(half, self.least_mass) for half in halves]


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

    def with_doubt_of_base(self) -> "StatedTree":
        return self

    @property
    def least_mass(self) -> float:
        return 0.0

    def log_density(self, x: Array) -> Array:
        return bases.log_density(self.tree.base, x)

    def tails(self, x: Array) -> tuple[Array, Array]:
        return bases.tails(self.tree.base, x)

    def cell_of(self, x: Array) -> Array:
        return self.tree.partition.locate(x)

    def cell_at(self, probability: Array) -> Array:
        return locate(jnp.cumulative_sum(self.base_masses, include_initial=True), probability)


ErrorTree = HalvedTree | StatedTree
