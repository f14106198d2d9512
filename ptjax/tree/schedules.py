"""Schedules: how the alphas grow with the level."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray
from scipy.special import zeta


class Schedule(ABC):
    """Sets the sum of a split's two alphas, which the base G then divides between them.

    With concentration c, a child at level m has alpha = c · total(m) · G(child | parent).

    The properties describe the infinite tree on base quantiles, where both children at level m have
    the same alpha. Each is True, False, or None if it is not known.

    >>> import ptjax
    >>> ptjax.Power(2).gives_densities, ptjax.DirichletProcess().gives_densities
    (True, False)
    """

    @abstractmethod
    def total(self, level: Array, parent_mass: Array) -> Array:
        """The sum of the alphas at c = 1, given the children's level and G(parent)."""

    def alpha(self, level: NDArray) -> NDArray:
        """The alpha at each level at c = 1, on base quantiles, in float64 on the host."""
        level = np.asarray(level, np.float64)
        with jax.enable_x64(True), np.errstate(over="ignore"):
            return np.asarray(self.total(level, 2 ** (1 - level))) / 2  # type: ignore[arg-type]

    def reciprocal_tail(self, depth: float) -> float | None:
        """The sum of 1 / alpha over the levels below `depth` at c = 1, if it is known."""
        return None

    @property
    def gives_densities(self) -> bool | None:
        """Whether P is almost surely continuous, with a density: so if Σ 1 / alpha is finite.

        The density itself still jumps at the cut points.
        """
        tail = self.reciprocal_tail(0)
        return None if tail is None else math.isfinite(tail)

    @property
    def has_entropy_support(self) -> bool | None:
        """Theorem 2: whether every relative entropy neighbourhood has prior mass.

        It holds around each density whose relative entropy from the base is finite. The levels
        below M add at most about Σ 1 / (4 alpha) to the expected divergence, so the condition is
        again that Σ 1 / alpha is finite; without it P is singular, and the divergence infinite.
        """
        return self.gives_densities

    @property
    def gives_bounded_densities(self) -> bool | None:
        """Theorem 1: whether p / g is almost surely bounded, and bounded away from 0."""
        return False if self.gives_densities is False else None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Power(Schedule):
    """Alpha = c · m^exponent at level m, on base quantiles. Lavine's choice is exponent 2.

    >>> import numpyro.distributions as dist, ptjax
    >>> ptjax.PolyaTree(dist.Normal(), depth=2, schedule=ptjax.Power(3)).alpha[:, 0]
    Array([1., 8., 8.], dtype=float32)
    """

    exponent: ArrayLike = 2.0

    def total(self, level: Array, parent_mass: Array) -> Array:
        return 2 * level**self.exponent

    def reciprocal_tail(self, depth: float) -> float:
        exponent = np.asarray(self.exponent).item()
        return float(zeta(exponent, depth + 1)) if exponent > 1 else math.inf

    @property
    def gives_bounded_densities(self) -> bool:
        return np.asarray(self.exponent).item() > 2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Geometric(Schedule):
    """Alpha = c · rate^m at level m, on base quantiles.

    >>> import numpyro.distributions as dist, ptjax
    >>> ptjax.PolyaTree(dist.Normal(), depth=2, schedule=ptjax.Geometric(4)).alpha[:, 0]
    Array([ 4., 16., 16.], dtype=float32)
    """

    rate: ArrayLike

    def total(self, level: Array, parent_mass: Array) -> Array:
        return 2 * jnp.power(self.rate, level)

    def reciprocal_tail(self, depth: float) -> float:
        rate = np.asarray(self.rate).item()
        return rate ** -float(depth) / (rate - 1) if rate > 1 else math.inf

    @property
    def gives_bounded_densities(self) -> bool:
        return np.asarray(self.rate).item() > 1


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DirichletProcess(Schedule):
    """Alpha = c · G(child): the cell masses of a Dirichlet process with total mass c.

    >>> import numpyro.distributions as dist, ptjax
    >>> ptjax.PolyaTree(dist.Normal(), depth=2, schedule=ptjax.DirichletProcess()).alpha[:, 0]
    Array([0.5 , 0.25, 0.25], dtype=float32)
    """

    def total(self, level: Array, parent_mass: Array) -> Array:
        return parent_mass

    def reciprocal_tail(self, depth: float) -> float:
        return math.inf
