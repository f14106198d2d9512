"""Ratios of gamma functions, which are most of the work in a density fit or a test."""

import math
from functools import reduce

import jax.numpy as jnp
from jax import Array

from ptjax.tree.beta import STIRLING_FROM, STIRLING_SERIES, split_log_evidence

Pair = tuple[Array, Array]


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

    def rising(a: Array, n: Array) -> Pair:
        term, divisor = gamma_ratio(a + n, a, n)
        return term + n * jnp.log(rising_base(a) / a), divisor

    left, right = (rising(jnp.where(n == 0, 1, a), n) for a, n in zip(alpha, counts, strict=True))
    both = rising(concentration, counts[0] + counts[1])
    return left[0] + right[0] - both[0] - jnp.log(left[1] / both[1] * right[1])


def gamma_ratio(top: Array, bottom: Array, gap: Array) -> Pair:
    """(u, v) with log[Γ(top) / Γ(bottom)] = u - log v + gap · (log `rising_base`(bottom) - 1).

    `gap` is top - bottom, which the caller knows without rounding. It can also multiply the v of
    several ratios before it takes one logarithm, and cancel their last terms exactly.
    """
    (above, top_product), (below, bottom_product) = _stirling(top), _stirling(bottom)
    term = (top - 0.5) * jnp.log1p(gap / rising_base(bottom)) + above - below
    return term, top_product / bottom_product


def rising_base(x: Array) -> Array:
    """Where Stirling's series is taken for Γ(x): far enough above x to be exact."""
    return x + STIRLING_FROM


def _stirling(x: Array) -> Pair:
    """The series at z = `rising_base`(x), and Γ(z) / (Γ(x) z^(z - x)), which cannot overflow."""
    inverse = 1 / rising_base(x)
    series = inverse * reduce(
        lambda rest, c: rest * inverse**2 + c, STIRLING_SERIES[::-1], 0 * inverse
    )
    return series, math.prod(
        ((x + k) * inverse for k in range(1, STIRLING_FROM)), start=x * inverse
    )
