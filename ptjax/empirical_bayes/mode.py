"""Finds the posterior mode, where HMC starts on large data."""

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from ptjax.empirical_bayes.model import Model, State
from ptjax.empirical_bayes.summed_out import log_posterior
from ptjax.empirical_bayes.whitening import Whitening

_ITERATIONS = 60


@jax.jit
def improve_mode(model: Model, whitening: Whitening) -> State:
    """L-BFGS from the whitening's centre, in its coordinates.

    The concentration stays at its typical value: the joint mode would run off to infinity with it.
    """
    start = whitening.centre
    sd = whitening.conditional(model.prior.alpha(start.hyper))[1]
    free = 0.1 * (jnp.arange(start.hyper.size) > 0).astype(sd.dtype)

    def place(offset: State) -> State:
        return State(
            start.logits + whitening.basis @ (sd * offset.logits), start.hyper + free * offset.hyper
        )

    def loss(offset: State) -> Array:
        value = -log_posterior(model, place(offset))
        return jnp.where(jnp.isnan(value), jnp.inf, value)

    search = optax.scale_by_backtracking_linesearch(
        30, decrease_factor=0.4, increase_factor=jnp.inf
    )
    optimiser = optax.lbfgs(linesearch=search)

    def descend(_: Array, carry: tuple[State, optax.OptState]) -> tuple[State, optax.OptState]:
        offset, memory = carry
        value, grad = jax.value_and_grad(loss)(offset)
        updates, memory = optimiser.update(
            grad, memory, offset, value=value, grad=grad, value_fn=loss
        )
        improved = optax.tree.get(memory, "value") < value
        return jax.tree.map(
            lambda x, move: jnp.where(improved, x + move, x), offset, updates
        ), memory

    origin = jax.tree.map(lambda x: jnp.zeros_like(x, model.weights.dtype), start)
    best = lax.fori_loop(0, _ITERATIONS, descend, (origin, optimiser.init(origin)))[0]
    return jax.tree.map(lambda x: x.astype(sd.dtype), place(best))
