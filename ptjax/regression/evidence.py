"""Theorem 4's likelihood: the density of the residuals, with their distribution integrated out.

A censored residual has a latent *position* in (0, 1): the share of its interval's base mass that
lies below it. Positions keep their meaning as β moves, so they hardly hold β back.
"""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from ptjax.numerics.streams import uniform_pair
from ptjax.regression.rows import Rows
from ptjax.regression.trees import ErrorTree
from ptjax.tree.bases import probability_between

_TRIES_AT_A_POSITION = 3


def log_evidence(
    tree: ErrorTree, residuals: Rows, positions: Float[Array, " rows"] | None, offset: Array | float
) -> tuple[Array, Float[Array, " cells"]]:
    """log ∏ᵢ q(εᵢ | ε₁, …, εᵢ₋₁) less `offset` for each row, and the count in each cell.

    An offset near a row's mean log density keeps the sum small, and so exact enough in float32.
    """
    under_base, cells = tree.log_density(residuals.lower), tree.cell_of(residuals.lower)
    if positions is not None:
        below, mass = _intervals(tree, residuals)
        censored = residuals.widths > 0
        under_base = jnp.where(censored, jnp.log(jnp.maximum(mass, tree.least_mass)), under_base)
        cells = jnp.where(censored, tree.cell_at(below + positions * mass), cells)
    counts = jnp.zeros_like(tree.base_masses)
    counts = counts.at[cells].add(
        residuals.present.astype(counts.dtype),
        mode="promise_in_bounds",
        wrap_negative_indices=False,
    )
    total = jnp.sum(jnp.where(residuals.present, under_base - offset, 0))
    return total + tree.log_bayes_factor(counts), counts


def redraw_positions(
    key: Array, tree: ErrorTree, residuals: Rows, positions: Array, masses: Array
) -> Float[Array, " rows"]:
    """Metropolis updates of all the positions at once, which are independent given P."""
    below, mass = _intervals(tree, residuals)
    heights = masses / tree.base_masses

    def attempt(stream: int, current: Array) -> Array:
        proposed, uniform = uniform_pair(key, stream, current.shape, current.dtype)
        old, new = (heights[tree.cell_at(below + each * mass)] for each in (current, proposed))
        return jnp.where(uniform * old < new, proposed, current)

    return lax.fori_loop(0, _TRIES_AT_A_POSITION, attempt, positions)


def _intervals(tree: ErrorTree, residuals: Rows) -> tuple[Array, Array]:
    """The base's mass below each row's interval, and in it."""
    assert residuals.upper is not None
    start = tree.tails(residuals.lower)
    return start[0], probability_between(start, tree.tails(residuals.upper))
