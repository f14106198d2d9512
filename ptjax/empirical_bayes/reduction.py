"""Chooses the rows that a sampler sees, and checks that they stand for the data well enough."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ptjax.empirical_bayes.cells import Cells
from ptjax.empirical_bayes.compression import Rows, compress, merge
from ptjax.empirical_bayes.data import UnitData
from ptjax.empirical_bayes.setup import likelihoods

# For the sd, over the posterior, of the error in the log likelihood. To first order that bounds
# the shift of any posterior mean in posterior sds, where an ESS of 400 leaves an error of 0.05.
TOLERANCE = 0.02

_ROWS_WORTH_COMPRESSING, _MOST_FIRST_ROWS, _ROWS_CHECKED_EXACTLY = 256, 1536, 2**14
_ROWS_WORTH_SORTING = 2**16
_FIRST_BIN_SIZE = 0.5
# In theory, halving the bins divides the error by 8 (skewed bins) to 16 (even ones).
_GAIN_FROM_HALVING = 8
_RIDGE = 1e-3


class Reduction:
    """A few weighted `rows`, to be compared with a reference: the data, or a fine compression.

    Args:
        exact: Only merge repeated rows.
    """

    def __init__(self, data: UnitData, rows: Rows, *, exact: bool) -> None:
        self._data, self._family = data, data.family
        exact = exact or not data.family.smooth
        self._all = merge(rows) if exact or len(rows.weights) <= _ROWS_WORTH_SORTING else rows
        self.rows = self._reference = self._all
        self.error = 0.0
        if exact or len(self._all.weights) <= _ROWS_WORTH_COMPRESSING:
            return
        if len(self._all.weights) > _ROWS_CHECKED_EXACTLY:
            # The error grows as √units · size⁴.
            self._reference_size = 0.2 * (1e5 / rows.weights.sum()) ** (1 / 8)
            self._reference = compress(self._family, self._all, self._reference_size)
        self._size = _FIRST_BIN_SIZE
        self.rows = compress(self._family, self._reference, self._size)
        while len(self.rows.weights) > _MOST_FIRST_ROWS:
            self._size *= 1.5
            self.rows = compress(self._family, self._reference, self._size)

    @property
    def compressed(self) -> bool:
        return self.rows is not self._all

    def improve(self, cells: Cells, draws: NDArray, *, whole_weights: bool) -> float:
        """Change `rows` until they are within tolerance on these draws (draws, cells).

        Returns the error that the rows had before, and leaves the new one in `error`.
        """
        # Draws that underflowed to 0 would make the comparison NaN.
        draws = draws / draws.sum(axis=1, keepdims=True) + 1e-100
        centre = draws.mean(axis=0)
        target, slope, own_error = self._check_reference(cells, draws, centre)
        first_error = None
        while True:
            likelihood = likelihoods(self._data, cells, self.rows.columns)
            log_likelihoods = np.log(likelihood @ draws.T)
            self.error = own_error + float(np.std(self.rows.weights @ log_likelihoods - target))
            first_error = self.error if first_error is None else first_error
            if self.error > TOLERANCE and not whole_weights:
                weights = _calibrated(likelihood, self.rows.weights, centre, slope)
                self.rows = self.rows._replace(weights=weights)
                self.error = own_error + float(np.std(weights @ log_likelihoods - target))
            if self.error <= TOLERANCE:
                return first_error
            self._size /= 1.5
            self.rows = compress(self._family, self._reference, self._size)

    def _check_reference(
        self, cells: Cells, draws: NDArray, centre: NDArray
    ) -> tuple[NDArray, NDArray, float]:
        """The reference's log likelihood at the draws, its slope at the centre, and its error."""
        values, slope = self._evaluate(self._reference, cells, draws, centre)
        if self._reference is self._all:
            return values, slope, 0.0
        coarser = compress(self._family, self._reference, 2 * self._reference_size)
        coarser_values = self._evaluate(coarser, cells, draws, centre)[0]
        while (
            error := float(np.std(values - coarser_values)) / _GAIN_FROM_HALVING
        ) > TOLERANCE / 2:
            self._reference_size /= 2
            self._reference = compress(self._family, self._all, self._reference_size)
            coarser_values = values
            values, slope = self._evaluate(self._reference, cells, draws, centre)
        return values, slope, error

    def _evaluate(
        self, rows: Rows, cells: Cells, draws: NDArray, centre: NDArray
    ) -> tuple[NDArray, NDArray]:
        values, slope = np.zeros(len(draws)), np.zeros(len(centre))
        for batch in _batches(rows):
            likelihood = likelihoods(self._data, cells, batch.columns)
            values += batch.weights @ np.log(likelihood @ draws.T)
            slope += (batch.weights / (likelihood @ centre)) @ likelihood
        return values, slope


def _batches(rows: Rows) -> Iterator[Rows]:
    for start in range(0, len(rows.weights), _ROWS_CHECKED_EXACTLY):
        yield rows.take(slice(start, start + _ROWS_CHECKED_EXACTLY))


def _calibrated(likelihood: NDArray, weights: NDArray, masses: NDArray, slope: NDArray) -> NDArray:
    """The nearest weights that give the log likelihood this slope at `masses`.

    The posterior is narrow, so nearly all of compression's error is in that slope.
    """
    shares = likelihood * masses / (likelihood @ masses)[:, None]
    curvature = shares.T @ (weights[:, None] * shares) + _RIDGE * np.eye(len(masses))
    change = shares @ np.linalg.solve(curvature, masses * slope - weights @ shares)
    return weights * (1 + change).clip(min=0.1)
