"""Lavine's own sampler (1994, section 5): one unit at a time, with P integrated out."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int

from ptjax.empirical_bayes import gibbs
from ptjax.empirical_bayes.model import Model, State, central_state
from ptjax.numerics.streams import subkey
from ptjax.numerics.variates import choose_cells
from ptjax.tree.beta import shares


class CollapsedState(NamedTuple):
    """Each unit's cell. `population` is a draw given them, which does not feed back."""

    cells: Int[Array, " units"]
    population: State


def init(key: Array, model: Model) -> CollapsedState:
    """Allocate the units under the prior mean."""
    centre = central_state(model)
    return CollapsedState(gibbs.allocate(key, model, centre.logits), centre)


def step(key: Array, state: CollapsedState, model: Model) -> tuple[CollapsedState, Array]:
    """Redraw each unit's cell ∝ its likelihood times the predictive given the other units."""
    layout, alpha = model.prior.layout, model.prior.alphas
    present = model.present.astype(jnp.int32)
    units = jnp.arange(state.cells.size)
    rows = units if model.unit_rows is None else model.unit_rows
    unit_key = subkey(key, 0)

    def move(counts: Array, unit: Array) -> tuple[Array, Array]:
        others = counts.at[state.cells[unit]].add(-present[unit])
        predictive = layout.along_paths(
            shares(alpha + gibbs.branch_counts(model, others)), jnp.multiply
        )
        cell = choose_cells(unit_key, unit, model.likelihood[:, rows[unit], None], predictive)[0]
        return others.at[cell].add(present[unit]), cell

    cells = lax.scan(move, gibbs.count(model, state.cells), units)[1]
    counts = gibbs.count(model, cells)
    return CollapsedState(cells, gibbs.redraw(key, model, counts)), counts
