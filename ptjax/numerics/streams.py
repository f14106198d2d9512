"""Random numbers that XLA fuses into the arithmetic that uses them.

On CPU, `jax.random` lowers its Threefry hash to a loop, which stops fusion, and keeps one of the
two words that each hash gives. This is the same hash (Threefry-2x32, 20 rounds), unrolled. One
key feeds any number of independent numbered streams, so a kernel needs no key splitting.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from ptjax.numerics.programs import program

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = np.uint32(0x1BD11BDA)
# jax.random.split and fold_in count from 0 in the first word, so streams start well above.
_FIRST_STREAM = np.uint32(2**31)
_SUBKEY_STREAM = np.uint32(2**30)


@jax.jit
def threefry(key: Array, high: Array, low: Array) -> tuple[Array, Array]:
    """Hash the counter (high, low), uint32 arrays of one shape, to two random words."""
    words = jax.random.key_data(key)
    schedule = (words[0], words[-1], words[0] ^ words[-1] ^ _KEY_PARITY)
    high, low = high + schedule[0], low + schedule[1]
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            high = high + low
            low = ((low << bits) | (low >> (32 - bits))) ^ high
        high = high + schedule[group % 3]
        low = low + schedule[(group + 1) % 3] + np.uint32(group)
    return high, low


@program
def subkey(key: Array, index: ArrayLike) -> Array:
    """A new key for each `index`, like `jax.random.fold_in`."""
    words = threefry(key, jnp.asarray(_SUBKEY_STREAM), jnp.asarray(index).astype(jnp.uint32))
    # Without the barrier XLA copies a key's whole descent into each use, and compiles for seconds.
    return jax.random.wrap_key_data(lax.optimization_barrier(jnp.stack(words)), impl="threefry2x32")


def uniform_pair(
    key: Array, stream: ArrayLike, shape: tuple[int, ...], dtype: DTypeLike
) -> tuple[Array, Array]:
    """Two independent arrays of uniforms on the open interval (0, 1).

    They have 23 random bits in float32 and 32 in float64.
    """
    high = jnp.full(shape, jnp.asarray(stream).astype(jnp.uint32) + _FIRST_STREAM)
    low = lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
    first, second = threefry(key, high, low)
    return _to_uniform(first, dtype), _to_uniform(second, dtype)


def to_normal(uniform: Array) -> Array:
    """Standard normals from uniforms."""
    return math.sqrt(2) * lax.erf_inv(2 * uniform - 1)


def _to_uniform(word: Array, dtype: DTypeLike) -> Array:
    if jnp.dtype(dtype) == jnp.float64:
        return (word.astype(dtype) + 0.5) * 2.0**-32
    # Signed integers convert in one vector instruction, unsigned ones do not.
    return ((word >> 9).astype(jnp.int32).astype(dtype) + 0.5) * 2.0**-23
