"""Metropolis moves that need no gradient, drawn from a menu that warm-up has weighted.

Crank–Nicolson moves leave a Student t fitted to the posterior invariant. With a step of 1 they are
independent draws, which jump across every small mode at once. Differential evolution moves add
the difference of two stored points, and so hop between distant modes that no one ellipse fits.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from ptjax.numerics.streams import subkey, to_normal, uniform_pair
from ptjax.regression.evidence import redraw_positions
from ptjax.regression.posterior import Posterior, Start

_CRANK_NICOLSON_STEPS = (1.0, 0.6, 0.25, 0.08)
_DIFFERENCE_STEPS = (1.0, 0.3, 0.03)
NUM_KINDS = len(_CRANK_NICOLSON_STEPS) + len(_DIFFERENCE_STEPS)
EVALUATIONS_PER_DRAW = 8


class Proposal(NamedTuple):
    """Moves act on whitened points, where point = centre + factor · whitened."""

    centre: Float[Array, " size"]
    factor: Float[Array, "size size"]
    inverse: Float[Array, "size size"]
    archive: Float[Array, "points size"]
    menu: Float[Array, " kinds"]


class State(NamedTuple):
    point: Float[Array, " size"]
    positions: Float[Array, " rows"] | None


class Path(NamedTuple):
    """What a walk saw after each evaluation.

    Attributes:
        log_ratios: log(posterior / start), up to a constant.
        kinds, jumps: The kind of move tried, and its expected squared whitened distance.
    """

    points: Float[Array, "length size"]
    log_ratios: Float[Array, " length"]
    kinds: Array
    jumps: Float[Array, " length"]


class Draw(NamedTuple):
    point: Float[Array, " size"]
    masses: Float[Array, " cells"]


def step(key: Array, state: State, model: tuple[Posterior, Proposal]) -> tuple[State, Draw]:
    """One draw of a chain, in the form that `ptjax.sampling.chains.Chains` runs."""
    visits = jnp.broadcast_to(state.point, (EVALUATIONS_PER_DRAW, *state.point.shape))
    state, masses, _ = walk(key, *model, None, visits, 1, state.positions)
    return state, Draw(state.point, masses)


def walk(
    key: Array,
    posterior: Posterior,
    proposal: Proposal,
    tempering: tuple[Start, Array] | None,
    visits: Float[Array, "length size"],
    num_visits: Array | int,
    positions: Array | None,
) -> tuple[State, Float[Array, " cells"], Path]:
    """Go to the first `num_visits` of `visits`, move for the rest, then draw P and the positions.

    The moves' target is the posterior or, given a start and a temperature t, start^(1 - t) ·
    posterior^t. Visits share the moves' loop so that the posterior is compiled once.
    """
    length = len(visits)
    kinds, *noise = _draw_noise(subkey(key, 0), proposal, length)

    def move(current: tuple, inputs: tuple) -> tuple[tuple, Path]:
        (point, log_target, *_), (index, visit, log_uniform, *randomness) = current, inputs
        change, log_correction = _propose(proposal.inverse @ (point - proposal.centre), *randomness)
        forced = index < num_visits
        candidate = jnp.where(forced, visit, point + proposal.factor @ change)
        target, counts = posterior.log_density(candidate, positions)
        ratio = jnp.zeros_like(target)
        if tempering is not None:
            start, temperature = tempering[0].log_density(candidate), tempering[1]
            ratio = jnp.where(target > -jnp.inf, target - start, -jnp.inf)
            target = start + temperature * ratio
        log_odds = jnp.nan_to_num(target - log_target + log_correction, nan=-jnp.inf)
        accept = forced | (log_uniform < log_odds)
        pairs = zip((candidate, target, ratio, counts), current, strict=True)
        new = tuple(jnp.where(accept, *pair) for pair in pairs)
        jump = jnp.where(forced, 0, jnp.exp(jnp.minimum(log_odds, 0)) * jnp.sum(change**2))
        return new, Path(new[0], new[2], kinds[index], jump)

    zero = jnp.zeros((), visits.dtype)
    first = (visits[0], zero, zero, jnp.zeros_like(posterior.at(visits[0])[0].base_masses))
    (point, *_, counts), path = lax.scan(move, first, (jnp.arange(length), visits, *noise))
    tree, residuals = posterior.at(point)
    if positions is not None:
        masses = tree.draw_masses(subkey(key, 3), counts)
        positions = redraw_positions(subkey(key, 2), tree, residuals, positions, masses)
    masses = tree.with_doubt_of_base().draw_masses(subkey(key, 1), counts)
    return State(point, positions), masses, path


def _degrees_of_freedom(size: int) -> int:
    """Of the Student t. In many dimensions, heavy tails would put its draws at the wrong radius."""
    return 4 + size


def _draw_noise(key: Array, proposal: Proposal, length: int) -> tuple[Array, ...]:
    """All that is random in `length` moves: their kinds, log uniforms, and `_propose`'s inputs."""
    (stored, size), dtype = proposal.archive.shape, proposal.archive.dtype
    width = 2 * size + _degrees_of_freedom(size)
    for_normals, uniforms = uniform_pair(key, 0, (width, length), dtype)
    normals = to_normal(for_normals)
    kinds = jnp.sum(uniforms[0][None] > jnp.cumsum(proposal.menu)[:-1, None], axis=0)
    steps = jnp.array(_CRANK_NICOLSON_STEPS + _DIFFERENCE_STEPS, dtype)[kinds]
    first, second = proposal.archive[(uniforms[1:3] * stored).astype(jnp.int32)]
    differential = kinds >= len(_CRANK_NICOLSON_STEPS)
    over_chi = normals[:size] * lax.rsqrt(jnp.sum(normals[size:] ** 2, axis=0))[None]
    directions = jnp.where(differential[:, None], first - second, over_chi.T)
    return kinds, jnp.log(uniforms[3]), differential, steps, directions


def _propose(
    whitened: Array, differential: Array, stride: Array, direction: Array
) -> tuple[Array, Array]:
    """The change in the whitened point, and the log ratio of the proposal's densities."""
    freedom = _degrees_of_freedom(len(whitened))
    radius = freedom + jnp.sum(whitened**2)
    moved = jnp.sqrt(1 - stride**2) * whitened + stride * jnp.sqrt(radius) * direction
    correction = (freedom + len(whitened)) / 2 * jnp.log((freedom + jnp.sum(moved**2)) / radius)
    change = jnp.where(differential, stride * direction, moved - whitened)
    return change, jnp.where(differential, 0, correction)
