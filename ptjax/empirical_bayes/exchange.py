"""Metropolis moves that pass mass among four nearby cells, and keep P's mean and variance.

Very many noisy units fix P's first moments and little else. What they leave free is a straight line
in the masses but a sharp curve in the logits, which HMC follows slowly.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from ptjax.empirical_bayes.model import Model, State
from ptjax.empirical_bayes.priors import LearnedTree
from ptjax.numerics.streams import uniform_pair
from ptjax.numerics.variates import choose_cells
from ptjax.tree.beta import shares

_CELLS, _GAP_LIMIT = 4, 6
_MOST_MOVES, _UNITS_PER_MOVE = 96, 8000


def step(key: Array, state: State, model: Model, typical: Float[Array, " splits"]) -> State:
    """A run of moves, in float64, which leaves the posterior under the default prior invariant.

    They are tried where the logits `typical` put mass, so those must not depend on `state`.
    """
    prior, likelihood = model.prior, model.likelihood
    assert isinstance(prior, LearnedTree)
    layout, num_cells = prior.layout, prior.midpoints.size
    atoms = layout.num_cells - num_cells
    cells = _nearby_cells(key, layout.masses(typical)[atoms:])
    # A divided difference's weights, which give 0 for any quadratic.
    points = prior.midpoints[cells].astype(float)
    lines = 1 / jnp.prod(points[:, :, None] - points[:, None] + jnp.eye(_CELLS)[None], axis=-1)
    along, chance = uniform_pair(key, 1, (_MOST_MOVES,), jnp.float64)
    inside = (cells[:, 0] >= 0) & (cells[:, -1] < num_cells)
    given = cells + atoms, lines, along, jnp.where(inside, jnp.log(chance), jnp.inf)
    alpha = prior.alpha(state.hyper).astype(float)

    def log_prior(masses: Array) -> Array:
        log_shares = jnp.log(shares(layout.branch_totals(masses)))
        return jnp.sum(alpha * log_shares) - _log_jacobian(masses)

    def move(index: Array, old: tuple[Array, ...]) -> tuple[Array, ...]:
        masses, densities, height = old
        cells, line, along, threshold = (x[index] for x in given)
        # Uniform on the part of the line where no mass is negative, which is symmetric.
        reach = -masses[cells] / line
        low = jnp.max(reach, where=line > 0, initial=-jnp.inf)
        high = jnp.min(reach, where=line < 0, initial=jnp.inf)
        change = line * (low + along * (high - low))
        masses = masses.at[cells].add(change)
        gain = sum(change[k] * likelihood[cells[k]] for k in range(_CELLS))
        new = masses, densities + gain, log_prior(masses)
        log_ratio = model.weights @ jnp.log1p((gain / densities).astype(likelihood.dtype))
        accept = threshold < log_ratio + new[2] - height
        return jax.tree.map(lambda a, b: jnp.where(accept, a, b), new, old)

    masses = layout.masses(state.logits.astype(float))
    start = masses, (masses.astype(likelihood.dtype) @ likelihood).astype(float), log_prior(masses)
    num_moves = jnp.minimum(model.weights.sum() / _UNITS_PER_MOVE, _MOST_MOVES).astype(int)
    totals = layout.branch_totals(lax.fori_loop(0, num_moves, move, start)[0])
    return state._replace(logits=jnp.log(totals[:, 0] / totals[:, 1]).astype(state.logits.dtype))


def _log_jacobian(masses: Array) -> Array:
    """Of the masses with respect to the logits, on any tree."""
    return jnp.sum(jnp.log(masses))


def _nearby_cells(key: Array, masses: Array) -> Int[Array, "moves cells"]:
    """One cell by its mass, and others around it, mostly close. Some may lie past the ends."""
    for_gaps, spare = uniform_pair(key, 0, (_MOST_MOVES, _CELLS), masses.dtype)
    offsets = jnp.cumsum((_GAP_LIMIT**for_gaps).astype(int), axis=1)
    anchor = choose_cells(key, 2, jnp.ones((masses.size, _MOST_MOVES), masses.dtype), masses)
    own_offset = jnp.take_along_axis(offsets, (spare[:, :1] * _CELLS).astype(int), axis=1)
    return anchor[:, None] + offsets - own_offset
