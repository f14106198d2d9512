"""Redraws the default prior's base from far and wide.

A wide base with sharp splits and a narrow base on one cluster can explain the same population.
HMC seldom crosses from one such mode to another.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.stats import norm

from ptjax.empirical_bayes.model import Model, State
from ptjax.empirical_bayes.priors import LearnedTree
from ptjax.empirical_bayes.summed_out import log_posterior
from ptjax.empirical_bayes.whitening import Whitening
from ptjax.sampling.streams import subkey, to_normal, uniform_pair
from ptjax.sampling.variates import choose_cells

_CANDIDATES = 16
_LOG_SCALE_MEAN, _LOG_SCALE_SD = -1.2, 1.3


def step(key: Array, state: State, model: Model, whitening: Whitening) -> State:
    """Choose among the current base and new ones by their importance weights, which is exact.

    It chooses twice: with the splits held, and then with their whitened coordinates held.
    """
    prior = model.prior
    assert isinstance(prior, LearnedTree)
    masses = prior.layout.masses(whitening.centre.logits)[-prior.midpoints.size :]

    def propose(key: Array, hyper: Array) -> Array:
        """Bases that each lie within about their own scale of a random unit."""
        cells = choose_cells(key, 0, jnp.ones((masses.size, _CANDIDATES), masses.dtype), masses)
        for_scale, for_location = map(to_normal, uniform_pair(key, 1, cells.shape, masses.dtype))
        log_scales = _LOG_SCALE_MEAN + _LOG_SCALE_SD * for_scale
        locations = prior.midpoints[cells] + jnp.exp(log_scales) * for_location
        return jnp.column_stack([jnp.full_like(locations, hyper[0]), locations, log_scales])

    def log_proposal(hyper: Array) -> Array:
        near = norm.logpdf(hyper[1], prior.midpoints, jnp.exp(hyper[2]))
        by_scale = norm.logpdf(hyper[2], _LOG_SCALE_MEAN, _LOG_SCALE_SD)
        return jax.nn.logsumexp(near, b=masses) + by_scale

    def choose(splits_follow: Array, state: State) -> State:
        own_key = subkey(key, splits_follow)
        position = whitening.position_of(state.logits, prior.alpha(state.hyper))[0]

        def weigh(hyper: Array) -> tuple[State, Array]:
            alpha = prior.alpha(jnp.where(splits_follow, hyper, state.hyper))
            logits, log_jacobian = whitening.logits_at(position, alpha)
            new = State(logits, hyper)
            return new, log_posterior(model, new) + log_jacobian - log_proposal(hyper)

        bases = jnp.concatenate([state.hyper[None], propose(own_key, state.hyper)])
        candidates, log_weights = jax.vmap(weigh)(bases)
        gumbel = -jnp.log(-jnp.log(uniform_pair(own_key, 2, log_weights.shape, masses.dtype)[0]))
        return jax.tree.map(lambda x: x[jnp.nanargmax(log_weights + gumbel)], candidates)

    return lax.fori_loop(0, 2, choose, state)
