"""Each row's base: one mixture, stretched and shifted by the covariates, with its median at 0."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from ptjax.tree.student_mixture import StudentMixture

_SOFTNESS = 0.2  # The tilt turns over between the mixture's quantiles 0.4 and 0.6.
_END = math.hypot(1, _SOFTNESS)
_STEEPEST_TILT = 0.95
_NODES = 128


class RowBases(NamedTuple):
    """The distribution of exp(log_scale) · (e - shift), where e has density g(e) · (1 + δ t(e)).

    g is the `mixture`, whose median is 0, and t is a smooth sign of e. Each row's tilt δ puts the
    median of e at its `shift`. So the shift can move the bulk of the errors to wherever a changed
    shape fits best, while the signs alone place the median.
    """

    mixture: StudentMixture
    log_scale: Float[Array, " rows"]
    shift: Float[Array, " rows"]

    def curves(self, x: Float[Array, " rows"]) -> tuple[Array, Array, Array]:
        """The log density at `x`, and the mass below and above it."""
        # An open end is moved to where the tails are nothing, so that gradients stay finite.
        e = jnp.clip(x, -1e30, 1e30) * jnp.exp(-self.log_scale) + self.shift
        (density, below, above), tilt = self.mixture.curves(e), self._tilt()
        softened = _softened(below - above)
        log_density = jnp.log(density * (1 + tilt * (below - above) / softened)) - self.log_scale
        transfer = 2 * tilt / (_END + softened)
        return log_density, below * (1 - transfer * above), above * (1 + transfer * below)

    def _tilt(self) -> Array:
        gap = 2 * self.mixture.curves(self.shift)[1] - 1
        tilt = gap * (_END + _softened(gap)) / jnp.maximum(1 - gap**2, 1e-3)
        return jnp.clip(tilt, -_STEEPEST_TILT, _STEEPEST_TILT)


def shift_effects(mixture: StudentMixture) -> tuple[Array, Array]:
    """How far a small shift moves the bulk once the tilt has pulled it back, and one row's Fisher
    information about the shift when the location is unknown."""
    levels = (jnp.arange(_NODES, dtype=mixture.weights.dtype) + 0.5) / _NODES
    points, gap = mixture.quantile(levels), 2 * levels - 1
    location_score = -jax.grad(lambda x: jnp.sum(jnp.log(mixture.curves(x)[0])))(points)
    tilt_rate = 2 * mixture.curves(0 * points[:1])[0] * (_END + _SOFTNESS)
    tilt_score = tilt_rate * gap / _softened(gap)
    pulled_back = tilt_score @ location_score / (location_score @ location_score)
    return 1 - pulled_back, jnp.mean((tilt_score - pulled_back * location_score) ** 2)


def _softened(gap: Array) -> Array:
    return jnp.sqrt(gap**2 + _SOFTNESS**2)
