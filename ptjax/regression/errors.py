"""The prior on the errors: a Pólya tree for each value of the coefficients and hyperparameters."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from ptjax.numerics.precision import AnyArray
from ptjax.populations.dependence import Dependence
from ptjax.regression.row_bases import RowBases
from ptjax.regression.settings import SETTINGS
from ptjax.regression.spread import SpreadTerms
from ptjax.tree import PolyaTree
from ptjax.tree.error_trees import HalvedTree, StatedTree
from ptjax.tree.student_mixture import StudentMixture

HYPERPARAMETERS = ("location", "scale", "concentration")
# Alphas that no count can move. They hold the root's split at one half, and so the median at 0.
_PINNED = 2.0**56


@dataclass(frozen=True)
class MixtureErrors:
    """A prior around a pilot's `base`, whose robust sd is `spread`. Its hyperparameters start with:

    - The base's location, in spreads.
    - log(scale / the base's mean scale), which widens every component.
    - log(concentration / its prior mean). Its Gamma prior tightens as rows are added, to keep up
      with the pull of any misfit.
    """

    base: StudentMixture
    spread: AnyArray
    num_rows: AnyArray
    typical_concentration: AnyArray

    @property
    def mean_scale(self) -> Array:
        return (self.base.weights * self.base.scales).sum()

    def log_concentration_prior(self, hyper: Array, least_shape: float) -> Array:
        return jnp.maximum(least_shape, self.num_rows / 100) * (hyper[2] - jnp.expm1(hyper[2]))

    def in_own_units(self, hyper: Any) -> tuple[Any, ...]:
        """The location, scale and concentration, from a NumPy or JAX array of hyperparameters."""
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
class LearnedErrors(MixtureErrors):
    """The default prior. The location is whatever puts the base's median at 0. The other
    hyperparameters are a standard normal for each component's weight, then location, then scale;
    and each feature's slope for the shift, in spreads, and then for the log scale.

    Attributes:
        terms, dependence: The features of a row, and the prior of their slopes.
    """

    terms: SpreadTerms
    dependence: Dependence

    @property
    def size(self) -> int:
        """The number of the sampler's coordinates."""
        return 2 + 3 * len(self.base.weights) + self.dependence.size

    def slopes(self, hyper: Any) -> tuple[Any, Any]:
        """Those of the shift and of the log scale, each (..., features)."""
        first, count = 3 + 3 * len(self.base.weights), self.dependence.num_coefficients
        return hyper[..., first : first + count], hyper[..., first + count :]

    def tree(self, beta: Any, hyper: Array, features: Float[Array, "rows features"]) -> HalvedTree:
        weights, locations, scales = self._mixture(hyper[1], hyper[3:])
        mixture = StudentMixture(weights, locations + hyper[0], scales)
        shift, log_scale = (features @ each for each in self.slopes(hyper))
        concentration = self.in_own_units(hyper)[2]
        return HalvedTree(RowBases(mixture, log_scale + jnp.log(self.spread), shift), concentration)

    def constrain(self, position: Array) -> tuple[Array, Array]:
        """The hyperparameters at a sampler's position, and the part of the log prior there that
        `log_prior` leaves out."""
        leading, components, free = jnp.split(position, [2, self.size - self.dependence.size])
        slopes, log_density = self.dependence.constrain(free)
        shift, log_scale = slopes.reshape(2, -1)
        trimmed = [components, shift / SETTINGS.widest_shift, log_scale / SETTINGS.widest_log_scale]
        log_density -= jnp.sum(jnp.concatenate(trimmed) ** 2) / 2
        median = self._mixture(leading[0], components).median(2.0)
        return jnp.concatenate([-median[None], leading, components, slopes]), log_density

    def log_prior(self, hyper: Array, fitted: Array) -> Array:
        """Of the log scale and the log concentration, up to a constant."""
        log_density = self.log_concentration_prior(hyper, SETTINGS.least_concentration_shape)
        return log_density - (hyper[1] / SETTINGS.log_scale_sd) ** 2 / 2

    def _mixture(self, log_scale: Array, normals: Array) -> StudentMixture:
        """In spreads."""
        weights, locations, scales = self.base.weights, *(x / self.spread for x in self.base[1:])
        # A few standard errors: enough for the data to decide, while components keep their roles.
        sds = lax.rsqrt(self.num_rows * weights / SETTINGS.component_freedom**2 + 4)
        growth, movement, widening = sds[None] * normals[: 3 * len(sds)].reshape(3, -1)
        grown = weights * jnp.exp(growth)
        return StudentMixture(
            grown / jnp.sum(grown),
            locations + scales * (movement - weights @ movement),
            scales * jnp.exp(log_scale + widening - weights @ widening),
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class StatedErrors:
    """A user's prior: one `fixed` tree, or a function that gives the tree for each β."""

    fixed: PolyaTree | None
    function: Callable[[Any], PolyaTree] | None = field(metadata={"static": True})
    median_zero: bool = field(metadata={"static": True})

    @property
    def size(self) -> int:
        return 0

    def constrain(self, position: Array) -> tuple[Array, float]:
        return position, 0.0

    def tree(self, beta: Any, hyper: Array, features: Array) -> StatedTree:
        tree = self.fixed if self.function is None else self.function(beta)
        assert tree is not None
        alpha = tree.proper_alpha
        return StatedTree(tree, alpha.at[0].set(_PINNED) if self.median_zero else alpha)

    def log_prior(self, hyper: Array, fitted: Array) -> float:
        return 0.0

    def in_own_units(self, hyper: Any) -> tuple[Any, ...]:
        return ()

    def from_own_units(self) -> np.ndarray:
        return np.zeros(0)


Errors = LearnedErrors | StatedErrors
