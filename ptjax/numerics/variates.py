"""Variates that compile quickly, and run fast in large batches.

Beta variates are returned as logits, since small shapes put draws within rounding of 0 and 1.
"""

import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from ptjax.numerics.indexing import gather
from ptjax.numerics.streams import subkey, to_normal, uniform_pair

_UNITS_THAT_SHARE_A_TABLE = 8
_LARGE_RATE = 1e4


def uniforms(key: Array, shape: tuple[int, ...]) -> Array:
    return uniform_pair(key, 0, shape, jnp.result_type(float))[0]


def normals(key: Array, shape: tuple[int, ...]) -> Array:
    return to_normal(uniforms(key, shape))


def student_t(key: Array, df: Array) -> Array:
    log_half_square = log_gamma(subkey(key, 0), 0, df / 2)
    return normals(key, df.shape) * jnp.sqrt(df / 2) * jnp.exp(-log_half_square / 2)


def poisson(key: Array, rate: Array) -> Array:
    """`jax.random.poisson` tests its proposals in float32, which distorts large counts.

    For those, a rounded normal with its skewness corrected has a CDF that is right to O(1 / rate).
    A rate of NaN gives NaN.
    """
    z = normals(subkey(key, 0), rate.shape)
    large = jnp.round(rate + jnp.sqrt(rate) * z + (z**2 - 1) / 6)
    small = jax.random.poisson(subkey(key, 1), jnp.fmin(rate, _LARGE_RATE))
    return jnp.where(rate < _LARGE_RATE, small, large)


@jax.jit
def try_log_gamma(key: Array, stream: ArrayLike, shape_parameter: Array) -> Array:
    """One Marsaglia–Tsang trial for log Gamma(a) at each element: an exact draw, or NaN.

    A trial fails at most 5% of the time, and 0.3% of the time at a = 10. A shape of 0 gives -inf.
    """
    first, second = uniform_pair(key, stream, shape_parameter.shape, shape_parameter.dtype)
    normal, log_uniform = to_normal(first), jnp.log(second)
    small = shape_parameter < 1
    centre = jnp.where(small, shape_parameter + 1, shape_parameter) - 1 / 3
    step = normal * lax.rsqrt(9 * centre)
    log_root = jnp.log1p(step)
    # The published bound cancels at large shapes; its series starts at the fourth power.
    log_bound = jnp.where(
        jnp.abs(step) < _series_limit(step),
        -3 * centre * step**4 * (1 / 4 - step * (1 / 5 - step / 6)),
        3 * centre * (log_root - step * (1 - step * (1 / 2 - step / 3))),
    )
    # Given acceptance the slack is a fresh log uniform, which takes Gamma(a + 1) to Gamma(a).
    slack = log_uniform - log_bound
    draw = jnp.log(centre) + 3 * log_root + jnp.where(small, slack / shape_parameter, 0)
    return jnp.where(slack < 0, draw, jnp.nan)


def _series_limit(like: Array) -> float:
    return float(jnp.finfo(like.dtype).eps) ** (1 / 6)


@jax.custom_jvp
def log_gamma(key: Array, stream: ArrayLike, shape_parameter: Array) -> Array:
    """Independent draws of log Gamma(a), differentiable in a.

    Retries use the streams `stream + 2`, `stream + 4`, and so on.
    """
    # No trial at a negative shape would ever succeed.
    shape_parameter = jnp.where(shape_parameter >= 0, shape_parameter, jnp.nan)
    usable = jnp.isfinite(shape_parameter)

    def retry(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        next_stream, draws = carry
        trial = try_log_gamma(key, next_stream, shape_parameter)
        return next_stream + 2, jnp.where(jnp.isnan(draws), trial, draws)

    return lax.while_loop(
        lambda carry: jnp.any(jnp.isnan(carry[1]) & usable),
        retry,
        (jnp.asarray(stream), jnp.full_like(shape_parameter, jnp.nan)),
    )[1]


@log_gamma.defjvp
def _log_gamma_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    shape_parameter = primals[2]
    log_draw = log_gamma(*primals)
    draw = jnp.exp(jnp.maximum(log_draw, -30))
    # Near zero the CDF is x^a / Γ(a + 1), which gives the slope without underflow.
    slope = jnp.where(
        log_draw > -30,
        lax.random_gamma_grad(shape_parameter, draw) / draw,
        (lax.digamma(shape_parameter + 1) - log_draw) / shape_parameter,
    )
    return log_draw, jnp.where(jnp.isfinite(slope), slope, 0) * tangents[2]


def beta_logits(key: Array, alpha: Float[Array, "*batch 2"]) -> Float[Array, "*batch"]:
    """Independent draws of logit(Y), with Y ~ Beta(alpha[..., 0], alpha[..., 1])."""
    chex.assert_axis_dimension(alpha, -1, 2)
    return log_gamma(key, 0, alpha[..., 0]) - log_gamma(key, 1, alpha[..., 1])


def try_beta_logits(key: Array, alpha: Float[Array, "*batch 2"]) -> Float[Array, "*batch"]:
    """Like `beta_logits` with no retry: NaN where a trial fails. Uses streams 0 and 1.

    Failure says nothing about the value, so failed draws may be dropped. A Markov chain may keep
    its old value instead, provided that the old value is still part of the chain's state.
    """
    chex.assert_axis_dimension(alpha, -1, 2)
    # One call on both columns would not vectorise: XLA fuses the slicing into the hash.
    return try_log_gamma(key, 0, alpha[..., 0]) - try_log_gamma(key, 1, alpha[..., 1])


def choose_cells(
    key: Array,
    stream: ArrayLike,
    likelihood: Float[Array, "cells rows"],
    masses: Float[Array, " cells"],
    unit_rows: Int[Array, " units"] | None = None,
) -> Int[Array, " units"]:
    """For each unit, draw cell k with probability ∝ masses[k] · likelihood[k, its row].

    A unit picks a block of about √cells cells from sums that its whole row shares, then a cell in
    the block. It gets -1 if its weights are all zero or hold a NaN. Without `unit_rows` there is
    one unit a row.
    """
    num_cells, num_rows = likelihood.shape
    chex.assert_shape(masses, (num_cells,))
    width = 2 ** round(math.log2(num_cells) / 2)
    padding = -num_cells % width
    masses = jnp.pad(masses, (0, padding)).reshape(-1, width)
    likelihood = jnp.pad(likelihood, ((0, padding), (0, 0))).reshape(-1, width, num_rows)
    if unit_rows is not None and unit_rows.size >= _UNITS_THAT_SHARE_A_TABLE * num_rows:
        uniforms = uniform_pair(key, stream, unit_rows.shape, masses.dtype)
        # XLA stores a square root. It would redo the hash, unvectorised, in each step of a search.
        roots = map(jnp.sqrt, uniforms)
        return _search_tables(likelihood * masses[:, :, None], unit_rows, *roots)
    # Written out because XLA vectorises this along rows, and a reduction or dot less well.
    blocks = sum((likelihood[:, j] * masses[:, j, None] for j in range(width)), jnp.zeros(()))
    if unit_rows is None:
        unit_rows = jnp.arange(num_rows)
    else:
        blocks = gather(blocks, (slice(None), unit_rows))
    first, second = uniform_pair(key, stream, unit_rows.shape, masses.dtype)
    block, total = _walk(list(blocks), first)
    within = gather(likelihood, (block, slice(None), unit_rows)) * gather(masses, block)
    return jnp.where(total > 0, block * width + _walk(list(within.T), second)[0], -1)


def _search_tables(weights: Array, unit_rows: Array, first: Array, second: Array) -> Array:
    """The same choice by bisecting running sums, given the square roots of two uniforms."""
    num_blocks, width, num_rows = weights.shape

    def running(terms: Array) -> Array:
        ones = np.tri(len(terms), dtype=terms.dtype)
        return jnp.matmul(ones, terms.reshape(len(terms), -1), precision="highest")

    def bisect(table: Array, columns: Array, root: Array) -> tuple[Array, Array]:
        length, stride = table.shape
        total = gather(table[-1], columns)
        index = jnp.zeros_like(columns)
        for power in reversed(range((length - 1).bit_length())):
            probe = jnp.minimum(index + 2**power, length) - 1
            passed = gather(table.ravel(), probe * stride + columns) < total * root * root
            index = jnp.where(passed, probe + 1, index)
        return index, total

    within = running(weights.swapaxes(0, 1))
    block, total = bisect(running(within[-1].reshape(num_blocks, num_rows)), unit_rows, first)
    cell = block * width + bisect(within, block * num_rows + unit_rows, second)[0]
    return jnp.where(total > 0, cell, -1).astype(jnp.int32)


def _walk(weights: list[Array], uniform: Array) -> tuple[Array, Array]:
    """The index at which the running sum passes `uniform` times the total, and the total."""
    running = [weights[0]]
    for weight in weights[1:]:
        running.append(running[-1] + weight)
    target = uniform * running[-1]
    index = jnp.zeros(uniform.shape, jnp.int32)
    for partial_sum in running[:-1]:
        index += partial_sum < target
    return index, running[-1]
