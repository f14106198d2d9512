"""Values that are known only to lie in an interval, because they were censored or rounded."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from ptjax.checks import InputError, as_column, require_rows
from ptjax.recording.lattices import nearest
from ptjax.recording.reading import read_values

__all__ = ["CensoredData"]

MAX_DISTINCT = 2**16  # Beyond this many values, the gaps are far narrower than any cell.
_LEAST_TIED_SHARE, _LEAST_REPEATS = 0.05, 3


class CensoredData:
    """Values that are each known only to lie between two ends.

    Equal ends make an exact value. An upper end of inf is right censoring, and a lower end of -inf
    is left censoring. The ends may be any numbers, and one of them may be a scalar.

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


def rounding_intervals(
    values: NDArray, total: float, rounding: float | None, support: tuple[float, float]
) -> tuple[NDArray, NDArray] | None:
    """The ends of the interval around each distinct, sorted value; None if they are exact.

    With `rounding=None` the values count as rounded if 5% of the `total`, and 3 or more, are
    repeats. Each then reaches halfway to its neighbours, except across an unusually wide gap.
    """
    if rounding == 0 or values.size == 0:
        return None
    if rounding is None:
        tied = total - values.size >= max(_LEAST_REPEATS, _LEAST_TIED_SHARE * total)
        if not (tied and 1 < values.size <= MAX_DISTINCT):
            return None
        gaps = np.diff(values)
        nearby = np.median(sliding_window_view(np.pad(gaps, 2, "reflect"), 5), axis=1)
        usual = np.minimum(nearby, 16 * np.quantile(gaps, 0.5, method="lower"))
        joined, reach = gaps <= 2.5 * usual, usual
        outer = np.minimum(gaps, usual)[[0, -1]]
    else:
        gaps = np.diff(values)
        if (gaps < 0.9 * rounding).any():
            first = int(np.argmin(gaps))
            raise InputError(
                f"rounding is {rounding:g}, but the values {values[first]:.15g} and "
                f"{values[first + 1]:.15g} are closer than that: give the unit they were rounded to"
            )
        joined, reach = gaps < 1.1 * rounding, np.full_like(gaps, rounding)
        outer = np.full(2, rounding)
    middles = values[:-1] + gaps / 2
    starts = np.r_[values[0] - outer[0] / 2, np.where(joined, middles, values[1:] - reach / 2)]
    stops = np.r_[np.where(joined, middles, values[:-1] + reach / 2), values[-1] + outer[1] / 2]
    return np.clip(starts, *support), np.clip(stops, *support)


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
    on_atom = 2 * read.atoms > read.counts
    lower, upper, most = read.values.copy(), read.values.copy(), read.exact.copy()
    for layer in read.layers:
        wins = (layer.counts > most[layer.index]) & (layer.certain | ~on_atom[layer.index])
        index = layer.index[wins]
        lower[index], upper[index] = layer.starts[wins], layer.stops[wins]
        most[index] = layer.counts[wins]
    row = nearest(read.values, values)
    return lower[row], upper[row], on_atom[row]


def _same_length(**columns: Any) -> list[NDArray]:
    length = max(np.size(each) for each in columns.values())
    return [as_column(name, each, length) for name, each in columns.items()]
