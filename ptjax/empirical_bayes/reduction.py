"""Chooses the rows that a sampler sees, and checks that they stand for the data well enough.

Binned rows serve for the pilot fit. Over the posterior, the rows' log likelihoods vary in only a
few hundred ways, so a few hundred reweighted rows can have the same sum: a coreset.
"""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from numpy.typing import NDArray

from ptjax.likelihoods.base import Columns, Likelihood
from ptjax.likelihoods.compression import Axes, Rows, compress, merge
from ptjax.numerics.padding import pad

# For the sd, over the posterior, of the error in the log likelihood. To first order that bounds
# the shift of any posterior mean in posterior sds, where an ESS of 400 leaves an error of 0.05.
TOLERANCE = 0.02
_WARM_UP_TOLERANCE = 0.2

_FEW_ROWS, _ROWS_CHECKED_EXACTLY, _MOST_CANDIDATES = 384, 2**13, 2**15
_ROWS_WORTH_SORTING = 2**16
_BIN_SIZE_FOR_ONE_UNIT = 2.4
# In theory, halving the bins divides the error by 8 (skewed bins) to 16 (even ones).
_GAIN_FROM_HALVING = 8
_CORESET_SIZES, _WORTH_A_CHANGE = (128, 256, 384), 1.5

# From rows to their log likelihoods under some posterior draws, (rows, draws), up to constants.
LogLikelihoods = Callable[[Columns], NDArray]


class Reduction:
    """A few weighted `rows`, to be compared with a `reference`: the data, or a fine binning.

    Args:
        axes: What binning must keep apart; None if these rows cannot be binned.
        exact: Only merge repeated rows.
    """

    def __init__(self, family: Likelihood, rows: Rows, axes: Axes | None, *, exact: bool) -> None:
        self._compress, binned = partial(compress, family, axes=axes), axes and not exact
        self._all = rows if binned and len(rows.weights) > _ROWS_WORTH_SORTING else merge(rows)
        self.rows = self.reference = self._all
        self.error = self._reference_error = 0.0
        self._reference_size: float | None = None
        size = len(self._all.weights)
        self.active = not exact and size > _FEW_ROWS
        if self.active and binned:
            # The error grows as √units · size⁴.
            bin_size = _BIN_SIZE_FOR_ONE_UNIT / rows.weights.sum() ** (1 / 8)
            if size > _ROWS_CHECKED_EXACTLY:
                self._reference_size = bin_size / 3
                self.reference = self._compress(self._all, self._reference_size)
            self.rows = self._compress(self.reference, bin_size)

    def shorten(self, log_likelihoods: LogLikelihoods) -> None:
        """Change to a coreset of the rows that is good enough for warm-up, given rough draws."""
        self.rows = _coreset_by_blocks(self.rows, log_likelihoods, _WARM_UP_TOLERANCE)[0]

    def check(self, log_likelihoods: LogLikelihoods) -> float:
        """Measure the `error` of the rows on these draws, and return it."""
        self.error = self._reference_error
        if self.rows is not self.reference:
            gaps = _total(log_likelihoods, self.rows) - _total(log_likelihoods, self.reference)
            self.error += float(np.std(gaps))
        return self.error

    def improve(self, log_likelihoods: LogLikelihoods) -> float:
        """Change to the fewest rows that are within tolerance. Returns the error that they had."""
        values = self._refine_reference(log_likelihoods)
        # A margin, since later draws go a little further than these.
        allowed = (TOLERANCE - self._reference_error) / 2
        if values is None:
            # The new rows stand for the reference, which need not then be visited twice.
            rows, error = _coreset_by_blocks(self.reference, log_likelihoods, allowed)
            target, margin = _total(log_likelihoods, rows), error
        else:
            rows, error = coreset(self.reference, values, allowed)
            target, margin = self.reference.weights @ values, 0.0
        gaps = _total(log_likelihoods, self.rows) - target
        before = self._reference_error + margin + float(np.std(gaps))
        self.error = before
        if not before <= TOLERANCE or _WORTH_A_CHANGE * len(rows.weights) < len(self.rows.weights):
            self.rows, self.error = rows, self._reference_error + error
        return before

    def give_up(self) -> None:
        """Use the reference itself."""
        self.rows, self.error = self.reference, self._reference_error

    def _refine_reference(self, log_likelihoods: LogLikelihoods) -> NDArray | None:
        """The log likelihood of each of its rows at the draws, unless they are too many.

        A binned reference is first made finer until its own error is within half the tolerance.
        """
        coarser = None
        while True:
            reference, values = self.reference, None
            if len(reference.weights) <= _MOST_CANDIDATES:
                values = log_likelihoods(reference.columns)
            if self._reference_size is None:
                return values
            total = (
                _total(log_likelihoods, reference) if values is None else reference.weights @ values
            )
            if coarser is None:
                rows = self._compress(self.reference, 2 * self._reference_size)
                coarser = _total(log_likelihoods, rows)
            self._reference_error = float(np.std(total - coarser)) / _GAIN_FROM_HALVING
            if not self._reference_error > TOLERANCE / 2:
                return values
            self._reference_size /= 2
            self.reference, coarser = self._compress(self._all, self._reference_size), total


def _total(log_likelihoods: LogLikelihoods, rows: Rows) -> NDArray:
    starts = range(0, len(rows.weights), _ROWS_CHECKED_EXACTLY)
    batches = (rows.take(slice(start, start + _ROWS_CHECKED_EXACTLY)) for start in starts)
    return np.sum([batch.weights @ log_likelihoods(batch.columns) for batch in batches], axis=0)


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


def _coreset_by_blocks(
    rows: Rows, log_likelihoods: LogLikelihoods, allowed: float
) -> tuple[Rows, float]:
    """`coreset`, with the values of only so many rows in memory at once."""
    count = -(-len(rows.weights) // _MOST_CANDIDATES)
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
