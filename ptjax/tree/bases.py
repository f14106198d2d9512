"""What a tree needs from its base, for any continuous NumPyro distribution with a CDF.

NumPyro has no survival functions, and lacks several quantile functions. Here both tails keep their
relative precision, and quantiles come from the CDF.
"""

import math
from functools import singledispatch

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax
from jax.scipy import special
from jax.typing import ArrayLike
from numpyro.distributions import Distribution

from ptjax.checks import InputError
from ptjax.numerics.tails import from_outer_tail

# These skip the search, which is slow to compile.
_EXPLICIT_QUANTILES = (dist.Uniform, dist.Normal, dist.Logistic)


def require_usable(base: object) -> None:
    """Require one continuous, scalar NumPyro distribution with a CDF."""
    if not isinstance(base, Distribution):
        raise InputError(f"base is {base!r}: it must be a NumPyro distribution, like Normal(0, 1)")
    name = type(base).__name__
    if base.is_discrete or base.shape() != ():
        raise InputError(
            f"base is a {name} of shape {base.shape()}: it must be continuous and scalar. "
            "Use jax.vmap for a batch of trees"
        )
    try:
        jax.eval_shape(lambda: _tails(base, jnp.ones(())))
    except NotImplementedError:
        raise InputError(f"base is a {name}, which has no cdf: choose a base with one") from None


def support(base: Distribution) -> tuple[Array, Array]:
    """The ends of the support, which may be infinite."""
    lower = getattr(base.support, "lower_bound", -jnp.inf)
    upper = getattr(base.support, "upper_bound", jnp.inf)
    return jnp.asarray(lower, float), jnp.asarray(upper, float)


@jax.jit
def log_density(base: Distribution, x: Array) -> Array:
    """The log density, which is -inf outside the support and the inner limit at its ends."""
    lower, upper = support(base)
    outside = (x < lower) | (x > upper) | jnp.isinf(x)
    with jax.numpy_rank_promotion("allow"):  # NumPyro relies on it.
        value = base.log_prob(_moved_inside(base, x))
    return jnp.where(outside, -jnp.inf, jnp.where(jnp.isnan(x), jnp.nan, value))


@jax.jit
def tails(base: Distribution, x: Array) -> tuple[Array, Array]:
    """G(X < x) and G(X ≥ x), for any x on the extended real line."""
    lower, upper = support(base)
    inside = (x > lower) & (x < upper)
    below, above = _tails(base, jnp.where(inside, x, _inner_point(base)))
    at_end = jnp.where(jnp.isnan(x), jnp.nan, x >= upper)
    return jnp.where(inside, below, at_end), jnp.where(inside, above, 1 - at_end)


def rough_cdf(base: Distribution, x: Array) -> Array:
    """G(X < x) without relative precision in the tail, which for a normal is much quicker."""
    if type(base) is dist.Normal:
        return (1 + special.erf((x - base.loc) / base.scale * 0.5**0.5)) / 2
    return tails(base, x)[0]


def quantile(
    base: Distribution, below: Array, above: Array, bracket: tuple[Array, Array] | None = None
) -> Array:
    """The point with mass `below` to its left and `above` to its right; the two sum to 1.

    A `bracket` around the answer speeds up the search. Gradients are those of the exact inverse.
    """
    lower, upper = support(base)
    interior = (below > 0) & (above > 0)
    left, right = jnp.where(interior, below, 0.5), jnp.where(interior, above, 0.5)
    low, high = (lower, upper) if bracket is None else bracket
    low, high = jnp.where(interior, low, lower), jnp.where(interior, high, upper)
    if type(base) in _EXPLICIT_QUANTILES:
        root = tail_quantile(base, jnp.where(left > right, right, left), left > right)
        root = jnp.where(root < low, low, jnp.where(root > high, high, root)).astype(left.dtype)
    else:
        root = _solve(*lax.stop_gradient((base, left, right, low, high)))
        excess = _excess(base, root, left, right)
        slope = lax.stop_gradient(jnp.exp(log_density(base, root)))
        root -= (excess - lax.stop_gradient(excess)) / jnp.where(slope > 0, slope, 1)
    at_end = jnp.where(below == 0, lower, jnp.where(above == 0, upper, jnp.nan))
    return jnp.where(interior, root, at_end)


def tail_quantile(base: Distribution, tail: Array, upper: Array) -> Array:
    """The point with mass `tail` above it where `upper`, and otherwise below it."""
    if type(base) not in _EXPLICIT_QUANTILES:
        return quantile(base, jnp.where(upper, 1 - tail, tail), jnp.where(upper, tail, 1 - tail))
    if type(base) is dist.Uniform:
        length = tail * (base.high - base.low)
        return jnp.where(upper, base.high - length, base.low + length)
    z = normal_quantile(tail) if type(base) is dist.Normal else special.logit(tail)
    return base.loc + base.scale * jnp.where(upper, -z, z)


@jax.custom_jvp
def normal_quantile(p: Array) -> Array:
    """`ndtri`, with a slope that costs one exponential."""
    return special.ndtri(p)


normal_quantile.defjvps(lambda slope, z, _: slope * math.sqrt(2 * math.pi) * jnp.exp(z**2 / 2))


def _excess(base: Distribution, x: Array, below: Array, above: Array) -> Array:
    at_x = tails(base, x)
    return jnp.where(below <= above, at_x[0] - below, above - at_x[1])


def _solve(base: Distribution, below: Array, above: Array, low: Array, high: Array) -> Array:
    """Newton's method, kept safe by bisection over the floating-point numbers themselves."""
    info = jnp.finfo(below.dtype)
    low, high = (jnp.clip(end, -info.max, info.max).astype(below.dtype) for end in (low, high))
    target = jnp.minimum(below, above)

    def refine(carry: tuple) -> tuple:
        count, x, low, high, done = carry
        excess = _excess(base, x, below, above)
        low, high = jnp.where(excess < 0, x, low), jnp.where(excess < 0, high, x)
        newton = x - excess / jnp.exp(log_density(base, x))
        bracketed = (newton >= low) & (newton <= high)
        middle = _middle_float(low, high)
        close = jnp.abs(excess) <= target * info.eps**0.5
        exact = (jnp.abs(excess) <= 4 * info.eps * target) | (close & ~jnp.isfinite(newton))
        # Newton crawls in a tail, so every third step bisects.
        step = jnp.where(close | (bracketed & (count % 3 != 2)), newton.clip(low, high), middle)
        exhausted = (middle <= low) | (middle >= high)
        return count + 1, jnp.where(done | exact, x, step), low, high, done | close | exhausted

    try:
        start = jnp.broadcast_to(base.icdf(below), below.shape).astype(below.dtype)
    except (NotImplementedError, ImportError):
        start = jnp.full_like(below, jnp.nan)
    start = jnp.where((start >= low) & (start <= high), start, _middle_float(low, high))
    carry = (0, start, low, high, jnp.zeros(below.shape, bool))
    return lax.while_loop(lambda c: (c[0] < 3 * info.bits) & ~jnp.all(c[-1]), refine, carry)[1]


def _middle_float(low: Array, high: Array) -> Array:
    """The float with as many floats between it and `low` as between it and `high`."""
    integer = jnp.dtype(f"int{jnp.finfo(low.dtype).bits}")
    first, second = (
        jnp.where(end < 0, -1, 1) * lax.bitcast_convert_type(jnp.abs(end), integer)
        for end in (low, high)
    )
    middle = (first >> 1) + (second >> 1) + (first & second & 1)
    return jnp.sign(middle).astype(low.dtype) * lax.bitcast_convert_type(jnp.abs(middle), low.dtype)


def _inner_point(base: Distribution) -> Array:
    """Some point inside the support, to stand in where a value or gradient is masked out."""
    lower, upper = lax.stop_gradient(support(base))
    start = jnp.where(jnp.isinf(lower), jnp.minimum(0, upper - jnp.abs(upper) - 1), lower)
    stop = jnp.where(jnp.isinf(upper), start + jnp.abs(start) + 1, upper)
    return (start + stop) / 2


def _moved_inside(base: Distribution, x: Array) -> Array:
    """`x` in the open support, so that NumPyro's validation has nothing to object to."""
    lower, upper = lax.stop_gradient(support(base))
    info = jnp.finfo(x.dtype)
    inward = jnp.where(x == lower, 1, -1) * jnp.maximum(jnp.abs(x) * info.eps, info.tiny)
    at_end = jnp.isfinite(x) & ((x == lower) | (x == upper))
    stand_in = jnp.where(at_end, lax.stop_gradient(x + inward), _inner_point(base))
    return jnp.where((x > lower) & (x < upper), x, stand_in)


@singledispatch
def _tails(base: Distribution, x: Array) -> tuple[ArrayLike, ArrayLike]:
    below = base.cdf(x)
    return below, 1 - below


@_tails.register(dist.Normal)
@_tails.register(dist.Logistic)
def _(base: dist.Normal, x: Array) -> tuple[ArrayLike, ArrayLike]:
    return base.cdf(x), base.cdf(base.loc - (x - base.loc))


@_tails.register
def _(base: dist.Laplace, x: Array) -> tuple[ArrayLike, ArrayLike]:
    z = (x - base.loc) / base.scale
    return from_outer_tail(z, jnp.exp(jnp.where(z < 0, z, -z)) / 2)


@_tails.register
def _(base: dist.Cauchy, x: Array) -> tuple[ArrayLike, ArrayLike]:
    z = (x - base.loc) / base.scale
    return jnp.arctan2(1, -z) / jnp.pi, jnp.arctan2(1, z) / jnp.pi


@_tails.register
def _(base: dist.HalfCauchy, x: Array) -> tuple[ArrayLike, ArrayLike]:
    return 2 / jnp.pi * jnp.arctan2(x, base.scale), 2 / jnp.pi * jnp.arctan2(base.scale, x)


@_tails.register
def _(base: dist.HalfNormal, x: Array) -> tuple[ArrayLike, ArrayLike]:
    z = x / (base.scale * 2**0.5)
    return special.erf(z), special.erfc(z)


@_tails.register
def _(base: dist.StudentT, x: Array) -> tuple[ArrayLike, ArrayLike]:
    z = (x - base.loc) / base.scale
    # The usual form, in df / (df + z²), is flat near 0, so the middle is measured from 0 outward.
    near, at_centre = jnp.abs(z) < 1, z == 0
    square = jnp.where(at_centre, 1, z) ** 2
    half_df = base.df / 2
    part = special.betainc(
        jnp.where(near, 0.5, half_df),
        jnp.where(near, half_df, 0.5),
        jnp.where(near, square, base.df) / (base.df + square),
    )
    tangent = 0.5 - z * base.scale * jnp.exp(base.log_prob(base.loc))
    return from_outer_tail(z, jnp.where(at_centre, tangent, jnp.where(near, 1 - part, part) / 2))


@_tails.register
def _(base: dist.Gamma, x: Array) -> tuple[ArrayLike, ArrayLike]:
    z = x * base.rate
    return special.gammainc(base.concentration, z), special.gammaincc(base.concentration, z)


@_tails.register
def _(base: dist.Beta, x: Array) -> tuple[ArrayLike, ArrayLike]:
    a, b = base.concentration1, base.concentration0
    below = special.betainc(a, b, x)
    return below, jnp.where(x < 0.5, 1 - below, special.betainc(b, a, 1 - x))


@_tails.register
def _(base: dist.Exponential, x: Array) -> tuple[ArrayLike, ArrayLike]:
    return _from_cumulative_hazard(x * base.rate)


@_tails.register
def _(base: dist.Weibull, x: Array) -> tuple[ArrayLike, ArrayLike]:
    return _from_cumulative_hazard((x / base.scale) ** base.concentration)


@_tails.register
def _(base: dist.Gumbel, x: Array) -> tuple[ArrayLike, ArrayLike]:
    return _from_cumulative_hazard(jnp.exp((base.loc - x) / base.scale))[::-1]


@_tails.register
def _(base: dist.TransformedDistribution, x: Array) -> tuple[ArrayLike, ArrayLike]:
    sign = 1
    for transform in reversed(base.transforms):
        sign, x = sign * transform.sign, transform.inv(x)
    below, above = tails(base.base_dist, x)
    return jnp.where(sign > 0, below, above), jnp.where(sign > 0, above, below)


def _from_cumulative_hazard(hazard: Array) -> tuple[Array, Array]:
    return -jnp.expm1(-hazard), jnp.exp(-hazard)
