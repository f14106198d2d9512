"""Counts of events in known exposures, perhaps recorded only within a range."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special
from numpy.typing import ArrayLike, NDArray
from scipy.special import gammaln

from ptjax.checks import InputError, require_rows
from ptjax.likelihoods.base import Columns, Likelihood, family
from ptjax.likelihoods.curves import Curves, PeakedCurves, across
from ptjax.likelihoods.data import LARGEST_VALUE, UnitData, read_columns, require_counts
from ptjax.likelihoods.support import Support
from ptjax.numerics import variates
from ptjax.numerics.bisection import bisect


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PoissonCurves(PeakedCurves):
    """The log of the rate rises by `slope` for each unit of offset."""

    count: Array
    slope: Array
    num_newton_steps = 2  # Above its peak the log falls exponentially, far from a parabola.

    def rough_precision(self) -> Array:
        return (self.count + 0.5) * self.slope**2

    def quick_log_height(self, offset: Array) -> Array:
        return self.log_height(offset, lambda x: jnp.exp(x) - 1)

    def log_height(self, offset: Array, expm1: Callable = jnp.expm1) -> Array:
        # The cap is far past where the likelihood underflows, and keeps its slope finite.
        count, step = (
            across(self.count, offset),
            jnp.minimum(across(self.slope, offset) * offset, 20),
        )
        return count * step - (count + 0.5) * expm1(step)


@family
class Poisson(Likelihood):
    """Columns: count, exposure."""

    support = Support.POSITIVE
    precision_name = "more exposure"

    def log_prob(self, theta: Array, row: Columns) -> Array:
        return _log_poisson(row[0], theta * row[1])

    def log_prob_at_link(self, x: Array, row: Columns) -> Array:
        return self.log_prob(jnp.exp(jnp.clip(x, -300, 300)), row)

    def approximate(self, rows: Columns) -> tuple[Any, Any]:
        xp = rows[0].__array_namespace__()
        count, exposed = rows[0] + 0.5, rows[1] > 0
        centre = xp.log(count / xp.where(exposed, rows[1], 1))
        return centre, xp.where(exposed, count**-0.5, xp.inf)

    def curves(self, rows: Columns, unit: float) -> tuple[Curves, NDArray]:
        count = rows[0]
        at_centre = count * np.log(count + 0.5) - (count + 0.5) - gammaln(count + 1)
        return PoissonCurves(count, 0 * count + unit), at_centre

    def log_precision(self, rows: Columns) -> NDArray:
        return np.log(rows[1]) / 2

    def sample(self, key: Array, theta: Array, rows: Columns) -> Array:
        return variates.poisson(key, theta * rows[1])

    def outcome_range(self, rows: Columns) -> tuple[Any, Any]:
        return 0, np.where(rows[1] == 0, 0, np.inf)

    def pooled(self, rows: Columns, others: Columns) -> Columns | None:
        return rows[0] + others[0], rows[1] + others[1]

    def raw_estimates(self, rows: Columns) -> NDArray:
        return rows[0] / rows[1]


@family
class TruncatedPoisson(Poisson):
    """A Poisson count, given that it lies from `lowest` to `highest`."""

    lowest: float
    highest: float

    def log_prob(self, theta: Array, row: Columns) -> Array:
        mean = jnp.maximum(theta * row[1], jnp.finfo(theta.dtype).tiny)
        return _log_poisson(row[0], mean) - self._log_kept(mean)

    def log_prob_at_link(self, x: Array, row: Columns) -> Array:
        # Beyond this the likelihood is level or nothing, and its two terms would cancel.
        centre = self.approximate(row)[0]
        return super().log_prob_at_link(jnp.clip(x, centre - 30, centre + 15), row)

    def curves(self, rows: Columns, unit: float) -> tuple[Curves, NDArray]:
        return Likelihood.curves(self, rows, unit)

    def pooled(self, rows: Columns, others: Columns) -> None:
        return None

    def sample(self, key: Array, theta: Array, rows: Columns) -> Array:
        mean = jnp.maximum(theta * rows[1], jnp.finfo(theta.dtype).tiny)
        target = jnp.log(variates.uniforms(key, mean.shape)) + self._log_kept(mean)
        most = jnp.minimum(self.highest, 2 * (self.lowest + mean) + 50)
        edge = bisect(
            lambda y: self._log_kept(mean, jnp.floor(y)), target, self.lowest - 1, most, 48
        )
        return jnp.where(jnp.isnan(mean), jnp.nan, jnp.round(edge))

    def outcome_range(self, rows: Columns) -> tuple[Any, Any]:
        return self.lowest, self.highest

    def _log_kept(self, mean: Array, up_to: Array | None = None) -> Array:
        """log P(lowest ≤ Y ≤ up_to), from the nearer tail. By default `up_to` is the highest."""
        low, high = self.lowest, min(self.highest, 1e30) if up_to is None else up_to
        too_few = special.gammaincc(low, mean) if low > 0 else 0.0
        enough = special.gammainc(low, mean) if low > 0 else 1.0
        if up_to is not None or self.highest < math.inf:
            upper_tail = enough - special.gammainc(high + 1, mean)
            kept = jnp.where(mean < high, upper_tail, special.gammaincc(high + 1, mean) - too_few)
        else:
            kept = jnp.asarray(enough)
        # Where that underflows, the terms fall off geometrically from the nearer limit.
        limit = jnp.where(mean < high, low, high)
        ratio = jnp.where(mean < high, mean / (low + 1), high / mean)
        far = _log_poisson(limit, mean) - jnp.log1p(-ratio)
        log_kept = jnp.where(kept > jnp.finfo(mean.dtype).tiny ** 0.9, jnp.log(kept), far)
        return jnp.where(high < low, -jnp.inf, log_kept)


class PoissonData(UnitData):
    """Counts of events: count ~ Poisson(θ · exposure).

    Args:
        truncation: (lowest, highest), if only units whose counts fell in that range were recorded.
            `highest` may be infinite. The population is then that of the recorded units.

    >>> PoissonData([5, 1, 14], exposure=[94.3, 15.7, 126.0])
    <Poisson data: 3 rows>
    """

    likelihood = Poisson()

    def __init__(
        self,
        counts: ArrayLike,
        exposure: ArrayLike = 1,
        *,
        frequencies: ArrayLike = 1,
        truncation: tuple[float, float] | None = None,
    ) -> None:
        (y, e), repeats, index = read_columns(frequencies, counts=counts, exposure=exposure)
        require_counts("counts", y)
        require_rows(
            ~((e < 0) | (e > LARGEST_VALUE)), "exposure", e, "it must be finite and at least 0"
        )
        require_rows(~((y > 0) & (e == 0)), "counts", y, "there can be no events in 0 exposure")
        likelihood = self.likelihood
        if truncation is not None and tuple(truncation) != (0, math.inf):
            low, high = map(float, truncation)
            if not 0 <= low < high or low != np.floor(low) or high != np.floor(high):
                raise InputError(
                    f"truncation is {truncation}: give two whole numbers, lowest first"
                )
            rule = f"the truncation keeps only counts from {low:g} to {high:g}"
            require_rows(~((y < low) | (y > high)), "counts", y, rule)
            likelihood = TruncatedPoisson(low, high)
        super().__init__(likelihood, (y, e), repeats, index)


def _log_poisson(count: Array, mean: Array) -> Array:
    return special.xlogy(count, mean) - mean - special.gammaln(count + 1)
