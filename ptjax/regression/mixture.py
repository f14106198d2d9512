"""The default base: a mixture of Student t distributions, whose density and CDF are algebraic."""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from ptjax.numerics.bisection import bisect

DEGREES_OF_FREEDOM = 8
_HEIGHT = 35 / 32 * DEGREES_OF_FREEDOM**4
_FARTHEST = 1e15  # Its square fits in float32.


def finite(z: Array) -> Array:
    """`z`, with infinite values moved to where the tails are negligible."""
    return jnp.clip(z, -_FARTHEST, _FARTHEST)


def _nearness(z: Array) -> Array:
    return lax.rsqrt(DEGREES_OF_FREEDOM + z * z)


def student_density(z: Array) -> Array:
    """The density of Student's t with 8 degrees of freedom."""
    return _HEIGHT * _nearness(z) ** 9


def student_tails(z: Array) -> tuple[Array, Array]:
    """Its mass below and above a finite `z`, each with full relative precision."""
    nearness = _nearness(z)
    sine = jnp.abs(z) * nearness
    gap = DEGREES_OF_FREEDOM * nearness**2 / (1 + sine)
    outer = gap**4 * (16 + sine * (29 + sine * (20 + 5 * sine))) / 32
    return jnp.where(z < 0, outer, 1 - outer), jnp.where(z < 0, 1 - outer, outer)


class StudentMixture(NamedTuple):
    """Σₖ weightsₖ · t₈(locationsₖ, scalesₖ). An unused component copies the first, with weight 0.

    The sums over components are written out, so that XLA vectorises them along the points.
    """

    weights: Float[Array, " components"]
    locations: Float[Array, " components"]
    scales: Float[Array, " components"]

    def log_density(self, x: Array) -> Array:
        nearness = [_nearness(z) for z in self._standardised(x)]
        nearest = functools.reduce(jnp.maximum, nearness)
        heights, inverse = self.weights / self.scales, 1 / nearest
        total = sum(heights[k] * (each * inverse) ** 9 for k, each in enumerate(nearness))
        return jnp.log(total) + 9 * jnp.log(nearest) + math.log(_HEIGHT)

    def tails(self, x: Array) -> tuple[Array, Array]:
        """The mass below and above `x`."""
        below = above = jnp.zeros_like(x)
        for k, z in enumerate(self._standardised(x)):
            left, right = student_tails(z)
            below, above = below + self.weights[k] * left, above + self.weights[k] * right
        return below, above

    def quantile(self, probabilities: Array) -> Array:
        """Quantiles, for probabilities from 0.001 to 0.999."""
        low, high = self.locations - 5 * self.scales, self.locations + 5 * self.scales
        return bisect(lambda x: self.tails(x)[0], probabilities, low.min(), high.max(), 64)

    def _standardised(self, x: Array) -> list[Array]:
        inverse = 1 / self.scales
        return [finite((x - self.locations[k]) * inverse[k]) for k in range(len(inverse))]
