"""Estimates with known standard errors."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from ptjax.checks import InputError, require_rows
from ptjax.likelihoods import reported
from ptjax.likelihoods.base import Columns, Likelihood, family, precision_weighted
from ptjax.likelihoods.curves import Curves, across, normal_average, normal_average_and_slopes
from ptjax.likelihoods.data import UnitData, read_columns, require_estimates
from ptjax.likelihoods.support import Support
from ptjax.numerics.variates import normals

_NORMAL_ENOUGH_DF = 1e7


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NormalCurves(Curves):
    noise_variance: Array

    @property
    def weights(self) -> Any:
        """With `noise_variances`, these curves as `ScaleMixtureCurves`."""
        return np.ones((len(self.noise_variance), 1))

    @property
    def noise_variances(self) -> Array:
        return self.noise_variance[:, None]

    def log_height(self, offset: Array) -> Array:
        variance = across(self.noise_variance, offset)
        return -(offset**2 / variance + jnp.log(2 * math.pi * variance)) / 2

    def average(self, mean: Array, variance: Array) -> Array:
        return normal_average(mean, variance + across(self.noise_variance, mean))

    def average_and_slopes(self, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        return normal_average_and_slopes(mean, variance + across(self.noise_variance, mean))


@family
class Normal(Likelihood):
    """Columns: estimate, standard error."""

    support = Support.REAL
    precision_name = "smaller standard errors"
    estimated_precision = normal_on_link = True

    def log_prob(self, theta: Array, row: Columns) -> Array:
        return -0.5 * ((row[0] - theta) / row[1]) ** 2 - jnp.log(row[1] * math.sqrt(2 * math.pi))

    def approximate(self, rows: Columns) -> tuple[Any, Any]:
        return rows[0], rows[1]

    def curves(self, rows: Columns, unit: float) -> tuple[Curves, NDArray]:
        return NormalCurves((rows[1] / unit) ** 2), np.full(len(rows[1]), -math.log(unit))

    def sample(self, key: Array, theta: Array, rows: Columns) -> Array:
        return theta + rows[1] * normals(key, theta.shape)

    def pooled(self, rows: Columns, others: Columns) -> Columns | None:
        return precision_weighted(rows, others) if self.normal_on_link else None


@family
class Ratio(Likelihood):
    """Columns: a ratio whose log is normal around log θ, and the standard error of that log."""

    support = Support.POSITIVE
    precision_name = "narrower intervals"
    estimated_precision = normal_on_link = True

    def log_prob(self, theta: Array, row: Columns) -> Array:
        return self.log_prob_at_link(jnp.log(theta), row)

    def log_prob_at_link(self, x: Array, row: Columns) -> Array:
        return Normal().log_prob(x, (jnp.log(row[0]), row[1])) - jnp.log(row[0])

    def approximate(self, rows: Columns) -> tuple[Any, Any]:
        return rows[0].__array_namespace__().log(rows[0]), rows[1]

    def curves(self, rows: Columns, unit: float) -> tuple[Curves, NDArray]:
        curves, log_unit = Normal().curves(rows, unit)
        return curves, log_unit - np.log(rows[0])

    def sample(self, key: Array, theta: Array, rows: Columns) -> Array:
        return theta * jnp.exp(rows[1] * normals(key, theta.shape))

    def pooled(self, rows: Columns, others: Columns) -> Columns:
        centre, width = precision_weighted(self.approximate(rows), self.approximate(others))
        return self.support.from_link(centre), width


@family
class EstimatedErrors(Likelihood):
    """Columns: estimate, standard error, degrees of freedom. `shrink` makes it `Moderated`."""

    name, support, precision_name = "Normal", Support.REAL, Normal.precision_name

    def log_prob(self, theta: Array, row: Columns) -> Array:
        raise InputError(
            "rows with df need a population of variances, which only shrink learns, and only from "
            "rows with df: elsewhere use StudentTData"
        )

    def approximate(self, rows: Columns) -> tuple[Any, Any]:
        return rows[0], rows[1] + np.finfo(float).tiny


class NormalData(UnitData):
    """Estimates with standard errors: estimate ~ N(θ, std_error²).

    A standard error of 0 is an exact observation, and an infinite one says nothing.

    Args:
        df: The degrees of freedom of standard errors that are estimates too: estimate ~ N(θ, σ²)
            and df · std_error² / σ² ~ χ²(df). Then `shrink` learns the population of σ as well, and
            a standard error of 0 is only a small one.
        exact: Confirms that standard errors of 0 are meant. Several at the lowest or the highest
            estimate are otherwise refused, since Wald's formula gives those for counts of 0.

    >>> NormalData([1.2, -0.4, 3.0], std_errors=1)
    <Normal data: 3 rows>
    """

    likelihood = Normal()

    def __init__(
        self,
        estimates: ArrayLike,
        std_errors: ArrayLike,
        *,
        df: ArrayLike | None = None,
        frequencies: ArrayLike = 1,
        exact: bool = False,
    ) -> None:
        (x, s, freedom), counts, index = read_columns(
            frequencies, estimates=estimates, std_errors=std_errors, df=np.inf if df is None else df
        )
        require_estimates(x, s)
        if df is not None and not np.all(freedom == np.inf):
            if exact:
                raise InputError("with df no unit is exact: leave exact out")
            super().__init__(EstimatedErrors(), (x, s, read_df(freedom)), counts, index)
            return
        if not exact:
            refuse_wald_zeros(x, s, counts)
        super().__init__(self.likelihood, (x, s), counts, index)

    @classmethod
    def from_intervals(
        cls,
        estimates: ArrayLike,
        lower: ArrayLike,
        upper: ArrayLike,
        level: float = 0.95,
        log: bool = False,
        *,
        frequencies: ArrayLike = 1,
        asymmetric: bool = False,
    ) -> UnitData:
        """Estimates with confidence limits: the standard error is (upper - lower) / 2z.

        Args:
            level: That of the limits.
            log: For odds, risk or hazard ratios. They are fitted on the log scale, and every result
                is a ratio, as is a `null` value.
            asymmetric: Accepts limits that are not symmetric beyond their rounding.

        >>> NormalData.from_intervals([2.0], lower=[1.0], upper=[4.0], log=True)
        <Ratio data: 1 rows>
        """
        columns, counts, index = read_columns(
            frequencies, estimates=estimates, lower=lower, upper=upper
        )
        errors = reported.errors_from_limits(*columns, level, log, asymmetric)  # type: ignore[call-arg]
        return cls._reported(columns[0], errors, log, counts, index)

    @classmethod
    def from_p_values(
        cls,
        estimates: ArrayLike,
        p_values: ArrayLike,
        log: bool = False,
        *,
        frequencies: ArrayLike = 1,
    ) -> UnitData:
        """Estimates with two-sided p-values from z-tests: the standard error is |estimate| / z.

        Give p-values below 1e-308 as text. `log` is as in `from_intervals`.

        >>> NormalData.from_p_values([1.96, 45.0], [0.05, "1e-442"]).columns[1].round(2)
        array([1., 1.])
        """
        (x, p), counts, index = read_columns(frequencies, estimates=estimates, p_values=p_values)
        return cls._reported(
            x, reported.errors_from_p_values(x, p, p_values, log), log, counts, index
        )

    @classmethod
    def _reported(
        cls, x: NDArray, errors: NDArray, log: bool, counts: NDArray, index: Any
    ) -> UnitData:
        data = cls(x, errors, frequencies=counts)
        data.family, data.index = Ratio() if log else data.family, index
        return data


def read_df(df: NDArray) -> NDArray:
    require_rows(~(df <= 0), "df", df, "degrees of freedom must be positive")
    return np.minimum(df, _NORMAL_ENOUGH_DF)


def refuse_wald_zeros(estimates: NDArray, errors: NDArray, frequencies: NDArray) -> None:
    """Refuse several exact units that share a value beyond which there is no noisy one."""
    noisy, exact = estimates[(errors > 0) & (errors < np.inf)], errors == 0
    if not (exact.any() and np.isfinite(noisy).any()):
        return
    for end in (
        np.nanmin(np.append(noisy, estimates[exact])),
        np.nanmax(estimates[errors < np.inf]),
    ):
        piled = exact & (estimates == end)
        rule = (
            f"{frequencies[piled].sum():,.0f} units have that error and the estimate {end:g}, as "
            "Wald's formula gives for a count of 0 or of every trial. Give the counts to "
            "BinomialData or PoissonData (--binomial, --poisson) or, if these units really are "
            "known exactly, pass exact=True (--exact)"
        )
        require_rows(~piled | (frequencies[piled].sum() < 2), "std_errors", errors, rule)
