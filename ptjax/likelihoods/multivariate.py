"""Several estimates for each unit, with known standard errors and error correlations."""

from copy import copy
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ptjax.checks import InputError, RowError, as_floats, pandas_index, require_same_order
from ptjax.likelihoods.base import Columns
from ptjax.likelihoods.data import UnitData, read_columns, require_estimates
from ptjax.likelihoods.normal import Normal, refuse_wald_zeros

MAX_OUTCOMES = 50
_LEAST_EIGENVALUE, _ROUNDING = 1e-6, 1e-6


class MultivariateNormalData:
    """Several outcomes a unit: estimates ~ N(θ, D·R·D), where D holds the standard errors.

    A missing estimate or standard error (NaN) is an outcome that was not measured.

    Args:
        estimates: (units, outcomes), for 2 to 50 outcomes. A DataFrame names both.
        std_errors: Of that shape, or one for each outcome, or one for all.
        correlation: R, that of a unit's errors: (outcomes, outcomes) or (units, outcomes,
            outcomes). For two outcomes a number, or one for each unit, will do. By default the
            errors are independent.
        exact: As for `NormalData`.

    Attributes:
        outcomes: Their names: a DataFrame's columns, or else numbers from 0.

    >>> MultivariateNormalData([[0.5, -0.3], [0.2, np.nan]], std_errors=0.1, correlation=0.4)
    <Normal data: 2 rows of 2 outcomes>
    """

    def __init__(
        self,
        estimates: ArrayLike,
        std_errors: ArrayLike,
        correlation: ArrayLike | None = None,
        *,
        frequencies: ArrayLike = 1,
        exact: bool = False,
    ) -> None:
        x, errors = as_floats("estimates", estimates), as_floats("std_errors", std_errors)
        if x.ndim != 2 or not 2 <= x.shape[1] <= MAX_OUTCOMES:
            raise InputError(
                f"estimates has shape {x.shape}: it must be (units, outcomes), with 2 to "
                f"{MAX_OUTCOMES} outcomes. For one outcome, use NormalData"
            )
        if errors.shape not in (x.shape, x.shape[1:], ()):
            raise InputError(
                f"std_errors has shape {errors.shape}, and estimates {x.shape}: they must match, "
                "unless there is one error for each outcome or one for all"
            )
        errors = np.broadcast_to(errors, x.shape)
        self.outcomes: list[Any] = list(getattr(estimates, "columns", range(x.shape[1])))
        if len(set(self.outcomes)) < len(self.outcomes):
            raise InputError(f"the outcomes are {self.outcomes}: give each a name of its own")
        _require_alike(
            estimates, std_errors=std_errors, correlation=correlation, frequencies=frequencies
        )
        _, self.frequencies, _ = read_columns(frequencies, estimates=x[:, 0])
        for name, own, error in zip(self.outcomes, x.T, errors.T, strict=True):
            try:
                require_estimates(own, error)
                if not exact:
                    refuse_wald_zeros(own, error, self.frequencies)
            except RowError as bad:
                raise RowError(f"{bad.name} of outcome {name}", *bad.args[1:]) from None
        self.measured = ~np.isnan(x) & (errors < np.inf)
        self.estimates, self.std_errors = (np.where(self.measured, y, np.nan) for y in (x, errors))
        self.correlation = _read_correlation(correlation, self.measured)
        self.index = pandas_index(estimates, std_errors if np.ndim(std_errors) == 2 else None)
        self.covariates: Columns = ()

    @property
    def informative(self) -> NDArray[np.bool_]:
        """Whether each row says anything about its unit."""
        return self.measured.any(axis=1)

    def outcome(self, position: int) -> UnitData:
        """One outcome alone."""
        columns = self.estimates[:, position], self.std_errors[:, position]
        return UnitData(Normal(), columns, self.frequencies, self.index, self.covariates)

    def with_covariates(self, like: UnitData) -> "MultivariateNormalData":
        """With the covariates and the index of one outcome's data."""
        data = copy(self)
        data.covariates, data.index = like.covariates, like.index
        return data

    def take(self, rows: ArrayLike) -> "MultivariateNormalData":
        """The rows at these positions, or where this mask is true."""
        at, taken = np.atleast_1d(rows), copy(self)
        for name in ("estimates", "std_errors", "measured", "frequencies"):
            setattr(taken, name, getattr(self, name)[at])
        taken.correlation = self.correlation[at] if self.correlation.ndim == 3 else self.correlation
        taken.covariates = tuple(x[at] for x in self.covariates)
        taken.index = None if self.index is None else self.index[at]
        return taken

    def matches(self, other: "MultivariateNormalData") -> bool:
        """Whether these are the same rows, whatever their labels."""
        outcomes = range(len(self.outcomes))
        return all(self.outcome(k).matches(other.outcome(k)) for k in outcomes) and bool(
            np.allclose(self.correlation, other.correlation)
        )

    def __len__(self) -> int:
        return len(self.estimates)

    def __repr__(self) -> str:
        return f"<Normal data: {len(self):,} rows of {len(self.outcomes)} outcomes>"


def _require_alike(estimates: Any, **others: Any) -> None:
    """An axis of another pandas input may run over the units or over the outcomes."""
    for name, other in others.items():
        for labels, expected in product(*(getattr(x, "axes", ()) for x in (other, estimates))):
            if len(labels) == len(expected):
                require_same_order(name, labels, expected)


def _read_correlation(correlation: Any, measured: NDArray) -> NDArray:
    """One matrix, or one a unit in which an outcome that was not measured is independent."""
    (count, size), identity = measured.shape, np.eye(measured.shape[1])
    found = identity if correlation is None else as_floats("correlation", correlation)
    if size == 2 and found.shape in ((), (count,)):
        found = np.where(identity == 1, 1, found[..., None, None])
    if found.shape not in ((size, size), (count, size, size)):
        raise InputError(
            f"correlation has shape {found.shape}: it must be {(size, size)}, or "
            f"{(count, size, size)} for one matrix a unit"
        )
    if found.ndim == 3:
        found = np.where(measured[:, :, None] & measured[:, None], found, identity)

    def require(ok: NDArray, fault: str, remedy: str = "") -> None:
        if found.ndim == 2 and not ok:
            raise InputError(f"correlation {fault}{remedy}")
        if not np.all(ok):
            row = int(np.argmin(ok))
            raise RowError("correlation", row, "a matrix", f"it {fault}{remedy}")

    entries, flipped = (-1, -2), found.swapaxes(-1, -2)
    require(np.isfinite(found).all(axis=entries), "has a missing or infinite entry")
    on_diagonal = (identity * np.abs(found - 1) < _ROUNDING).all(axis=entries)
    require(on_diagonal, "must have ones on its diagonal", ": divide covariances by both errors")
    require((np.abs(found - flipped) < _ROUNDING).all(axis=entries), "is not symmetric")
    found = (found + flipped) / 2
    require(np.linalg.eigvalsh(found)[..., 0] > _LEAST_EIGENVALUE, "is not positive definite")
    return found
