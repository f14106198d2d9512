"""One unit's posterior: its likelihood, reweighted cell by cell."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from ptjax.empirical_bayes.quadrature import Pieces, cut
from ptjax.empirical_bayes.queries import Posterior, Queries
from ptjax.likelihoods.base import Columns, Likelihood
from ptjax.likelihoods.support import Support
from ptjax.numerics.bisection import bisect
from ptjax.numerics.programs import program
from ptjax.numerics.quadrature import NODES, WEIGHTS
from ptjax.numerics.streams import subkey, uniform_pair
from ptjax.numerics.variates import choose_cells
from ptjax.populations.cells import Cells

# Takes a piece's masses to the coefficients of t, t², ... in its CDF, for t from 0 to 1.
_TO_CDF = np.linalg.inv(np.vander(NODES, increasing=True)) / WEIGHTS / np.arange(1, 6)[:, None]
_BISECTIONS = 26


def own_weights(likelihood: Any, masses: Any) -> Any:
    """E[P(cell) / p(row | P)] over draws of P, (rows, cells); for NumPy or JAX arrays.

    Times the likelihood (rows, cells), it is the Rao–Blackwellised probability of each cell for a
    unit that took part in the fit. `masses` is (draws, cells).
    """
    return (1 / (likelihood @ masses.T)) @ masses / len(masses)


@program
def summarise(
    family: Likelihood,
    cells: Cells,
    rows: Columns,
    weights: Float[Array, "rows cells"],
    probabilities: Float[Array, " probabilities"] | Queries,
    thresholds: Float[Array, " thresholds"] | Queries,
) -> Posterior:
    """Summarise posteriors ∝ likelihood(θ) · weights[cell of θ] · density(θ | cell)."""
    levels, points = (
        x if isinstance(x, Queries) else Queries(x, len(x)) for x in (probabilities, thresholds)
    )

    def one_row(row: Columns, weights: Array) -> Posterior:
        pieces = cut(family, cells, row)
        masses, atom = pieces.masses * weights[pieces.owner][None], pieces.atom * weights[0]
        pieces = pieces._replace(masses=masses, atom=atom)
        return summarise_pieces(pieces, Support.REAL, cells.null, levels, points)

    return jax.vmap(one_row)(rows, weights)


def summarise_pieces(
    pieces: Pieces, scale: Support, null: Array | None, probabilities: Queries, thresholds: Queries
) -> Posterior:
    """One row's summary of θ, from pieces that lie on the link scale of `scale`."""
    total = jnp.sum(pieces.masses) + pieces.atom
    pieces = pieces._replace(masses=pieces.masses / total, atom=pieces.atom / total)
    has_null, null = null is not None, jnp.zeros(()) if null is None else null
    values = jnp.where(pieces.masses > 0, scale.from_link(pieces.points), 0)

    # Measured from the heaviest piece, so that a value far from zero keeps its digits.
    origin = jnp.where(pieces.atom > 0.5, null, values[0, jnp.argmax(sum(pieces.masses))])
    mean = origin + (jnp.sum(pieces.masses * (values - origin)) + pieces.atom * (null - origin))
    variance = jnp.sum(pieces.masses * (values - mean) ** 2) + pieces.atom * (null - mean) ** 2

    def on_sides(threshold: Array) -> tuple[Array, Array]:
        below, above = tails(pieces, scale.to_link(threshold[None])[0])
        atom = pieces.atom
        return below[0] + atom * (null < threshold), above[0] + atom * (null > threshold)

    def quantile(level: Array) -> Array:
        on_atom = (level >= below_null) & (level < below_null + pieces.atom)
        target = level - jnp.where(level > below_null, pieces.atom, 0)
        return jnp.where(on_atom, null, scale.from_link(invert(pieces, target[None])[0]))

    below_null = on_sides(null)[0] if has_null else jnp.zeros(())
    sides = thresholds.answer(on_sides, (mean, mean))
    return Posterior(mean, jnp.sqrt(variance), probabilities.answer(quantile, mean), *sides)


@program
def draw_units(
    key: Array,
    family: Likelihood,
    cells: Cells,
    rows: Columns,
    labels: Array,
    masses: Float[Array, "draws cells"],
) -> Float[Array, "rows draws"]:
    """Draw each row's unit given each draw of the population: a cell, then a value inside it.

    Rows with different integer `labels` get independent random numbers.
    """

    def one_row(row: Columns, label: Array) -> Array:
        pieces, row_key = cut(family, cells, row), subkey(key, label)
        likelihood = pieces.by_cell(cells.num_cells)
        cell = choose_cells(row_key, 0, masses.T, likelihood)
        # Give every cell a mass of 1, so that an unlikely cell keeps its precision.
        scale = jnp.where(likelihood > 0, likelihood, 1)[pieces.owner]
        pieces = pieces._replace(masses=pieces.masses / scale[None])
        has_pieces = (likelihood > 0) & (jnp.arange(cells.num_cells) >= (cells.null is not None))
        cells_before = jnp.cumsum(has_pieces)[cell] - 1
        targets = cells_before + uniform_pair(row_key, 1, cell.shape, masses.dtype)[0]
        draws = invert(pieces, targets)
        draws = draws if cells.null is None else jnp.where(cell == 0, cells.null, draws)
        return jnp.where(cell < 0, jnp.nan, draws)

    return jax.vmap(one_row)(rows, labels)


def _mass_up_to(coefficients: Array, t: Array) -> Array:
    total = jnp.zeros_like(t)
    for coefficient in coefficients[::-1]:
        total = (total + coefficient) * t
    return total


def tails(pieces: Pieces, thresholds: Array) -> tuple[Array, Array]:
    """The mass strictly below and strictly above each threshold, without the atom."""
    totals = sum(pieces.masses)

    def at(threshold: Array) -> tuple[Array, Array]:
        gap = threshold - pieces.starts
        inside = (gap > 0) & (gap < pieces.widths)
        part = _mass_up_to(jnp.matmul(_TO_CDF, pieces.masses), gap / pieces.widths).clip(0, totals)
        below = jnp.where(inside, part, totals * (gap > 0))
        above = jnp.where(inside, totals - part, totals * (gap < pieces.widths))
        return jnp.sum(below), jnp.sum(above)

    return jax.vmap(at)(thresholds)


def invert(pieces: Pieces, targets: Array) -> Array:
    """The points with the target masses below them, without the atom."""
    running = jnp.cumsum(sum(pieces.masses))
    piece = jnp.searchsorted(running, jnp.minimum(targets, running[-1]))
    masses = pieces.masses[:, piece]
    coefficients, wanted = jnp.matmul(_TO_CDF, masses), targets - running[piece] + sum(masses)
    zero = jnp.zeros_like(wanted)
    t = bisect(partial(_mass_up_to, coefficients), wanted, zero, zero + 1, _BISECTIONS)
    return pieces.starts[piece] + t * pieces.widths[piece]
