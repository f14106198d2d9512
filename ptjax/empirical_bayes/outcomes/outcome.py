"""One outcome of a joint fit as a `ShrinkFit`. Its units are conditioned on all their outcomes."""

import os
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.empirical_bayes.fit import ShrinkFit
from ptjax.empirical_bayes.kernel_cells import KernelCells
from ptjax.empirical_bayes.kernel_scoring import KernelScorer
from ptjax.empirical_bayes.monitoring import named_hyperparameters
from ptjax.empirical_bayes.outcomes.marginal import marginal_population
from ptjax.empirical_bayes.outcomes.units import JointUnits
from ptjax.empirical_bayes.queries import Posterior
from ptjax.empirical_bayes.scoring import Scorer
from ptjax.empirical_bayes.targets import Draw
from ptjax.likelihoods.base import Columns, family
from ptjax.likelihoods.compression import Rows
from ptjax.likelihoods.data import UnitData
from ptjax.likelihoods.normal import Normal
from ptjax.sampling.diagnostics import Diagnostics


@family
class Outcome(Normal):
    """Columns: estimate, standard error, and the row's position in the joint table.

    An outcome that is missing has an infinite error, so that it keeps its position.
    """

    name, smooth = "Normal", False


@dataclass(frozen=True, repr=False, eq=False)
class OutcomeFit(ShrinkFit):
    """New units that are given to it have this outcome alone."""

    units: JointUnits = field(kw_only=True)
    position: int = field(kw_only=True)

    @classmethod
    def of(
        cls,
        units: JointUnits,
        position: int,
        kinds: Rows,
        num_chains: int,
        diagnostics: Diagnostics,
        error: float,
    ) -> "OutcomeFit":
        alone, predictors = units.data.outcome(position), units.predictors[position]
        estimates, errors = alone.columns
        columns = (
            np.nan_to_num(estimates),
            np.where(alone.informative, errors, np.inf),
            np.arange(float(len(alone))),
        )
        population, hyper = marginal_population(units.draws, position)
        draws = Draw(*(x.reshape(num_chains, -1, x.shape[1]) for x in (units.draws.masses, hyper)))
        return cls(
            alone.with_family(Outcome(), columns),
            KernelCells(population, predictors, kinds),
            draws.masses,
            named_hyperparameters(population, predictors, draws),
            diagnostics,
            error,
            population,
            draws.hyper,
            units.in_sample,
            units=units,
            position=position,
        )

    def loo(self) -> NoReturn:
        raise InputError("loo is for fits of one outcome")

    def log_forecast(self, next_data: UnitData) -> NoReturn:
        raise InputError("log_forecast is for fits of one outcome: use forecast")

    def save(self, path: str | os.PathLike[str]) -> NoReturn:
        raise InputError("one outcome depends on the others: save the joint fit")

    def _scorer(self) -> Scorer:
        return _OutcomeScorer(self) if isinstance(self.data.family, Outcome) else super()._scorer()


class _OutcomeScorer(KernelScorer):
    def __init__(self, fit: OutcomeFit) -> None:
        masses, hyper = np.concatenate(fit.masses), np.concatenate(fit.hyper)
        super().__init__(fit.data, fit.cells, masses, hyper, fit.in_sample)  # type: ignore[arg-type]
        self._units, self._outcome = fit.units, fit.position
        self._rows, self._draws = fit.data.columns[2].astype(int), hyper[:, 0].astype(int)

    def draw(self, seed: int, rows: NDArray) -> NDArray:
        return self._units.sample(
            self._rows[rows], self._draws, seed, lambda x: x[..., self._outcome]
        )

    def conditional_means(self) -> NDArray:
        return self._units.conditional_means(self._rows, self._draws, self._outcome)

    def _summarise(self, columns: Columns, fitted: bool, *queries: NDArray) -> Posterior:  # type: ignore[override]
        found = self._units.posterior(columns[2].astype(int), [self._outcome], *queries)
        return Posterior(*(x[:, 0] for x in found))
