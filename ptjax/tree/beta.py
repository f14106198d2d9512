"""Beta functions in forms that do not cancel, so that float32 holds at a million counts."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

STIRLING_FROM = 8
# B_2k / (2k (2k - 1)), the coefficients of Stirling's series.
STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


def branch_sum(branches: Float[Array, "*batch 2"]) -> Float[Array, "*batch"]:
    """Left plus right. Unlike a reduction, XLA fuses it with its neighbours."""
    return branches[..., 0] + branches[..., 1]


def shares(branches: Float[Array, "*batch 2"]) -> Float[Array, "*batch 2"]:
    """Each branch's part of its split's total; one half each where the total is 0."""
    total = branch_sum(branches)[..., None]
    return jnp.where(total == 0, 0.5, branches / jnp.where(total == 0, 1, total))


@jax.jit
def stirling_remainder(x: Array) -> Array:
    """log Γ(x) - (x - ½) log x + x - ½ log 2π, for x > 0."""
    small = x < STIRLING_FROM
    low = jnp.where(small, x, 1)
    inverse = 1 / jnp.where(small, x + STIRLING_FROM, x)
    series = jnp.zeros_like(x)
    for coefficient in reversed(STIRLING_SERIES):
        series = series * inverse**2 + coefficient
    rising = math.prod((low + step for step in range(2, STIRLING_FROM)), start=low + 1)
    shift = (low + STIRLING_FROM - 0.5) * jnp.log(low + STIRLING_FROM) - (low + 0.5) * jnp.log(low)
    return series * inverse + jnp.where(small, shift - jnp.log(rising) - STIRLING_FROM, 0)


def deviance(x: Array, mean: Array) -> Array:
    """x log(x / mean) + mean - x, for positive arguments, accurate when they are close."""
    gap = (x - mean) / (x + mean)
    series = jnp.zeros_like(gap)
    for odd in range(15, 1, -2):
        series = (series + 1 / odd) * gap**2
    near = gap * (x - mean + 2 * x * series)
    return jnp.where(jnp.abs(gap) < 0.1, near, x * (jnp.log(x) - jnp.log(mean)) + mean - x)


@jax.jit
def log_beta_excess(left: Array, right: Array) -> Array:
    """log B(a, b) - a log(a / s) - b log(b / s) with s = a + b, which stays small."""
    total = left + right
    remainders = stirling_remainder(left) + stirling_remainder(right) - stirling_remainder(total)
    return 0.5 * (jnp.log(total / left) - jnp.log(right / (2 * math.pi))) + remainders


@jax.custom_jvp
def log_logit_density(offset: Array, left: Array, right: Array) -> Array:
    """The log density of logit Y at `offset` from its mode, for Y ~ Beta(left, right)."""
    return _value_and_slopes(offset, left, right)[0]


@log_logit_density.defjvp
def _(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    value, slopes = _value_and_slopes(*primals)
    return value, slopes[0] * tangents[0] + slopes[1] * tangents[1] + slopes[2] * tangents[2]


def _value_and_slopes(offset: Array, left: Array, right: Array) -> tuple[Array, tuple]:
    """Differentiated by hand, since Stirling's series would otherwise be half of a model's work.

    Measured against the side that loses mass, nothing overflows, or cancels at large alphas.
    """
    rightward = offset < 0
    distance = jnp.where(rightward, -offset, offset)
    total, losing = left + right, jnp.where(rightward, left, right)
    share, loss = losing / total, jnp.expm1(-distance)
    log_change, pull = jnp.log1p(share * loss), (1 - share) * loss / (1 + share * loss)

    slope = _digamma_minus_log(jnp.stack([left, right, total]))
    by_losing = -distance - log_change - pull
    by_gaining = share * loss / (1 + share * loss) - log_change
    return -losing * distance - total * log_change - log_beta_excess(left, right), (
        jnp.where(rightward, -losing, losing) * pull,
        jnp.where(rightward, by_losing, by_gaining) - slope[0] + slope[2],
        jnp.where(rightward, by_gaining, by_losing) - slope[1] + slope[2],
    )


def _digamma_minus_log(x: Array) -> Array:
    """ψ(x) - log x, to 1e-9, from six steps of the recurrence and the asymptotic series."""
    inverse = 1 / (x + 6)
    square = inverse**2
    series = -inverse / 2 - square * (
        1 / 12 - square * (1 / 120 - square * (1 / 252 - square / 240))
    )
    return series + jnp.log1p(6 / x) - sum(1 / (x + step) for step in range(6))


def split_log_evidence(
    alpha: Float[Array, "*batch 2"],
    counts: Float[Array, "*batch 2"],
    reference: Float[Array, "*batch 2"] | float = 0.5,
) -> Float[Array, "*batch"]:
    """log E[(Y / g₀)^n₀ ((1 - Y) / g₁)^n₁] for Y ~ Beta(alpha), counts n and shares g.

    With the base's shares as the reference this is a split's log Bayes factor against the base.
    A count on a branch whose alpha is 0 gives -inf.
    """
    alpha, counts = jnp.broadcast_arrays(alpha, counts.astype(alpha.dtype))
    mean = shares(alpha)
    counted, open_branch = counts != 0, alpha != 0
    needed = counted & open_branch
    top, bottom = jnp.where(needed, mean, 1), jnp.where(needed, reference, 1)
    log_ratio = jnp.where(
        2 * top > bottom,
        jnp.log1p(jnp.maximum((top - bottom) / bottom, -0.5)),
        jnp.log(top / bottom),
    )
    at_mean = branch_sum(jnp.where(counted & ~open_branch, -jnp.inf, counts * log_ratio))
    # Zero, but for rounding in the shares, which large counts would otherwise magnify.
    at_mean -= branch_sum(counts) * branch_sum(mean - reference)

    random = open_branch[..., 0] & open_branch[..., 1]
    prior = jnp.where(random[..., None], alpha, 1)
    posterior = prior + counts
    spread = (
        branch_sum(deviance(posterior, branch_sum(posterior)[..., None] * shares(prior)))
        + log_beta_excess(posterior[..., 0], posterior[..., 1])
        - log_beta_excess(prior[..., 0], prior[..., 1])
    )
    return at_mean + jnp.where(random, spread, 0)
