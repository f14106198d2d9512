"""The default base: a mixture of Student t distributions, whose density and CDF are algebraic."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from ptjax.numerics.bisection import bisect
from ptjax.numerics.tails import from_outer_tail

DEGREES_OF_FREEDOM = 8
_HEIGHT = 35 / 32 * DEGREES_OF_FREEDOM**4
_SECTIONS = 16


def _farthest(z: Array) -> float:
    return float(jnp.finfo(z.dtype).tiny) ** -0.095


def finite(z: Array) -> Array:
    """`z`, moved in to where the density is negligible but does not underflow."""
    return jnp.clip(z, -_farthest(z), _farthest(z))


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
    return from_outer_tail(z, outer)


class StudentMixture(NamedTuple):
    """Σₖ weightsₖ · t₈(locationsₖ, scalesₖ). Unused components have weight 0."""

    weights: Float[Array, " components"]
    locations: Float[Array, " components"]
    scales: Float[Array, " components"]

    def curves(self, x: Array) -> tuple[Array, Array, Array]:
        """The density at `x`, and the mass below and above it."""
        return _curves(self, x)

    def quantile(self, probabilities: Array) -> Array:
        """Quantiles, for probabilities from 0.001 to 0.999."""
        low, high = self.locations - 5 * self.scales, self.locations + 5 * self.scales
        return bisect(lambda x: self.curves(x)[1], probabilities, low.min(), high.max(), 64)

    def median(self, reach: float) -> Array:
        """The median, if it is within `reach` of 0. A last Newton step gives it its gradient."""
        fixed, steps = lax.stop_gradient(self), jnp.arange(_SECTIONS, dtype=self.weights.dtype)

        def narrow(low: Array, width: Array) -> tuple[Array, None]:
            return low + width * jnp.sum(fixed.curves(low + width * (steps + 1))[1] < 0.5), None

        low = lax.scan(narrow, steps[0] - reach, 2 * reach / _SECTIONS ** steps[1:4])[0]
        density, below, _ = self.curves(low[None])
        return low + jnp.clip((0.5 - below[0]) / lax.stop_gradient(density[0]), -reach, reach)


def _standardised(mixture: StudentMixture, x: Array) -> Array:
    return finite((x[None] - mixture.locations[:, None]) * (1 / mixture.scales)[:, None])


@jax.custom_vjp
def _curves(mixture: StudentMixture, x: Float[Array, " points"]) -> tuple[Array, Array, Array]:
    # The sum over components is written out, so that XLA vectorises it along the points.
    density = below = above = jnp.zeros_like(x)
    for weight, location, inverse in zip(*mixture[:2], 1 / mixture.scales, strict=True):
        z = finite((x - location) * inverse)
        left, right = student_tails(z)
        density += weight * inverse * student_density(z)
        below, above = below + weight * left, above + weight * right
    return lax.optimization_barrier((density, below, above))


def _pull_back(
    inputs: tuple[StudentMixture, Array], cotangents: tuple
) -> tuple[StudentMixture, Array]:
    """By hand: XLA would repeat the forward pass for each of the mixture's parameters."""
    mixture, z = inputs[0], _standardised(*inputs)
    weights, inverse = mixture.weights, 1 / mixture.scales
    by_density, by_below, by_above = (x[None] for x in lax.optimization_barrier(cotangents))
    height, (below, above) = student_density(z), student_tails(z)
    direct = by_density * height * inverse[:, None]
    by_z = (by_below - by_above) * height - direct * (DEGREES_OF_FREEDOM + 1) * z * _nearness(
        z
    ) ** 2
    by_z = jnp.where(jnp.abs(z) < _farthest(z), by_z, 0)
    by_weight = direct + by_below * below + by_above * above
    sums = [jnp.sum(x, axis=-1) for x in (by_weight, by_z, by_z * z + direct)]
    rates = weights * inverse
    return StudentMixture(sums[0], -rates * sums[1], -rates * sums[2]), rates @ by_z


_curves.defvjp(lambda *inputs: (_curves(*inputs), inputs), _pull_back)
