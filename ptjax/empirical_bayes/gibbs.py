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
from jax import Array, lax
from jaxtyping import Float, Int

from ptjax.empirical_bayes.model import Model, State, central_state
from ptjax.empirical_bayes.priors import Prior
from ptjax.numerics.streams import subkey, to_normal, uniform_pair
from ptjax.numerics.variates import beta_logits, choose_cells, try_beta_logits
from ptjax.tree.beta import split_log_evidence

_HYPER_PROPOSALS = 3


def init(key: Array, model: Model) -> State:
    """Allocate the units under the prior mean, and draw the splits given them."""
    centre = central_state(model)
    counts = branch_counts(model, count(model, allocate(subkey(key, 0), model, centre.logits)))
    return State(beta_logits(key, model.prior.alpha(centre.hyper) + counts), centre.hyper)


def step(key: Array, state: State, model: Model) -> tuple[State, Int[Array, " cells"]]:
    """One sweep, which leaves the posterior exactly invariant. Also returns the cell counts.

    The state turns NaN if the population leaves no cell for some unit.
    """
    counts = count(model, allocate(key, model, state.logits))
    if state.hyper.size:
        return redraw(subkey(key, 0), state.hyper, model, counts), counts
    trial = try_beta_logits(key, model.prior.alpha(state.hyper) + branch_counts(model, counts))
    # A failed trial keeps the old split. That is exact, since failure ignores the old value.
    logits = jnp.where(jnp.isnan(trial), state.logits, trial)
    return State(jnp.where(counts[0] < 0, jnp.nan, logits), state.hyper), counts


def redraw(key: Array, hyper: Array, model: Model, counts: Int[Array, " cells"]) -> State:
    """Move the hyperparameters with the splits integrated out, then draw the splits afresh."""
    totals = branch_counts(model, counts)
    if hyper.size:
        hyper = _move_hyper(subkey(key, 1), hyper, model.prior, totals)
    logits = beta_logits(key, model.prior.alpha(hyper) + totals)
    return State(jnp.where(counts[0] < 0, jnp.nan, logits), hyper)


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


def _move_hyper(key: Array, hyper: Array, prior: Prior, counts: Array) -> Array:
    """Random-walk Metropolis, with steps of random size so that nothing needs tuning."""
    direction, size = uniform_pair(key, 0, (_HYPER_PROPOSALS + 1, hyper.size), hyper.dtype)
    moves = to_normal(direction) * 2 * 0.03**size
    thresholds = jnp.log(uniform_pair(key, 1, moves.shape[:1], hyper.dtype)[0])

    def propose(carry: tuple[Array, Array], random: tuple[Array, Array]) -> tuple[tuple, None]:
        proposal = carry[0] + random[0]
        height = prior.log_density(proposal) + jnp.sum(
            split_log_evidence(prior.alpha(proposal), counts)
        )
        accept = random[1] < height - carry[1]
        return (jnp.where(accept, proposal, carry[0]), jnp.where(accept, height, carry[1])), None

    # The first move is null and always accepted: it evaluates the starting point.
    start = (hyper, jnp.array(-jnp.inf, hyper.dtype))
    return lax.scan(propose, start, (moves.at[0].set(0), thresholds))[0][0]
