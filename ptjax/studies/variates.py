"""Draws for simulations. The usual distributions avoid `jax.random`, which compiles slowly."""

from functools import singledispatch

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution

from ptjax.numerics.variates import beta_logits, log_gamma, student_t, uniforms


@singledispatch
def draw(part: Distribution, key: Array, size: int) -> ArrayLike:
    """Independent draws from a scalar distribution, or an atom's one value."""
    with jax.numpy_rank_promotion("allow"):  # NumPyro relies on it.
        return part.sample(key, (size,))


@draw.register
def _(part: float, key: Array, size: int) -> ArrayLike:
    return part


@draw.register(dist.Normal)
@draw.register(dist.Uniform)
@draw.register(dist.Exponential)
def _(part: Distribution, key: Array, size: int) -> ArrayLike:
    return part.icdf(uniforms(key, (size,)))


@draw.register
def _(part: dist.DiscreteUniform, key: Array, size: int) -> ArrayLike:
    return part.low + jnp.floor((part.high - part.low + 1) * uniforms(key, (size,)))


@draw.register
def _(part: dist.Gamma, key: Array, size: int) -> ArrayLike:
    return jnp.exp(log_gamma(key, 0, jnp.full(size, part.concentration, float))) / part.rate


@draw.register
def _(part: dist.Beta, key: Array, size: int) -> ArrayLike:
    shapes = jnp.array([[part.concentration1, part.concentration0]], float)
    return jax.nn.sigmoid(beta_logits(key, jnp.repeat(shapes, size, axis=0)))


@draw.register
def _(part: dist.StudentT, key: Array, size: int) -> ArrayLike:
    return part.loc + part.scale * student_t(key, jnp.full(size, part.df, float))
