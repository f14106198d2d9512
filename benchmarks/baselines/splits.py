"""Beta splits for NUTS, non-centred by hand."""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import betaln


def non_centred_splits(name, left, right):
    """Beta(left, right) variables. NUTS moves their logits, roughly standardised."""
    score = numpyro.sample(name, dist.Normal(jnp.zeros_like(left)).mask(False).to_event(1))
    sd = jnp.sqrt(1 / left + 1 / right)
    logit = jnp.log(left / right) + sd * score
    log_kernel = left * jax.nn.log_sigmoid(logit) + right * jax.nn.log_sigmoid(-logit)
    numpyro.factor(f"{name} prior", jnp.sum(log_kernel - betaln(left, right) + jnp.log(sd)))
    return jax.nn.sigmoid(logit)
