"""From a row's precision and covariates to the features that its location and scale follow."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError, pandas_index, require_same_order
from ptjax.likelihoods.base import Columns, Likelihood
from ptjax.likelihoods.data import UnitData
from ptjax.populations.dependence import Features
from ptjax.populations.precision import PrecisionTerms

if TYPE_CHECKING:
    from ptjax.populations.covariates import Covariates


@dataclass(frozen=True)
class Predictors:
    """The precision's terms come first, then the covariates', then the pooled factors' levels."""

    precision: PrecisionTerms | None = None
    covariates: "Covariates | None" = None

    @property
    def num_precision_terms(self) -> int:
        return 0 if self.precision is None else self.precision.size

    @property
    def num_terms(self) -> int:
        return self.num_precision_terms + (
            len(self.covariates.term_names) if self.covariates else 0
        )

    @property
    def names(self) -> list[str]:
        """Of the terms."""
        powers = ["", *(f" (curve {k})" for k in range(1, self.num_precision_terms))]
        own = [f"log precision{power}" for power in powers[: self.num_precision_terms]]
        return own + (self.covariates.term_names if self.covariates else [])

    @property
    def degrees(self) -> NDArray:
        """How wiggly each term is: 1 for a straight one, and 0 for one of the formula's own."""
        curves = getattr(self.covariates, "curves", None)
        own = np.zeros(len(self.covariates.names) if self.covariates else 0)
        cosines = 1 + curves.frequencies if curves else []
        return np.concatenate([1 + np.arange(self.num_precision_terms), own, cosines])

    @property
    def membership(self) -> NDArray:
        """Which pooled factor each level belongs to, (factors, levels)."""
        sizes = [len(x) for x in self.covariates.factors.values()] if self.covariates else []
        return np.repeat(np.eye(len(sizes)), np.array(sizes, int), axis=1)

    def attach(self, data: UnitData, table: Any) -> UnitData:
        """The data with the covariates of `table`, and with its index if they have none."""
        if self.covariates is None and table is not None:
            raise InputError("this fit has no covariates: leave table out")
        columns = () if self.covariates is None else self.covariates.columns(table, len(data))
        require_same_order("table", pandas_index(table), data.index)
        index = pandas_index(table) if data.index is None else data.index
        return UnitData(data.family, data.columns, data.frequencies, index, columns)

    def own_columns(self, columns: Columns) -> Columns:
        """The family's columns, from rows that have the covariates' columns after them."""
        return columns[: len(columns) - (self.covariates.num_columns if self.covariates else 0)]

    def log_precision(self, family: Likelihood, columns: Columns) -> NDArray:
        if self.precision is None:
            return np.zeros(len(columns[0]))
        return self.precision.log_precision(family, columns)

    def axes(self, family: Likelihood, columns: Columns) -> Columns:
        """What compression must keep apart: the likelihood's shape, and the precision's terms."""
        if self.precision is None or not self.precision.size:
            return family.shape_coordinates(columns)
        place = self.precision.place(self.log_precision(family, columns))
        return *family.shape_coordinates(columns), place

    def features(self, family: Likelihood, columns: Columns) -> Features:
        """For rows that have the covariates' columns after the family's."""
        own = self.own_columns(columns)
        return self.features_at(self.log_precision(family, own), columns[len(own) :])

    def features_at(self, log_precision: NDArray, covariates: Columns) -> Features:
        first = () if self.precision is None else self.precision.at(log_precision).T
        return Features.of((*first, *covariates), self.num_terms, len(log_precision))
