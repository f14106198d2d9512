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
from ptjax.regression.trees import HalvedTree, StatedTree
from ptjax.tree import PolyaTree

HYPERPARAMETERS = ("location", "scale", "concentration")
# Alphas that no count can move. They hold the root's split at one half, and so the median at 0.
_PINNED = 2.0**56


class LearnedErrors(NamedTuple):
    """The default prior, around a pilot's `base`. The sampler's three hyperparameters are:

    - location / spread, which moves the base. Given β, it is normal with sd 1 / √n around the value
      that leaves the base where the pilot put it on the response's axis.
    - log(scale / the base's mean scale), which widens each component. It is N(0, 4 / n).
    - log(concentration / its prior mean). The concentration is Gamma with mean
      (n + 100)^¾ / 50 and shape max(4, n / 100), which keeps up with the pull of any misfit.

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
        # At n^¾, the jumps in the log posterior of β sum to a constant across its width. The 100
        # stops the tree from building a spike on the few rows that β can line up in a small table.
        return cls(base, spread, num_rows, (num_rows + 100) ** 0.75 / 50, 1 / spread, pilot_level)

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
        shape = jnp.maximum(4, self.precision / 100)
        return normal + shape * (hyper[2] - jnp.expm1(hyper[2]))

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


Errors = LearnedErrors | StatedErrors
