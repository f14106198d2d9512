"""Rounds sizes up and pads arrays to them, so that few shapes are compiled."""

import numpy as np
from numpy.typing import NDArray


def bucket(size: int, least: int) -> int:
    """Round a size up to `least` times a power of two."""
    return least << max(0, -(-int(size) // least) - 1).bit_length()


def fine_bucket(size: int, least: int) -> int:
    """`bucket`, with a size between large powers of two, for padding that costs at every step."""
    coarse = bucket(size, least)
    return coarse * 3 // 4 if coarse > max(least, 256) and size <= coarse * 3 // 4 else coarse


def pad(array: NDArray, size: int, filler: float | None = None) -> NDArray:
    """Lengthen the first axis to `size`, with `filler` or else with copies of the last entry."""
    widths = [(0, size - len(array))] + [(0, 0)] * (array.ndim - 1)
    if filler is None:
        return np.pad(array, widths, "edge")
    return np.pad(array, widths, constant_values=filler)
