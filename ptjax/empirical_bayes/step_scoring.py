"""Applies draws of a stated tree, whose density is a step times its base's, to rows of data."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ptjax.empirical_bayes.quadrature import cell_moments
from ptjax.empirical_bayes.queries import Posterior, Queries, ask
from ptjax.empirical_bayes.scoring import Scorer
from ptjax.empirical_bayes.tables import chunk_size, scaled_likelihoods
from ptjax.empirical_bayes.unit_posterior import draw_units, own_weights, summarise
from ptjax.likelihoods.base import Columns
from ptjax.likelihoods.data import UnitData
from ptjax.likelihoods.normal import Normal
from ptjax.likelihoods.support import Support
from ptjax.numerics.precision import full_precision
from ptjax.numerics.streams import subkey
from ptjax.populations.cells import Cells
from ptjax.sampling.chains import seed_key
from ptjax.sampling.threads import map_chunks

_ROWS_TIMES_DRAWS = 2**21
_DRAWS_PER_CHUNK, _ROWS_PER_DRAW = 256, 32


class StepScorer(Scorer):
    def __init__(self, data: UnitData, cells: Cells, masses: NDArray, fitted: bool) -> None:
        super().__init__(data, fitted)
        self._cells = cells
        # A float32 draw may have underflowed to 0 in the only cells that suit some row.
        self._masses = masses.astype(np.float64) + 1e-100
        self._masses /= self._masses.sum(axis=1, keepdims=True)

    def curve(self, x: NDArray, *, density: bool) -> NDArray:
        with full_precision():
            if density:
                return self._masses @ self._cells.densities(x).T
            return (self._masses @ self._cells.cdfs(x).T).clip(0, 1)

    def new_unit(self, probabilities: Sequence[float]) -> NDArray:
        return self._unobserved(1).posterior(probabilities, ()).quantiles[0]

    def moments(self, *, on_link: bool) -> tuple[NDArray, NDArray]:
        scale = self._data.family.support if on_link else Support.REAL
        origin, mean, square = (x[..., 0] for x in self._unobserved(1)._moments(scale))
        return origin + mean, np.sqrt(np.maximum(square - mean**2, 0))

    def conditional_means(self) -> NDArray:
        origin, mean, _ = self._moments(Support.REAL)
        return origin + mean

    def _moments(self, scale: Support) -> tuple[NDArray, NDArray, NDArray]:
        """An origin for each row, and the mean and the mean square about it, (draws, rows)."""
        family, columns = self._data.family, self._data.columns
        with full_precision():
            origin, by_cell = map_chunks(
                lambda rows: cell_moments(family, self._cells, rows, scale),
                columns,
                chunk_size(len(self._data)),
            )
        total, first, second = self._masses @ by_cell.transpose(2, 1, 0)
        return origin, first / total, second / total

    def draw_new(self, seed: int, count: int) -> NDArray:
        return self._unobserved(count).draw(seed, np.arange(count))

    def draw(self, seed: int, rows: NDArray) -> NDArray:
        key, num_draws = seed_key(seed), len(self._masses)
        columns = tuple(x[rows] for x in self._data.columns)

        def for_block(start: int) -> NDArray:
            block = self._masses[np.arange(start, start + _DRAWS_PER_CHUNK) % num_draws]
            given = subkey(key, start), self._data.family, self._cells
            found = map_chunks(
                lambda chunk: draw_units(*given, *chunk, block), (columns, rows), _ROWS_PER_DRAW
            )
            return found.T[: num_draws - start]

        with full_precision():
            return np.concatenate([for_block(i) for i in range(0, num_draws, _DRAWS_PER_CHUNK)])

    def _summarise(
        self, columns: Columns, fitted: bool, probabilities: NDArray, thresholds: NDArray
    ) -> Posterior:
        family, cells, masses = self._data.family, self._cells, self._masses
        weights = np.broadcast_to(masses.mean(axis=0), (len(columns[0]), cells.num_cells))
        if fitted:
            likelihood = scaled_likelihoods(family, cells, columns)[0]
            # A few rows at a time, since it makes rows × draws.
            blocks = np.array_split(
                likelihood, 1 + len(likelihood) * len(masses) // _ROWS_TIMES_DRAWS
            )
            weights = np.concatenate([own_weights(block, masses) for block in blocks])

        def for_rows(*queries: Queries) -> Posterior:
            rows, size = (columns, weights), chunk_size(len(weights))
            return map_chunks(lambda chunk: summarise(family, cells, *chunk, *queries), rows, size)

        return ask(for_rows, probabilities, thresholds)

    def densities(self, columns: Columns) -> tuple[NDArray, NDArray]:
        likelihood, log_unit = scaled_likelihoods(self._data.family, self._cells, columns)
        return likelihood @ self._masses.T, log_unit

    def _unobserved(self, count: int) -> "StepScorer":
        """For new units with no data, which need no likelihood."""
        blank = UnitData(Normal(), (np.full(count, np.nan),) * 2)
        return StepScorer(blank, self._cells, self._masses, fitted=False)
