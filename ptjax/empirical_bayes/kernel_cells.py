"""A population that varies between rows, and a few rows that stand for a table's."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptjax.empirical_bayes.tables import informative_rows
from ptjax.likelihoods.base import Columns, Likelihood
from ptjax.likelihoods.compression import Rows, merge
from ptjax.likelihoods.data import UnitData
from ptjax.populations.default import observe
from ptjax.populations.dependence import Features
from ptjax.populations.location_scale import LocationScale, Observations
from ptjax.populations.mixtures import MixtureDraws, representatives
from ptjax.populations.predictors import Predictors

MOST_KINDS = 256


@dataclass(frozen=True)
class KernelCells:
    """A population that varies between rows, and the rows over which it is summed up.

    Attributes:
        kinds: Rows that stand for the fitted table. Their columns are the log precision and then
            the covariates, and their weights sum to its number of units.
    """

    population: LocationScale
    predictors: Predictors
    kinds: Rows

    @property
    def null(self) -> Any:
        return self.population.null

    @property
    def num_cells(self) -> int:
        return self.population.num_cells

    def features(self, kinds: Rows) -> Features:
        return self.predictors.features_at(kinds.columns[0], kinds.columns[1:])

    def observe(self, family: Likelihood, columns: Columns) -> Observations:
        """Rows as the sampler sees them, with their tails under any selection."""
        population = self.population
        return observe(population.frame, family, self.predictors, columns, population.steps)

    def for_rows_like(self, like: UnitData) -> "KernelCells":
        """With these rows as its kinds. Where one says nothing, it has the table's precisions."""
        known = like.informative
        table = merge(Rows(self.kinds.columns[:1], self.kinds.weights))
        share = table.weights / table.weights.sum()
        precision = self.predictors.log_precision(like.family, like.columns)
        rows = np.append(np.flatnonzero(known), np.flatnonzero(~known).repeat(len(share)))
        precision = np.append(precision[known], np.tile(table.columns[0], int(np.sum(~known))))
        weights = np.append(np.ones(known.sum()), np.tile(share, int(np.sum(~known))))
        kinds = merge(Rows((precision, *(x[rows] for x in like.covariates)), weights))
        kinds = representatives(kinds, kinds.columns[0], MOST_KINDS)
        scale = self.kinds.weights.sum() / kinds.weights.sum()
        return replace(self, kinds=kinds._replace(weights=scale * kinds.weights))


def representative_rows(
    predictors: Predictors, family: Likelihood, rows: Rows, coefficients: NDArray | None = None
) -> Rows:
    """A few rows that stand for these informative ones, in order of location if that is known."""
    own = predictors.own_columns(rows.columns)
    precision = predictors.log_precision(family, own)
    if predictors.precision is not None:
        precision = np.clip(precision, *predictors.precision.knots[[0, -1]])
    kinds = merge(Rows((precision, *rows.columns[len(own) :]), rows.weights))
    order_by = kinds.columns[0]
    if coefficients is not None and predictors.covariates is not None:
        order_by = predictors.features_at(order_by, kinds.columns[1:]).combine(coefficients[0])
    kinds = representatives(kinds, order_by, MOST_KINDS)
    return kinds._replace(weights=kinds.weights * rows.weights.sum() / kinds.weights.sum())


def pooling_kinds(cells: KernelCells, draws: MixtureDraws, data: UnitData) -> Rows:
    """The table's kinds, with rows weighted by 1 / (error² + their population's variance)."""
    rows, family, predictors = informative_rows(data), data.family, cells.predictors
    coefficients = np.median(draws.coefficients, axis=0)
    log_scale = predictors.features(family, rows.columns).combine(coefficients[1])
    sds = np.median(draws.link_moments()[1]) * np.exp(log_scale)
    spreads = np.hypot(sds, family.approximate(predictors.own_columns(rows.columns))[1])
    weights = rows.weights * (spreads.min() / spreads) ** 2
    weights *= rows.weights.sum() / weights.sum()
    return representative_rows(predictors, family, rows._replace(weights=weights), coefficients)
