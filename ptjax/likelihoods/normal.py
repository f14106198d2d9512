"""Estimates with known standard errors."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from ptjax.checks import require_rows
from ptjax.likelihoods.base import Columns, Likelihood, family
from ptjax.likelihoods.curves import Curves, across, normal_average
from ptjax.likelihoods.data import UnitData, read_columns, require_estimates
from ptjax.likelihoods.support import Support
from ptjax.numerics.variates import normals


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NormalCurves(Curves):
    noise_variance: Array

    def log_height(self, offset: Array) -> Array:
        variance = across(self.noise_variance, offset)
        return -(offset**2 / variance + jnp.log(2 * math.pi * variance)) / 2

    def average(self, mean: Array, variance: Array) -> Array:
        return normal_average(mean, variance + across(self.noise_variance, mean))


@family
class Normal(Likelihood):
    """Columns: estimate, standard error."""

    support = Support.REAL
    precision_name = "smaller standard errors"
    estimated_precision = True

    def log_prob(self, theta: Array, row: Columns) -> Array:
        return -0.5 * ((row[0] - theta) / row[1]) ** 2 - jnp.log(row[1] * math.sqrt(2 * math.pi))

    def approximate(self, rows: Columns) -> tuple[Any, Any]:
        return rows[0], rows[1]

    def curves(self, rows: Columns, unit: float) -> tuple[Curves, NDArray]:
        return NormalCurves((rows[1] / unit) ** 2), np.full(len(rows[1]), -math.log(unit))

    def sample(self, key: Array, theta: Array, rows: Columns) -> Array:
        return theta + rows[1] * normals(key, theta.shape)


class NormalData(UnitData):
    """Estimates with known standard errors: estimate ~ N(θ, std_error²).

    A standard error of 0 is an exact observation, and an infinite one says nothing.

    Args:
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
        frequencies: ArrayLike = 1,
        exact: bool = False,
    ) -> None:
        (x, s), counts, index = read_columns(
            frequencies, estimates=estimates, std_errors=std_errors
        )
        require_estimates(x, s)
        if not exact:
            refuse_wald_zeros(x, s, counts)
        super().__init__(self.likelihood, (x, s), counts, index)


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
