"""Applies a fit's draws of the population to rows of data, in chunks of bounded memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ptjax.empirical_bayes.interpolation import evaluate_rows
from ptjax.empirical_bayes.queries import Posterior
from ptjax.empirical_bayes.tables import require_possible
from ptjax.likelihoods.base import Columns, Likelihood
from ptjax.likelihoods.data import UnitData
from ptjax.numerics.precision import full_precision
from ptjax.numerics.programs import program
from ptjax.numerics.streams import subkey
from ptjax.sampling.chains import seed_key
from ptjax.sampling.threads import map_chunks

# The error allowed to interpolation: in posterior sds, in probability, and in log density.
_IN_SDS, _IN_PROBABILITY, _IN_LOG_DENSITY = 0.003, 0.0005, 0.001
_ROWS_PER_BLOCK, _OUTCOMES_AT_ONCE = 512, 2**14


def harmonic_mean(densities: NDArray) -> NDArray:
    """Its log over each row's draws, and the share of the draws that is effective, (rows, 2)."""
    least = densities.min(axis=1, keepdims=True)
    ratios = least / densities
    mean = ratios.mean(axis=1)
    return np.column_stack([np.log(least[:, 0] / mean), mean**2 / (ratios**2).mean(axis=1)])


class Scorer(ABC):
    """Rows of `data` under draws of a population.

    If `fitted`, the draws already reflect these rows, except those of frequency 0.
    """

    has_smooth_densities = True

    def __init__(self, data: UnitData, fitted: bool) -> None:
        self._data, self._fitted = data, fitted

    @abstractmethod
    def curve(self, x: NDArray, *, density: bool) -> NDArray:
        """The population's density or CDF, (draws, points)."""

    @abstractmethod
    def new_unit(self, probabilities: Sequence[float]) -> NDArray:
        """Quantiles of a new unit's value."""

    @abstractmethod
    def draw(self, seed: int, rows: NDArray) -> NDArray:
        """One value of each of these rows' units for each draw, (draws, rows)."""

    @abstractmethod
    def draw_new(self, seed: int, count: int) -> NDArray:
        """The values of new units, (draws, count)."""

    def draw_like(self, seed: int) -> NDArray:
        """A new unit of each row's kind for each draw, (draws, rows)."""
        return self.draw_new(seed, len(self._data))

    def observe_like(self, seed: int) -> NDArray:
        """The outcomes of those units under each row's design; NaN for a row that says nothing."""
        return simulate_outcomes(seed, self.draw_like(seed), self._data)

    @abstractmethod
    def moments(self, *, on_link: bool) -> tuple[NDArray, NDArray]:
        """Draws of the population's mean and sd, without an atom that lies at infinity."""

    @abstractmethod
    def conditional_means(self) -> NDArray:
        """Roughly E[θ | row, P], (draws, rows)."""

    @abstractmethod
    def _summarise(
        self, columns: Columns, fitted: bool, probabilities: NDArray, thresholds: NDArray
    ) -> Posterior: ...

    @abstractmethod
    def densities(self, columns: Columns) -> tuple[NDArray, NDArray]:
        """p(row | P), (rows, draws), and the log of a factor that each row leaves out."""

    def table_densities(self, columns: Columns) -> tuple[NDArray, NDArray]:
        """`densities`, given that the rows are in the table."""
        return self.densities(columns)

    def posterior(self, probabilities: Sequence[float], thresholds: Sequence[float]) -> Posterior:
        """Each row's mean and sd, its quantiles, and its mass on each side of each threshold."""
        queries = np.array(probabilities, np.float64), np.array(thresholds, np.float64)
        ends = np.cumsum([1, 1, len(probabilities), len(thresholds)])

        def evaluate(columns: Columns, fitted: bool) -> tuple[NDArray, NDArray]:
            found = self._summarise(columns, fitted, *queries)
            values = np.column_stack(found)
            is_location = np.arange(values.shape[1]) < ends[2]
            return values, np.where(is_location, _IN_SDS * found.sd[:, None], _IN_PROBABILITY)

        mean, sd, quantiles, below, above = np.split(self._evaluate(evaluate), ends, axis=1)
        return Posterior(mean[:, 0], sd[:, 0], quantiles, below.clip(0, 1), above.clip(0, 1))

    def log_predictive(self) -> NDArray:
        """log p(row | all the other rows), and the share of the draws that is effective for it."""

        def for_block(columns: Columns, fitted: bool) -> NDArray:
            densities, log_unit = self.table_densities(columns)
            values = harmonic_mean(densities if fitted else densities.mean(axis=1, keepdims=True))
            return values + log_unit[:, None] * [1, 0]

        def evaluate(columns: Columns, fitted: bool) -> tuple[NDArray, NDArray]:
            starts = range(0, len(columns[0]), _ROWS_PER_BLOCK)
            blocks = (tuple(x[i : i + _ROWS_PER_BLOCK] for x in columns) for i in starts)
            values = np.concatenate([for_block(block, fitted) for block in blocks])
            return values, np.broadcast_to([_IN_LOG_DENSITY, 0.01], values.shape)

        return self._evaluate(evaluate, is_smooth=self.has_smooth_densities)

    def log_forecast(self, together: "Scorer") -> NDArray:
        """log p(the further observations that the rows of `together` have | the fitted data)."""
        data, found = self._data, []
        fitted = ((data.frequencies > 0) & self._fitted)[:, None]
        for start in range(0, len(data), _ROWS_PER_BLOCK):
            rows = slice(start, start + _ROWS_PER_BLOCK)
            with full_precision():
                (own, own_unit), (both, unit) = (
                    each.densities(
                        tuple(x[rows] for x in (*each._data.columns, *each._data.covariates))
                    )
                    for each in (self, together)
                )
            # Draws that have not seen a row are weighted by it.
            own = np.where(fitted[rows], own, own.mean(axis=1, keepdims=True))
            found.append(np.log(np.mean(both / own, axis=1)) + unit - own_unit)
        return np.concatenate(found)

    def _evaluate(
        self,
        evaluate: Callable[[Columns, bool], tuple[NDArray, NDArray]],
        *,
        is_smooth: bool = True,
    ) -> NDArray:
        data = self._data
        fitted = (data.frequencies > 0) & self._fitted
        family = data.family if is_smooth and data.family.smooth and not data.covariates else None

        def part(rows: Any, flag: bool) -> NDArray:
            columns = tuple(x[rows] for x in (*data.columns, *data.covariates))
            return evaluate_rows(lambda columns: evaluate(columns, flag), family, columns)

        with full_precision():
            if fitted.all() or not fitted.any():
                values = part(slice(None), bool(fitted[0]))
            else:
                values = np.concatenate([part(fitted, True), part(~fitted, False)])
                values[np.argsort(~fitted, kind="stable")] = values.copy()
        require_possible(data, data.columns, values[:, 0])
        return values


def simulate_outcomes(seed: int, values: NDArray, like: UnitData, stream: int = 0) -> NDArray:
    """Outcomes of units with these values (draws, rows); NaN for a row that says nothing."""
    known, outcomes = np.broadcast_to(like.informative, values.shape), np.nan * values
    flat = [np.broadcast_to(x, values.shape)[known] for x in (values, *like.columns)]
    if known.any():
        with full_precision():
            key = subkey(subkey(seed_key(seed), 2**31 - 1), stream)
            outcomes[known] = map_chunks(
                lambda chunk: _sample(key, like.family, *chunk),
                (np.arange(known.sum()), flat[0], tuple(flat[1:])),
                _OUTCOMES_AT_ONCE,
            )
    return outcomes


@program
def _sample(key: Array, family: Likelihood, labels: Array, theta: Array, rows: Columns) -> Array:
    return family.sample(jax.random.fold_in(key, labels[0]), theta, rows)
