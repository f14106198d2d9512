"""The terms through which a unit's precision enters the location and the scale."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ptjax.likelihoods.base import Columns, Likelihood
from ptjax.likelihoods.compression import Rows
from ptjax.numerics.indexing import distinct
from ptjax.numerics.quantiles import quantiles
from ptjax.populations.error_formulas import UNKNOWN, VARIANCES, find_formula

_DEGREE, _MOST_ROWS = 4, 2**16
_LEVELS, _FENCE = np.linspace(0.005, 0.995, 9), 0.3
# Log precisions that differ by much less than this are alike, however they are standardised.
_ALIKE = 0.05
# A term is dropped if less than this share of it is new, as when there are few distinct precisions.
_LEAST_NEW = 0.1


@dataclass(frozen=True)
class PrecisionTerms:
    """The log precision, and orthogonal polynomials in a blend of it and its rank.

    Beyond the knots, which span the fitted units but for outliers, the terms stay level.

    Attributes:
        formula: The key of the variance function that made the standard errors, if one did.
        knots, places: Log precisions, and where each lies from -1 to 1.
        basis: From 1, the log precision and the polynomials, to terms of mean 0 and sd about 1.
    """

    formula: str | None
    knots: NDArray
    places: NDArray
    basis: NDArray

    @classmethod
    def of(cls, family: Likelihood, rows: Rows) -> "PrecisionTerms":
        """The terms for these informative rows. There are none if all are equally precise."""
        rows, formula = rows.take(family.approximate(rows.columns)[1] > 0), None
        x = family.log_precision(rows.columns)
        if x.size and family.estimated_precision and np.ptp(x) > _ALIKE**2:
            formula = find_formula(
                *distinct(tuple(each[:: -(-len(x) // _MOST_ROWS)] for each in rows.columns[:2]))[0]
            )
            x = _design_precision(family, formula, rows.columns)
        ends = quantiles(x, rows.weights, _LEVELS) if x.size else np.zeros(1)
        # The ends go out to the extremes, unless those are outliers.
        reach = np.ptp(ends) * np.array([-_FENCE, _FENCE]) + ends[[0, -1]]
        ends[[0, -1]] = np.clip([x.min(initial=ends[0]), x.max(initial=ends[-1])], *reach)
        if formula == UNKNOWN or np.ptp(ends) <= _ALIKE**2:
            return cls(formula, np.zeros(1), np.zeros(1), np.zeros((_DEGREE + 1, 0)))
        knots, which = np.unique(ends, return_inverse=True)
        ranks = np.bincount(which, _LEVELS) / np.bincount(which)
        places = ranks + (knots - knots[0]) / np.ptp(knots) - 1
        raw = cls(formula, knots, places, np.eye(_DEGREE + 1)).at(x)
        moments = raw.T @ (raw * (rows.weights / rows.weights.sum())[:, None])
        sd = np.sqrt(moments[1, 1] - moments[0, 1] ** 2)
        return cls(formula, knots, places, orthonormal(moments)[:, 1:] * sd / np.hypot(sd, _ALIKE))

    @property
    def size(self) -> int:
        return self.basis.shape[1]

    def log_precision(self, family: Likelihood, columns: Columns) -> NDArray:
        """Each row's log precision as the design fixes it."""
        return _design_precision(family, self.formula, columns)

    def place(self, log_precision: NDArray) -> NDArray:
        """The blend of value and rank, from -1 to 1."""
        return np.interp(log_precision, self.knots, self.places)

    def at(self, log_precision: NDArray) -> NDArray:
        """The terms, (rows, size)."""
        x = np.clip(np.nan_to_num(log_precision), self.knots[0], self.knots[-1])
        raw = np.polynomial.legendre.legvander(self.place(x), _DEGREE)
        raw[:, 1] = x - self.knots.mean()
        return raw @ self.basis


def _design_precision(family: Likelihood, formula: str | None, columns: Columns) -> NDArray:
    with np.errstate(all="ignore"):
        x = family.log_precision(columns)
        if formula in VARIANCES and family.estimated_precision:
            # A new estimate outside the formula's domain gets the lowest precision.
            x = x + np.log(np.maximum(VARIANCES[formula](columns[0]), 1e-300)) / 2
    return x


def orthonormal(moments: NDArray) -> NDArray:
    """Gram–Schmidt under these second moments, without the vectors that add little."""
    kept: list[NDArray] = []
    for vector in np.eye(len(moments)):
        new = vector - sum((each @ moments @ vector) * each for each in kept)
        if (square := new @ moments @ new) > _LEAST_NEW**2 * (vector @ moments @ vector):
            kept.append(new / np.sqrt(square))
    return np.column_stack(kept)
