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

from ptjax.likelihoods.base import Columns, family
from ptjax.likelihoods.curves import Curves, ScaleMixtureCurves, across
from ptjax.likelihoods.data import UnitData, read_columns, require_estimates
from ptjax.likelihoods.normal import Normal, read_df, refuse_wald_zeros
from ptjax.numerics.quadrature import log_gamma_rule
from ptjax.numerics.variates import student_t

_NUM_VARIANCES = 11


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class StudentTCurves(ScaleMixtureCurves):
    """A Student t is a normal whose precision has a gamma distribution."""

    error: Float[Array, " rows"]
    df: Float[Array, " rows"]
    log_peak: Float[Array, " rows"]

    def log_height(self, offset: Array) -> Array:
        error, df, log_peak = (across(x, offset) for x in (self.error, self.df, self.log_peak))
        return log_peak - (df + 1) / 2 * jnp.log1p((offset / error) ** 2 / df)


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
        error, df = rows[1] / unit, rows[2]
        log_precisions, weights = log_gamma_rule(df / 2, _NUM_VARIANCES)
        log_peak = -betaln(df / 2, 0.5) - np.log(error * np.sqrt(df))
        noise: Any = weights.T, (error**2 * np.exp(-log_precisions)).T
        curves = StudentTCurves(noise[0], noise[1], error, df, log_peak)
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
        if not exact:
            refuse_wald_zeros(x, s, counts)
        super().__init__(self.likelihood, (x, s, read_df(df)), counts, index)
