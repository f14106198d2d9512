"""The power moments of one drawn distribution, in any of the forms that a user may return."""

from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from numpyro.distributions import Distribution, constraints
from scipy.special import ndtr

from ptjax.checks import InputError
from ptjax.linear_bayes.precision import widened
from ptjax.numerics.quadrature import gauss_rule
from ptjax.tree import RandomMeasure, bases

INTEGER_WINDOW = 512
# The outermost is then at a tail probability near 1e-16, the last that 1 - CDF can resolve.
_NODES_PER_SIDE = 16


def power_moments(centre: Array, orders: Array, measure: Any, _: Array) -> Array:
    """∫ (x - centre)ᵏ dF for each order; not finite where one cannot be computed."""

    def powers(x: Array) -> Array:
        return jnp.stack([(x - centre) ** k for k in range(len(orders))])

    if not isinstance(measure, Distribution):
        points, weights = atoms(measure)
        return powers(points) @ weights
    if measure.shape() != ():
        raise InputError(f"draw returned a distribution of shape {measure.shape()}: it must be ()")
    if isinstance(measure, RandomMeasure):
        measure = widened(measure)
        by_cell = measure.partition.cell_means(powers)
        return jnp.where(measure.masses > 0, by_cell, 0) @ measure.masses / measure.masses.sum()
    if measure.is_discrete:
        points, weights = atoms(_integers(measure))
        return powers(points) @ weights
    bases.require_usable(measure)
    below, weights = map(jnp.asarray, _normal_score_rule())
    terms = powers(bases.quantile(widened(measure), below, below[::-1])) * weights[None]
    size = jnp.abs(terms)
    converged = size[:, 0] + size[:, -1] <= 1e-3 * size.sum(axis=1)
    return jnp.where(converged, terms.sum(axis=1), jnp.nan)


def atoms(measure: Any) -> tuple[Array, Array]:
    """The points and weights of a pair, with weights that sum to 1, or NaN if any is negative."""
    if not isinstance(measure, tuple) or len(measure) != 2:
        raise InputError(
            "draw must return a NumPyro distribution or a pair (points, weights), "
            f"not a {'number or array' if isinstance(measure, Array) else type(measure).__name__}"
        )
    points, weights = (jnp.asarray(each, float) for each in measure)
    if points.ndim != 1 or points.shape != weights.shape:
        raise InputError(
            f"draw returned points of shape {points.shape} and weights of shape {weights.shape}: "
            "they must be vectors of one length"
        )
    return points, jnp.where(weights >= 0, weights / weights.sum(), jnp.nan)


def _integers(measure: Distribution) -> tuple[Array, Array]:
    """A discrete distribution as atoms; the weights are NaN if they leave out any that matter."""
    if measure.support is constraints.boolean:
        return jnp.arange(2.0), jnp.exp(measure.log_prob(jnp.arange(2)))
    lower, upper = bases.support(measure)
    middle = jnp.floor(jnp.nan_to_num(measure.mean))
    points = jnp.maximum(lower, middle - INTEGER_WINDOW // 2) + jnp.arange(INTEGER_WINDOW)
    weights = jnp.exp(measure.log_prob(jnp.minimum(points, upper).astype(int))) * (points <= upper)
    cut_off = weights[0] * (points[0] > lower) + weights[-1] * (points[-1] < upper)
    complete = (cut_off < 1e-20) & (jnp.abs(weights.sum() - 1) < 1e-3)
    return points, jnp.where(complete, weights, jnp.nan)


@cache
def _normal_score_rule() -> tuple[NDArray, NDArray]:
    """Probabilities and weights of Gauss's rule in the normal score, on each side of the median.

    It is exact for a normal, and the commonest kink in a density is at the median. Every draw has
    its own quantiles to find, so the 69 nodes of `Partition.cell_means` would be slow.
    """
    nodes, weights = np.polynomial.legendre.leggauss(100)
    z = 7 * (nodes + 1)
    weights = weights * np.exp(-(z**2) / 2)
    (z,), (weights,) = gauss_rule(z[:, None], (weights / weights.sum())[:, None], _NODES_PER_SIDE)
    return ndtr(np.r_[-z[::-1], z]), np.r_[weights[::-1], weights] / 2
