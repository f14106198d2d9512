"""The likelihood of rows under trees on boxes, with their units summed out.

Given a part, a row's log likelihood is a quadratic in the place of a box on the part's grid.
"""

import math
from functools import partial, reduce
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from ptjax.numerics.matrices import times, whiten
from ptjax.populations.joint.boxes import KernelGrid, Placed
from ptjax.populations.joint.margins import JointRows

_LANES = 8


class BoxMixture(NamedTuple):
    """`coefficients` are those of each outcome's location and log scale."""

    masses: Float[Any, "parts boxes"]
    placed: Placed
    coefficients: tuple[Any, ...]


def likelihoods(grid: KernelGrid, mixture: BoxMixture, rows: JointRows) -> Float[Array, " rows"]:
    quadratics = _quadratics(grid, mixture.placed, mixture.coefficients, rows)
    table = mixture.masses[..., None] * _table(grid, quadratics)
    return reduce(jnp.add, reduce(jnp.add, table.swapaxes(0, 1)))


def block_with_gradient(
    grid: KernelGrid, mixture: BoxMixture, rows: tuple[JointRows, Array], weights: Array
) -> tuple[Array, BoxMixture]:
    """For rows and their wide terms. Autodiff through the table would take three times as long."""
    quadratics, pull_back = jax.vjp(partial(_quadratics, grid, rows=rows[0]), *mixture[1:])
    table = lax.optimization_barrier(_table(grid, lax.optimization_barrier(quadratics)))
    monomials = mixture.masses[:, None] * _monomials(grid, table.dtype).T[None]
    # XLA's own products and sums of these sizes take several times as long as written-out ones.
    moments = sum(monomials[..., k, None] * table[:, None, k] for k in range(table.shape[1]))
    moments = lax.optimization_barrier(moments)
    likelihood = sum(moments[:, 0], rows[1])
    pull = lax.optimization_barrier(weights / likelihood)
    rest = pull_back([moments[:, k] * pull[None] for k in range(len(quadratics))])
    lanes = sum(jnp.split(table * pull[None, None], len(pull) // _LANES, axis=-1))
    by_mass = sum(jnp.unstack(lax.optimization_barrier(lanes), axis=-1))
    return weights @ jnp.log(likelihood), BoxMixture(by_mass, *rest)


def _pairs(size: int) -> list[tuple[int, int]]:
    """The terms of a quadratic, as products of two of 1 and the coordinates."""
    return list(combinations_with_replacement(range(1 + size), 2))


def _monomials(grid: KernelGrid, dtype: Any) -> Float[Any, "boxes terms"]:
    extended = np.vstack([np.ones(len(grid.points)), grid.points.T])
    return np.array([extended[i] * extended[j] for i, j in _pairs(len(extended) - 1)], dtype).T


def _table(grid: KernelGrid, quadratics: list[Array]) -> Float[Array, "parts boxes rows"]:
    terms = zip(_monomials(grid, quadratics[0].dtype).T, quadratics, strict=True)
    return jnp.exp(sum(monomial[None, :, None] * x[:, None] for monomial, x in terms))


def _quadratics(
    grid: KernelGrid, placed: Placed, coefficients: tuple[Any, ...], rows: JointRows
) -> list[Float[Array, "parts rows"]]:
    """The coefficients. An outcome that was not seen has a gap of 0 and a variance of 1."""
    seen, size = rows.seen.T, len(coefficients)
    scales, gaps = [], []
    for j, (features, own) in enumerate(zip(rows.features, coefficients, strict=True)):
        shift, log_scale = map(features.combine, own)
        scales.append(seen[j] * jnp.exp(log_scale))
        gaps.append(seen[j] * (placed.drift[j] + shift - rows.estimates[:, j]))
    noise = rows.noise()
    # Without the barrier, strided reads of the rows would keep all that follows from vectorising.
    scales, gaps, noise, count = lax.optimization_barrier((scales, gaps, noise, sum(seen)))
    # The gradient of a stack is a written-out sum, which is far quicker than that of a broadcast.
    scales, gaps = ([jnp.stack([x] * len(placed.origins.T)) for x in xs] for xs in (scales, gaps))
    covariances = grid.sd**2 * times(placed.maps, placed.maps.swapaxes(0, 1))

    def total(i: int, j: int) -> Array:
        return noise[i, j][None] + scales[i] * scales[j] * covariances[i, j, :, None]

    def gap_by_place(i: int) -> list[Array]:
        first, *rest = (scales[i] * x[:, None] for x in (placed.origins[i], *placed.maps[i]))
        return [gaps[i] + first, *rest]

    totals = [[total(i, j) for j in range(i + 1)] for i in range(size)]
    whitened, log_root = whiten(totals, map(gap_by_place, range(size)))
    terms: Any = [-sum(x[i] * x[j] for x in whitened) / (1 + (i == j)) for i, j in _pairs(size)]
    terms[0] -= log_root + math.log(2 * math.pi) / 2 * count[None]
    return terms
