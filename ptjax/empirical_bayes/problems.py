"""The two kinds of fit: a stated tree as it stands, and a population with a location and scale."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from ptjax.empirical_bayes import tables
from ptjax.empirical_bayes.kernel_scoring import KernelCells, kinds_of, likelihoods_by_draw
from ptjax.empirical_bayes.monitoring import named_cdf, named_curves, named_hyperparameters
from ptjax.empirical_bayes.step_scoring import StepScorer
from ptjax.empirical_bayes.tables import Choice
from ptjax.empirical_bayes.targets import Draw, LocationScaleTarget, TreeTarget
from ptjax.likelihoods.base import Columns
from ptjax.likelihoods.compression import Rows
from ptjax.likelihoods.data import UnitData
from ptjax.numerics.padding import fine_bucket, pad
from ptjax.numerics.precision import cast
from ptjax.populations.default import default_population, observe
from ptjax.populations.predictors import Predictors
from ptjax.populations.settings import Settings
from ptjax.populations.shapes import Smoothed, logit_moments
from ptjax.tree.layout import path_matrix

# float32 serves while the log likelihood keeps a hundredth, and locations a hundredth of their sd.
_UNITS_FOR_FLOAT32, _RANGE_FOR_FLOAT32 = 100_000, 3e4
_LEAST_ROWS = 64


class Findings(NamedTuple):
    """What a fit keeps of its problem, besides the draws."""

    cells: Any
    prior: Any
    hyperparameters: dict[str, NDArray]


class Problem(ABC):
    """What the sampler needs to know, and what to make of its draws."""

    @abstractmethod
    def start(self) -> tuple[NDArray, NDArray]:
        """Roughly the posterior's mean and sds in HMC's coordinates. The first has its dtype."""

    @abstractmethod
    def target(self, rows: Rows, sweep: str | None) -> Any:
        """The posterior given these rows, with the kind of Gibbs sweep that follows HMC, if any."""

    @abstractmethod
    def log_likelihoods(self, draws: Draw, columns: Columns) -> NDArray:
        """Of each row under each of these draws (draws, ...), up to a constant for each row."""

    @abstractmethod
    def monitored(self, draws: Draw) -> dict[str, NDArray]:
        """The quantities (chains, draws) that must converge."""

    @abstractmethod
    def findings(self, draws: Draw, rows: Rows) -> Findings: ...


class StatedProblem(Problem):
    """The paper's model."""

    def __init__(self, data: UnitData, choice: Choice, rows: Rows, dtype: Any) -> None:
        self._data, self._choice, self._rows = data, choice, rows
        self._dtype = np.float64 if rows.weights.sum() > _UNITS_FOR_FLOAT32 else dtype

    def start(self) -> tuple[NDArray, NDArray]:
        """The Beta posteriors of the expected counts, after some steps of EM."""
        (prior, cells), weights = self._choice, self._rows.weights
        likelihood = tables.likelihoods(self._data, cells, self._rows.columns)
        paths, alpha = path_matrix(prior.layout), np.asarray(prior.alphas)
        posterior = alpha
        for _ in range(50):
            masses = np.exp(np.log(posterior / posterior.sum(axis=1)[:, None]).ravel() @ paths)
            counts = masses * (weights / (likelihood @ masses + 1e-300) @ likelihood)
            posterior = alpha + (paths @ counts).reshape(-1, 2)
        centre, seen = logit_moments(posterior)
        # Noise hides an unknown part of what the counts say.
        return centre.astype(self._dtype), np.sqrt(seen * logit_moments(alpha)[1])

    def target(self, rows: Rows, sweep: str | None) -> TreeTarget:
        prior, cells = self._choice
        likelihood = tables.likelihoods(self._data, cells, rows.columns)
        return TreeTarget(
            tables.assemble(prior, likelihood, rows.weights, self._dtype, list_units=bool(sweep))
        )

    def log_likelihoods(self, draws: Draw, columns: Columns) -> NDArray:
        scorer = StepScorer(self._data, self._choice.cells, draws.masses, True)
        return np.log(scorer.densities(columns)[0])

    def monitored(self, draws: Draw) -> dict[str, NDArray]:
        named = self._hyperparameters(draws)
        return named_cdf(draws.masses[..., len(named) :]) | named

    def findings(self, draws: Draw, rows: Rows) -> Findings:
        return Findings(self._choice.cells, self._choice.prior, self._hyperparameters(draws))

    def _hyperparameters(self, draws: Draw) -> dict[str, NDArray]:
        has_null = self._choice.cells.null is not None
        return {"null_share": draws.masses[..., 0].astype(np.float64)} if has_null else {}


class LocationScaleProblem(Problem):
    """The default population, or a `stated` shape that the rows shift and stretch."""

    def __init__(
        self,
        data: UnitData,
        predictors: Predictors,
        null: NDArray | None,
        settings: Settings,
        stated: Smoothed | None,
        rows: Rows,
        dtype: Any,
    ) -> None:
        self._data, family = data, data.family
        start = default_population(family, rows, predictors, null, settings, stated)
        self._cells = KernelCells(start.population, predictors, kinds_of(predictors, family, rows))
        tables.require_room(len(rows.weights), start.population.num_cells)
        if rows.weights.sum() > _UNITS_FOR_FLOAT32 or start.dynamic_range > _RANGE_FOR_FLOAT32:
            dtype = np.float64
        self._start = start.centre.astype(dtype), start.spreads

    def start(self) -> tuple[NDArray, NDArray]:
        return self._start

    def target(self, rows: Rows, sweep: str | None, *, padded: bool = True) -> LocationScaleTarget:
        population, dtype = self._cells.population, self._start[0].dtype
        seen = observe(population.frame, self._data.family, self._cells.predictors, rows.columns)
        tables.require_possible(self._data, rows.columns[: len(self._data.columns)], seen.log_unit)
        size = fine_bucket(len(rows.weights), _LEAST_ROWS) if padded else len(rows.weights)
        target = LocationScaleTarget(
            population,
            jax.tree.map(lambda x: pad(x, size), seen.astype(dtype)),
            pad(rows.weights, size, 0),
            tables.unit_rows(rows.weights, _LEAST_ROWS if padded else None) if sweep else None,
            sweep,
        )
        return cast(target, dtype)

    def log_likelihoods(self, draws: Draw, columns: Columns) -> NDArray:
        population, predictors = self._cells.population, self._cells.predictors
        rows = observe(population.frame, self._data.family, predictors, columns)
        return np.log(likelihoods_by_draw(population, *draws, rows))

    def monitored(self, draws: Draw) -> dict[str, NDArray]:
        return named_curves(self._cells.population, self._cells.predictors, draws)

    def findings(self, draws: Draw, rows: Rows) -> Findings:
        population, predictors, _ = vars(self._cells).values()
        coefficients = population.read(draws.hyper.astype(float))[1].mean(axis=(0, 1))
        kinds = kinds_of(predictors, self._data.family, rows, coefficients)
        named = named_hyperparameters(population, predictors, draws)
        return Findings(replace(self._cells, kinds=kinds), population, named)
