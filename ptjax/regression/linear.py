"""The linear model's posterior, in coordinates where the design's columns are orthonormal."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float

from ptjax.numerics.streams import to_normal, uniform_pair
from ptjax.regression.errors import Errors, LearnedErrors, StatedErrors
from ptjax.regression.mixture import StudentMixture
from ptjax.regression.pilot import fit_pilot
from ptjax.regression.posterior import Posterior
from ptjax.regression.rows import Rows

_PRIOR_WIDTH = 10
START_WIDTH = 1.5  # In standard errors of least squares, so that warm-up sees nearby modes.
_NORMAL_DECILE_RANGE = 2.563


class Linear(NamedTuple):
    """β = anchor + basis · free. The rows that go with it are residuals from the anchor.

    The prior is free ~ N(prior_mean, prior_sd² I).
    """

    columns: Float[Array, "terms rows"]
    column_means: Float[Array, " terms"]
    anchor: Float[Array, " terms"]
    basis: Float[Array, "terms terms"]
    prior_mean: Float[Array, " terms"]
    prior_sd: Array

    def beta(self, free: Array) -> Array:
        return self.anchor + self.basis @ free

    def fitted(self, free: Array) -> Array:
        return free @ self.columns

    def level(self, free: Array) -> Array:
        return free @ self.column_means

    def log_prior(self, free: Array) -> Array:
        # Less its value at 0, which float32 could not hold beside the changes.
        scaled = free / self.prior_sd
        return jnp.sum(scaled * (self.prior_mean / self.prior_sd - scaled / 2))


class NormalStart(NamedTuple):
    """N(0, factor · factorᵀ)."""

    factor: Float[Array, "size size"]
    inverse: Float[Array, "size size"]

    def log_density(self, point: Array) -> Array:
        return -jnp.sum((self.inverse @ point) ** 2) / 2

    def draw(self, key: Array, count: int) -> Array:
        uniforms = uniform_pair(key, 0, (count, len(self.factor)), self.factor.dtype)[0]
        return to_normal(uniforms) @ self.factor.T


def orthonormalise(design: Array, rows: Rows) -> tuple[Array, Array]:
    """Q and R with design = Q R, where Q's columns are orthogonal with mean square 1."""
    q, r = jnp.linalg.qr(jnp.where(rows.present[:, None], design, 0))
    return jnp.where(rows.present[:, None], q, 0) * jnp.sqrt(rows.num_present), r / jnp.sqrt(
        rows.num_present
    )


def landmarks(base: StudentMixture, num_rows: Array) -> tuple[Array, Array, Array]:
    """The base's median, a robust sd, and the standard error of a sample's median."""
    reach = jnp.minimum(1 / jnp.sqrt(num_rows), 0.4)
    levels = 0.5 + jnp.stack([0 * reach, 0 * reach + 0.4, 0 * reach - 0.4, reach, -reach])
    median, high, low, above, below = base.quantile(levels)
    return median, (high - low) / _NORMAL_DECILE_RANGE, (above - below) / 4


@jax.jit
def linear_posterior(
    design: Float[Array, "rows terms"], rows: Rows, stated: StatedErrors | None = None
) -> tuple[Posterior, NormalStart]:
    """Run the pilot, and set up the posterior under the default errors or the `stated` ones.

    The prior on β is Zellner's: each orthonormal direction moves the fitted values by about 10
    times the response's own spread, around the fit to a constant.
    """
    q, r = orthonormalise(design, rows)
    count, identity = rows.num_present, jnp.eye(design.shape[1], dtype=design.dtype)
    constant = jnp.sum(q, axis=0) / count
    pilot = fit_pilot(q, rows)
    median, spread, median_error = landmarks(pilot.base, count)
    anchor = pilot.coefficients + median * constant
    base = pilot.base._replace(locations=pilot.base.locations - median * (constant @ constant))

    flat = constant * jnp.sum(jnp.where(rows.present, rows.points, 0)) / count
    variation = jnp.sum(jnp.where(rows.present, rows.points - q @ flat, 0) ** 2) / count
    prior_sd = _PRIOR_WIDTH * jnp.maximum(jnp.sqrt(variation) / spread, 1)

    errors: Errors
    if stated is None:
        errors, residuals = LearnedErrors.around(base, spread, count, 0 * count), pilot.rows
        start = _learned_start(constant, median_error / spread, count)
    else:
        # A stated base may be centred anywhere, so the start is as wide as the errors themselves.
        errors, residuals, start = stated, rows, 2 * identity
    to_terms = solve_triangular(r, identity)
    inverse = solve_triangular(start, jnp.eye(len(start), dtype=start.dtype), lower=True)
    regression = Linear(
        spread * q.T,
        spread * constant,
        to_terms @ anchor,
        spread * to_terms,
        (flat - anchor) / spread,
        prior_sd,
    )
    residuals = residuals.standardised(q @ anchor)
    exact = residuals.present & (residuals.widths == 0)
    offset = jnp.sum(jnp.where(exact, base.log_density(residuals.points), 0)) / count
    return Posterior(regression, errors, residuals, offset), NormalStart(start, inverse)


def _learned_start(constant: Array, median_error: Array, count: Array) -> Array:
    """A Cholesky factor. The errors' median is less sure than their base's place, so the base's
    location moves against the mean of the fitted values."""
    size, error = len(constant), START_WIDTH / jnp.sqrt(count)
    extra = (START_WIDTH * median_error) ** 2 * jnp.outer(constant, constant)
    free = jnp.linalg.cholesky(error**2 * jnp.eye(size, dtype=constant.dtype) + extra)
    factor = jnp.diag(jnp.full(size + 3, error).at[-1].set(0.7))
    return factor.at[:size, :size].set(free).at[size, :size].set(-constant @ free)
