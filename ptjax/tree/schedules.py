"""Schedules: how the alphas grow with the level."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import jax
from jax import Array
from jax.typing import ArrayLike


class Schedule(ABC):
    """Sets the sum of a split's two alphas, which the base G then divides between them.

    With concentration c, a child at level m has alpha = c · total(m) · G(child | parent).
    """

    @abstractmethod
    def total(self, level: Array, parent_mass: Array) -> Array:
        """The sum of the alphas at c = 1, given the children's level and G(parent)."""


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
        return 2 * self.rate**level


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
