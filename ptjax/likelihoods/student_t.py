"""Estimates whose standard errors are estimated too."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special
from jaxtyping import Float
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaln

from ptjax.checks import require_rows
from ptjax.likelihoods.base import Columns, family
from ptjax.likelihoods.curves import Curves, across, normal_average
from ptjax.likelihoods.data import UnitData, read_columns, require_estimates
from ptjax.likelihoods.normal import Normal, refuse_wald_zeros
from ptjax.numerics.variates import student_t

_NORMAL_ENOUGH_DF = 1e7
# The trapezoid rule's nodes, in rough sds of the log precision, and how they spread to the left.
_NODES, _SPREADING = np.linspace(-6.0, 3.0, 11), 0.2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ScaleMixtureCurves(Curves):
    """A Student t is a normal whose precision has a gamma distribution."""

    weights: Float[Array, "rows nodes"]
    noise_variances: Float[Array, "rows nodes"]
    error: Float[Array, " rows"]
    df: Float[Array, " rows"]
    log_peak: Float[Array, " rows"]

    def log_height(self, offset: Array) -> Array:
        error, df, log_peak = (across(x, offset) for x in (self.error, self.df, self.log_peak))
        return log_peak - (df + 1) / 2 * jnp.log1p((offset / error) ** 2 / df)

    def average(self, mean: Array, variance: Array) -> Array:
        terms = (
            across(weight, mean) * normal_average(mean, variance + across(noise, mean))
            for weight, noise in zip(self.weights.T, self.noise_variances.T, strict=True)
        )
        return sum(terms, jnp.zeros_like(mean))


@family
class StudentT(Normal):
    """Columns: estimate, standard error, degrees of freedom."""

    normal_on_link = False

    def log_prob(self, theta: Array, row: Columns) -> Array:
        estimate, error, df = row
        constant = special.gammaln((df + 1) / 2) - special.gammaln(df / 2)
        constant -= jnp.log(error * jnp.sqrt(df * math.pi))
        return constant - (df + 1) / 2 * jnp.log1p(((estimate - theta) / error) ** 2 / df)

    def curves(self, rows: Columns, unit: float) -> tuple[Curves, NDArray]:
        error, df = rows[1][:, None] / unit, rows[2][:, None]
        log_slope = -_SPREADING * np.sqrt(2 / np.maximum(df, 1)) * _NODES
        log_precision = -np.expm1(log_slope) / _SPREADING
        weights: Any = np.exp(df / 2 * (log_precision - np.expm1(log_precision)) + log_slope)
        weights /= weights.sum(axis=1, keepdims=True)
        log_peak = -betaln(df / 2, 0.5) - np.log(error * np.sqrt(df))
        exact = (x[:, 0] for x in (error, df, log_peak))
        curves = ScaleMixtureCurves(weights, error**2 * np.exp(-log_precision), *exact)
        return curves, super().curves(rows, unit)[1]

    def shape_coordinates(self, rows: Columns) -> Columns:
        return (np.log(rows[2]),)

    def sample(self, key: Array, theta: Array, rows: Columns) -> Array:
        return theta + rows[1] * student_t(key, rows[2])


class StudentTData(UnitData):
    """Estimates with estimated standard errors: (estimate - θ) / std_error ~ t(df).

    `exact` is as for `NormalData`.

    >>> StudentTData([1.2, -0.4], std_errors=[1.0, 0.7], df=[4, 9])
    <StudentT data: 2 rows>
    """

    likelihood = StudentT()

    def __init__(
        self,
        estimates: ArrayLike,
        std_errors: ArrayLike,
        df: ArrayLike,
        *,
        frequencies: ArrayLike = 1,
        exact: bool = False,
    ) -> None:
        (x, s, df), counts, index = read_columns(
            frequencies, estimates=estimates, std_errors=std_errors, df=df
        )
        require_estimates(x, s)
        require_rows(~(df <= 0), "df", df, "degrees of freedom must be positive")
        if not exact:
            refuse_wald_zeros(x, s, counts)
        super().__init__(self.likelihood, (x, s, np.minimum(df, _NORMAL_ENOUGH_DF)), counts, index)
