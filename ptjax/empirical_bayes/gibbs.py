"""Blocked Gibbs: all units given the population, then all splits given the counts.

>>> import jax, numpyro.distributions as dist, ptjax
>>> from ptjax.empirical_bayes import gibbs, make_model
>>> tree = ptjax.PolyaTree(dist.Uniform(0, 1), depth=3)
>>> model = make_model(ptjax.BinomialData([0, 1, 5], 5), tree)
>>> state = gibbs.init(jax.random.key(0), model)
>>> state, counts = jax.jit(gibbs.step)(jax.random.key(1), state, model)
>>> state.logits.shape, int(counts.sum())
((7,), 3)
"""

import chex
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from ptjax.empirical_bayes.model import Model, State, central_state
from ptjax.numerics.streams import subkey
from ptjax.numerics.variates import beta_logits, choose_cells, try_beta_logits


def init(key: Array, model: Model) -> State:
    """Allocate the units under the prior mean, and draw the splits given them."""
    cells = allocate(subkey(key, 0), model, central_state(model).logits)
    return redraw(key, model, count(model, cells))


def step(key: Array, state: State, model: Model) -> tuple[State, Int[Array, " cells"]]:
    """One sweep, which leaves the posterior exactly invariant. Also returns the cell counts.

    The state turns NaN if the population leaves no cell for some unit.
    """
    counts = count(model, allocate(key, model, state.logits))
    trial = try_beta_logits(key, model.prior.alphas + branch_counts(model, counts))
    # A failed trial keeps the old split. That is exact, since failure ignores the old value.
    logits = jnp.where(jnp.isnan(trial), state.logits, trial)
    return State(jnp.where(counts[0] < 0, jnp.nan, logits)), counts


def redraw(key: Array, model: Model, counts: Int[Array, " cells"]) -> State:
    """Draw the splits afresh given the counts, with retries."""
    logits = beta_logits(key, model.prior.alphas + branch_counts(model, counts))
    return State(jnp.where(counts[0] < 0, jnp.nan, logits))


def allocate(key: Array, model: Model, logits: Float[Array, " splits"]) -> Int[Array, " units"]:
    """Draw each unit's cell given the splits, or -1 where no cell is possible."""
    layout = model.prior.layout
    chex.assert_shape(
        [logits, model.likelihood], [(layout.num_splits,), (layout.num_cells, model.weights.size)]
    )
    rows = None if model.unit_rows is None else jnp.maximum(model.unit_rows, 0)
    return choose_cells(key, 2, model.likelihood, layout.masses(logits), rows)


def count(model: Model, cells: Int[Array, " units"]) -> Int[Array, " cells"]:
    """The units in each cell. Every count is -1 if some unit has no cell."""
    num_cells = model.prior.layout.num_cells
    tally = jnp.zeros(num_cells + 1, jnp.int32)
    tally = tally.at[cells + 1].add(model.present.astype(jnp.int32), mode="promise_in_bounds")
    return jnp.where(tally[0] > 0, -1, tally[1:])


def branch_counts(model: Model, counts: Int[Array, " cells"]) -> Float[Array, "splits 2"]:
    return model.prior.layout.branch_totals(counts).astype(model.likelihood.dtype)
