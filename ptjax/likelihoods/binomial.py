"""Counts of successes in known numbers of trials."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaln

from ptjax.checks import require_rows
from ptjax.likelihoods.base import Columns, Likelihood, family
from ptjax.likelihoods.curves import Curves, PeakedCurves, across
from ptjax.likelihoods.data import UnitData, read_columns, require_counts
from ptjax.likelihoods.support import Support


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BinomialCurves(PeakedCurves):
    """In terms of the rarer result, whose log odds rise by `slope` for each unit of offset."""

    rarer: Array
    trials: Array
    rate: Array
    slope: Array

    def rough_precision(self) -> Array:
        return (self.trials + 1) * self.rate * (1 - self.rate) * self.slope**2

    def quick_log_height(self, offset: Array) -> Array:
        return self.log_height(offset, lambda x: jnp.exp(x) - 1)

    def log_height(self, offset: Array, expm1: Callable = jnp.expm1) -> Array:
        rarer, trials, rate, slope = (across(x, offset) for x in vars(self).values())
        step = slope * offset
        # Past the cap, where the exponential would overflow, the log is a straight line.
        capped, excess = jnp.minimum(step, 40), jnp.maximum(step - 40, 0)
        return rarer * step - trials * (jnp.log1p(rate * expm1(capped)) + excess)


@family
class Binomial(Likelihood):
    """Columns: successes, failures."""

    support = Support.UNIT
    precision_name = "more trials"

    def log_prob(self, theta: Array, row: Columns) -> Array:
        return (
            _log_binomial_coefficient(*row)
            + special.xlogy(row[0], theta)
            + special.xlog1py(row[1], -theta)
        )

    def log_prob_at_link(self, x: Array, row: Columns) -> Array:
        return _log_binomial_coefficient(*row) + row[0] * x - (row[0] + row[1]) * jax.nn.softplus(x)

    def approximate(self, rows: Columns) -> tuple[Any, Any]:
        xp = rows[0].__array_namespace__()
        yes, no = rows[0] + 0.5, rows[1] + 0.5
        return xp.log(yes / no), xp.where(yes + no > 1, xp.sqrt(1 / yes + 1 / no), xp.inf)

    def curves(self, rows: Columns, unit: float) -> tuple[Curves, NDArray]:
        rarer, trials = np.minimum(*rows), rows[0] + rows[1]
        rate = (rarer + 0.5) / (trials + 1)
        log_ways = -np.log1p(trials) - betaln(rows[0] + 1, rows[1] + 1)
        at_centre = log_ways + rarer * np.log(rate) + (trials - rarer) * np.log1p(-rate)
        slope: Any = np.where(rows[0] <= rows[1], unit, -unit)
        return BinomialCurves(rarer, trials, rate, slope), at_centre

    def log_precision(self, rows: Columns) -> NDArray:
        return np.log(rows[0] + rows[1]) / 2

    def sample(self, key: Array, theta: Array, rows: Columns) -> Array:
        return jax.random.binomial(key, rows[0] + rows[1], theta)

    def pooled(self, rows: Columns, others: Columns) -> Columns | None:
        return rows[0] + others[0], rows[1] + others[1]

    def to_columns(self, *arguments: Any) -> Columns:
        return arguments[0], arguments[1] - arguments[0]

    def to_arguments(self, rows: Columns) -> Columns:
        return rows[0], rows[0] + rows[1]

    def outcome_range(self, rows: Columns) -> tuple[Any, Any]:
        return 0, np.nan_to_num(rows[0] + rows[1])

    def raw_estimates(self, rows: Columns) -> NDArray:
        return rows[0] / (rows[0] + rows[1])


class BinomialData(UnitData):
    """Counts of successes: successes ~ Binomial(trials, θ).

    >>> BinomialData([0, 1, 5], trials=5, frequencies=[4, 1, 1])
    <Binomial data: 3 rows>
    """

    likelihood = Binomial()

    def __init__(
        self, successes: ArrayLike, trials: ArrayLike, *, frequencies: ArrayLike = 1
    ) -> None:
        (y, n), counts, index = read_columns(frequencies, successes=successes, trials=trials)
        require_counts("successes", y)
        require_counts("trials", n)
        require_rows(~(y > n), "successes", y, "it cannot be more than the row's trials")
        super().__init__(self.likelihood, self.likelihood.to_columns(y, n), counts, index)


def _log_binomial_coefficient(yes: Array, no: Array) -> Array:
    return special.gammaln(yes + no + 1) - special.gammaln(yes + 1) - special.gammaln(no + 1)
