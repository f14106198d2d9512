"""Warm-up by waste-free sequential Monte Carlo (Dau and Chopin 2022), with adaptive tempering.

Particles pass from a wide start to the posterior, so they reach its modes while those are still
shallow. They only choose the chains' starting points and their proposal, which is then frozen: the
chains are exact Markov chains whatever warm-up did.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from ptjax.numerics.bisection import bisect
from ptjax.numerics.programs import program
from ptjax.numerics.streams import subkey, uniform_pair
from ptjax.sampling.metropolis import NUM_KINDS, Path, Proposal, Start, State, Target, walk
from ptjax.sampling.threads import on_cpu

MAX_STAGES = 300
_SETTLING_STAGES = 3
_KEPT_SHARE = 0.4  # Of the effective sample size, at each rise in temperature.
_LEAST_WEIGHT = 0.02
_ROWS_IN_CACHE = 2**15


class Particles(NamedTuple):
    """The particles: every point on several short walks. `settled` counts stages at the target."""

    paths: Path
    latent: Any
    proposal: Proposal
    temperature: Array
    stage: Array
    settled: Array

    @property
    def unfinished(self) -> Array:
        return (self.settled < _SETTLING_STAGES) & (self.stage < MAX_STAGES)


def particle_counts(size: int) -> tuple[int, int]:
    """The number of walks and their length, for `size` parameters."""
    return 64, 32 * -(-size // 8)


@program(static_argnums=(3, 4))
def initial_particles(
    key: Array, target: Target, start: Start, num_walks: int, length: int
) -> Particles:
    """Draws from the start, which the first stage evaluates."""
    points = start.draw(subkey(key, MAX_STAGES), num_walks * length)
    centre, sds, dtype = jnp.mean(points, axis=0), jnp.std(points, axis=0), points.dtype
    weights = jnp.full(NUM_KINDS, 1 / NUM_KINDS, dtype)
    proposal = Proposal(centre, jnp.diag(sds), jnp.diag(1 / sds), jnp.zeros_like(points), weights)
    zeros, count = jnp.zeros((num_walks, length), dtype), jnp.zeros((), jnp.int32)
    paths = Path(points.reshape(num_walks, length, -1), zeros, zeros.astype(int), zeros)
    latent = jax.vmap(lambda index: target.first_latent(subkey(key, index)))(
        -1 - jnp.arange(num_walks)
    )
    return Particles(paths, latent, proposal, jnp.zeros((), dtype), count, count)


@program
def advance(key: Array, target: Target, start: Start, cloud: Particles) -> Particles:
    """One stage: raise the temperature, refit the proposal, resample, and walk."""
    key, first = subkey(key, cloud.stage), cloud.stage == 0
    num_walks, length, _ = cloud.paths.points.shape
    temperature, weights = _next_temperature(cloud.paths.log_ratios.ravel(), cloud.temperature)
    temperature = jnp.where(first, 0, temperature)
    chosen = _resample(key, weights)
    proposal = _refit(cloud, weights, chosen)
    starts = _pick(cloud, chosen[length // 2 :: length])
    visits = jnp.where(first, cloud.paths.points, starts.point[:, None])

    def one_walk(inputs: tuple) -> tuple[Any, Path]:
        index, visits, latent = inputs
        num_visits = jnp.where(first, length, 1)
        state, _, path = walk(
            subkey(key, index),
            target,
            proposal,
            (start, temperature),
            visits,
            num_visits,
            latent,
        )
        return state.latent, path

    # A power of two divides the walks evenly, so that there is no remainder to compile.
    room = max(1, _ROWS_IN_CACHE // target.num_rows) if on_cpu() else num_walks
    together = min(num_walks, 1 << room.bit_length() - 1)
    inputs = (jnp.arange(num_walks), visits, starts.latent)
    latent, paths = lax.map(one_walk, inputs, batch_size=together)
    settled = cloud.settled + (temperature == 1)
    return Particles(paths, latent, proposal, temperature, cloud.stage + 1, settled)


@program(static_argnums=1)
def starting_states(cloud: Particles, num_chains: int) -> State:
    """The ends of walks that lie far apart in the cloud's order, and so have other ancestors."""
    num_walks, length, _ = cloud.paths.points.shape
    walks = jnp.arange(num_chains) * num_walks // num_chains
    return _pick(cloud, walks * length + length - 1)


def _pick(cloud: Particles, particles: Array) -> State:
    walks, steps = jnp.divmod(particles, cloud.paths.points.shape[1])
    return State(cloud.paths.points[walks, steps], jax.tree.map(lambda x: x[walks], cloud.latent))


def _next_temperature(log_ratios: Array, temperature: Array) -> tuple[Array, Array]:
    """The highest temperature that keeps enough of the particles, and their weights at it."""
    possible = log_ratios > -jnp.inf
    gaps = jnp.where(possible, log_ratios - jnp.max(log_ratios), 0)

    def weigh(rise: Array) -> Array:
        weights = jnp.where(possible, jnp.exp(rise * gaps), 0)
        return weights / jnp.sum(weights)

    def loss(log_rise: Array) -> Array:
        return jnp.sum(possible) * jnp.sum(weigh(jnp.exp(log_rise)) ** 2)

    ends = jnp.array([1 / _KEPT_SHARE, -80, 1], log_ratios.dtype)
    rise = jnp.exp(bisect(loss, ends[0], ends[1], ends[2], 14))
    return jnp.minimum(temperature + rise, 1), weigh(jnp.minimum(rise, 1 - temperature))


def _resample(key: Array, weights: Array) -> Array:
    """Systematic resampling, which keeps the particles in order."""
    totals, count = jnp.cumsum(weights), len(weights)
    marks = (jnp.arange(count) + uniform_pair(key, 0, (), weights.dtype)[0]) / count
    return jnp.minimum(jnp.searchsorted(totals, marks * totals[-1]), count - 1)


def _refit(cloud: Particles, weights: Array, chosen: Array) -> Proposal:
    """Fit the ellipse to the weighted particles, and favour the kinds of move that went far."""
    old, paths = cloud.proposal, cloud.paths
    num_walks, length, size = paths.points.shape
    points = paths.points.reshape(-1, size)
    centre = weights @ points
    deviations = (points - centre[None]) @ old.inverse.T
    covariance = deviations.T @ (weights[:, None] * deviations)

    # Correlations are shrunk by as much of them as is noise, since walks repeat their points.
    travel = jnp.where(cloud.stage <= 1, 1, jnp.minimum(jnp.mean(paths.jumps) / (4 * size), 1))
    effective = num_walks * (1 + (length - 1) * travel) / (len(weights) * jnp.sum(weights**2))
    identity, sds = jnp.eye(size, dtype=points.dtype), jnp.sqrt(jnp.diag(covariance) + 1e-6)
    correlation = (1 - identity) * covariance / jnp.outer(sds, sds)
    noise = size * (size - 1) / effective
    trust = jnp.clip(1 - noise / (jnp.sum(correlation**2) + 1e-12), 0, 0.999)
    factor = old.factor @ (sds[:, None] * jnp.linalg.cholesky(identity + trust * correlation))
    inverse = solve_triangular(factor, identity, lower=True)

    tried = paths.kinds.reshape(1, -1) == jnp.arange(NUM_KINDS)[:, None]
    reach = jnp.sum(tried * paths.jumps.reshape(1, -1), axis=1) / (jnp.sum(tried, axis=1) + 1)
    merit = (reach / (jnp.max(reach) + 1e-30)) ** 2 + _LEAST_WEIGHT
    archive = (points[chosen] - centre[None]) @ inverse.T
    return Proposal(centre, factor, inverse, archive, merit / jnp.sum(merit))
