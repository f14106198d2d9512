"""Counts of events that vary more than a Poisson's, by a known amount."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln, xlogy
from numpy.typing import ArrayLike, NDArray

from ptjax.checks import require_rows
from ptjax.likelihoods.base import Columns, Likelihood, family, log_likelihoods
from ptjax.likelihoods.binomial import BinomialCurves
from ptjax.likelihoods.curves import Curves
from ptjax.likelihoods.data import UnitData, read_columns
from ptjax.likelihoods.poisson import Poisson, PoissonData
from ptjax.numerics.streams import subkey

_LEAST_DISPERSION = 1e-7


@family
class NegativeBinomial(Poisson):
    """Columns: count, exposure, dispersion."""

    def log_prob(self, theta: Array, row: Columns) -> Array:
        count, size, odds = row[0], 1 / row[2], theta * row[1] * row[2]
        log_ways = gammaln(count + size) - gammaln(size) - gammaln(count + 1)
        return log_ways + xlogy(count, odds) - (count + size) * jnp.log1p(odds)

    def approximate(self, rows: Columns) -> tuple[Any, Any]:
        centre, width = super().approximate(rows)
        return centre, (width**2 + rows[2]) ** 0.5

    def curves(self, rows: Columns, unit: float) -> tuple[Curves, NDArray]:
        """In log θ it is a binomial's likelihood, in log odds."""
        count, odds = rows[0], (rows[0] + 0.5) * rows[2]
        curves = BinomialCurves(count, count + 1 / rows[2], odds / (1 + odds), 0 * count + unit)
        return curves, log_likelihoods(self, np.exp(self.approximate(rows)[0]), rows)

    def sample(self, key: Array, theta: Array, rows: Columns) -> Array:
        frailty = rows[2] * jax.random.gamma(subkey(key, 0), 1 / rows[2])
        return super().sample(subkey(key, 1), theta * frailty, rows)

    def overdispersion(self, rows: Columns) -> float:
        return float(np.nanmedian(rows[2]))

    def shape_coordinates(self, rows: Columns) -> Columns:
        return np.log(rows[2]), np.log1p(rows[0])

    pooled = Likelihood.pooled


class NegativeBinomialData(UnitData):
    """Counts of mean μ = θ · exposure and variance μ + dispersion · μ².

    >>> NegativeBinomialData([5, 0, 41], exposure=[1.0, 0.5, 2.0], dispersion=0.2)
    <NegativeBinomial data: 3 rows>
    """

    likelihood = NegativeBinomial()

    def __init__(
        self,
        counts: ArrayLike,
        exposure: ArrayLike,
        dispersion: ArrayLike,
        *,
        frequencies: ArrayLike = 1,
    ) -> None:
        (y, e, extra), repeats, index = read_columns(
            frequencies, counts=counts, exposure=exposure, dispersion=dispersion
        )
        require_rows(
            ~((extra < 0) | np.isinf(extra)),
            "dispersion",
            extra,
            "it must be finite and at least 0",
        )
        columns = *PoissonData(y, e).columns, np.maximum(extra, _LEAST_DISPERSION)
        super().__init__(self.likelihood, columns, repeats, index)
