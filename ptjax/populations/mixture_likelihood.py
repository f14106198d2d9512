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
from jaxtyping import Float
from numpy.typing import NDArray

from ptjax.likelihoods.curves import across
from ptjax.numerics.padding import bucket, pad
from ptjax.numerics.precision import cast
from ptjax.numerics.programs import program
from ptjax.populations.location_scale import (
    Frame,
    LocationScale,
    Mixture,
    Observations,
    kernel_moments,
    null_odds,
)
from ptjax.sampling.threads import map_chunks

ROWS_PER_BLOCK, DRAWS_PER_BLOCK = 32, 256
_LEAST_ROWS, _LEAST_CELLS = 1024, 128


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


def likelihoods_by_draw(
    population: LocationScale, masses: NDArray, hyper: NDArray, rows: Observations
) -> Float[NDArray, "rows draws"]:
    """Without each row's `log_unit`. The work is done in the draws' precision."""
    return _by_draw(_likelihoods, population, masses, hyper, rows)


def inclusion_by_draw(
    population: LocationScale, masses: NDArray, hyper: NDArray, rows: Observations
) -> Float[NDArray, "rows draws"]:
    """The chance that a study like each row passes the filter. The rows need their tails."""
    return _by_draw(_inclusion, population, masses, hyper, rows)


def means_by_draw(
    population: LocationScale, masses: NDArray, hyper: NDArray, rows: Observations
) -> Float[NDArray, "rows draws"]:
    """E[θ | row, P], with the unit's posterior given each kernel taken as normal on the link."""
    frame = jax.device_put(population.frame)
    return _by_draw(partial(_means, frame), population, masses, hyper, rows)


def _by_draw(
    function: Callable[..., Array],
    population: LocationScale,
    masses: NDArray,
    hyper: NDArray,
    rows: Observations,
) -> NDArray:
    """`function` takes mixtures with kernels (cells, draws), their number of cells, and rows."""
    mixtures = cast(population.mixture(masses.astype(float), hyper.astype(float)), hyper.dtype)
    rows, num_cells, found = rows.astype(hyper.dtype), mixtures.masses.shape[1], []
    for start in range(0, len(masses), DRAWS_PER_BLOCK):
        block = [pad(x[start : start + DRAWS_PER_BLOCK], DRAWS_PER_BLOCK) for x in mixtures]
        block[:3] = [pad(x.T, bucket(num_cells, _LEAST_CELLS), 0) for x in block[:3]]
        given = jax.device_put((Mixture(*block), np.int32(num_cells)))
        found.append(map_chunks(partial(function, *given), rows, ROWS_PER_BLOCK))
    return np.hstack(found, dtype=float)[:, : len(masses)]


def _sum_over_kernels(
    term: Callable[[Array, Array], Any], mixtures: Mixture, num_cells: Array, rows: Observations
) -> Any:
    """Σ mass · term(mean, variance), where a term is a pytree of arrays (draws, rows)."""
    location, log_scale = rows.features.combine(mixtures.coefficients[:, :2]).swapaxes(0, 1)
    offset = mixtures.intercept[:, None] + location - across(rows.centres, location)
    scale = jnp.exp(log_scale)

    def add(cell: Array, total: Array) -> Array:
        mass, mean, sd = (x[cell][:, None] for x in mixtures[:3])
        found = term(*kernel_moments(offset, scale, mean, sd))
        return jax.tree.map(lambda old, new: old + mass * new, total, found)

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, offset, scale))
    return lax.fori_loop(0, num_cells, add, zeros)


@program
def _likelihoods(mixtures: Mixture, num_cells: Array, rows: Observations) -> Array:
    mixed = _sum_over_kernels(rows.curves.average, mixtures, num_cells, rows)
    atom, total = _null_weights(mixtures, rows)
    return ((mixed + atom * rows.atom[None] + rows.wide[None]) / total).T


@program
def _inclusion(mixtures: Mixture, num_cells: Array, rows: Observations) -> Array:
    atom, total = _null_weights(mixtures, rows)
    found = mixtures.jumps[:, :1] * total
    for jump, tail in zip(mixtures.jumps.T[1:], rows.tails, strict=True):
        beyond = _sum_over_kernels(tail.curves.average, mixtures, num_cells, rows)
        found += jump[:, None] * (beyond + atom * tail.atom[None] + tail.wide[None])
    return (found / total).T


def _null_weights(mixtures: Mixture, rows: Observations) -> tuple[Array, Array]:
    """The atom's weight beside the kernels' masses, and the total, (draws, rows)."""
    share = mixtures.atom[:, None]
    atom = share * null_odds(rows.features.combine(mixtures.coefficients).swapaxes(0, 1))
    return atom, 1 - share + atom


@program
def _means(frame: Frame, mixtures: Mixture, num_cells: Array, rows: Observations) -> Array:
    def value(offset: Array) -> Array:
        centres = across(rows.centres, offset)
        return frame.support.from_link(frame.origin + frame.unit * (centres + offset))

    def terms(mean: Array, variance: Array) -> Any:
        height, *slopes = rows.curves.average_and_slopes(mean, variance)
        pull, bend = (jnp.where(height > 0, x / height, 0) for x in slopes)
        # Tweedie's formulas for the posterior's mean and variance.
        middle = mean + variance * pull
        sd = jnp.sqrt(jnp.clip(variance + variance**2 * (2 * bend - pull**2), 0, variance))
        return height, jnp.where(
            height > 0, height * (value(middle - sd) + value(middle + sd)) / 2, 0
        )

    total, first = _sum_over_kernels(terms, mixtures, num_cells, rows)
    atom, wide = _null_weights(mixtures, rows)[0] * rows.atom[None], across(rows.wide, total)
    first += wide * value(0 * total) + atom * (0 if frame.null is None else frame.null)
    return (first / (total + atom + wide)).T
