"""Ties that lie on no lattice, as the logarithms of rounded values do."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

_LIKE_GAPS = 1.75  # Above log(2) / log(3 / 2), the largest ratio among logs of whole numbers.
_CHANCE = (_LIKE_GAPS - 1) / (_LIKE_GAPS + 1)  # That two gaps between random points are alike.
_EVIDENCE = 3.2
_DIP = 3
_JOINED, _WIDEST = 2.5, 16


def regular_ties(values: NDArray, counts: NDArray) -> NDArray:
    """Which values form a smoothly spaced series of ties; none if there is no such series.

    Values in the dips between its members were recorded more finely.
    """
    if (counts > 1).sum() > 4:
        top = np.partition(counts, -4)[-4]
        if any(_is_regular(values[counts > max(least, 1)]) for least in (1, top / 4, top / 2)):
            before, after = np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])
            return _DIP * counts > np.minimum(np.minimum(before, after[::-1]), top)
    return np.zeros(values.size, bool)


def halfway(values: NDArray) -> tuple[NDArray, NDArray]:
    """Intervals that reach halfway to each value's neighbours, except across a very wide gap."""
    gaps = np.diff(values)
    nearby = np.median(sliding_window_view(np.pad(gaps, 2, "reflect"), 5), axis=1)
    usual = np.minimum(nearby, _WIDEST * np.quantile(gaps, 0.5, method="lower"))
    joined, middles = gaps <= _JOINED * usual, values[:-1] + gaps / 2
    outer = np.minimum(gaps, usual)[[0, -1]] / 2
    return (
        np.r_[values[0] - outer[0], np.where(joined, middles, values[1:] - usual / 2)],
        np.r_[np.where(joined, middles, values[:-1] + usual / 2), values[-1] + outer[1]],
    )


def _is_regular(values: NDArray) -> bool:
    alike = abs(np.diff(np.log(np.diff(values)))) < np.log(_LIKE_GAPS)
    error = np.sqrt(alike.size * _CHANCE * (1 - _CHANCE))
    return bool(alike.sum() > max(_CHANCE * alike.size + _EVIDENCE * error, alike.size / 2))
