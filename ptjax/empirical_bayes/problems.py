"""The two kinds of fit: a stated tree as it stands, and a population with a location and scale."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.empirical_bayes import tables
from ptjax.empirical_bayes.kernel_cells import KernelCells, representative_rows
from ptjax.empirical_bayes.monitoring import named_cdf, named_curves, named_hyperparameters
from ptjax.empirical_bayes.tables import Choice
from ptjax.empirical_bayes.targets import Draw, LocationScaleTarget, TreeTarget, draws_at
from ptjax.likelihoods.base import Columns
from ptjax.likelihoods.compression import Rows
from ptjax.likelihoods.data import UnitData
from ptjax.likelihoods.selection import SignificanceFilter
from ptjax.numerics.precision import cast
from ptjax.populations.by_draw import DRAWS_PER_BLOCK, inclusion_by_draw, likelihoods_by_draw
from ptjax.populations.cells import FixedTree
from ptjax.populations.default import default_population
from ptjax.populations.mixture_likelihood import Blocks
from ptjax.populations.mixtures import MixtureDraws
from ptjax.populations.predictors import Predictors
from ptjax.populations.settings import Settings
from ptjax.populations.shapes import Smoothed, logit_moments
from ptjax.populations.steps import Steps
from ptjax.sampling.threads import map_chunks
from ptjax.tree.layout import path_matrix

# float32 serves while the log likelihood keeps a hundredth, and locations a hundredth of their sd.
_UNITS_FOR_FLOAT32, _RANGE_FOR_FLOAT32 = 100_000, 3e4
_LEAST_ROWS, _DRAWS_PER_CHUNK = 64, 512


class Learned(NamedTuple):
    """A population with a location and a scale, before it has met the data."""

    predictors: Predictors
    null: Any
    settings: Settings
    stated: Smoothed | None = None
    selection: SignificanceFilter | None = None


class Findings(NamedTuple):
    """What a fit keeps of its problem, besides the draws."""

    cells: Any
    prior: Any
    hyperparameters: dict[str, NDArray]


class Problem(ABC):
    """What the sampler needs to know, and what to make of its draws.

    A problem's `sweep` is the kind of Gibbs sweep that is used with or without HMC, if any.
    """

    @abstractmethod
    def start(self) -> tuple[NDArray, NDArray]:
        """Roughly the posterior's mean and sds in HMC's coordinates. The first has its dtype."""

    @abstractmethod
    def target(self, rows: Rows) -> Any:
        """The posterior given these rows."""

    @abstractmethod
    def read(self, positions: NDArray) -> Draw:
        """The draws at HMC's positions, (..., size)."""

    @abstractmethod
    def log_likelihoods(self, draws: Draw, columns: Columns) -> NDArray:
        """Of each row under each of these draws (draws, ...), up to a constant for each row."""

    @abstractmethod
    def monitored(self, draws: Draw) -> dict[str, NDArray]:
        """The quantities (chains, draws) that must converge."""


class TableProblem(Problem):
    """A tree with known alphas, on cells whose likelihoods are fixed."""

    def __init__(self, prior: FixedTree, rows: Rows, dtype: Any, sweep: str | None) -> None:
        self._prior, self._rows, self._sweep = prior, rows, sweep
        self._dtype = sampling_dtype(dtype, rows)

    @abstractmethod
    def likelihoods(self, columns: Columns) -> NDArray:
        """Of each cell, (rows, cells), with each row on a scale of its own."""

    def start(self) -> tuple[NDArray, NDArray]:
        """The Beta posteriors of the expected counts, after some steps of EM."""
        prior, weights = self._prior, self._rows.weights
        likelihood = self.likelihoods(self._rows.columns)
        paths, alpha = path_matrix(prior.layout), np.asarray(prior.alphas)
        posterior = alpha
        for _ in range(50):
            masses = np.exp(np.log(posterior / posterior.sum(axis=1)[:, None]).ravel() @ paths)
            counts = masses * (weights / (likelihood @ masses + 1e-300) @ likelihood)
            posterior = alpha + (paths @ counts).reshape(-1, 2)
        centre, seen = logit_moments(posterior)
        # Noise hides an unknown part of what the counts say.
        return centre.astype(self._dtype), np.sqrt(seen * logit_moments(alpha)[1])

    def target(self, rows: Rows) -> TreeTarget:
        prior, likelihood, listed = self._prior, self.likelihoods(rows.columns), bool(self._sweep)
        return TreeTarget(
            tables.assemble(prior, likelihood, rows.weights, self._dtype, list_units=listed)
        )

    def read(self, positions: NDArray) -> Draw:
        return _draws_at(self._prior, positions)

    def log_likelihoods(self, draws: Draw, columns: Columns) -> NDArray:
        return np.log(self.likelihoods(columns) @ (draws.masses.T.astype(float) + 1e-100))


class StatedProblem(TableProblem):
    """The paper's model."""

    def __init__(
        self, data: UnitData, choice: Choice, rows: Rows, dtype: Any, sweep: str | None
    ) -> None:
        super().__init__(choice.prior, rows, dtype, sweep)
        self._data, self._choice = data, choice

    def likelihoods(self, columns: Columns) -> NDArray:
        return tables.likelihoods(self._data, self._choice.cells, columns)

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
        self, data: UnitData, learned: Learned, rows: Rows, dtype: Any, sweep: str | None
    ) -> None:
        self._data, self._sweep, family = data, sweep, data.family
        predictors, null, settings, stated, selection = learned
        if sweep and (selection or (null is not None and predictors.covariates)):
            raise InputError(
                "the splits have no Gibbs step under selection, or where the null's share follows "
                "covariates: use sampler='hmc'"
            )
        steps = None
        if selection is not None:
            units = data.frequencies * data.informative
            counts = np.bincount(selection.steps(family, data.columns), units, len(selection.names))
            steps = Steps(selection, counts, np.float64(settings.chance_sd))
        start = default_population(family, rows, predictors, null, settings, stated, steps)
        self._cells = KernelCells(
            start.population, predictors, representative_rows(predictors, family, rows)
        )
        tables.require_room(len(rows.weights), start.population.num_cells)
        dtype = sampling_dtype(dtype, rows, start.dynamic_range)
        # A sweep would move the padding.
        whole = start.population, np.arange(len(start.centre))
        sampled, self._places = whole if sweep else start.population.padded()
        self._sampled, shape = cast(sampled, dtype), sampled.shape
        size = shape.layout.num_splits + shape.num_hyper + sampled.num_other_hyper
        self._start = np.zeros(size, dtype), np.zeros(size)
        self._start[0][self._places], self._start[1][self._places] = start.centre, start.spreads

    def start(self) -> tuple[NDArray, NDArray]:
        return self._start

    def target(self, rows: Rows) -> LocationScaleTarget:
        seen, dtype = self._cells.observe(self._data.family, rows.columns), self._start[0].dtype
        tables.require_possible(self._data, rows.columns[: len(self._data.columns)], seen.log_unit)
        given = seen.astype(dtype), rows.weights.astype(dtype)
        if self._sweep is None:
            return LocationScaleTarget(self._sampled, Blocks.of(*given))
        units = tables.unit_rows(rows.weights, _LEAST_ROWS)
        return LocationScaleTarget(
            self._sampled, Blocks.of(*given, _LEAST_ROWS), units, self._sweep
        )

    def read(self, positions: NDArray) -> Draw:
        masses, hyper = _draws_at(self._sampled, positions)
        real = self._places - self._sampled.shape.layout.num_splits
        return Draw(masses[..., : self._cells.num_cells], hyper[..., real[real >= 0]])

    def log_likelihoods(self, draws: Draw, columns: Columns) -> NDArray:
        population, rows = self._cells.population, self._cells.observe(self._data.family, columns)
        found = likelihoods_by_draw(population, *draws, rows)
        return np.log(found / inclusion_by_draw(population, *draws, rows) if rows.tails else found)

    def monitored(self, draws: Draw) -> dict[str, NDArray]:
        return named_curves(self._cells.population, self._cells.predictors, draws)

    def findings(self, draws: Draw, rows: Rows) -> Findings:
        population, predictors, _ = vars(self._cells).values()
        coefficients = population.read(draws.hyper.astype(float))[1].mean(axis=(0, 1))
        family, named = self._data.family, named_hyperparameters(population, predictors, draws)
        flat = [np.concatenate(x) for x in draws]
        if population.steps is not None:
            # The population is that of all studies, and a row stands for those that were left out.
            masses, hyper = (x[:: -(-len(x) // DRAWS_PER_BLOCK)] for x in flat)
            seen = self._cells.observe(family, rows.columns)
            chances = inclusion_by_draw(population, masses, hyper, seen)
            weights = rows.weights / np.median(chances, axis=1)
            rows = rows._replace(weights=weights * rows.weights.sum() / weights.sum())
        if len(coefficients) > 2:
            kinds = representative_rows(predictors, family, rows, coefficients[2:])
            shares = MixtureDraws(population, *flat).null_shares(self._cells.features(kinds))
            overall = np.average(shares, axis=1, weights=kinds.weights)
            named["null_share"] = overall.reshape(draws.masses.shape[:2])
        kinds = representative_rows(predictors, family, rows, coefficients)
        return Findings(replace(self._cells, kinds=kinds), population, named)


def sampling_dtype(dtype: Any, rows: Rows, dynamic_range: float = 0.0) -> Any:
    """`dtype`, unless these rows need float64."""
    is_fine = rows.weights.sum() > _UNITS_FOR_FLOAT32 or dynamic_range > _RANGE_FOR_FLOAT32
    return np.float64 if is_fine else dtype


def _draws_at(population: Any, positions: NDArray) -> Draw:
    flat, given = positions.reshape(-1, positions.shape[-1]), jax.device_put(population)
    draws = map_chunks(partial(draws_at, given), flat, _DRAWS_PER_CHUNK)
    return Draw(*(x.reshape(*positions.shape[:-1], x.shape[-1]) for x in draws))
