"""Inverts an increasing function in a fixed number of steps."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike


def bisect(
    increasing: Callable[[Array], Array],
    target: Array,
    low: ArrayLike,
    high: ArrayLike,
    num_steps: int,
) -> Array:
    """Solve increasing(x) = target, elementwise, by halving the bracket `num_steps` times."""

    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        short = increasing(middle) < target
        return jnp.where(short, middle, ends[0]), jnp.where(short, ends[1], middle)

    low, high, _ = jnp.broadcast_arrays(low, high, target)
    low, high = lax.fori_loop(0, num_steps, halve, (low, high))
    return jnp.asarray(low + high) / 2
