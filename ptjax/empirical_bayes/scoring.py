"""Applies a fit's draws of the population to rows of data, in chunks of bounded memory."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ptjax.empirical_bayes.cells import Cells
from ptjax.empirical_bayes.data import UnitData
from ptjax.empirical_bayes.families import Columns
from ptjax.empirical_bayes.interpolation import evaluate_rows
from ptjax.empirical_bayes.setup import chunk_size, require_possible, scaled_likelihoods
from ptjax.empirical_bayes.unit_posterior import Posterior, draw_units, own_weights, summarise
from ptjax.numerics.precision import full_precision
from ptjax.sampling.chains import seed_key
from ptjax.sampling.threads import map_chunks

# The error allowed to interpolation: in posterior sds, in probability, and in log density.
_IN_SDS, _IN_PROBABILITY, _IN_LOG_DENSITY = 0.003, 0.0005, 0.001
_ROWS_TIMES_DRAWS = 2**21
_DRAWS_PER_CHUNK, _ROWS_PER_DRAW = 256, 32


def harmonic_mean(densities: NDArray) -> NDArray:
    """Its log over each row's draws, and the share of the draws that is effective, (rows, 2)."""
    ratios = 1 / densities
    mean = ratios.mean(axis=1)
    return np.column_stack([-np.log(mean), mean**2 / (ratios**2).mean(axis=1)])


class Scorer:
    """Rows of `data` under the population draws `masses` (draws, cells).

    If `fitted`, the draws already reflect these rows, except those of frequency 0.
    """

    def __init__(self, data: UnitData, cells: Cells, masses: NDArray, *, fitted: bool) -> None:
        self._data, self._cells, self._fitted = data, cells, fitted
        # A float32 draw may have underflowed to 0 in the only cells that suit some row.
        self._masses = masses.astype(np.float64) + 1e-100
        self._masses /= self._masses.sum(axis=1, keepdims=True)
        self._predictive = self._masses.mean(axis=0)

    def posterior(self, probabilities: Sequence[float], thresholds: Sequence[float]) -> Posterior:
        """Each row's mean and sd, its quantiles, and its mass on each side of each threshold."""
        queries = np.array(probabilities, np.float64), np.array(thresholds, np.float64)
        ends = np.cumsum([1, 1, len(probabilities), len(thresholds)])

        def evaluate(columns: Columns, fitted: bool) -> tuple[NDArray, NDArray]:
            weights = np.broadcast_to(self._predictive, (len(columns[0]), self._cells.num_cells))
            if fitted:
                weights = self._by_blocks(
                    own_weights, scaled_likelihoods(self._data.family, self._cells, columns)[0]
                )
            found = map_chunks(
                lambda chunk: summarise(self._data.family, self._cells, *chunk, *queries),
                (columns, weights),
                chunk_size(self._cells, len(weights)),
            )
            values = np.column_stack(found)
            is_location = np.arange(values.shape[1]) < ends[2]
            return values, np.where(is_location, _IN_SDS * found.sd[:, None], _IN_PROBABILITY)

        mean, sd, quantiles, below, above = np.split(self._evaluate(evaluate), ends, axis=1)
        return Posterior(mean[:, 0], sd[:, 0], quantiles, below.clip(0, 1), above.clip(0, 1))

    def log_predictive(self) -> NDArray:
        """log p(row | all the other rows), and the share of the draws that is effective for it."""

        def leave_out(likelihood: NDArray, masses: NDArray) -> NDArray:
            return harmonic_mean(likelihood @ masses.T)

        def evaluate(columns: Columns, fitted: bool) -> tuple[NDArray, NDArray]:
            likelihood, log_unit = scaled_likelihoods(self._data.family, self._cells, columns)
            if fitted:
                values = self._by_blocks(leave_out, likelihood)
            else:
                values = leave_out(likelihood, self._predictive[None])
            values[:, 0] += log_unit
            return values, np.broadcast_to([_IN_LOG_DENSITY, 0.01], values.shape)

        return self._evaluate(evaluate)

    def draw(self, seed: int, rows: NDArray) -> NDArray:
        """One value of each of these rows' units for each draw, (draws, rows)."""
        key, num_draws = seed_key(seed), len(self._masses)
        columns = tuple(x[rows] for x in self._data.columns)

        def for_block(start: int) -> NDArray:
            block = self._masses[np.arange(start, start + _DRAWS_PER_CHUNK) % num_draws]
            given = jax.random.fold_in(key, start), self._data.family, self._cells
            found = map_chunks(
                lambda chunk: draw_units(*given, *chunk, block), (columns, rows), _ROWS_PER_DRAW
            )
            return found.T[: num_draws - start]

        with full_precision():
            return np.concatenate([for_block(i) for i in range(0, num_draws, _DRAWS_PER_CHUNK)])

    def _evaluate(self, evaluate: Callable[[Columns, bool], tuple[NDArray, NDArray]]) -> NDArray:
        data = self._data
        fitted = (data.frequencies > 0) & self._fitted

        def part(rows: Any, flag: bool) -> NDArray:
            columns = tuple(x[rows] for x in data.columns)
            return evaluate_rows(lambda columns: evaluate(columns, flag), data.family, columns)

        with full_precision():
            if fitted.all() or not fitted.any():
                values = part(slice(None), bool(fitted[0]))
            else:
                values = np.concatenate([part(fitted, True), part(~fitted, False)])
                values[np.argsort(~fitted, kind="stable")] = values.copy()
        require_possible(data, data.columns, values[:, 0])
        return values

    def _by_blocks(
        self, function: Callable[[NDArray, NDArray], NDArray], likelihood: NDArray
    ) -> NDArray:
        """`function(likelihood, masses)`, a few rows at a time, since it makes rows × draws."""
        size = max(1, _ROWS_TIMES_DRAWS // len(self._masses))
        starts = range(0, len(likelihood), size)
        return np.concatenate([function(likelihood[i : i + size], self._masses) for i in starts])
