"""What a `ShrinkFit` holds, and how its methods reach rows and draws."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.empirical_bayes.kernel_cells import KernelCells
from ptjax.empirical_bayes.scoring import Scorer
from ptjax.empirical_bayes.selected_scoring import scorer_of
from ptjax.empirical_bayes.shifted_scoring import ShiftedScorer
from ptjax.empirical_bayes.step_scoring import StepScorer
from ptjax.likelihoods.data import UnitData
from ptjax.populations.cells import Cells
from ptjax.populations.mixtures import MixtureDraws
from ptjax.populations.predictors import Predictors
from ptjax.results.draws import SampledFit
from ptjax.sampling.diagnostics import Diagnostics


@dataclass(frozen=True, repr=False, eq=False)
class FitBase(SampledFit):
    data: UnitData
    cells: Cells | KernelCells
    masses: NDArray
    hyperparameters: dict[str, NDArray]
    diagnostics: Diagnostics
    compression_error: float
    prior: Any
    hyper: NDArray
    in_sample: bool = True

    _OTHER_DRAWS = ("hyper",)

    @property
    def _is_shifted(self) -> bool:
        """Whether `hyper` holds each row's shift, as in a fit from `to_fit`."""
        return isinstance(self.cells, Cells) and bool(self.data.covariates)

    @property
    def _predictors(self) -> Predictors:
        return getattr(self.cells, "predictors", Predictors())

    def _scorer(self) -> Scorer:
        masses, hyper = np.concatenate(self.masses), np.concatenate(self.hyper)
        if isinstance(self.cells, KernelCells):
            return scorer_of(self.cells)(self.data, self.cells, masses, hyper, self.in_sample)
        if self._is_shifted:
            return ShiftedScorer(self.data, self.cells, masses, hyper)
        return StepScorer(self.data, self.cells, masses, self.in_sample)

    def _on_rows(self, positions: NDArray) -> Self:
        return replace(self, data=self.data.take(positions))

    def _mixtures(self) -> MixtureDraws:
        return MixtureDraws(self.prior, np.concatenate(self.masses), np.concatenate(self.hyper))

    def _by_chain(self, draws: NDArray) -> NDArray:
        return draws.reshape(*self.masses.shape[:2], -1)

    def _positions(self, rows: Any, *, may_be_empty: bool = False) -> NDArray:
        found = self.data.positions(rows)
        if not found.size and not may_be_empty:
            raise InputError("rows picks no row")
        return found

    def _require_alike(self, data: UnitData) -> None:
        own = self.data.family.measured.support
        if not isinstance(data, UnitData) or data.family.measured.support != own:
            raise InputError(
                f"the new data are {data!r}, which cannot be scored by a fit to {self.data!r}"
            )

    def _read_new(self, data: UnitData, table: Any) -> UnitData:
        self._require_alike(data)
        if self._is_shifted:
            raise InputError("new units need shifts: give them to to_fit, with a frequency of 0")
        alike = data.family.precision_name == self.data.family.precision_name
        if self._predictors.num_precision_terms and not alike:
            raise InputError(
                f"the new data are {data!r}, whose precision is not that of {self.data!r}: "
                "fit with by_precision=False to score them"
            )
        return self.data.family.adopt(self._predictors.attach(data, table))

    def _require_in_sample(self, what: str) -> None:
        if not self.in_sample:
            raise InputError(f"{what} need units that took part in the fit: run shrink with them")
