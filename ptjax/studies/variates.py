"""Draws for simulations. The usual distributions avoid `jax.random`, which compiles slowly."""

from functools import singledispatch

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution

from ptjax.numerics.streams import subkey, to_normal, uniform_pair
from ptjax.numerics.variates import beta_logits, log_gamma

_LARGE_RATE = 1e4


def uniforms(key: Array, size: int) -> Array:
    return uniform_pair(key, 0, (size,), jnp.result_type(float))[0]


def normals(key: Array, size: int) -> Array:
    return to_normal(uniforms(key, size))


def poisson(key: Array, rate: Array) -> Array:
    """`jax.random.poisson` tests its proposals in float32, which distorts large counts.

    For those, a rounded normal with its skewness corrected has a CDF that is right to O(1 / rate).
    """
    z = normals(subkey(key, 0), rate.size)
    large = jnp.round(rate + jnp.sqrt(rate) * z + (z**2 - 1) / 6)
    small = jax.random.poisson(subkey(key, 1), jnp.minimum(rate, _LARGE_RATE))
    return jnp.where(rate < _LARGE_RATE, small, large)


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
    return part.icdf(uniforms(key, size))


@draw.register
def _(part: dist.DiscreteUniform, key: Array, size: int) -> ArrayLike:
    return part.low + jnp.floor((part.high - part.low + 1) * uniforms(key, size))


@draw.register
def _(part: dist.Gamma, key: Array, size: int) -> ArrayLike:
    return jnp.exp(log_gamma(key, 0, jnp.full(size, part.concentration, float))) / part.rate


@draw.register
def _(part: dist.Beta, key: Array, size: int) -> ArrayLike:
    shapes = jnp.array([[part.concentration1, part.concentration0]], float)
    return jax.nn.sigmoid(beta_logits(key, jnp.repeat(shapes, size, axis=0)))


@draw.register
def _(part: dist.StudentT, key: Array, size: int) -> ArrayLike:
    log_half_square = log_gamma(subkey(key, 0), 0, jnp.full(size, part.df / 2, float))
    ratio = normals(key, size) * jnp.sqrt(part.df / 2) * jnp.exp(-log_half_square / 2)
    return part.loc + part.scale * ratio
