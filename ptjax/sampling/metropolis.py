"""Metropolis moves that need no gradient, on any target, in a mixture that warm-up has weighted.

Crank–Nicolson moves leave a Student t fitted to the posterior invariant. With a step of 1 they are
independent draws, which jump across every small mode at once. Differential evolution moves add
the difference of two stored points, and so hop between distant modes that no one ellipse fits.
"""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from ptjax.numerics.streams import subkey, to_normal, uniform_pair

_CRANK_NICOLSON_STEPS = (1.0, 0.6, 0.25, 0.08)
_DIFFERENCE_STEPS = (1.0, 0.3, 0.03)
NUM_KINDS = len(_CRANK_NICOLSON_STEPS) + len(_DIFFERENCE_STEPS)
EVALUATIONS_PER_DRAW = 8


class Target(Protocol):
    """A density over a vector, the *point*, and perhaps over latent variables of its own."""

    @property
    def num_rows(self) -> int:
        """How much work one evaluation is."""

    def first_latent(self, key: Array) -> Any: ...

    def log_density(self, point: Array, latent: Any) -> tuple[Array, Any]:
        """Up to a constant, or -inf; and any statistics that `refresh` needs."""

    def refresh(self, key: Array, point: Array, latent: Any, statistics: Any) -> tuple[Any, Any]:
        """New latent variables given the point, and the draw to keep."""


class Start(Protocol):
    """The wide distribution of points from which tempering begins."""

    def log_density(self, point: Array) -> Array:
        """Up to a constant."""

    def draw(self, key: Array, count: int) -> Float[Array, "count size"]: ...


class Proposal(NamedTuple):
    """Moves act on whitened points, where point = centre + factor · whitened."""

    centre: Float[Array, " size"]
    factor: Float[Array, "size size"]
    inverse: Float[Array, "size size"]
    archive: Float[Array, "points size"]
    weights: Float[Array, " kinds"]


class State(NamedTuple):
    point: Float[Array, " size"]
    latent: Any


class Path(NamedTuple):
    """What a walk saw after each evaluation.

    Attributes:
        log_ratios: log(target / start), up to a constant.
        kinds, jumps: The kind of move tried, and its expected squared whitened distance.
    """

    points: Float[Array, "length size"]
    log_ratios: Float[Array, " length"]
    kinds: Array
    jumps: Float[Array, " length"]


def step(key: Array, state: State, model: tuple[Target, Proposal]) -> tuple[State, Any]:
    """One draw of a chain, in the form that `ptjax.sampling.chains.Chains` runs."""
    visits = jnp.broadcast_to(state.point, (EVALUATIONS_PER_DRAW, *state.point.shape))
    return walk(key, *model, None, visits, 1, state.latent)[:2]


def walk(
    key: Array,
    target: Target,
    proposal: Proposal,
    tempering: tuple[Start, Array] | None,
    visits: Float[Array, "length size"],
    num_visits: Array | int,
    latent: Any,
) -> tuple[State, Any, Path]:
    """Go to the first `num_visits` of `visits`, move for the rest, then refresh and draw.

    The moves follow the target or, given a start and a temperature t, start^(1 - t) · target^t.
    Visits share the moves' loop so that the target is compiled once.
    """
    length = len(visits)
    kinds, *noise = _draw_noise(subkey(key, 0), proposal, length)
    evaluate = jax.jit(lambda point: target.log_density(point, latent))

    def move(current: tuple, inputs: tuple) -> tuple[tuple, Path]:
        (point, log_density, *_), (index, visit, log_uniform, *randomness) = current, inputs
        change, log_correction = _propose(proposal.inverse @ (point - proposal.centre), *randomness)
        forced = index < num_visits
        candidate = jnp.where(forced, visit, point + proposal.factor @ change)
        height, statistics = evaluate(candidate)
        ratio = jnp.zeros_like(height)
        if tempering is not None:
            start, temperature = tempering[0].log_density(candidate), tempering[1]
            ratio = jnp.where(height > -jnp.inf, height - start, -jnp.inf)
            height = start + temperature * ratio
        log_odds = jnp.nan_to_num(height - log_density + log_correction, nan=-jnp.inf)
        accept = forced | (log_uniform < log_odds)
        new = choose(accept, (candidate, height, ratio, statistics), current)
        jump = jnp.where(forced, 0, jnp.exp(jnp.minimum(log_odds, 0)) * jnp.sum(change**2))
        return new, Path(new[0], new[2], kinds[index], jump)

    zero, blank = jax.tree.map(jnp.zeros_like, evaluate.eval_shape(visits[0]))
    inputs = (jnp.arange(length), visits, *noise)
    (point, *_, statistics), path = lax.scan(move, (visits[0], zero, zero, blank), inputs)
    latent, draw = target.refresh(subkey(key, 1), point, latent, statistics)
    return State(point, latent), draw, path


def choose[Tree](condition: Array, chosen: Tree, other: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


def _degrees_of_freedom(size: int) -> int:
    """Of the Student t. In many dimensions, heavy tails would put its draws at the wrong radius."""
    return 4 + size


def _draw_noise(key: Array, proposal: Proposal, length: int) -> tuple[Array, ...]:
    """All that is random in `length` moves: their kinds, log uniforms, and `_propose`'s inputs."""
    (stored, size), dtype = proposal.archive.shape, proposal.archive.dtype
    width = 2 * size + _degrees_of_freedom(size)
    for_normals, uniforms = uniform_pair(key, 0, (width, length), dtype)
    normals = to_normal(for_normals)
    kinds = jnp.sum(uniforms[0][None] > jnp.cumsum(proposal.weights)[:-1, None], axis=0)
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
