"""Estimates whose z-values are off centre or too widely spread, even where the null holds."""

from typing import Any

import numpy as np
from jax import Array
from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.likelihoods.base import Columns, Likelihood, family_with_arrays
from ptjax.likelihoods.curves import Curves
from ptjax.likelihoods.data import UnitData
from ptjax.likelihoods.normal import Normal
from ptjax.likelihoods.support import Support
from ptjax.numerics.quantiles import quantiles

LEAST_UNITS = 200
# The places of the effects' normals in null sds. Smaller effects cannot be told from a wider null.
_EFFECTS = np.outer([-1, 1], 2.5 * 1.5 ** np.arange(6)).ravel()
_REACH, _STEP, _ROUNDS, _EM_STEPS = 30, 0.02, 3, 300


@family_with_arrays
class Rescaled(Likelihood):
    """Columns: estimate, standard error. (estimate - θ) / error ~ N(centre, width²)."""

    centre: Any
    width: Any

    name, support = "Normal", Support.REAL
    precision_name, normal_on_link = Normal.precision_name, True

    def adopt(self, data: UnitData) -> UnitData:
        return data.with_family(self) if type(data.family) is Normal else data

    def log_prob(self, theta: Array, row: Columns) -> Array:
        return Normal().log_prob(theta, self.approximate(row))

    def approximate(self, rows: Columns) -> tuple[Any, Any]:
        with np.errstate(invalid="ignore"):
            return rows[0] - self.centre * rows[1], self.width * rows[1]

    def curves(self, rows: Columns, unit: float) -> tuple[Curves, NDArray]:
        return Normal().curves(self.approximate(rows), unit)

    def sample(self, key: Array, theta: Array, rows: Columns) -> Array:
        return Normal().sample(key, theta + self.centre * rows[1], self.approximate(rows))


def with_empirical_null(data: UnitData, null: float | None) -> UnitData:
    """Fit a normal to the z-values of the nulls, in a mixture with larger effects, by EM."""
    if null is None or type(data.family) is not Normal:
        raise InputError("empirical_null needs a null value, and NormalData with no df or ratios")
    used = data.informative & (data.columns[1] > 0)
    z, counts = (data.columns[0][used] - null) / data.columns[1][used], data.frequencies[used]
    if counts.sum() < LEAST_UNITS:
        raise InputError(f"empirical_null needs {LEAST_UNITS} units, and has {counts.sum():,.0f}")
    low, centre, high = quantiles(z, counts, [0.25, 0.5, 0.75])
    if low == high:
        raise InputError("empirical_null cannot find a width: half of the z-values are equal")
    width = (high - low) / 1.349
    for _ in range(_ROUNDS):
        steps = np.rint(((z - centre) / width).clip(-_REACH, _REACH) / _STEP)
        places, which = np.unique(steps, return_inverse=True)
        shift, stretch = _fit_null(places * _STEP, np.bincount(which, counts))
        centre, width = centre + width * shift, width * stretch
    return Rescaled(np.float64(centre), np.float64(width)).adopt(data)


def _fit_null(z: NDArray, counts: NDArray) -> tuple[float, float]:
    """The mean and the sd of the central normal, for z-values that are nearly standard."""
    means, sds = np.append(0, _EFFECTS)[:, None], np.hypot(1, np.append(0, _EFFECTS) / 5)[:, None]
    shares = np.append(10 * len(_EFFECTS), np.ones(len(_EFFECTS)))
    for _ in range(_EM_STEPS):
        joint = shares[:, None] * np.exp(-(((z - means) / sds) ** 2) / 2) / sds + 1e-300
        members = counts * joint / joint.sum(axis=0)
        shares, means[0] = members.sum(axis=1), np.average(z, weights=members[0])
        sds[0] = max(np.average((z - means[0]) ** 2, weights=members[0]) ** 0.5, _STEP)
    return means[0, 0], sds[0, 0]
