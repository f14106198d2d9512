"""The likelihood of rows under a mixture of normal kernels, with their units summed out.

Rows and cells are padded, and loops visit only the real ones, so a program serves every size.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from ptjax.numerics.padding import bucket, pad
from ptjax.populations.location_scale import (
    Mixture,
    Observations,
    kernel_moments,
    null_odds,
)

ROWS_PER_BLOCK, _LEAST_ROWS = 32, 1024


class Blocks(NamedTuple):
    """Rows and their weights, (blocks, rows in a block, ...), of which `count` are in use."""

    rows: Any
    weights: Any
    count: Any

    @classmethod
    def of(
        cls, rows: Any, weights: NDArray, least_rows: int = _LEAST_ROWS, each: int = ROWS_PER_BLOCK
    ) -> "Blocks":
        size, count = bucket(len(weights), least_rows), np.int32(-(-len(weights) // each))
        padded = jax.tree.map(lambda x: pad(x, size), rows), pad(weights, size, 0)
        rows, weights = jax.tree.map(lambda x: x.reshape(size // each, each, *x.shape[1:]), padded)
        return cls(rows, weights, count)

    def flat(self) -> tuple[Observations, Array]:
        return jax.tree.map(lambda x: lax.collapse(jnp.asarray(x), 0, 2), self[:2])


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def sum_over_blocks(
    function: Callable[..., tuple[Array, Any]], given: Any, blocks: Blocks
) -> Array:
    """The sum of a `function(given, rows, weights)` that returns its gradient in `given` too."""
    return _with_gradient(function, given, blocks)[0]


def _with_gradient(function: Callable[..., Any], given: Any, blocks: Blocks) -> tuple[Array, Any]:
    def add(index: Array, total: tuple[Array, Any]) -> tuple[Array, Any]:
        rows, weights = jax.tree.map(lambda x: jnp.asarray(x)[index], blocks[:2])
        return jax.tree.map(jnp.add, total, function(given, rows, weights))

    zeros = jnp.zeros((), blocks.weights.dtype), jax.tree.map(jnp.zeros_like, given)
    return lax.fori_loop(0, blocks.count, add, zeros)


sum_over_blocks.defvjp(
    _with_gradient, lambda _, gradient, by: (jax.tree.map(lambda x: by * x, gradient), None)
)


def log_likelihood(mixture: Mixture, blocks: Blocks) -> Array:
    """Σ weight · log p(row), without the rows' `log_unit` or their own chances of selection."""
    return sum_over_blocks(_normalised_block, mixture, blocks)


def _normalised_block(
    mixture: Mixture, rows: Observations, weights: Array
) -> tuple[Array, Mixture]:
    found = _block_with_gradient(mixture, rows, weights)
    if not rows.tails and len(mixture.coefficients) == 2:
        return found
    return jax.tree.map(
        jnp.subtract, found, jax.value_and_grad(_log_normaliser)(mixture, rows, weights)
    )


def _block_with_gradient(
    mixture: Mixture, rows: Observations, weights: Array
) -> tuple[Array, Mixture]:
    """By hand, as products of three tables with vectors. Autodiff takes three times as long."""
    masses, means, sds, atom, intercept, coefficients, jumps = mixture
    linear, to_coefficients = jax.vjp(rows.features.combine, coefficients)
    location, log_scale, at_null = linear[0], linear[1], null_odds(linear) * rows.atom
    offset, scale = lax.optimization_barrier(
        (intercept + location - rows.centres, jnp.exp(log_scale))
    )
    table, by_mean, by_variance = rows.curves.average_and_slopes(
        *kernel_moments(offset, scale, means[:, None], sds[:, None])
    )
    likelihood = masses @ table + atom * at_null + rows.wide
    pull = weights / likelihood
    by_offset, by_stretch = jnp.stack([masses, masses * means]) @ by_mean
    by_stretch += 2 * scale * ((masses * sds**2) @ by_variance)
    by_role = [pull * by_offset, pull * scale * by_stretch, pull * atom * at_null]
    return weights @ jnp.log(likelihood), Mixture(
        table @ pull,
        masses * (by_mean @ (pull * scale)),
        2 * masses * sds * (by_variance @ (pull * scale**2)),
        pull @ at_null,
        pull @ by_offset,
        to_coefficients(jnp.stack(by_role[: len(linear)]))[0],
        jnp.zeros_like(jumps),
    )


def _log_normaliser(mixture: Mixture, rows: Observations, weights: Array) -> Array:
    """Σ weight · log of the mass that each row's population would put in the table."""
    linear = rows.features.combine(mixture.coefficients)
    offset, atom = mixture.intercept + linear[0] - rows.centres, mixture.atom * null_odds(linear)
    columns = mixture.means[:, None], mixture.sds[:, None]
    kernels = kernel_moments(offset, jnp.exp(linear[1]), *columns)
    total = mixture.jumps[0] * (1 - mixture.atom + atom)
    for jump, tail in zip(mixture.jumps[1:], rows.tails, strict=True):
        beyond = mixture.masses @ tail.curves.average(*kernels)
        total += jump * (beyond + atom * tail.atom + tail.wide)
    return weights @ jnp.log(total)
