"""Likelihoods for one unit. A family is static; the data are a tuple of columns beside it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special
from numpy.typing import NDArray

from ptjax.checks import InputError

# One array for each column, either all NumPy or all JAX.
Columns = tuple[Any, ...]


class Support(Enum):
    """Where a unit's value θ lies. The *link scale* is θ, log θ or logit θ."""

    REAL = (-math.inf, math.inf)
    POSITIVE = (0.0, math.inf)
    UNIT = (0.0, 1.0)

    def from_link(self, x: Array) -> Array:
        if self is Support.REAL:
            return x
        return jnp.exp(x) if self is Support.POSITIVE else jax.nn.sigmoid(x)

    def to_link(self, theta: Any) -> tuple[Any, Any]:
        """The value on the link scale, and the link's slope there."""
        xp = theta.__array_namespace__()
        if self is Support.REAL:
            return theta, 1.0
        if self is Support.POSITIVE:
            return xp.log(theta), 1 / theta
        return xp.log(theta) - xp.log1p(-theta), 1 / (theta * (1 - theta))


class Family(ABC):
    """A kind of data. Subclasses are frozen dataclasses, registered as static pytrees."""

    support: Support
    # Whether the likelihood is smooth in the columns, so that near rows can stand for each other.
    smooth: ClassVar[bool] = True

    @abstractmethod
    def log_likelihood(self, theta: Array, row: Columns) -> Array:
        """log p(row | θ) for one row of scalars, at an array of θ."""

    @abstractmethod
    def approximate(self, rows: Columns) -> tuple[Any, Any]:
        """The rough centre and width of each likelihood on the link scale.

        A width of 0 marks an exact observation; infinity or NaN, a row that says nothing.
        """

    def locate_population(self, rows: Columns, weights: Array) -> tuple[Array, Array]:
        """Like `approximate`, but for finding the population, so it may use all the rows."""
        return self.approximate(rows)

    def shape_coordinates(self, rows: Columns) -> Columns:
        """Whatever else shapes the likelihood, on a scale where a change of 1 is large."""
        return ()

    def raw_estimates(self, rows: Columns) -> NDArray:
        """Each unit's estimate from its own data alone."""
        return rows[0]

    def simulate(self, rng: np.random.Generator, theta: NDArray, rows: Columns) -> NDArray:
        """New outcomes for units with values θ (..., rows) and these rows' designs."""
        raise InputError("ptjax cannot simulate from your own likelihood: use sample_new_units")


@jax.tree_util.register_static
@dataclass(frozen=True)
class Normal(Family):
    """Columns: estimate, standard error."""

    support = Support.REAL

    def log_likelihood(self, theta: Array, row: Columns) -> Array:
        return -0.5 * ((row[0] - theta) / row[1]) ** 2 - jnp.log(row[1] * math.sqrt(2 * math.pi))

    def approximate(self, rows: Columns) -> tuple[Any, Any]:
        return rows[0], rows[1]

    def simulate(self, rng: np.random.Generator, theta: NDArray, rows: Columns) -> NDArray:
        return rng.normal(theta, rows[1])


@jax.tree_util.register_static
@dataclass(frozen=True)
class StudentT(Normal):
    """Columns: estimate, standard error, degrees of freedom."""

    def log_likelihood(self, theta: Array, row: Columns) -> Array:
        estimate, error, df = row
        constant = special.gammaln((df + 1) / 2) - special.gammaln(df / 2)
        constant -= jnp.log(error * jnp.sqrt(df * math.pi))
        return constant - (df + 1) / 2 * jnp.log1p(((estimate - theta) / error) ** 2 / df)

    def shape_coordinates(self, rows: Columns) -> Columns:
        return (np.log(rows[2]),)

    def simulate(self, rng: np.random.Generator, theta: NDArray, rows: Columns) -> NDArray:
        return theta + rows[1] * rng.standard_t(rows[2], theta.shape)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Binomial(Family):
    """Columns: successes, failures."""

    support = Support.UNIT

    def log_likelihood(self, theta: Array, row: Columns) -> Array:
        yes, no = row
        ways = special.gammaln(yes + no + 1) - special.gammaln(yes + 1) - special.gammaln(no + 1)
        return ways + special.xlogy(yes, theta) + special.xlog1py(no, -theta)

    def approximate(self, rows: Columns) -> tuple[Any, Any]:
        xp = rows[0].__array_namespace__()
        yes, no = rows[0] + 0.5, rows[1] + 0.5
        return xp.log(yes / no), xp.where(yes + no > 1, xp.sqrt(1 / yes + 1 / no), xp.inf)

    def locate_population(self, rows: Columns, weights: Array) -> tuple[Array, Array]:
        # A count of 0 is only a bound, and rare events put the population far beyond it.
        centre, width = self.approximate(rows)
        pooled = self.approximate(tuple(jnp.nansum(weights * column) for column in rows))[0]
        centre = jnp.where(rows[0] == 0, jnp.minimum(centre, pooled), centre)
        return jnp.where(rows[1] == 0, jnp.maximum(centre, pooled), centre), width

    def raw_estimates(self, rows: Columns) -> NDArray:
        return rows[0] / (rows[0] + rows[1])

    def simulate(self, rng: np.random.Generator, theta: NDArray, rows: Columns) -> NDArray:
        return rng.binomial(np.rint(rows[0] + rows[1]).astype(np.int64), theta)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Poisson(Family):
    """Columns: count, exposure."""

    support = Support.POSITIVE

    def log_likelihood(self, theta: Array, row: Columns) -> Array:
        return _log_poisson(row[0], theta * row[1])

    def approximate(self, rows: Columns) -> tuple[Any, Any]:
        xp = rows[0].__array_namespace__()
        count, exposed = rows[0] + 0.5, rows[1] > 0
        centre = xp.log(count / xp.where(exposed, rows[1], 1))
        return centre, xp.where(exposed, count**-0.5, xp.inf)

    def locate_population(self, rows: Columns, weights: Array) -> tuple[Array, Array]:
        centre, width = self.approximate(rows)
        pooled = self.approximate(tuple(jnp.nansum(weights * column) for column in rows))[0]
        return jnp.where(rows[0] == 0, jnp.minimum(centre, pooled), centre), width

    def raw_estimates(self, rows: Columns) -> NDArray:
        return rows[0] / rows[1]

    def simulate(self, rng: np.random.Generator, theta: NDArray, rows: Columns) -> NDArray:
        return rng.poisson(np.minimum(theta * rows[1], 1e18))


@jax.tree_util.register_static
@dataclass(frozen=True)
class TruncatedPoisson(Poisson):
    """A Poisson count, given that it lies from `lowest` to `highest`."""

    lowest: float
    highest: float

    def log_likelihood(self, theta: Array, row: Columns) -> Array:
        mean = jnp.maximum(theta * row[1], jnp.finfo(theta.dtype).tiny)
        return _log_poisson(row[0], mean) - self._log_kept(mean)

    def _log_kept(self, mean: Array) -> Array:
        """log P(lowest ≤ Y ≤ highest), from the nearer tail."""
        low, high = self.lowest, min(self.highest, 1e30)
        too_few = special.gammaincc(low, mean) if low > 0 else 0.0
        enough = special.gammainc(low, mean) if low > 0 else 1.0
        if self.highest < math.inf:
            upper_tail = enough - special.gammainc(high + 1, mean)
            kept = jnp.where(mean < high, upper_tail, special.gammaincc(high + 1, mean) - too_few)
        else:
            kept = jnp.asarray(enough)
        # Where that underflows, the terms fall off geometrically from the nearer limit.
        limit = jnp.where(mean < high, low, high)
        ratio = jnp.where(mean < high, mean / (low + 1), high / mean)
        far = _log_poisson(limit, mean) - jnp.log1p(-ratio)
        return jnp.where(kept > jnp.finfo(mean.dtype).tiny ** 0.9, jnp.log(kept), far)

    def simulate(self, rng: np.random.Generator, theta: NDArray, rows: Columns) -> NDArray:
        from scipy.stats import poisson

        mean, uniform = theta * rows[1], rng.random(theta.shape)
        ends = np.array([self.lowest - 1, self.highest]).reshape((2,) + (1,) * theta.ndim)
        below, above = poisson.cdf(ends, mean), poisson.sf(ends, mean)
        draws = np.where(
            below[0] < 0.5,
            poisson.ppf(below[0] + uniform * (below[1] - below[0]), mean),
            poisson.isf(above[1] + uniform * (above[0] - above[1]), mean),
        )
        nearer_limit = np.where(mean < self.lowest, self.lowest, self.highest)
        return np.where((draws >= self.lowest) & (draws <= self.highest), draws, nearer_limit)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Custom(Family):
    """Columns: rough estimate, rough standard error, then those that `function` takes."""

    function: Callable[..., Array] | None
    support: Support
    smooth = False

    def log_likelihood(self, theta: Array, row: Columns) -> Array:
        if self.function is None:
            raise InputError("this needs your likelihood: use ptjax.load(path, log_likelihood=...)")
        function = self.function
        return jnp.vectorize(lambda value: function(value, *row[2:]))(theta)

    def approximate(self, rows: Columns) -> tuple[Any, Any]:
        centre, slope = self.support.to_link(rows[0])
        return centre, rows[1] * slope


def _log_poisson(count: Array, mean: Array) -> Array:
    return special.xlogy(count, mean) - mean - special.gammaln(count + 1)
