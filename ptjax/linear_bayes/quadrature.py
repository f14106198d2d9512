"""A quadrature rule for a tree's predictive distribution, good for moments of order 20 and more.

`Partition.cell_means` has fixed nodes so that it can be traced, which limits it at a kink in the
density, in a heavy tail and where 1 - CDF rounds to 0. On the host, panels can adapt instead.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from numpyro.distributions import Distribution

from ptjax.checks import InputError
from ptjax.linear_bayes.precision import quantiles
from ptjax.numerics.programs import program
from ptjax.numerics.tails import probability_between
from ptjax.sampling.threads import map_chunks
from ptjax.tree import bases
from ptjax.tree.partition import Partition

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(22)
_CHECK_NODES, _CHECK_WEIGHTS = np.polynomial.legendre.leggauss(10)
_PIECES = 6
_TOLERANCE = 1e-11
_CDF_ROUNDING = 1e-13
_SMALLEST_MASS = 1e-290
_LOG2_LARGEST_POWER = 800
_MAX_PANELS = 2**21


class Atoms(NamedTuple):
    """Points and weights (panels, nodes) that sum to 1 in each cell, and each panel's cell."""

    points: NDArray
    weights: NDArray
    cells: NDArray


def cell_atoms(partition: Partition, masses: NDArray, order: int) -> Atoms:
    """A rule for the base in each cell that has mass, for polynomials up to `order`. Needs x64."""
    edges = np.asarray(partition.edges)
    low, median, high = quantiles(partition.base, 4)[1:-1]
    spread = high - low
    reach = spread * 2.0 ** np.arange(_LOG2_LARGEST_POWER // order + 1)
    ends = np.unique(np.clip(np.r_[edges, median - reach, median + reach], edges[0], edges[-1]))
    ends = ends[np.isfinite(ends)]
    start, stop = ends[:-1], ends[1:]
    cells = np.searchsorted(edges, start, side="right") - 1
    start, stop, cells = (each[masses[cells] > 0] for each in (start, stop, cells))
    tolerance = _TOLERANCE * np.minimum(np.diff(edges), spread)
    points, weights, cells = _refine(partition.base, start, stop, cells, tolerance)

    panel_masses = weights.sum(axis=1)
    totals = np.bincount(cells, panel_masses, len(masses))
    if np.any(empty := (totals == 0) & (masses > 0)):
        cell = np.argmax(empty)
        raise InputError(
            f"the tree puts mass between {edges[cell]:g} and {edges[cell + 1]:g}, where its base "
            "has none: choose a wider base"
        )
    weights /= totals[cells, None]

    # A moment that exists gets nothing from the last panels that floating point can reach.
    distance = np.abs(points - median) / reach[-1]
    parts = masses[cells] * np.sum(weights * (2.0 ** (len(reach) - 1) * distance) ** order, axis=1)
    outermost = (distance[:, 0] > 0.25) | (panel_masses < 1e20 * _SMALLEST_MASS)
    if not parts[outermost].sum() <= 1e-9 * parts.sum() < np.inf:
        raise InputError(
            f"this needs the moment of order {order} of the base, a {type(partition.base).__name__}"
            ", which is infinite or too nearly so to compute: lower the degree or the moment, or "
            "choose a base with lighter tails"
        )
    return Atoms(points, weights, cells)


def _refine(
    base: Distribution, start: NDArray, stop: NDArray, cells: NDArray, tolerance: NDArray
) -> list[NDArray]:
    """Cut panels until a coarser rule and the CDF both confirm the mass of each."""
    finished = []
    while len(start):
        if len(start) > _MAX_PANELS:
            raise InputError(
                f"the density of the base, a {type(base).__name__}, does not agree with its CDF "
                "closely enough to integrate: choose another base"
            )
        points, weights, coarse, exact = map(
            np.asarray, map_chunks(lambda ends: _panels(base, *ends), (start, stop), 1024)
        )
        mass = weights.sum(axis=1)
        # The CDF knows of mass that the nodes miss, as at a pole, but is blind in a far tail.
        missed = np.maximum(np.abs(exact - mass) - _CDF_ROUNDING, 0)
        best = np.where(missed > 0, exact, mass)
        # The share of mass that is misplaced, times how far, bounds the error in a moment.
        allowed = tolerance[cells] + 100 * np.spacing(np.maximum(np.abs(start), np.abs(stop)))
        error = np.minimum(np.maximum(np.abs(coarse - mass), missed), best)
        matters = best > _SMALLEST_MASS
        rough = matters & (error * (stop - start) > best * allowed)
        keep = matters & ~rough
        shape = np.where(mass[keep, None] > 0, weights[keep], _WEIGHTS)
        shape /= shape.sum(axis=1, keepdims=True)
        finished.append((points[keep], shape * best[keep, None], cells[keep]))
        cuts = np.linspace(start[rough], stop[rough], _PIECES + 1)
        start, stop, cells = cuts[:-1].ravel(), cuts[1:].ravel(), np.tile(cells[rough], _PIECES)
    return [np.concatenate(each) for each in zip(*finished, strict=True)]


@program
def _panels(base: Distribution, start: Array, stop: Array) -> tuple[Array, ...]:
    """Gauss–Legendre points and weights, and each panel's mass by a coarser rule and the CDF."""
    half = (stop - start)[:, None] / 2
    points = start[:, None] + half * (1 + np.r_[_NODES, _CHECK_NODES][None])
    weights = jnp.exp(bases.log_density(base, points) + jnp.log(half))
    # Far enough out, some densities overflow on their way to 0.
    weights = jnp.where(jnp.isfinite(weights), weights, 0) * np.r_[_WEIGHTS, _CHECK_WEIGHTS][None]
    below, above = bases.tails(base, jnp.stack([start, stop]))
    exact = probability_between((below[0], above[0]), (below[1], above[1]))
    size = len(_NODES)
    return points[:, :size], weights[:, :size], weights[:, size:].sum(axis=1), jnp.nan_to_num(exact)
