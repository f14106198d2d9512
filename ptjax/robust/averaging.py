"""Averages each draw's bounds over the tree given its shape, in chunks of bounded memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from numbers import Real
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError, require_count, require_one_of
from ptjax.numerics.streams import subkey
from ptjax.robust.cells import Cells
from ptjax.robust.importance import Importance
from ptjax.robust.rejection import Draws, Rejection
from ptjax.sampling.chains import seed_key
from ptjax.sampling.progress import Progress
from ptjax.sampling.threads import thread_map

SAMPLERS = ("auto", "rejection", "importance")
MIN_SAMPLES, MAX_SAMPLES = 10, 10**10
_PILOT_DRAWS, _LEAST_ACCEPTANCE, _FEWEST_ACCEPTED = 1000, 0.1, 30
_FIRST_DRAWS, _JOBS_PER_ROUND = 2000, 32
# Beyond these, float32 cannot resolve a split's spread, or hold the square of a cell's width.
_FLOAT32_ALPHA, _FLOAT32_WIDTH = 1e5, 1e-8


@dataclass(frozen=True)
class Effort:
    """How to draw, and for how long. See `robust_bounds`."""

    num_samples: int | None
    target_error: float | None
    sampler: str
    seed: int

    def __post_init__(self) -> None:
        require_one_of("sampler", self.sampler, SAMPLERS)
        require_count("seed", self.seed, 0, 2**64 - 1)
        if self.num_samples is not None:
            require_count("num_samples", self.num_samples, MIN_SAMPLES, MAX_SAMPLES)
        if self.target_error is None:
            return
        if self.num_samples is not None:
            raise InputError("target_error replaces num_samples: give one or the other")
        if not (isinstance(self.target_error, Real) and 0 < self.target_error < math.inf):
            raise InputError(f"target_error is {self.target_error!r}: it must be a number above 0")


class Tally(NamedTuple):
    """Sums over independent draws with weights w and values v, which add across chunks.

    Attributes:
        log_unit: The weights are held as multiples of exp(log_unit).
        first: Σ w and Σ w v, (2, values).
        second: Σ w², Σ w² v and Σ w² v², (3, values).
    """

    num_draws: int
    log_unit: float
    first: NDArray
    second: NDArray

    def merge(self, other: "Tally") -> "Tally":
        unit = max(self.log_unit, other.log_unit)
        mine, theirs = math.exp(self.log_unit - unit), math.exp(other.log_unit - unit)
        first = mine * self.first + theirs * other.first
        second = mine**2 * self.second + theirs**2 * other.second
        return Tally(self.num_draws + other.num_draws, unit, first, second)

    @property
    def effective_draws(self) -> float:
        return float(self.first[0, 0] ** 2 / (self.second[0, 0] or 1))

    def means(self) -> tuple[NDArray, NDArray]:
        """The weighted means, and their standard errors by the delta method."""
        mean, (plain, linear, square) = self.first[1] / self.first[0], self.second
        spread = np.maximum(square - 2 * mean * linear + mean**2 * plain, 0)
        return mean, np.sqrt(spread / (1 - 1 / self.effective_draws)) / self.first[0]

    def log_mean_weight(self) -> tuple[float, float]:
        """The log of the shape's probability, and its standard error."""
        variance = max(1 / self.effective_draws - 1 / self.num_draws, 0)
        return self.log_unit + math.log(self.first[0, 0] / self.num_draws), math.sqrt(variance)


class Averager:
    """A sampler for one class of priors, and the precision in which to use its draws."""

    def __init__(self, cells: Cells, effort: Effort) -> None:
        self._effort, self._key = effort, seed_key(effort.seed)
        extreme = cells.alpha.max(initial=0) > _FLOAT32_ALPHA
        self.x64 = bool(extreme or cells.uneven or cells.widths.min() < _FLOAT32_WIDTH * cells.span)
        dtype = np.float64 if self.x64 else np.float32
        self.sampler: Rejection | Importance = Rejection(cells, dtype)
        wanted = effort.sampler
        if wanted == "auto":
            accepted = self.draw(0, _PILOT_DRAWS).log_weights.size / _PILOT_DRAWS
            least = min(_FEWEST_ACCEPTED / (effort.num_samples or math.inf), 0.9)
            wanted = "rejection" if accepted >= max(_LEAST_ACCEPTANCE, least) else "importance"
        if wanted == "importance" and len(cells) > 1:
            self.sampler = Importance(cells, dtype, subkey(self._key, 0))

    def draw(self, job: int, count: int) -> Draws:
        with jax.enable_x64(self.x64):
            return self.sampler.draw(subkey(self._key, job), count)

    def average(
        self,
        function: Callable[[NDArray], NDArray],
        scales: NDArray,
        block_size: int,
        default_draws: int,
    ) -> Tally:
        """Tally `function` of masses (cells, block_size), which gives (values, block_size).

        A standard error times its entry in `scales` is compared with the target error.
        """
        effort, size = self._effort, self.sampler.job_size

        def run(job: tuple[int, int]) -> Tally:
            with jax.enable_x64(self.x64):
                return _tally(self.draw(*job), function, len(scales), block_size)

        default = _FIRST_DRAWS if effort.target_error else default_draws // self.sampler.cost
        wanted, done, job = effort.num_samples or max(default, _FIRST_DRAWS), 0, 1
        tallies: list[Tally] = []
        with Progress() as progress:
            while done < wanted:
                starts = range(done, wanted, size)[:_JOBS_PER_ROUND]
                jobs = [(job + i, min(size, wanted - start)) for i, start in enumerate(starts)]
                tallies = [reduce(Tally.merge, tallies + thread_map(run, jobs))]
                done, job = tallies[0].num_draws, job + len(jobs)
                if done == wanted:
                    wanted = self._draws_needed(tallies[0], scales)
                progress.update("bounding", done, wanted)
        return tallies[0]

    def _draws_needed(self, tally: Tally, scales: NDArray) -> int:
        target = self._effort.target_error
        if tally.effective_draws < 2:
            raise InputError(
                f"fewer than 2 of {tally.num_draws:,} draws could have the shape: raise "
                "num_samples, or use sampler='importance'"
            )
        if target is None or (error := float(np.max(tally.means()[1] * scales))) <= target:
            return tally.num_draws
        needed = 1.1 * tally.num_draws * (error / target) * (error / target)
        if not needed <= MAX_SAMPLES:
            raise InputError(
                f"target_error is {target:g}, which needs about {needed:.0e} draws, and the limit "
                f"is {MAX_SAMPLES:.0e}: allow a larger error"
            )
        return math.ceil(needed)


def _tally(
    draws: Draws, function: Callable[[NDArray], NDArray], num_values: int, size: int
) -> Tally:
    kept = len(draws.log_weights)
    log_unit = float(draws.log_weights.max()) if kept else 0.0
    first, second = np.zeros((2, num_values)), np.zeros((3, num_values))
    for start in range(0, kept, size):
        block = draws.masses[:, start : start + size]
        # Only the sums need float64, whose exponential is several times slower.
        log_weights = draws.log_weights[start : start + size] - log_unit
        weights = np.exp(log_weights.astype(np.float32)).astype(np.float64)
        if len(weights) < size:
            block = np.pad(block, ((0, 0), (0, size - len(weights))), mode="edge")
        weighted = function(block)[:, : len(weights)] * weights
        first[0] += weights.sum()
        first[1] += weighted.sum(axis=1)
        second[0] += np.einsum("d,d", weights, weights)
        second[1] += np.einsum("vd,d->v", weighted, weights)
        second[2] += np.einsum("vd,vd->v", weighted, weighted)
    if not np.isfinite(first).all():
        raise FloatingPointError("a draw's bound was not finite, so the average cannot be used")
    return Tally(draws.num_drawn, log_unit, first, second)
