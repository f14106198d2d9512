"""Ties that lie on no lattice, as the logarithms of rounded values do."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ptjax.recording.lattices import peak_height

_LIKE_GAPS = 1.75  # Above log(2) / log(3 / 2), the largest ratio among logs of whole numbers.
_CHANCE = (_LIKE_GAPS - 1) / (_LIKE_GAPS + 1)  # That two gaps between random points are alike.
_EVIDENCE = 3.2
_DIP = 3
_HEAP_Z, _CLEAR_Z = (1.0, 1.5, 2.0, 3.0), 2.2  # Floors to try, and the least for a typical heap.
_FAR = 20  # A gap this many times the next one parts two values that are not neighbours.
_JOINED, _WIDEST = 2.5, 16


def regular_ties(values: NDArray, counts: NDArray) -> NDArray:
    """Which values form a smoothly spaced series of ties; none if there is no such series.

    Values in the dips between its members were recorded more finely.
    """
    if (counts > 1).sum() > 4:
        top = np.partition(counts, -4)[-4]
        floors = np.maximum([1, top / 4, top / 2], 1)
        if max(_regularity(values[counts > least]) for least in floors) > _EVIDENCE:
            before, after = np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])
            return _DIP * counts > np.minimum(np.minimum(before, after[::-1]), top)
    return np.zeros(values.size, bool)


def uneven_heaps(values: NDArray, counts: NDArray) -> NDArray:
    """The excess at smoothly spaced heaps among finer values, as where inches become whole cm."""
    most, likely = from_neighbours(values, counts)
    z = (counts - most) / np.sqrt(counts + most)
    heaps = max((z > least for least in _HEAP_Z), key=lambda each: _regularity(values[each]))
    if _regularity(values[heaps]) < _EVIDENCE or np.median(z[heaps]) < _CLEAR_Z:
        return np.zeros(values.size)
    return np.where(heaps, counts - likely, 0)


def from_neighbours(values: NDArray, counts: NDArray) -> tuple[NDArray, NDArray]:
    """The most and the likely count that rounding gives each value, judged by those beside it."""
    gaps = np.pad(np.diff(values), 2, constant_values=np.inf)
    close = gaps[1:-1] <= _FAR * np.minimum(gaps[:-2], gaps[2:])
    tied = np.pad(np.where(counts > 1, counts, 0), 2)
    left, right = tied[1:-3] * close[:-1], tied[3:-1] * close[1:]
    most = np.maximum(peak_height(left, tied[:-4]), peak_height(right, tied[4:]))
    return most, (left + right) / 2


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


def _regularity(values: NDArray) -> float:
    """The z-score of how many neighbouring gaps are alike; 0 unless most are."""
    alike = abs(np.diff(np.log(np.diff(values)))) < np.log(_LIKE_GAPS)
    if 2 * alike.sum() <= alike.size:
        return 0.0
    return (alike.sum() - _CHANCE * alike.size) / np.sqrt(alike.size * _CHANCE * (1 - _CHANCE))
