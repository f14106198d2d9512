"""The likelihood of rows under trees on boxes, with their units summed out.

Given a part, a row's log likelihood is a quadratic in the place of a box on the part's grid.
"""

import math
from functools import partial
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from ptjax.numerics.matrices import times, whiten
from ptjax.populations.joint.boxes import Grid, Placed
from ptjax.populations.joint.margins import JointRows


class BoxMixture(NamedTuple):
    """`coefficients` are those of each outcome's location and log scale."""

    masses: Float[Any, "parts boxes"]
    placed: Placed
    coefficients: tuple[Any, ...]


def likelihoods(grid: Grid, mixture: BoxMixture, rows: JointRows) -> Float[Array, " rows"]:
    quadratics = _quadratics(grid, mixture.placed, mixture.coefficients, rows)
    return jnp.einsum("pb,pbr->r", mixture.masses, _table(grid, quadratics))


def block_with_gradient(
    grid: Grid, mixture: BoxMixture, rows: tuple[JointRows, Array], weights: Array
) -> tuple[Array, BoxMixture]:
    """For rows and their wide terms. Autodiff through the table would take three times as long."""
    quadratics, pull_back = jax.vjp(partial(_quadratics, grid, rows=rows[0]), *mixture[1:])
    table = lax.optimization_barrier(_table(grid, lax.optimization_barrier(quadratics)))
    moments = (mixture.masses[:, None] * _monomials(grid, table.dtype).T[None]) @ table
    likelihood = sum(moments[:, 0], rows[1])
    pull = lax.optimization_barrier(weights / likelihood)
    rest = pull_back(lax.optimization_barrier(moments * pull[None, None]))
    return weights @ jnp.log(likelihood), BoxMixture(table @ pull, *rest)


def _pairs(size: int) -> list[tuple[int, int]]:
    """The terms of a quadratic, as products of two of 1 and the coordinates."""
    return list(combinations_with_replacement(range(1 + size), 2))


def _monomials(grid: Grid, dtype: Any) -> Float[Any, "boxes terms"]:
    extended = np.vstack([np.ones(len(grid.points)), grid.points.T])
    return np.array([extended[i] * extended[j] for i, j in _pairs(len(extended) - 1)], dtype).T


def _table(grid: Grid, quadratics: Array) -> Float[Array, "parts boxes rows"]:
    monomials = _monomials(grid, quadratics.dtype).T
    return jnp.exp(sum(x[None, :, None] * quadratics[:, k, None] for k, x in enumerate(monomials)))


def _quadratics(
    grid: Grid, placed: Placed, coefficients: tuple[Any, ...], rows: JointRows
) -> Float[Array, "parts terms rows"]:
    """An outcome that was not seen has a gap of 0 and a variance of 1, and so adds nothing."""
    shifts, log_scales = lax.optimization_barrier(rows.linear(placed.drift, coefficients))
    seen, errors, size = rows.seen.T, rows.errors.T, len(shifts)
    scales, gaps = lax.optimization_barrier(
        (seen * jnp.exp(log_scales), seen * (shifts - rows.estimates.T))
    )
    covariances = grid.sd**2 * times(placed.maps, placed.maps.swapaxes(0, 1))

    def total(i: int, j: int) -> Array:
        noise = (
            errors[i] * errors[j] * (1 if i == j else seen[i] * seen[j] * rows.correlation[:, i, j])
        )
        return noise[None] + (scales[i] * scales[j])[None] * covariances[i, j, :, None]

    def gap_by_place(i: int) -> list[Array]:
        first, *rest = (scales[i][None] * x[:, None] for x in (placed.origins[i], *placed.maps[i]))
        return [gaps[i][None] + first, *rest]

    totals = [[total(i, j) for j in range(i + 1)] for i in range(size)]
    whitened, log_root = whiten(totals, map(gap_by_place, range(size)))
    terms = [-sum(x[i] * x[j] for x in whitened) / (1 + (i == j)) for i, j in _pairs(size)]
    terms[0] -= log_root + math.log(2 * math.pi) / 2 * sum(seen)[None]
    return jnp.stack(terms, axis=1)
