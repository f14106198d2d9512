"""A split's Bayes factor against the base, which is most of the work in a density fit."""

import math

import jax.numpy as jnp
from jax import Array

from ptjax.tree.beta import split_log_evidence

Pair = tuple[Array, Array]

_SHIFT = 8
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)


def log_split_factor(concentration: Array, base_shares: Pair, counts: Pair) -> Array:
    """log E[(Y / g₀)^n₀ ((1 - Y) / g₁)^n₁] for Y ~ Beta(ν g₀, ν g₁). The arguments broadcast.

    This is `split_log_evidence`, whose care over cancellation takes 31 logarithms. In float64
    there are digits to spare and logarithms are slow, so there it is done with 7.
    """
    alpha = [concentration * share for share in base_shares]
    if concentration.dtype != jnp.float64:
        pairs = (
            jnp.stack(jnp.broadcast_arrays(*each), -1) for each in (alpha, counts, base_shares)
        )
        return split_log_evidence(*pairs)
    left, left_product = _rising(alpha[0], counts[0])
    right, right_product = _rising(alpha[1], counts[1])
    both, product = _rising(concentration, counts[0] + counts[1])
    return left + right - both - jnp.log(left_product / product * right_product)


def _rising(a: Array, n: Array) -> Pair:
    """(u, v) with log[Γ(a + n) / (Γ(a) a^n)] = u - n - log v, by Stirling's series at a + 8."""
    a = jnp.where(n == 0, 1, a)
    b = a + _SHIFT
    u = (b + n - 0.5) * jnp.log1p(n / b) + n * jnp.log(b / a) + _series(b + n) - _series(b)
    above, below = (math.prod((x + k for k in range(1, _SHIFT)), start=x) for x in (a + n, a))
    return u, above / below


def _series(x: Array) -> Array:
    inverse = 1 / x
    return sum((c * inverse ** (2 * k + 1) for k, c in enumerate(_STIRLING)), jnp.zeros_like(x))
