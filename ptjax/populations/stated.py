"""Turns a user's `PolyaTree` into the prior and cells that the samplers work with."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ptjax.checks import InputError
from ptjax.likelihoods.support import Support
from ptjax.numerics.programs import program
from ptjax.numerics.quadrature import NODES, WEIGHTS
from ptjax.numerics.tails import masses_between
from ptjax.populations.cells import Cells, FixedTree
from ptjax.populations.settings import NULL_ALPHA
from ptjax.populations.shapes import Smoothed
from ptjax.tree import PolyaTree, bases
from ptjax.tree.base_records import in_float64
from ptjax.tree.layout import WithAtom

_TAIL = np.concatenate([4.0 ** -np.arange(27, 2, -1), np.arange(1, 16) / 32])
_BELOW = np.concatenate([_TAIL, [0.5], 1 - _TAIL[::-1]])
_APPROACH = 4.0 ** -np.arange(1, 33)


def from_tree(tree: PolyaTree, support: Support, null: Array | None) -> tuple[FixedTree, Cells]:
    """The tree's alphas and cells, for use under `jax.enable_x64`."""
    base = in_float64(tree.base)
    edges = np.array(in_float64(tree.edges))
    edges[[0, -1]] = bases.support(base)
    support.require_base_within(edges[0], edges[-1])
    # Knots follow the base into its tails, and close in on a finite end, where it may be singular.
    quantiles = np.asarray(_quantiles(base))
    middle = quantiles[len(_TAIL)]
    near_ends = [end + (middle - end) * _APPROACH for end in edges[[0, -1]] if np.isfinite(end)]
    breaks = np.sort(np.concatenate([edges, quantiles, *near_ends]).clip(edges[0], edges[-1]))
    owner = np.searchsorted(edges[1:-1], breaks[:-1], side="right")

    exact, by_rule, alpha, possible = map(np.asarray, _measure(tree, base, breaks))
    cell_masses = np.bincount(owner, exact, minlength=len(possible))[owner]
    with np.errstate(divide="ignore", invalid="ignore"):
        # Scale the rule so that it gives each segment exactly the mass that the CDF does.
        correction = np.where(
            (by_rule > 0) & (exact > 0) & np.isfinite(by_rule), exact / by_rule, 1
        )
        usable = possible[owner] & (cell_masses > 0) & (breaks[1:] > breaks[:-1])
        log_scale = np.where(usable, np.log(correction / cell_masses), -np.inf)
        share = np.where(usable, exact / cell_masses, 0)
    prior = FixedTree(tree.layout, jnp.asarray(alpha, float))
    if null is not None:
        prior = FixedTree(WithAtom(tree.layout), jnp.vstack([jnp.array(NULL_ALPHA), prior.alphas]))
    cells = Cells(
        jnp.asarray(breaks),
        jnp.asarray(owner + (null is not None)),
        jnp.asarray(log_scale),
        jnp.asarray(share),
        base,
        null,
        prior.layout.num_cells,
    )
    return prior, cells


def smoothed(prior: FixedTree, cells: Cells, support: Support) -> Smoothed:
    """Give each cell a normal kernel on the link scale, with its mean and twice its sd.

    Twice the sd is what makes equal kernels at equal steps sum to a level density.
    """
    breaks, owner = np.asarray(cells.breaks), np.asarray(cells.owner) - (cells.null is not None)
    with np.errstate(all="ignore"):
        points = support.to_link(breaks[:-1] + NODES[:, None] * np.diff(breaks))[0]
    weights = np.where(np.isfinite(points), WEIGHTS[:, None] * np.asarray(cells.share), 0)
    points = np.where(weights > 0, points, 0)
    totals = np.bincount(owner, weights.sum(axis=0))
    if len(totals) < cells.num_cells - (cells.null is not None) or not totals.all():
        raise InputError("by_precision and covariates need a tree with no empty cell")
    means = np.bincount(owner, (weights * points).sum(axis=0)) / totals
    variances = np.bincount(owner, (weights * (points - means[owner]) ** 2).sum(axis=0)) / totals
    kernels: list[Any] = [means, 2 * np.sqrt(variances)]
    return Smoothed(prior.layout, prior.alphas, *kernels)


@program
def _quantiles(base: bases.Distribution) -> Array:
    return bases.quantile(base, jnp.asarray(_BELOW), jnp.asarray(_BELOW[::-1]))


@program
def _measure(tree: PolyaTree, base: bases.Distribution, breaks: Array) -> tuple[Array, ...]:
    below, above = bases.tails(base, breaks)
    exact = masses_between(below, above)
    widths = jnp.diff(breaks)
    density = jnp.exp(bases.log_density(base, breaks[None, :-1] + NODES[:, None] * widths[None]))
    return (
        exact,
        widths * (WEIGHTS @ density),
        tree.proper_alpha,
        tree.predictive.log_masses > -jnp.inf,
    )
