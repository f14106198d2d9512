"""Runs HMC chains from the host: starts them apart, tunes them, and samples until they agree."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ptjax.numerics.streams import subkey, uniform_pair
from ptjax.sampling import hmc
from ptjax.sampling.chains import Chains, Lengths, Monitor, Step, advance
from ptjax.sampling.diagnostics import Diagnostics
from ptjax.sampling.metropolis import choose
from ptjax.sampling.progress import Progress


@dataclass(frozen=True)
class Schedule:
    """How HMC is tuned.

    Attributes:
        windows: The shares of warm-up. The metric is fitted after each but the last.
        rates: How fast the step size adapts in each window.
        dispersion: How far apart the chains start, in rough posterior sds.
        length: Of a trajectory, in posterior sds. Longer ones mirror a point, and keep its size.
        slow_share: Chains whose ESS is under this share of their draws are tuned again, on all
            those draws and with longer trajectories, up to `most_retunings` times.
        stretch, least_acceptance: The step size then suits the worst run of this many draws, whose
            acceptance counts as at least this.
    """

    windows: tuple[float, ...] = (0.08, 0.08, 0.12, 0.2, 0.36, 0.16)
    rates: tuple[float, ...] = (1.2, 0.8, 0.6, 0.4, 0.3, 0.2)
    num_warmup: int = 150
    dispersion: float = 2.0
    first_step_size: float = 0.3
    length: float = 1.7
    most_leapfrogs: int = 32
    slow_share: float = 0.12
    most_retunings: int = 3
    stretch: int = 25
    least_acceptance: float = 0.3
    most_steps: int = 20_000


SCHEDULE = Schedule()


class Record(NamedTuple):
    """What is kept from a step: the target's own draw, and what tuning needs."""

    draw: Any
    position: Any
    info: hmc.Info


class Remainder(NamedTuple):
    """What `log_remainder` gave. A chain with no latent variables may keep it in their place."""

    log_factor: Any
    statistics: Any


def transition(key: Array, state: hmc.State, context: tuple[Any, hmc.Tuning]) -> tuple[Any, Record]:
    """A step for `Chains`. The target is a pytree with two methods that take a position.

    They are `log_density`, and `refresh`, which takes a key first and is any other move that leaves
    the density invariant. The draws are the positions.
    """
    target, tuning = context
    moved, info = hmc.step(key, state, target.log_density, tuning)
    position = target.refresh(subkey(key, 0), moved.position)
    return moved._replace(position=position), Record(position, moved.position, info)


def delayed_transition(
    key: Array, state: hmc.State, context: tuple[Any, hmc.Tuning]
) -> tuple[Any, Record]:
    """A step for a `metropolis.Target` that is a smooth density times a factor with jumps.

    HMC follows `smooth_log_density`, and a second Metropolis test brings in `log_remainder`, which
    gives the statistics too. That is exact (Christen and Fox's delayed acceptance).
    """
    target, tuning = context
    moved, info = hmc.step(key, state, target.smooth_log_density, tuning)
    remembers = isinstance(state.latent, Remainder)
    latent = None if remembers else state.latent

    def remainder(point: Array) -> Remainder:
        return Remainder(*target.log_remainder(point, latent))

    if remembers:
        old, new = state.latent, remainder(moved.position)
    else:
        both = lax.map(remainder, jnp.stack([state.position, moved.position]))
        old, new = (Remainder(*(x[index] for x in both)) for index in (0, 1))
    log_uniform = jnp.log(uniform_pair(key, 2, (), moved.position.dtype)[0])
    # Far from the posterior the factor is rough, and would trap a chain. The last window tests.
    early = (tuning.adaptation > SCHEDULE.rates[-1]) & jnp.isfinite(new.log_factor)
    accept = early | (log_uniform < new.log_factor - old.log_factor)
    point, kept = choose(accept, (moved.position, new), (state.position, old))
    latent, draw = target.refresh(subkey(key, 0), point, latent, kept.statistics)
    state = hmc.State(point, moved.step_size, kept if remembers else latent)
    return state, Record(draw, moved.position, info)


class HMCRun:
    """Chains on `target`, which may be swapped for another with the same coordinates.

    Args:
        centre, spreads: Roughly the posterior's mean and sds. The sampler has the centre's dtype.
            A coordinate whose sd is 0 is padding, and never moves.
        step, latent: The transition, and every chain's first latent variables.
    """

    def __init__(
        self,
        key: Array,
        target: Any,
        centre: NDArray,
        spreads: NDArray,
        num_chains: int,
        progress: Progress,
        step: Step = transition,
        latent: Any = None,
    ) -> None:
        self.target, self._dtype, self._step = target, centre.dtype, step
        self._factor, self._length = np.diag(spreads.astype(float)), SCHEDULE.length
        self._moving = np.flatnonzero(spreads)
        self._step_size, self._retunings = SCHEDULE.first_step_size, 0
        rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        offsets = SCHEDULE.dispersion * spreads * rng.uniform(-1, 1, (num_chains, len(centre)))
        latent = jax.tree.map(lambda x: np.broadcast_to(x, (num_chains, *x.shape)), latent)
        positions = (centre + offsets).astype(self._dtype)
        states = hmc.State(positions, self._step_sizes(num_chains), latent)
        self._chains = Chains(key, states, progress)

    def warm_up(self, num_steps: int, follow: Callable[[NDArray], Any] | None = None) -> None:
        """`follow` gives the next window's target, from the chains' mean position in the last."""
        lengths = np.diff(np.rint(np.cumsum([0, *SCHEDULE.windows]) * num_steps).astype(int))
        for window in np.flatnonzero(lengths):
            records = self._adapt(lengths[window], SCHEDULE.rates[window])
            if window < len(lengths) - 1:
                # The first steps of a window are still on their way from the last.
                records = jax.tree.map(lambda x: x[:, x.shape[1] // 4 :], records)
                self._fit_metric(records)
                if follow is not None:
                    self.target = follow(records.position.mean(axis=(0, 1)))

    def draw(self, num_draws: int) -> Any:
        return self._chains.run(self._step, self._context(), num_draws).draw

    def sample(self, monitor: Monitor, num_samples: int | None) -> tuple[Any, Diagnostics]:
        records, diagnostics = self._chains.sample(
            self._step,
            self._context(),
            lambda records: monitor(records.draw),
            num_samples,
            Lengths(SCHEDULE.most_steps),
            self._retune,
        )
        return records.draw, replace(diagnostics, divergences=int(records.info.divergent.sum()))

    def _adapt(self, num_steps: int, rate: float) -> Record:
        chains = self._chains
        records = chains.run(self._step, self._context(rate), num_steps, label="warm-up")
        # Replay the adaptation, to average the step sizes over the second half of the window.
        changes = np.cumsum(rate * (records.info.acceptance - hmc.TARGET_ACCEPTANCE), axis=1)
        back = changes[:, num_steps // 2 :].mean(axis=1) - changes[:, -1]
        self._step_size = float(np.exp(np.mean(np.log(chains.states.step_size + 1e-30) + back)))
        chains.states = chains.states._replace(step_size=self._step_sizes(chains.num_chains))
        return records

    def _fit_metric(self, records: Record) -> None:
        block = np.ix_(self._moving, self._moving)
        pairs = (x[..., self._moving] for x in (records.position, records.info.gradient))
        self._factor[block] = fit_factor(self._factor[block], *pairs)

    def _retune(self, records: Record, diagnostics: Diagnostics, num_steps: int) -> Any:
        slow = diagnostics.min_ess < SCHEDULE.slow_share * self._chains.num_chains * num_steps
        if not slow or self._retunings == SCHEDULE.most_retunings:
            return None
        self._retunings, self._length = self._retunings + 1, 1.5 * self._length
        # Slow chains often stick in a stiff region that warm-up seldom saw. There only the jitter's
        # shortest steps are accepted, and their share is inverse to the square of the step size.
        stretches = sliding_window_view(records.info.acceptance, SCHEDULE.stretch, axis=1)
        worst = max(stretches.mean(axis=-1).min(), SCHEDULE.least_acceptance)
        most = self._step_size * math.sqrt(worst / hmc.TARGET_ACCEPTANCE)
        self._fit_metric(records)
        self._adapt(SCHEDULE.num_warmup // 4, SCHEDULE.rates[-1])
        self._step_size = min(self._step_size, most)
        chains = self._chains
        chains.states = chains.states._replace(step_size=self._step_sizes(chains.num_chains))
        return self._context()

    def _context(self, rate: float = 0.0) -> tuple[Any, hmc.Tuning]:
        most = SCHEDULE.most_leapfrogs * (1 + self._retunings)
        count = min(math.ceil(self._length / max(self._step_size, 1e-9)), most)
        factor = self._factor.astype(self._dtype)
        return self.target, hmc.Tuning(factor, np.int32(count), self._dtype.type(rate))

    def _step_sizes(self, num_chains: int) -> NDArray:
        return np.full(num_chains, self._step_size, self._dtype)


def sample_on_device(
    key: Array, step: Step, target: Any, starts: hmc.State, spreads: Array, num_draws: int
) -> Any:
    """Warm-up and `num_draws` draws a chain as one pure function, whose loops have fixed lengths.

    The windows are equal, and a trajectory's steps are counted from the dimension d alone: in a
    fitted metric, the tuned step is about d^(-1/4) (Beskos and others 2013).
    """
    num_leapfrogs = round(SCHEDULE.length * len(spreads) ** (1 / 4))
    length, num_windows = SCHEDULE.num_warmup // len(SCHEDULE.rates), len(SCHEDULE.rates)
    rates = jnp.array(SCHEDULE.rates + (0,) * -(-num_draws // length), spreads.dtype)

    def window(carry: tuple[hmc.State, Array], index: Array) -> tuple[tuple, Any]:
        states, factor = carry
        tuned = jnp.exp(jnp.mean(jnp.log(states.step_size)))
        step_size = jnp.minimum(tuned, SCHEDULE.length / num_leapfrogs)
        context = target, hmc.Tuning(factor, num_leapfrogs, rates[index])
        states = states._replace(step_size=jnp.full_like(states.step_size, step_size))
        counters = 0, index * length, length, 1
        states, records = advance(step, length, context, key, states, counters)
        pairs = records.position, records.info.gradient
        fitted = fit_factor(factor, *(x[:, length // 4 :] for x in pairs))
        return (states, jnp.where(index < num_windows - 1, fitted, factor)), records.draw

    draws = lax.scan(window, (starts, jnp.diag(spreads)), jnp.arange(len(rates)))[1]
    return jax.tree.map(
        lambda x: lax.collapse(x[num_windows:].swapaxes(0, 1), 1, 3)[:, :num_draws], draws
    )


def fit_factor(factor: Any, positions: Any, gradients: Any) -> Any:
    """A root of the covariance Σ for which Σ Cov(gradient) Σ = Cov(position), from (..., size).

    For a normal density that is exact from any draws that span the space, mixed or not. Directions
    that the draws say little about stay as `factor` has them. It takes NumPy or JAX arrays.
    """
    xp, size = factor.__array_namespace__(), len(factor)
    positions, gradients = (
        xp.nan_to_num(x.reshape(-1, size).astype(factor.dtype)) for x in (positions, gradients)
    )
    count = len(positions)
    moves = xp.linalg.solve(factor, (positions - positions.mean(axis=0, keepdims=True)).T)
    slopes = ((gradients - gradients.mean(axis=0, keepdims=True)) @ factor).T
    ridge = 0.1 * size / count * xp.eye(size, dtype=factor.dtype)
    spread, curvature = (x @ x.T / count + ridge for x in (moves, slopes))

    def power(matrix: Any, exponent: float) -> Any:
        values, vectors = xp.linalg.eigh(matrix)
        least = 50 * xp.finfo(factor.dtype).eps * values[-1]
        return vectors * xp.maximum(values, least)[None] ** exponent @ vectors.T

    root = power(spread, 1 / 2)
    return factor @ root @ power(root @ curvature @ root, -1 / 4)
