"""Coordinates in which the posterior of the splits and hyperparameters is nearly standard normal.

Given the hyperparameters, the logits are roughly normal, with the data's information plus the
prior's. One basis diagonalises both, and in it the mean and scale follow the hyperparameters. So
what the data pin down stays put when the concentration moves, and the rest moves with the prior.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from ptjax.empirical_bayes.model import Model, State
from ptjax.tree.beta import branch_sum
from ptjax.tree.layout import signed

_FIRST_HYPER_SD = 0.1


class Whitening(NamedTuple):
    """logits = centre + basis @ (mean(hyper) + z / √precision(hyper)); hyper is linear in its z."""

    centre: State
    hyper_factor: Float[Array, "hyper hyper"]
    basis: Float[Array, "splits splits"]
    inverse: Float[Array, "splits splits"]
    squares: Float[Array, "splits splits"]
    information: Float[Array, " splits"]
    stiffness: Float[Array, "splits 2"]
    response: Float[Array, " splits"]
    data_pull: Float[Array, " splits"]

    def conditional(self, alpha: Float[Array, "splits 2"]) -> tuple[Array, Array]:
        """The approximate mean and sd along each basis vector, given the prior's alphas."""
        prior_precision = branch_sum(alpha * self.stiffness) @ self.squares
        gap = jnp.log(alpha[:, 0] / alpha[:, 1]) - self.centre.logits
        pull = prior_precision * (self.inverse @ (self.response * gap)) + self.data_pull
        precision = self.information + prior_precision
        return pull / precision, jax.lax.rsqrt(precision)

    def logits_at(self, position: Array, alpha: Array) -> tuple[Array, Array]:
        """The logits at these coordinates, and the log Jacobian of that map up to a constant."""
        mean, sd = self.conditional(alpha)
        return self.centre.logits + self.basis @ (mean + sd * position), jnp.sum(jnp.log(sd))

    def position_of(self, logits: Array, alpha: Array) -> tuple[Array, Array]:
        """The inverse of `logits_at`, and the log Jacobian that it gives."""
        mean, sd = self.conditional(alpha)
        return (self.inverse @ (logits - self.centre.logits) - mean) / sd, jnp.sum(jnp.log(sd))


@jax.jit
def whiten(model: Model, draws: State, probes: Float[Array, "probes splits"]) -> Whitening:
    """Fit the coordinates to `draws` (draws, ...), which may all be one point, such as the mode.

    The data's information is averaged over the logits `probes`.
    """
    centre = jax.tree.map(lambda x: jnp.mean(x, axis=0), draws)
    deviations = draws.hyper - centre.hyper[None]
    identity = jnp.eye(centre.hyper.size, dtype=centre.hyper.dtype)
    covariance = deviations.T @ deviations / len(deviations)
    ridge = jnp.where(jnp.diag(covariance) > 1e-10, 0.05 * jnp.diag(covariance), _FIRST_HYPER_SD**2)
    hyper_factor = jnp.linalg.cholesky(covariance + identity * ridge[None])

    alpha = model.prior.alpha(centre.hyper)
    # With share Y, the prior's slope in the logit is a (1 - Y) - b Y. Where the data's slope
    # cancels it, the curvature beyond the data's information is a (1 - Y)² + b Y².
    opposite = jnp.mean(jax.nn.sigmoid(-signed(draws.logits)), axis=0)
    prior_precision = branch_sum(alpha * opposite**2)
    # Far from its own mode, the prior pulls with a constant force, not as a spring.
    log_odds = jnp.log(alpha[:, 0] / alpha[:, 1])
    response = (1 + (log_odds + jnp.log(opposite[:, 0] / opposite[:, 1])) ** 4) ** -0.25
    prior_sd = jax.lax.rsqrt(prior_precision)
    information = jnp.mean(jax.lax.map(lambda z: _information(model, z), probes), axis=0)
    information *= jnp.outer(prior_sd, prior_sd)
    # Levels respond differently to the concentration, so where the data allow, keep them apart.
    nudge = jnp.diag(0.05 * model.prior.layout.levels.astype(prior_sd.dtype))
    vectors = jnp.linalg.eigh(information + nudge)[1]
    basis = prior_sd[:, None] * vectors
    along = jnp.sum(vectors * (information @ vectors), axis=0).clip(min=0)
    inverse = vectors.T / prior_sd[None]
    data_pull = -inverse @ (response * (log_odds - centre.logits))
    return Whitening(
        centre, hyper_factor, basis, inverse, basis**2, along, opposite**2, response, data_pull
    )


def _information(model: Model, logits: Array) -> Array:
    """The weighted sum of the rows' scores' outer products: an estimate of Fisher information."""
    layout = model.prior.layout
    joint = model.likelihood.T * layout.masses(logits)[None]
    branches = layout.branch_totals(joint / jnp.sum(joint, axis=1, keepdims=True))
    scores = (
        branches[..., 0] * jax.nn.sigmoid(-logits)[None]
        - branches[..., 1] * jax.nn.sigmoid(logits)[None]
    )
    return scores.T @ (model.weights.astype(scores.dtype)[:, None] * scores)
