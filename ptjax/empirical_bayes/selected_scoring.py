"""Applies draws of a population and of a significance filter to rows that passed it."""

import numpy as np
from numpy.typing import NDArray

from ptjax.empirical_bayes.kernel_cells import KernelCells
from ptjax.empirical_bayes.kernel_scoring import KernelScorer
from ptjax.likelihoods.base import Columns
from ptjax.populations.by_draw import inclusion_by_draw
from ptjax.populations.steps import Steps

_MOST_ATTEMPTS = 200


class SelectedScorer(KernelScorer):
    """Given the population, the filter changes a row's density, but not its unit's posterior."""

    has_smooth_densities = False

    def table_densities(self, columns: Columns) -> tuple[NDArray, NDArray]:
        draws, (densities, log_unit) = self._few, self.densities(columns)
        with np.errstate(all="ignore"):
            rows = self._cells.observe(self._family, columns)
            factors = self._chances(draws.hyper).T[
                self._steps.selection.steps(self._family, columns)
            ]
            factors /= inclusion_by_draw(draws.population, draws.masses, draws.hyper, rows)
        return densities * np.where(np.isfinite(rows.widths)[:, None], factors, 1), log_unit

    def observe_like(self, seed: int) -> NDArray:
        """Each study is repeated until it gets into the table. One that hardly would gives NaN."""
        data, chances, rng = self._data, self._chances(self._all.hyper), np.random.default_rng(seed)
        chances /= chances.max(axis=1, keepdims=True)
        found = np.full((len(chances), len(data)), np.nan)
        for _ in range(_MOST_ATTEMPTS):
            if not (rows := np.flatnonzero(np.isnan(found).any(axis=0) & data.informative)).size:
                break
            like = KernelScorer(data.take(rows), self._cells, self._masses, self._hyper, False)
            outcomes = like.observe_like(int(rng.integers(2**63)))
            own = self._steps.selection.steps(self._family, (outcomes, data.columns[1][rows]))
            passed = rng.random(own.shape) < np.take_along_axis(chances, own, axis=1)
            found[:, rows] = np.where(passed & np.isnan(found[:, rows]), outcomes, found[:, rows])
        return found

    @property
    def _steps(self) -> Steps:
        assert self._cells.population.steps is not None
        return self._cells.population.steps

    def _chances(self, hyper: NDArray) -> NDArray:
        return self._steps.chances(self._cells.population.split(hyper)[2])


def scorer_of(cells: KernelCells) -> type[KernelScorer]:
    return KernelScorer if cells.population.steps is None else SelectedScorer
