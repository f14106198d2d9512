"""The prior on the errors: a Pólya tree for each value of the coefficients and hyperparameters."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from ptjax.regression.mixture import StudentMixture
from ptjax.tree import PolyaTree, bases
from ptjax.tree.layout import Balanced, Layout
from ptjax.tree.partition import locate

DEPTH = 6
HYPERPARAMETERS = ("location", "scale", "concentration")
CONCENTRATION_SHAPE = 4
# Alphas that no count can move. They hold the root's split at one half, and so the median at 0.
_PINNED = 2.0**56


class HalvedTree(NamedTuple):
    """The default tree. Its base is `mixture`, rescaled on each side of 0 to have mass one half.

    Alpha is concentration · 4^m at level m, the rate at which a smooth density's splits approach
    one half. Cells lie at base quantiles, so a value's cell follows from its CDF, and no edge is computed.
    """

    mixture: StudentMixture
    concentration: Array

    @property
    def layout(self) -> Layout:
        return Balanced(DEPTH)

    @property
    def alpha(self) -> Float[Array, "splits 2"]:
        levels = jnp.asarray(self.layout.levels, self.concentration.dtype)
        each = jnp.where(levels == 1, _PINNED, self.concentration * 4**levels)
        return jnp.stack([each, each], axis=-1)

    @property
    def base_masses(self) -> Float[Array, " cells"]:
        return jnp.full(2**DEPTH, 2.0**-DEPTH, self.concentration.dtype)

    @property
    def base_shares(self) -> float:
        return 0.5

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

    def _stretches(self) -> list[Array]:
        halves = self.mixture.tails(jnp.zeros_like(self.concentration))
        return [0.5 / jnp.maximum(half, self.least_mass) for half in halves]


class StatedTree(NamedTuple):
    """A user's tree, with the members of `HalvedTree`."""

    tree: PolyaTree
    alpha: Float[Array, "splits 2"]

    @property
    def layout(self) -> Layout:
        return self.tree.layout

    @property
    def base_masses(self) -> Float[Array, " cells"]:
        return self.tree.partition.base_masses

    @property
    def base_shares(self) -> Float[Array, "splits 2"]:
        return self.tree.base_shares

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


class LearnedErrors(NamedTuple):
    """The default prior, around a pilot's `base`. The sampler's three hyperparameters are:

    - location / spread, which moves the base. Given β, it is normal with sd 1 / √n around the value
      that leaves the base where the pilot put it on the response's axis.
    - log(scale / the base's mean scale), which widens each component. It is N(0, 4 / n).
    - log(concentration / its prior mean). The concentration is Gamma(4) with mean n^¾ / 50.

    Looser priors let the base drift off and leave the tree to climb back in steps, which makes the
    posterior of β rough. The Gamma's light upper tail stops the opposite fault: the base has seen
    these rows, so the evidence alone would stiffen the tree until it showed no doubt of the shape.

    Attributes:
        spread: A robust sd of the base.
        precision: n, in the priors above.
        typical_concentration: The concentration's prior mean.
        anchoring: How far the first hyperparameter's prior mean falls as the fitted values rise.
        pilot_level: The mean of the pilot's fitted values.
    """

    base: StudentMixture
    spread: Array
    precision: Array
    typical_concentration: Array
    anchoring: Array
    pilot_level: Array

    @classmethod
    def around(
        cls, base: StudentMixture, spread: Array, num_rows: Array, pilot_level: Array
    ) -> "LearnedErrors":
        # At n^¾, the jumps in the log posterior of β sum to a constant across its width.
        return cls(base, spread, num_rows, num_rows**0.75 / 50, 1 / spread, pilot_level)

    @property
    def num_hyperparameters(self) -> int:
        return len(HYPERPARAMETERS)

    @property
    def mean_scale(self) -> Array:
        return (self.base.weights * self.base.scales).sum()

    def tree(self, beta: Any, hyper: Float[Array, " 3"]) -> HalvedTree:
        weights, locations, scales = self.base
        moved = locations + self.spread * hyper[0], scales * jnp.exp(hyper[1])
        concentration = self.typical_concentration * jnp.exp(hyper[2])
        return HalvedTree(StudentMixture(weights, *moved), concentration)

    def log_prior(self, hyper: Float[Array, " 3"], level: Array) -> Array:
        """Up to a constant, given the mean `level` of the fitted values."""
        drift = hyper[0] + self.anchoring * (level - self.pilot_level)
        normal = -self.precision * (drift**2 + (hyper[1] / 2) ** 2) / 2
        return normal + CONCENTRATION_SHAPE * (hyper[2] - jnp.exp(hyper[2]))

    def in_own_units(self, hyper: Any) -> tuple[Any, ...]:
        """The location, scale and concentration, from a NumPy or JAX array (..., 3)."""
        exp = hyper.__array_namespace__().exp
        return (
            self.spread * hyper[..., 0],
            self.mean_scale * exp(hyper[..., 1]),
            self.typical_concentration * exp(hyper[..., 2]),
        )

    def from_own_units(self, location: Any, scale: Any, concentration: Any) -> np.ndarray:
        """The inverse of `in_own_units`, on the host."""
        logs = np.log(scale / self.mean_scale), np.log(concentration / self.typical_concentration)
        return np.stack(np.broadcast_arrays(location / self.spread, *logs), axis=-1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class StatedErrors:
    """A user's prior: one `fixed` tree, or a function that gives the tree for each β."""

    fixed: PolyaTree | None
    function: Callable[[Any], PolyaTree] | None = field(metadata={"static": True})
    median_zero: bool = field(metadata={"static": True})

    @property
    def num_hyperparameters(self) -> int:
        return 0

    def tree(self, beta: Any, hyper: Float[Array, " 0"]) -> StatedTree:
        tree = self.fixed if self.function is None else self.function(beta)
        assert tree is not None
        alpha = tree.proper_alpha
        return StatedTree(tree, alpha.at[0].set(_PINNED) if self.median_zero else alpha)

    def log_prior(self, hyper: Float[Array, " 0"], level: Array) -> float:
        return 0.0

    def in_own_units(self, hyper: Any) -> tuple[Any, ...]:
        return ()

    def from_own_units(self) -> np.ndarray:
        return np.zeros(0)


ErrorTree = HalvedTree | StatedTree
Errors = LearnedErrors | StatedErrors
