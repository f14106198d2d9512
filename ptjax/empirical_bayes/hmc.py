"""Hamiltonian Monte Carlo on the splits and hyperparameters, with the units summed out."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from ptjax.empirical_bayes import exchange, gibbs
from ptjax.empirical_bayes.model import Model, State
from ptjax.empirical_bayes.priors import LearnedTree
from ptjax.empirical_bayes.summed_out import log_posterior, slopes
from ptjax.empirical_bayes.whitening import Whitening
from ptjax.numerics.streams import subkey, to_normal, uniform_pair

# Hyperparameters bend the posterior, and crossing it then takes several times as long.
FIXED_TREE_TRAJECTORY, TRAJECTORY = 1.8, 4.5
MAX_LEAPFROGS = 256
TARGET_ACCEPTANCE = 0.8


class Tuning(NamedTuple):
    """The coordinates, and how fast the step size adapts: 0 once warm-up is over."""

    whitening: Whitening
    adaptation: Float[Array, ""]


class HMCState(NamedTuple):
    population: State
    step_size: Float[Array, ""]


def step(key: Array, state: HMCState, model: Model, tuning: Tuning) -> tuple[HMCState, Array]:
    """One trajectory, and then a Gibbs sweep if the model lists its units.

    Gibbs redraws the splits that hold few units, whose long tails HMC crosses slowly. Under the
    default prior, very many units get `exchange` moves instead. Also returns the acceptance
    probability.
    """
    whitening, start, dtype = tuning.whitening, state.population, state.step_size.dtype
    size = start.logits.size

    def place(position: Array) -> tuple[Array, ...]:
        """The logits, the alphas, the log Jacobian, the hyperprior and the hyperparameters."""
        hyper = start.hyper + whitening.hyper_factor @ position[size:]
        alpha = model.prior.alpha(hyper)
        logits, log_jacobian = whitening.logits_at(position[:size], alpha)
        return logits, alpha, log_jacobian, model.prior.log_density(hyper), hyper

    position, first_jacobian = whitening.position_of(start.logits, model.prior.alpha(start.hyper))
    position = jnp.concatenate([position, jnp.zeros_like(start.hyper)])
    for_momentum, spare = uniform_pair(key, 3, (position.size + 1,), dtype)
    first_momentum = to_normal(for_momentum[1:])
    # Random sizes avoid periodic orbits, and the small ones get out of stiff regions.
    step_size = state.step_size * 1.3 * jnp.sqrt(spare[0])
    length = TRAJECTORY if start.hyper.size else FIXED_TREE_TRAJECTORY
    num_leapfrogs = jnp.ceil(length / state.step_size).clip(1, MAX_LEAPFROGS).astype(int)

    def leapfrog(index: Array, carry: tuple) -> tuple:
        position, momentum = carry[:2]
        (logits, alpha, log_jacobian, _, hyper), pull_back = jax.vjp(place, position)
        one = jnp.ones((), dtype)
        (force,) = pull_back((*slopes(model, logits, alpha), one, one, jnp.zeros_like(hyper)))
        momentum += jnp.where((index == 0) | (index == num_leapfrogs), 0.5, 1) * step_size * force
        return position + step_size * momentum, momentum, State(logits, hyper), log_jacobian

    # The loop takes the half kicks at both ends too, so that the gradient is compiled once.
    carry = (position, first_momentum, start, first_jacobian)
    _, momentum, reached, log_jacobian = lax.fori_loop(0, num_leapfrogs + 1, leapfrog, carry)
    ends = jax.tree.map(lambda *both: jnp.stack(both), start, reached)
    ends = jax.tree.map(lambda x: x.astype(model.weights.dtype), ends)
    before, after = jax.vmap(log_posterior, (None, 0))(model, ends)
    kinetic_gain = jnp.sum(momentum**2 - first_momentum**2) / 2
    log_ratio = (after - before).astype(dtype) + (log_jacobian - first_jacobian) - kinetic_gain
    acceptance = jnp.where(jnp.isfinite(log_ratio), jnp.exp(jnp.minimum(log_ratio, 0)), 0)
    population = jax.tree.map(
        lambda new, old: jnp.where(spare[1] < acceptance, new, old), reached, start
    )
    if model.unit_rows is not None:
        population = gibbs.step(subkey(key, 2), population, model)[0]
    elif isinstance(model.prior, LearnedTree) and model.has_many_units:
        population = exchange.step(subkey(key, 4), population, model, whitening.centre.logits)
    tuned = state.step_size * jnp.exp(tuning.adaptation * (acceptance - TARGET_ACCEPTANCE))
    return HMCState(population, jnp.minimum(tuned, math.pi / 2)), acceptance
