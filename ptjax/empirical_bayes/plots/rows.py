"""Which rows a picture shows, and what it calls them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptjax.likelihoods.data import UnitData
from ptjax.likelihoods.support import Support
from ptjax.results.plotting import literal

# A `ShrinkFit`, which imports these plots and so cannot be imported by them.
Fit = Any
_LONGEST_NAME = 40


def spread_over(values: NDArray, most: int) -> NDArray:
    """Up to `most` rows, evenly spaced in the order of these values, with both ends."""
    order = np.argsort(values)[: np.isfinite(values).sum()]
    return order[np.unique(np.linspace(0, len(order) - 1, most).round().astype(int))]


def units_title(shown: int, data: UnitData) -> str:
    return f"{shown:,} units" if shown == len(data) else f"{shown:,} of {len(data):,} units"


def names_of(data: UnitData, rows: Any) -> list[str]:
    names = [f"row {row}" for row in rows] if data.index is None else map(str, data.index[rows])
    return [literal(x if len(x) <= _LONGEST_NAME else x[: _LONGEST_NAME - 1] + "…") for x in names]


def are_ratios(data: UnitData) -> bool:
    family = data.family.measured
    return family.normal_on_link and family.support == Support.POSITIVE


def precision_axis(data: UnitData) -> tuple[NDArray, str, bool]:
    """Each row's trials, exposure or standard error; its name; and whether more is better."""
    family = data.family.measured
    with np.errstate(all="ignore"):
        if family.outcome_range(data.columns) is not None:
            name = "trials" if family.support == Support.UNIT else "exposure"
            amounts = family.to_arguments(data.columns)[1]
            return np.where(data.informative, amounts, np.nan), name, True
        errors = np.where(data.informative, family.approximate(data.columns)[1], np.nan)
    return errors, "standard error" + " of the log" * are_ratios(data), False
