"""Stands a few weighted rows in for many.

Rows are binned so that their likelihoods differ little within a bin. Four points with the bin's
count, mean and covariance then give the sum of any smooth function of its rows up to third order.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptjax.likelihoods.base import Columns, Likelihood
from ptjax.numerics.indexing import distinct

# From rows to whatever else must be alike in a bin, on a scale where a change of 1 is large.
Axes = Callable[[Columns], Columns]

_POINTS = 4
# Three patterns of signs that, with a constant, are orthogonal on four points.
_SIGNS = np.array([[1, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]], float).T


class Rows(NamedTuple):
    """Rows of data, and the number of units that each stands for."""

    columns: Columns
    weights: NDArray

    def take(self, index: NDArray | slice) -> "Rows":
        return Rows(tuple(column[index] for column in self.columns), self.weights[index])


def merge(rows: Rows) -> Rows:
    """Join repeated rows. The result does not depend on their order."""
    columns, places = distinct(rows.columns)
    return Rows(columns, np.bincount(places, rows.weights))


def bin_rows(
    family: Likelihood, columns: Columns, size: float, axes: Axes | None = None
) -> NDArray[np.intp]:
    """Number the bins, each about `size` widths of a likelihood across, from 0."""
    centre, width = family.approximate(columns)
    # Exact observations have no width, so only equal ones share a bin.
    width = np.maximum(width, np.maximum(1e-15 * np.abs(centre), 1e-300))
    level = np.floor(np.log(width) * (2 / size))
    place = np.floor(centre / (size * np.exp(level * (size / 2))))
    bins = _renumber(level)
    for coordinate in (
        place,
        *(np.floor(x * (2 / size)) for x in (axes or family.shape_coordinates)(columns)),
    ):
        codes = _renumber(coordinate)
        bins = _renumber(bins * (codes.max() + 1) + codes)
    return bins


def bin_ranges(columns: Columns, bins: NDArray[np.intp]) -> NDArray[np.float64]:
    """The least and the greatest value of each column in each bin, (2, bins, columns)."""
    ranges = np.empty((2, len(columns), bins.max() + 1))
    ranges[0], ranges[1] = np.inf, -np.inf
    for index, column in enumerate(columns):
        np.minimum.at(ranges[0, index], bins, column)
        np.maximum.at(ranges[1, index], bins, column)
    return ranges.transpose(0, 2, 1)


def compress(family: Likelihood, rows: Rows, size: float, axes: Axes | None = None) -> Rows:
    """Replace each bin of more than four rows by four points with whole-number weights."""
    bins = bin_rows(family, rows.columns, size, axes)
    crowded = np.bincount(bins) > _POINTS
    totals = np.bincount(bins, rows.weights)
    ranges = bin_ranges(rows.columns, bins)
    extents = np.where(ranges[1] > ranges[0], ranges[1] - ranges[0], 1)
    scaled = [(x - ranges[0, :, j][bins]) / extents[:, j][bins] for j, x in enumerate(rows.columns)]

    def average(values: NDArray) -> NDArray:
        return (np.bincount(bins, rows.weights * values) / totals)[crowded]

    means = np.stack([average(x) for x in scaled], axis=-1)
    covariances = -means[:, :, None] * means[:, None, :]
    for i, j in zip(*np.tril_indices(len(scaled)), strict=True):
        covariances[:, i, j] += average(scaled[i] * scaled[j])
    factors = np.linalg.cholesky(covariances + 1e-12 * np.eye(len(scaled)))

    weights = (totals[crowded, None] + np.arange(_POINTS)) // _POINTS
    root = np.sqrt(weights / totals[crowded, None])[:, :, None]
    standard = np.linalg.qr(root * _SIGNS)[0][:, :, 1 : len(scaled) + 1] / root
    offsets = standard @ factors.transpose(0, 2, 1)
    low, high = ranges[:, crowded, None]
    points = low + (means[:, None] + offsets) * (high - low)
    # A point may leave its bin, but counts, exposures and errors must keep their sign.
    points = np.where((low >= 0) & (points < 0), low, points)

    kept = rows.take(np.flatnonzero(~crowded[bins]))
    columns = tuple(np.concatenate([x, points[..., j].ravel()]) for j, x in enumerate(kept.columns))
    return merge(Rows(columns, np.concatenate([kept.weights, weights.ravel()])))


def _renumber(values: NDArray) -> NDArray[np.intp]:
    """Ranks of whole numbers among their distinct values, in linear time if they lie close."""
    least = values.min()
    if values.max() - least > 4 * len(values):
        return np.unique(values, return_inverse=True)[1]
    offsets = (values - least).astype(np.intp)
    return (np.cumsum(np.bincount(offsets) > 0) - 1)[offsets]
