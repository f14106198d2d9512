"""Likelihoods as curves on the link scale, to be averaged over normal distributions.

A curve is a function of the offset from its row's rough centre, so that float32 keeps its digits.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float
from numpy.typing import NDArray

from ptjax.numerics.indexing import gather
from ptjax.numerics.programs import program
from ptjax.numerics.quadrature import hermite_rule
from ptjax.sampling.threads import map_chunks


class Curves(ABC):
    """A pytree whose leaves have a first axis of rows."""

    @abstractmethod
    def log_height(self, offset: Float[Array, "*batch rows"]) -> Float[Array, "*batch rows"]:
        """The log of the likelihood at this offset."""

    @abstractmethod
    def average(
        self, mean: Float[Array, "*batch rows"], variance: Float[Array, "*batch rows"]
    ) -> Float[Array, "*batch rows"]:
        """E[likelihood at offset Z] for Z ~ N(mean, variance). The variance is positive."""

    def average_and_slopes(self, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        """`average`, and its derivatives in the mean and in the variance."""
        value, pull_back = jax.vjp(self.average, mean, variance)
        by_mean, by_variance = pull_back(jnp.ones_like(value))
        return value, by_mean, by_variance


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ScaleMixtureCurves(Curves):
    """Normal curves with one centre and several variances."""

    weights: Float[Array, "rows nodes"]
    noise_variances: Float[Array, "rows nodes"]

    def log_height(self, offset: Array) -> Array:
        return jnp.log(self.average(offset, jnp.zeros_like(offset)))

    def average(self, mean: Array, variance: Array) -> Array:
        return self._mixed(normal_average, mean, variance)

    def average_and_slopes(self, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        return self._mixed(normal_average_and_slopes, mean, variance)

    def _mixed(self, function: Callable[[Array, Array], Any], mean: Array, variance: Array) -> Any:
        weights = [across(weight, mean) for weight in self.weights.T]
        found = [function(mean, variance + across(x, mean)) for x in self.noise_variances.T]
        return jax.tree.map(lambda *terms: sum(map(jnp.multiply, weights, terms)), *found)


class PeakedCurves(Curves):
    """Curves with one peak, averaged by a Gauss–Hermite rule at the peak of the integrand."""

    num_nodes: ClassVar[int] = 3
    num_newton_steps: ClassVar[int] = 1

    @abstractmethod
    def rough_precision(self) -> Float[Array, " rows"]: ...

    def quick_log_height(self, offset: Array) -> Array:
        """`log_height` for `average`, which may trade digits at huge counts for speed."""
        return self.log_height(offset)

    def average(self, mean: Array, variance: Array) -> Array:
        def slope(offset: Array) -> Array:
            return jax.jvp(self.quick_log_height, (offset,), (jnp.ones_like(offset),))[1]

        # Newton steps from the peak that a normal likelihood would give. Distances from the mean
        # are kept as multiples of the variance, which may be tiny.
        precision = across(self.rough_precision(), mean)
        pull = -mean * precision / (1 + variance * precision)
        for _ in range(self.num_newton_steps):
            first, second = jax.jvp(slope, (mean + variance * pull,), (jnp.ones_like(mean),))
            narrowing = lax.rsqrt(1 + variance * jnp.maximum(-second, 0))
            pull += (first - pull) * narrowing**2
        sd = jnp.sqrt(variance)
        peak = sd * pull
        total = jnp.zeros_like(mean)
        for node, weight in zip(*hermite_rule(self.num_nodes), strict=True):
            z = peak + narrowing * node
            total += weight * jnp.exp(self.quick_log_height(mean + sd * z) + (node**2 - z**2) / 2)
        return narrowing * total


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tabulated(PeakedCurves):
    """Any likelihood: a cubic spline of its log, with even steps of asinh(offset / width)."""

    coefficients: Float[Array, "rows knots"]
    width: Float[Array, " rows"]
    num_nodes = 8
    reach: ClassVar[float] = 10.0
    num_knots: ClassVar[int] = 161
    least_log_height: ClassVar[float] = -1000.0

    @classmethod
    def of(cls, family: Any, rows: tuple, unit: float) -> tuple["Tabulated", NDArray]:
        knots = np.sinh(np.linspace(-cls.reach, cls.reach, cls.num_knots))
        heights = map_chunks(lambda chunk: _log_heights(family, chunk, knots), rows, 128)
        peak = np.fmax.reduce(heights, axis=1)
        heights = np.fmax(heights - peak[:, None], cls.least_log_height)
        # A spline blurs its coefficients, so sharpen them, but never above the peak's own gain.
        sharpened = heights - np.diff(np.pad(heights, ((0, 0), (1, 1)), "edge"), 2) / 6
        coefficients: Any = np.minimum(sharpened, heights + 1)
        return cls(coefficients, family.approximate(rows)[1] / unit), peak

    def rough_precision(self) -> Array:
        return self.width**-2

    def log_height(self, offset: Array) -> Array:
        z = offset / across(self.width, offset)
        # The inverse sinh, written out since XLA's own takes several logarithms.
        size = jnp.where(z < 0, -z, z).clip(max=math.sinh(self.reach))
        place = jnp.where(z < 0, -1, 1) * jnp.log(size + jnp.sqrt(1 + size**2)) / self.reach
        place = jnp.clip((place + 1) * (self.num_knots - 1) / 2, 1, self.num_knots - 2.001)
        knot = place.astype(jnp.int32)
        first = across(jnp.arange(len(self.width)) * self.num_knots - 1, offset) + knot
        flat, t = jnp.ravel(self.coefficients), place - knot
        a, b, c, d = (gather(flat, first + step) for step in range(4))
        cubic = 3 * (a - 2 * b + c) + t * (d - a + 3 * (b - c))
        return b + (a - 2 * b + c + t * (3 * (c - a) + t * cubic)) / 6


def across(column: Array, like: Array) -> Array:
    """A value for each row, broadcast to an array whose last axis is the rows."""
    return jnp.broadcast_to(column, like.shape)


def normal_average(mean: Array, variance: Array) -> Array:
    """The density of N(mean, variance) at 0."""
    root = lax.rsqrt(variance)
    return root * jnp.exp(-0.5 * (mean * root) ** 2) / math.sqrt(2 * math.pi)


def normal_average_and_slopes(mean: Array, variance: Array) -> tuple[Array, Array, Array]:
    """`normal_average` and its derivatives. The barriers keep XLA from repeating its work."""
    root = lax.optimization_barrier(lax.rsqrt(variance))
    z = mean * root
    value = lax.optimization_barrier(root * jnp.exp(-0.5 * z**2) / math.sqrt(2 * math.pi))
    return value, -value * z * root, (value * z * z - value) * root**2 / 2


@program
def _log_heights(family: Any, rows: tuple, knots: Array) -> Array:
    def one_row(row: tuple) -> Array:
        centre, width = family.approximate(row)
        return family.log_prob_at_link(centre + width * knots, row)

    return jax.vmap(one_row)(rows)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TailCurves(Curves):
    """The chance that a study like each row has an estimate beyond a cut, given its θ.

    Attributes:
        gap: From the cut to the row's own estimate.
        side: 1 for the upper tail, and -1 for the lower.
        weights, noise_variances: The noise, as a mixture of normals.
    """

    gap: Float[Array, " rows"]
    side: Float[Array, " rows"]
    weights: Float[Array, "rows nodes"]
    noise_variances: Float[Array, "rows nodes"]

    def log_height(self, offset: Array) -> Array:
        return jnp.log(self.average(offset, jnp.zeros_like(offset)))

    def average(self, mean: Array, variance: Array) -> Array:
        beyond: Any = (mean + across(self.gap, mean)) * across(self.side, mean)
        terms = (
            across(weight, mean) * lax.erfc(-beyond * lax.rsqrt(2 * (variance + across(x, mean))))
            for weight, x in zip(self.weights.T, self.noise_variances.T, strict=True)
        )
        return sum(terms, jnp.zeros_like(mean)) / 2
