"""Evaluates a smooth function of a row on millions of rows, from its values on a few thousand."""

from collections.abc import Callable
from functools import reduce
from itertools import product

import numpy as np
from numpy.typing import NDArray

from ptjax.likelihoods.base import Columns, Likelihood
from ptjax.likelihoods.compression import bin_ranges, bin_rows
from ptjax.numerics.indexing import distinct
from ptjax.sampling.threads import thread_map

# Takes rows to their values and to the error that each value may have, both (rows, outputs).
RowFunction = Callable[[Columns], tuple[NDArray, NDArray]]

_ROWS_WORTH_INTERPOLATING = 2**13
_BIN_SIZES = (0.6, 0.3, 0.15, 0.075, 0.04, 0.02)
_NODES = np.array([0, 0.5, 1])
_CHECKS = 0.5 + np.array([-1, 1]) / 12**0.5  # Where a quadratic's error peaks.
_ROWS_PER_BATCH = 2**14


def evaluate_rows(function: RowFunction, family: Likelihood | None, columns: Columns) -> NDArray:
    """`function` on every row, (rows, outputs).

    In a crowded bin of like rows it is a quadratic through a grid of exact values, provided that
    this is within tolerance at further test points. Other bins are cut finer, then done exactly.
    Without a `family`, which says which rows are alike, all are done exactly.
    """
    if len(columns[0]) <= _ROWS_WORTH_INTERPOLATING or family is None:
        return _exactly(function, columns)[0]
    num_outputs = _exactly(function, tuple(x[:1] for x in columns))[0].shape[1]
    results = np.empty((len(columns[0]), num_outputs))
    informative = np.isfinite(family.approximate(columns)[1])
    pending = np.flatnonzero(informative)
    for size in _BIN_SIZES:
        if pending.size:
            pending = _interpolate(function, family, columns, pending, size, results)
    pending = np.concatenate([pending, np.flatnonzero(~informative)])
    if pending.size:
        results[pending] = _exactly(function, tuple(x[pending] for x in columns))[0]
    return results


def _exactly(function: RowFunction, columns: Columns) -> tuple[NDArray, NDArray]:
    columns, places = distinct(columns)
    starts = range(0, len(columns[0]), _ROWS_PER_BATCH)
    batches = [
        function(tuple(x[start : start + _ROWS_PER_BATCH] for x in columns)) for start in starts
    ]
    values, tolerances = (np.concatenate(parts)[places] for parts in zip(*batches, strict=True))
    return values, tolerances


def _interpolate(
    function: RowFunction,
    family: Likelihood,
    columns: Columns,
    pending: NDArray,
    size: float,
    results: NDArray,
) -> NDArray:
    """Fill in `results` for those of the `pending` rows that it can, and return the others."""
    columns = tuple(x[pending] for x in columns)
    bins = bin_rows(family, columns, size)
    low, high = bin_ranges(columns, bins)
    nodes, checks = (
        np.array(list(product(axis, repeat=len(columns)))) for axis in (_NODES, _CHECKS)
    )
    # A column that is constant in a bin makes repeated points, which are evaluated once.
    varying = np.sum(high > low, axis=1)
    crowded = np.bincount(bins) > 2 * (len(_NODES) ** varying + len(_CHECKS) ** varying)
    if not crowded.any():
        return pending

    points = low[crowded, None] + np.concatenate([nodes, checks]) * (high - low)[crowded, None]
    exact = _exactly(function, tuple(points.reshape(-1, len(columns)).T))
    values, tolerances = (x.reshape(*points.shape[:2], -1) for x in exact)
    table = np.zeros((len(low), len(nodes), values.shape[-1]))
    table[crowded] = values[:, : len(nodes)]
    errors = np.abs(_node_weights(list(checks.T)) @ table[crowded] - values[:, len(nodes) :])
    accepted = crowded.copy()
    accepted[crowded] = (errors <= tolerances[:, len(nodes) :]).all(axis=(1, 2))
    extents = np.where(high > low, high - low, 1)

    def fill(start: int) -> None:
        batch = done[start : start + _ROWS_PER_BATCH]
        own = bins[batch]
        inside = [(x[batch] - low[own, j]) / extents[own, j] for j, x in enumerate(columns)]
        results[pending[batch]] = np.einsum("rn,rno->ro", _node_weights(inside), table[own])

    done = np.flatnonzero(accepted[bins])
    thread_map(fill, range(0, len(done), _ROWS_PER_BATCH))
    return pending[~accepted[bins]]


def _node_weights(coordinates: list[NDArray]) -> NDArray:
    """Lagrange weights (points, 3^dimensions) for points in the unit cube."""
    by_axis = [
        np.stack([(1 - t) * (1 - 2 * t), 4 * t * (1 - t), t * (2 * t - 1)]) for t in coordinates
    ]
    return reduce(lambda a, b: (a[:, None] * b[None]).reshape(-1, a.shape[-1]), by_axis).T
