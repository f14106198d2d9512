"""Chooses the rows that a sampler sees, and checks that they stand for the data well enough.

Binned rows serve for the pilot fit. Over the posterior, the rows' log likelihoods vary in only a
few hundred ways, so a few hundred reweighted rows can have the same sum: a coreset.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from ptjax.empirical_bayes.coresets import (
    _WORTH_A_CHANGE,
    MOST_CANDIDATES,
    LogLikelihoods,
    coreset,
    coreset_by_blocks,
)
from ptjax.likelihoods.base import Likelihood
from ptjax.likelihoods.compression import Axes, Rows, compress, merge

# For the sd, over the posterior, of the error in the log likelihood. To first order that bounds
# the shift of any posterior mean in posterior sds, where an ESS of 400 leaves an error of 0.05.
TOLERANCE = 0.02
_WARM_UP_TOLERANCE = 0.2

_FEW_ROWS, _ROWS_CHECKED_EXACTLY = 384, 2**13
_ROWS_WORTH_SORTING = 2**16
_BIN_SIZE_FOR_ONE_UNIT = 2.4
# In theory, halving the bins divides the error by 8 (skewed bins) to 16 (even ones).
_GAIN_FROM_HALVING = 8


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
        self.rows = coreset_by_blocks(self.rows, log_likelihoods, _WARM_UP_TOLERANCE)[0]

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
            rows, error = coreset_by_blocks(self.reference, log_likelihoods, allowed)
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
            if len(reference.weights) <= MOST_CANDIDATES:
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
