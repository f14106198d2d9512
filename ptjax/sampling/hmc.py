"""Hamiltonian Monte Carlo with a dense metric, on any log density."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from ptjax.numerics.precision import AnyArray
from ptjax.numerics.products import transposed
from ptjax.numerics.streams import to_normal, uniform_pair
from ptjax.sampling.metropolis import choose

TARGET_ACCEPTANCE = 0.8
# Each trajectory's step is this multiple of the tuned one, times the root of a uniform variate.
# Random sizes avoid periodic orbits, and the small ones get out of stiff regions.
_JITTER = 1.3
_DIVERGENT_ENERGY = 1000.0


class State(NamedTuple):
    """`latent` holds any variables that the target updates by itself."""

    position: Float[AnyArray, " size"]
    step_size: Float[AnyArray, ""]
    latent: Any = None


class Tuning(NamedTuple):
    """What warm-up sets, for all chains alike.

    Attributes:
        factor: A square root of the inverse metric, which is about the posterior's covariance.
        adaptation: How fast the step size seeks the target acceptance; 0 after warm-up.
    """

    factor: Any
    num_leapfrogs: Any
    adaptation: Any


class Info(NamedTuple):
    """About one transition. The gradient is that at the new position."""

    acceptance: Float[Array, ""]
    divergent: Bool[Array, ""]
    gradient: Float[Array, " size"]


class _Point(NamedTuple):
    position: Array
    log_density: Array
    gradient: Array


def step(
    key: Array, state: State, log_density: Callable[[Array], Array], tuning: Tuning
) -> tuple[State, Info]:
    """One leapfrog trajectory from a fresh momentum, and the Metropolis test of its end.

    >>> import jax, jax.numpy as jnp
    >>> tuning = Tuning(factor=jnp.eye(2), num_leapfrogs=5, adaptation=0.0)
    >>> start = State(jnp.ones(2), step_size=jnp.array(0.1))
    >>> state, info = step(jax.random.key(0), start, lambda x: -x @ x / 2, tuning)
    >>> bool(info.acceptance > 0.95)
    True
    """
    position, dtype = state.position, state.position.dtype
    first_momentum = to_normal(uniform_pair(key, 0, position.shape, dtype)[0])
    for_jitter, for_test = uniform_pair(key, 1, (), dtype)
    step_size = state.step_size * _JITTER * jnp.sqrt(for_jitter)

    to_velocity = transposed(tuning.factor)

    def leapfrog(index: Array, carry: tuple) -> tuple:
        position, momentum, first, _ = carry
        here = _Point(position, *jax.value_and_grad(log_density)(position))
        kick = jnp.where((index == 0) | (index == tuning.num_leapfrogs), 0.5, 1).astype(dtype)
        momentum += kick * step_size * (here.gradient @ tuning.factor)
        position += step_size * (momentum @ to_velocity)
        return position, momentum, choose(index == 0, here, first), here

    # The loop takes the half kicks at both ends too, so that the gradient is compiled once.
    blank = _Point(position, jnp.zeros((), dtype), position)
    carry = (position, first_momentum, blank, blank)
    _, momentum, first, last = lax.fori_loop(0, tuning.num_leapfrogs + 1, leapfrog, carry)
    gain = last.log_density - first.log_density - jnp.sum(momentum**2 - first_momentum**2) / 2
    divergent = ~(jnp.abs(gain) < _DIVERGENT_ENERGY)
    acceptance = jnp.where(divergent, 0, jnp.exp(jnp.minimum(gain, 0)))
    reached = choose(for_test < acceptance, last, first)
    tuned = state.step_size * jnp.exp(tuning.adaptation * (acceptance - TARGET_ACCEPTANCE))
    # In a well-fitted metric, a longer step would pass a quarter of an orbit.
    tuned = jnp.minimum(tuned, math.pi / 2)
    return State(reached.position, tuned, state.latent), Info(
        acceptance, divergent, reached.gradient
    )
