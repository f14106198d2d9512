"""Values that are known only to lie in an interval, because they were censored or rounded."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ptjax.checks import InputError, as_column, require_rows
from ptjax.recording.intervals import main_intervals
from ptjax.recording.lattices import nearest
from ptjax.recording.reading import read_values

__all__ = ["CensoredData"]


class CensoredData:
    """Values that are each known only to lie between two ends.

    Equal ends make an exact value. An upper end of inf is right censoring, and a lower end of -inf
    is left censoring. An interval is (lower, upper]. One of the ends may be a scalar.

    >>> import ptjax
    >>> ptjax.CensoredData.from_events([3.0, 5.0], observed=[True, False]).upper
    array([ 3., inf])
    """

    def __init__(self, lower: ArrayLike, upper: ArrayLike) -> None:
        self.lower, self.upper = _same_length(lower=lower, upper=upper)
        rule = "it must be a number, or {} where there is no such end"
        require_rows(self.lower < np.inf, "lower", self.lower, rule.format("-inf"))
        require_rows(self.upper > -np.inf, "upper", self.upper, rule.format("inf"))
        require_rows(self.lower <= self.upper, "upper", self.upper, "it is below the lower end")

    @classmethod
    def from_events(cls, times: ArrayLike, observed: ArrayLike) -> "CensoredData":
        """Right-censored times: `observed` is 1 for an event, and 0 where none had come yet."""
        ends, seen = _same_length(times=times, observed=observed)
        require_rows(np.isfinite(ends), "times", ends, "it must be a finite number")
        require_rows(
            np.isin(seen, (0, 1)), "observed", seen, "it must be 1 (event) or 0 (censored)"
        )
        return cls(ends, np.where(seen == 1, ends, np.inf))


def require_rounding(rounding: object) -> None:
    if rounding is not None and not (isinstance(rounding, Real) and 0 <= float(rounding) < np.inf):
        raise InputError(f"rounding is {rounding!r}: it must be a unit such as 0.1, or 0 for none")


def recorded_intervals(values: NDArray, rounding: float | None) -> tuple[NDArray, NDArray, NDArray]:
    """Each row's lower and upper end, which are equal if it is exact, and whether it is on an atom.

    Rows with one value get one answer: that of the layer which holds most of them. An atom among
    rounded values keeps its interval.

    >>> recorded_intervals(np.array([2.0, 1.0, 2.0, 3.0]), None)[:2]
    (array([1.5, 0.5, 1.5, 2.5]), array([2.5, 1.5, 2.5, 3.5]))
    """
    require_rounding(rounding)
    distinct, counts = np.unique(values, return_counts=True)
    read = read_values(distinct, counts.astype(float), rounding)
    row, (lower, upper) = nearest(read.values, values), main_intervals(read)
    return lower[row], upper[row], (2 * read.atoms > read.counts)[row]


def _same_length(**columns: Any) -> list[NDArray]:
    length = max(np.size(each) for each in columns.values())
    return [as_column(name, each, length) for name, each in columns.items()]
