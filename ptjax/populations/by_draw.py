"""What each posterior draw of the population says of each row: its likelihood, and its mean."""

from collections.abc import Callable
from functools import partial
from typing import Any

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
from ptjax.populations.mixture_likelihood import ROWS_PER_BLOCK
from ptjax.sampling.threads import map_chunks

DRAWS_PER_BLOCK, _LEAST_CELLS = 256, 128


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
