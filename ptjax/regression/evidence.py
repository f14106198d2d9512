"""Theorem 4's likelihood: the density of the residuals, with their distribution integrated out.

A censored residual has a latent *position* in (0, 1): the share of its interval's base mass that
lies below it. Positions keep their meaning as β moves, so they hardly hold β back.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from ptjax.numerics.streams import uniform_pair
from ptjax.numerics.tails import probability_between
from ptjax.regression.rows import Rows
from ptjax.tree.error_trees import ErrorTree

_TRIES_AT_A_POSITION = 3


def log_base_likelihoods(tree: ErrorTree, residuals: Rows, offset: Array | float) -> Array:
    """Each row's log g(εᵢ) under the base alone, less `offset`; or 0 if it is absent.

    An offset near a row's mean log density keeps their sum small, and so exact enough in float32.
    """
    terms, _, mass = _under_base(tree, residuals)
    if mass is not None:
        terms = jnp.where(residuals.widths > 0, jnp.log(jnp.maximum(mass, tree.least_mass)), terms)
    return jnp.where(residuals.present, terms - offset, 0)


def log_tree_factor(
    tree: ErrorTree, residuals: Rows, positions: Float[Array, " rows"] | None
) -> tuple[Array, Float[Array, " cells"]]:
    """log ∏ᵢ q(εᵢ | ε₁, …, εᵢ₋₁) / g(εᵢ), and the count in each cell."""
    _, below, mass = _under_base(tree, residuals)
    cells = tree.cell_of(residuals.lower, below)
    if positions is not None:
        cells = jnp.where(residuals.widths > 0, tree.cell_at(below + positions * mass), cells)
    counts = jnp.zeros_like(tree.base_masses)
    counts = counts.at[cells].add(
        residuals.present.astype(counts.dtype),
        mode="promise_in_bounds",
        wrap_negative_indices=False,
    )
    return tree.log_bayes_factor(counts), counts


def redraw_positions(
    key: Array, tree: ErrorTree, residuals: Rows, positions: Array, masses: Array
) -> Float[Array, " rows"]:
    """Metropolis updates of all the positions at once, which are independent given P."""
    _, below, mass = _under_base(tree, residuals)
    heights = masses / tree.base_masses

    def attempt(stream: int, current: Array) -> Array:
        proposed, uniform = uniform_pair(key, stream, current.shape, current.dtype)
        old, new = (heights[tree.cell_at(below + each * mass)] for each in (current, proposed))
        return jnp.where(uniform * old < new, proposed, current)

    return lax.fori_loop(0, _TRIES_AT_A_POSITION, attempt, positions)


def _under_base(tree: ErrorTree, residuals: Rows) -> tuple[Array, Array, Any]:
    """The log density at each row's lower end, the mass below it, and any intervals' masses."""
    log_density, below, above = tree.curves(residuals.lower)
    if residuals.upper is None:
        return log_density, below, None
    return log_density, below, probability_between((below, above), tree.curves(residuals.upper)[1:])
