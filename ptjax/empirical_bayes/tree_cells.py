"""Turns a user's `PolyaTree` into the prior and cells that the samplers work with."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ptjax.checks import InputError
from ptjax.empirical_bayes.cells import Cells
from ptjax.empirical_bayes.families import Support
from ptjax.empirical_bayes.priors import FixedTree, WithAtom, alpha_with_atom
from ptjax.empirical_bayes.quadrature import NODES, WEIGHTS
from ptjax.tree import PolyaTree, bases
from ptjax.tree.base_records import in_float64

_TAIL = np.concatenate([4.0 ** -np.arange(27, 2, -1), np.arange(1, 16) / 32])
_BELOW = np.concatenate([_TAIL, [0.5], 1 - _TAIL[::-1]])
_APPROACH = 4.0 ** -np.arange(1, 33)


def from_tree(tree: PolyaTree, support: Support, null: Array | None) -> tuple[FixedTree, Cells]:
    """The tree's alphas and cells, for use under `jax.enable_x64`."""
    base = in_float64(tree.base)
    edges = np.array(in_float64(tree.edges))
    edges[[0, -1]] = bases.support(base)
    low, high = support.value
    if edges[0] < low or edges[-1] > high:
        raise InputError(
            f"the prior's base lives on ({edges[0]:g}, {edges[-1]:g}), but these units' values lie "
            f"in ({low:g}, {high:g}): choose a base within that range"
        )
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
        prior = FixedTree(WithAtom(tree.layout), alpha_with_atom(prior.alphas))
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


@jax.jit
def _quantiles(base: bases.Distribution) -> Array:
    return bases.quantile(base, jnp.asarray(_BELOW), jnp.asarray(_BELOW[::-1]))


@jax.jit
def _measure(tree: PolyaTree, base: bases.Distribution, breaks: Array) -> tuple[Array, ...]:
    below, above = bases.tails(base, breaks)
    exact = bases.probability_between((below[:-1], above[:-1]), (below[1:], above[1:]))
    widths = jnp.diff(breaks)
    density = jnp.exp(bases.log_density(base, breaks[None, :-1] + NODES[:, None] * widths[None]))
    return (
        exact,
        widths * (WEIGHTS @ density),
        tree.proper_alpha,
        tree.predictive.log_masses > -jnp.inf,
    )
