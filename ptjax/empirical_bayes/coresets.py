"""Few reweighted rows whose log likelihoods sum as all the rows' do, by Carathéodory's theorem."""

from collections.abc import Callable

import jax
import numpy as np
from numpy.typing import NDArray

from ptjax.likelihoods.base import Columns
from ptjax.likelihoods.compression import Rows
from ptjax.numerics.padding import pad

MOST_CANDIDATES = 2**15

_CORESET_SIZES, _WORTH_A_CHANGE = (128, 256, 384), 1.5
# From rows to their log likelihoods under some posterior draws, (rows, draws), up to constants.
LogLikelihoods = Callable[[Columns], NDArray]


def coreset(rows: Rows, values: NDArray, allowed: float) -> tuple[Rows, float]:
    """Few reweighted rows whose total of `values` (rows, draws) is within `allowed`, and its error.

    They keep the sums of the leading principal components. The last eighth of the draws is held out
    to measure the error. Rows that vary in too many ways, as far groups do, are taken in halves.
    """
    weights, count = rows.weights, 7 * values.shape[1] // 8
    sizes = [x for x in _CORESET_SIZES if _WORTH_A_CHANGE * x < len(weights) and x <= count]
    if not sizes:
        return rows, 0.0
    root = np.sqrt(weights)[:, None]
    fitted = root * (values[:, :count] - values[:, :count].mean(axis=1, keepdims=True))
    squares, directions = np.linalg.eigh(fitted.T @ fitted)
    for size in sizes:
        # The components that are left out would give about this variance.
        if squares[:-size].sum() / count * weights.sum() / size > allowed**2:
            continue
        leading = np.flatnonzero(squares > 1e-15 * squares[-1])[1 - size :]
        components = fitted @ (directions[:, leading] * squares[leading] ** -0.5)
        found = _recombine(np.hstack([root / np.linalg.norm(root), components]) / root, weights)
        if (error := float(np.std((found - weights) @ values[:, count:]))) <= allowed:
            return rows._replace(weights=found).take(np.flatnonzero(found)), error
    halves = _in_blocks(rows, 2)
    return _joined([coreset(rows.take(x), values[x], allowed / np.sqrt(2)) for x in halves])


def coreset_by_blocks(
    rows: Rows, log_likelihoods: LogLikelihoods, allowed: float
) -> tuple[Rows, float]:
    """`coreset`, with the values of only so many rows in memory at once."""
    count = -(-len(rows.weights) // MOST_CANDIDATES)
    blocks = map(rows.take, _in_blocks(rows, count))
    return _joined([coreset(x, log_likelihoods(x.columns), allowed / count**0.5) for x in blocks])


def _in_blocks(rows: Rows, count: int) -> list[NDArray]:
    return np.array_split(np.argsort(rows.columns[0], kind="stable"), count)


def _joined(coresets: list[tuple[Rows, float]]) -> tuple[Rows, float]:
    parts, errors = zip(*coresets, strict=True)
    return jax.tree.map(lambda *x: np.concatenate(x), *parts), float(np.linalg.norm(errors))


def _recombine(features: NDArray, weights: NDArray) -> NDArray:
    """Nonnegative weights with the same sums of `features` (rows, k), on at most k rows.

    Carathéodory's construction, applied to 2·k groups of rows, halves the rows each round.
    """
    weights, size = weights.copy(), features.shape[1]
    while len(alive := np.flatnonzero(weights)) > size:
        # Each group takes rows from all over, so that the groups' sums are well conditioned.
        groups = np.arange(len(alive)) % (2 * size)
        padded = pad(
            weights[alive, None] * features[alive],
            groups.size + -groups.size % (groups.max() + 1),
            0,
        )
        sums = padded.reshape(-1, groups.max() + 1, size).sum(axis=0)
        null = np.linalg.qr(sums, mode="complete")[0][:, size:].T.copy()
        factors = np.ones(len(sums))
        for index, direction in enumerate(null):
            # Move along a direction that changes no sum, until one more group has no weight.
            with np.errstate(divide="ignore", invalid="ignore"):
                room = np.where(direction != 0, factors / direction, np.inf)
            first = np.argmin(np.abs(room))
            factors = np.maximum(factors - room[first] * direction, 0)
            rest = null[index + 1 :]
            rest -= np.outer(rest[:, first] / direction[first], direction)
            factors[first], rest[:, first] = 0, 0
        weights[alive] *= factors[groups]
    return weights
