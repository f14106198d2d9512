"""Hamiltonian Monte Carlo on the splits and hyperparameters, with the units summed out."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from ptjax.empirical_bayes import gibbs
from ptjax.empirical_bayes.model import Model, State
from ptjax.empirical_bayes.whitening import Whitening
from ptjax.sampling.streams import subkey, to_normal, uniform_pair
from ptjax.tree.beta import branch_sum, log_beta_excess, shares
from ptjax.tree.layout import signed

import os

TRAJECTORY = float(os.environ.get("TRAJ", 2.5))
MAX_LEAPFROGS = 256
TARGET_ACCEPTANCE = float(os.environ.get("ACC", 0.8))


class Tuning(NamedTuple):
    """The coordinates, and how fast the step size adapts: 0 once warm-up is over."""

    whitening: Whitening
    adaptation: Float[Array, ""]


class HMCState(NamedTuple):
    population: State
    step_size: Float[Array, ""]


def log_posterior(model: Model, state: State, alpha: Array | None = None) -> Float[Array, ""]:
    """The log density of the logits and hyperparameters given the data, up to a constant."""
    alpha = model.prior.alpha(state.hyper) if alpha is None else alpha
    log_shares = jax.nn.log_sigmoid(signed(state.logits))
    masses = jnp.exp(model.prior.layout.along_paths(log_shares))
    log_likelihood = jnp.sum(model.weights * jnp.log(masses @ model.likelihood))
    log_prior = branch_sum(alpha * (log_shares - jnp.log(shares(alpha))))
    if state.hyper.size:
        log_prior -= log_beta_excess(alpha[:, 0], alpha[:, 1])
    return log_likelihood + jnp.sum(log_prior) + model.prior.log_density(state.hyper)


def step(key: Array, state: HMCState, model: Model, tuning: Tuning) -> tuple[HMCState, Array]:
    """One trajectory, and then a Gibbs sweep if the model lists its units.

    Gibbs redraws the splits that hold few units, whose long tails HMC crosses slowly. Also returns
    the acceptance probability.
    """
    whitening, start, dtype = tuning.whitening, state.population, state.step_size.dtype
    size = start.logits.size

    def potential(position: Array) -> tuple[Array, State]:
        hyper = start.hyper + whitening.hyper_factor @ position[size:]
        alpha = model.prior.alpha(hyper)
        mean, sd = whitening.conditional(alpha)
        point = State(
            whitening.centre.logits + whitening.basis @ (mean + sd * position[:size]), hyper
        )
        return -log_posterior(model, point, alpha) - jnp.sum(jnp.log(sd)), point

    mean, sd = whitening.conditional(model.prior.alpha(start.hyper))
    position = (whitening.inverse @ (start.logits - whitening.centre.logits) - mean) / sd
    position = jnp.concatenate([position, jnp.zeros_like(start.hyper)])
    for_momentum, spare = uniform_pair(key, 3, (position.size + 1,), dtype)
    momentum = to_normal(for_momentum[1:])
    # Random sizes avoid periodic orbits, and the small ones get out of stiff regions.
    step_size = state.step_size * 1.3 * jnp.sqrt(spare[0])
    num_leapfrogs = jnp.ceil(TRAJECTORY / state.step_size).clip(1, MAX_LEAPFROGS).astype(int)

    def leapfrog(index: Array, carry: tuple) -> tuple:
        position, momentum, first_energy, _, _ = carry
        (height, reached), slope = jax.value_and_grad(potential, has_aux=True)(position)
        momentum -= jnp.where(index > 0, step_size / 2, 0) * slope
        energy = (height, jnp.sum(momentum**2) / 2)
        first_energy = jax.tree.map(
            lambda new, old: jnp.where(index > 0, old, new), energy, first_energy
        )
        momentum -= step_size / 2 * slope
        return position + step_size * momentum, momentum, first_energy, energy, reached

    # Pass 0 only evaluates the start, so that the gradient is compiled once.
    unset = (jnp.zeros((), dtype),) * 2
    carry = (position, momentum, unset, unset, start)
    *_, before, after, reached = lax.fori_loop(0, num_leapfrogs + 1, leapfrog, carry)
    log_ratio = (before[0] - after[0]) + (before[1] - after[1])
    acceptance = jnp.where(jnp.isfinite(log_ratio), jnp.exp(jnp.minimum(log_ratio, 0)), 0)
    population = jax.tree.map(
        lambda new, old: jnp.where(spare[1] < acceptance, new, old), reached, start
    )
    if model.unit_rows is not None:
        population = gibbs.step(subkey(key, 2), population, model)[0]
    tuned = state.step_size * jnp.exp(tuning.adaptation * (acceptance - TARGET_ACCEPTANCE))
    return HMCState(population, jnp.minimum(tuned, math.pi / 2)), acceptance
