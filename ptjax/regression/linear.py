"""The linear model's posterior, in coordinates where the design's columns are orthonormal."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float

from ptjax.numerics.programs import program
from ptjax.numerics.streams import to_normal, uniform_pair
from ptjax.regression.errors import StatedErrors
from ptjax.regression.learning import Guess, learn, orthonormalise
from ptjax.regression.posterior import Posterior
from ptjax.regression.rows import Rows
from ptjax.regression.settings import SETTINGS


class Linear(NamedTuple):
    """β = anchor + basis · free. The rows that go with it are residuals from the anchor.

    The prior is free ~ N(prior_mean, prior_sd² I).
    """

    columns: Float[Array, "terms rows"]
    anchor: Float[Array, " terms"]
    basis: Float[Array, "terms terms"]
    prior_mean: Float[Array, " terms"]
    prior_sd: Array

    def beta(self, free: Array) -> Array:
        return self.anchor + self.basis @ free

    def fitted(self, free: Array) -> Array:
        return free @ self.columns

    def log_prior(self, free: Array) -> Array:
        # Less its value at 0, which float32 could not hold beside the changes.
        scaled = free / self.prior_sd
        return jnp.sum(scaled * (self.prior_mean / self.prior_sd - scaled / 2))


class NormalStart(NamedTuple):
    """Independent normals around 0."""

    sds: Float[Array, " size"]

    def log_density(self, point: Array) -> Array:
        return -jnp.sum((point / self.sds) ** 2) / 2

    def draw(self, key: Array, count: int) -> Array:
        uniforms = uniform_pair(key, 0, (count, len(self.sds)), self.sds.dtype)[0]
        return to_normal(uniforms) * self.sds[None]


@program
def linear_posterior(
    design: Float[Array, "rows terms"], rows: Rows, stated: StatedErrors | None = None
) -> tuple[Posterior, Guess]:
    """Run the pilot, and set up the posterior under the default errors or the `stated` ones.

    The prior on β is Zellner's: each orthonormal direction moves the fitted values by about 10
    times the response's own spread, around the fit to a constant. Under the default errors it
    weights the rows as the pilot does, so that wild ones count for nothing.
    """
    learned = learn(design, design, rows)
    spread, anchor, count = learned.errors.spread, learned.coefficients, rows.num_present
    weights = learned.weights if stated is None else rows.present.astype(design.dtype)
    q, r = orthonormalise(weights[:, None] * design, rows)
    constant = weights @ q / count
    level = jnp.sum(weights**2 * rows.points) / jnp.sum(weights**2)
    variation = jnp.sum((weights * rows.points - level * q @ constant) ** 2) / count
    basis = spread * solve_triangular(r, jnp.eye(len(r), dtype=r.dtype))
    regression = Linear(
        (design @ basis).T,
        anchor,
        basis,
        (level * constant - r @ anchor) / spread,
        SETTINGS.prior_width * jnp.maximum(jnp.sqrt(variation) / spread, 1),
    )
    if stated is not None:
        # A stated base may be centred anywhere, so the start is as wide as the errors themselves.
        guess = Guess(jnp.zeros_like(anchor), jnp.full_like(anchor, 2))
        return Posterior(
            regression, stated, rows.standardised(design @ anchor), design[:, :0]
        ), guess
    residuals = learned.rows.standardised(design @ anchor)
    posterior = learned.posterior(regression, residuals, r / spread)
    centre, sds = learned.guess
    own_sds = jnp.full_like(anchor, learned.location_error)
    return posterior, Guess(jnp.append(0 * anchor, centre), jnp.append(own_sds, sds))
