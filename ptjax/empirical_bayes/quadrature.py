"""Integrates one unit's likelihood over every cell.

The line is cut at the cells' own breaks and at knots that follow the likelihood, however narrow it
is, and each piece gets a Gauss–Legendre rule. Use float64: large counts cancel in float32.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from ptjax.likelihoods.base import Columns, Likelihood, is_exact
from ptjax.likelihoods.support import Support
from ptjax.numerics.indexing import sum_segments
from ptjax.numerics.programs import program
from ptjax.numerics.quadrature import NODES, WEIGHTS
from ptjax.populations.cells import Cells

# In units of the likelihood's width: close together at the peak, then geometric for heavy tails.
_OUTWARD = np.array([0.6, 1.25, 2, 2.9, 4, 5.3, 7, 10, 16, 30, 70, 200, 700, 3e3, 2e4])
_KNOTS = np.concatenate([-_OUTWARD[::-1], [0], _OUTWARD])
_LINK_REACH = 30
_INWARD = 2.5 ** -np.arange(18)
_PEAK_KNOTS = np.concatenate([-_INWARD, [0], _INWARD[::-1]])


class Pieces(NamedTuple):
    """One row's likelihood times the density given the cell, on consecutive pieces of the line.

    Attributes:
        masses: The integrand at each node times the node's weight, relative to exp(log_unit).
        atom: The likelihood at the null value in the same unit, or 0.
    """

    starts: Float[Array, " pieces"]
    widths: Float[Array, " pieces"]
    owner: Int[Array, " pieces"]
    masses: Float[Array, "nodes pieces"]
    atom: Float[Array, ""]
    log_unit: Float[Array, ""]

    @property
    def points(self) -> Float[Array, "nodes pieces"]:
        return nodes(self.starts, self.widths)

    def by_cell(self, num_cells: int) -> Float[Array, " cells"]:
        """E[likelihood | cell], relative to exp(log_unit)."""
        totals = sum_segments(jnp.asarray(sum(self.masses)), self.owner, num_cells, is_sorted=True)
        return totals.at[0].add(self.atom)


def cut(family: Likelihood, cells: Cells, row: Columns) -> Pieces:
    """The pieces for one row. An exact observation gets a single piece of no width."""
    centre, width = family.approximate(row)
    uninformative = ~jnp.isfinite(width)
    exact = is_exact(centre, width)

    def log_likelihood(theta: Array) -> Array:
        return jnp.where(uninformative | exact, 0, family.log_prob(theta, row))

    value = family.support.from_link(centre)
    knots = jnp.where(exact, value, family.support.from_link(likelihood_knots(family, row)))
    knots = jnp.where(uninformative, cells.breaks[1], knots)
    breaks, segment = _merge(cells.breaks, jnp.arange(cells.breaks.size), knots)
    if cells.base is not None:
        # A base that disagrees with the likelihood puts the peak where neither has knots.
        allowed = jnp.isfinite(cells.log_scale.at[segment].get(mode="clip"))
        peak, reach = _peak(lambda t: log_likelihood(t) + cells.log_shape(t), breaks, allowed)
        breaks, segment = _merge(breaks, segment, peak + reach * _PEAK_KNOTS)

    starts, stops = breaks[:-1], breaks[1:]
    segment = jnp.minimum(segment[:-1], cells.owner.size - 1)
    holds_value = (starts <= value) & ((value < stops) | ((value == stops) & (stops == breaks[-1])))
    widths = jnp.where(jnp.isfinite(stops - starts), stops - starts, 0)
    sizes = jnp.where(exact, holds_value & (stops > starts), widths)
    starts = jnp.where(exact, value, jnp.where(widths > 0, starts, cells.breaks[1]))
    widths = jnp.where(exact, 0, widths)

    points = nodes(starts, widths)
    log_factor = (cells.log_scale[segment] + jnp.log(sizes))[None]
    log_masses = log_likelihood(points) + cells.log_shape(points) + log_factor
    log_masses = jnp.where(log_factor > -jnp.inf, log_masses, -jnp.inf)
    log_atom = jnp.array(-jnp.inf)
    if cells.null is not None:
        on_atom = exact & (value == cells.null)
        log_atom = jnp.where(exact & ~on_atom, -jnp.inf, log_likelihood(cells.null))
        log_masses = jnp.where(on_atom, -jnp.inf, log_masses)
    log_unit = jnp.maximum(jnp.max(log_masses), log_atom)
    masses = jnp.exp(log_masses - log_unit) * WEIGHTS[:, None]
    return Pieces(
        starts, widths, cells.owner[segment], masses, jnp.exp(log_atom - log_unit), log_unit
    )


@program
def cell_likelihoods(
    family: Likelihood, cells: Cells, rows: Columns
) -> tuple[Float[Array, "rows cells"], Float[Array, " rows"]]:
    """E[p(row | θ) | θ in cell] for each row and cell, as (ratios, log of each row's largest).

    The ratios are NaN for a row that no cell allows.
    """

    def one_row(row: Columns) -> tuple[Array, Array]:
        pieces = cut(family, cells, row)
        by_cell = pieces.by_cell(cells.num_cells)
        largest = jnp.max(by_cell)
        return by_cell / largest, pieces.log_unit + jnp.log(largest)

    return jax.vmap(one_row)(rows)


@program
def cell_moments(
    family: Likelihood, cells: Cells, rows: Columns, scale: Support
) -> tuple[Float[Array, " rows"], Float[Array, "rows cells 3"]]:
    """An origin for each row, and each cell's likelihood times powers 0 to 2 of θ about it.

    θ is on the link scale of `scale`, and values that are infinite there are left out.
    """

    def one_row(row: Columns) -> tuple[Array, Array]:
        pieces = cut(family, cells, row)
        values = scale.to_link(pieces.points)[0]
        null = jnp.zeros(()) if cells.null is None else scale.to_link(jnp.asarray(cells.null))[0]
        origin = values.ravel()[jnp.argmax(jnp.where(jnp.isfinite(values), pieces.masses, -1))]

        def by_cell(power: Array) -> Array:
            masses, atom = (
                jnp.where(jnp.isfinite(x) & (mass > 0), mass * (x - origin) ** power, 0)
                for x, mass in ((values, pieces.masses), (null, pieces.atom))
            )
            return pieces._replace(masses=masses, atom=atom).by_cell(cells.num_cells)

        return origin, jax.vmap(by_cell, out_axes=1)(jnp.arange(3))

    return jax.vmap(one_row)(rows)


def likelihood_knots(family: Likelihood, row: Columns) -> Float[Array, " knots"]:
    """Ordered points on the link scale, between which one row's likelihood is smooth."""
    centre, width = family.approximate(row)
    reach = jnp.inf if family.support == Support.REAL else _LINK_REACH
    return centre + jnp.clip(width * _KNOTS, -reach, reach)


def nodes(starts: Array, widths: Array) -> Array:
    return starts[None] + NODES[:, None] * widths[None]


def _merge(breaks: Array, segment: Array, knots: Array) -> tuple[Array, Array]:
    """Insert ordered knots among the breaks, by counting, which is far quicker than a sort."""
    knots = jnp.clip(knots, breaks[0], breaks[-1])
    knot_is_later = knots[:, None] >= breaks[None, :]
    breaks_before = jnp.sum(knot_is_later, axis=1)
    knot_places = breaks_before + jnp.arange(knots.size)
    break_places = jnp.sum(~knot_is_later, axis=0) + jnp.arange(breaks.size)
    places = jnp.concatenate([break_places, knot_places])
    order = jnp.zeros_like(places).at[places].set(jnp.arange(places.size))
    return (
        jnp.concatenate([breaks, knots])[order],
        jnp.concatenate([segment, segment[breaks_before - 1]])[order],
    )


def _peak(
    log_height: Callable[[Array], Array], breaks: Array, allowed: Array
) -> tuple[Array, Array]:
    """The highest point, by zooming in from the best break, and the width of the first bracket."""

    def bracket(points: Array, usable: Array) -> tuple[Array, Array]:
        heights = jnp.where(usable, log_height(points), -jnp.inf)
        best = points[jnp.nanargmax(heights)]
        finite = jnp.isfinite(points)
        below = jnp.max(jnp.where(finite & (points < best), points, -jnp.inf))
        above = jnp.min(jnp.where(finite & (points > best), points, jnp.inf))
        return jnp.where(jnp.isinf(below), best, below), jnp.where(jnp.isinf(above), best, above)

    low, high = bracket(breaks, (allowed | jnp.roll(allowed, 1)) & jnp.isfinite(breaks))
    ends = lax.fori_loop(
        0,
        8,
        lambda _, ends: bracket(jnp.linspace(ends[0], ends[1], 17), jnp.array(True)),
        (low, high),
    )
    return (ends[0] + ends[1]) / 2, high - low
