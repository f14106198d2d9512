"""Quantiles of weighted values, on the host."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def quantile_rows(values: NDArray, weights: NDArray, levels: ArrayLike) -> NDArray[np.intp]:
    """The positions of the values at which the weighted CDF first reaches `levels`."""
    order = np.argsort(values, kind="stable")
    running = np.cumsum(weights[order])
    # Equal weights put a level right on a step, where rounding would otherwise pick the side.
    return order[np.searchsorted(running, np.multiply(levels, running[-1] * (1 - 1e-10)))]


def quantiles(values: NDArray, weights: NDArray, levels: ArrayLike) -> NDArray:
    return values[quantile_rows(values, weights, levels)]
