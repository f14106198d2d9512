"""The posterior density of the splits and hyperparameters, with the units summed out."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from ptjax.empirical_bayes.model import Model, State
from ptjax.tree.beta import branch_sum, log_beta_excess, shares
from ptjax.tree.layout import signed


def log_posterior(model: Model, state: State) -> Float[Array, ""]:
    """log p(logits, hyper | data), up to a constant."""
    alpha = model.prior.alpha(state.hyper)
    log_shares = jax.nn.log_sigmoid(signed(state.logits))
    masses = jnp.exp(model.prior.layout.along_paths(log_shares))
    log_likelihood = jnp.sum(model.weights * jnp.log(masses @ model.likelihood))
    log_prior = branch_sum(alpha * (log_shares - jnp.log(shares(alpha))))
    if state.hyper.size:
        log_prior -= log_beta_excess(alpha[:, 0], alpha[:, 1])
    return log_likelihood + jnp.sum(log_prior) + model.prior.log_density(state.hyper)


def slopes(
    model: Model, logits: Float[Array, " splits"], alpha: Float[Array, "splits 2"]
) -> tuple[Float[Array, " splits"], Float[Array, "splits 2"]]:
    """The gradient of `log_posterior` in the logits and in the alphas, without the hyperprior.

    It runs and compiles several times faster than automatic differentiation. The slope in the
    alphas is good to 1e-4, which is enough to steer a trajectory whose end is checked exactly.
    """
    layout, share = model.prior.layout, jax.nn.sigmoid(signed(logits))
    masses, weights = layout.along_paths(share, jnp.multiply), model.weights.astype(share.dtype)
    expected_counts = masses * (model.likelihood @ (weights / (masses @ model.likelihood)))
    pull = alpha + layout.branch_totals(expected_counts)
    by_logit = pull[:, 0] * share[:, 1] - pull[:, 1] * share[:, 0]

    total = branch_sum(alpha)[:, None]
    floor = jnp.finfo(share.dtype).tiny
    by_alpha = jnp.log(jnp.maximum(share * (total + 1.5) / (alpha + 1.5), floor))
    return by_logit, by_alpha + _digamma_remainder(total) - _digamma_remainder(alpha)


def _digamma_remainder(x: Array) -> Array:
    """ψ(x) - log(x + 3/2), from two steps of the recurrence and a Padé term."""
    return 1 / (24 * (x + 1.5) ** 2 + 4.2) - (2 * x + 1) / (x * (x + 1))
