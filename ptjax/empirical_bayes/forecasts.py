"""The methods of a `ShrinkFit` about the same units' next observations."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError, interval_probabilities, require_rows
from ptjax.empirical_bayes.fit_base import FitBase
from ptjax.empirical_bayes.scoring import simulate_outcomes
from ptjax.likelihoods.data import UnitData
from ptjax.likelihoods.repeated import Repeated
from ptjax.results.draws import SUMMARY_COLUMNS

if TYPE_CHECKING:
    import pandas as pd

_VALUES_AT_ONCE, _DRAWS_TIMES_ROWS, _FEWEST_DRAWS = 2**21, 2**22, 512


class Forecasts(FitBase):
    def forecast(self, like: UnitData, level: float = 0.9, seed: int = 0) -> "pd.DataFrame":
        """The `mean`, `sd`, `lower` and `upper` of each unit's next observation, by simulation.

        Only the design of `like` is used: the next trials, exposures or standard errors. It has a
        row for each row of the data, or one for all. A row that would say nothing gives NaN.

        >>> import ptjax
        >>> fit = ptjax.shrink(ptjax.BinomialData([2, 9, 31], trials=[20, 40, 99]))
        >>> fit.forecast(ptjax.BinomialData(0, trials=200)).columns.tolist()
        ['mean', 'sd', 'lower', 'upper']
        """
        import pandas as pd

        like, ends = self._read_next(like, "like"), interval_probabilities(level)
        few = self.thinned(max(_DRAWS_TIMES_ROWS // len(like), _FEWEST_DRAWS))
        scorer, size = few._scorer(), max(_VALUES_AT_ONCE // few.masses[..., 0].size, 1)
        found = np.empty((len(like), 4))
        for start in range(0, len(like), size):
            rows = np.arange(start, min(start + size, len(like)))
            outcomes = simulate_outcomes(seed, scorer.draw(seed, rows), like.take(rows), start)
            limits = np.quantile(outcomes, ends, axis=0, method="inverted_cdf")
            found[rows] = np.column_stack([outcomes.mean(0), outcomes.std(0, ddof=1), *limits])
        return pd.DataFrame(found, self.data.index, SUMMARY_COLUMNS)

    def log_forecast(self, next_data: UnitData) -> NDArray:
        """log p(each unit's next observation | all the fitted data), a value for each row.

        It is log ∫ p(next row | θ) dP(θ | data), with θ integrated exactly, and 0 for a row that
        says nothing. A unit that had no data is scored as a new unit would be.

        >>> import ptjax
        >>> fit = ptjax.shrink(ptjax.BinomialData([2, 9, 31], trials=[20, 40, 99]))
        >>> fit.log_forecast(ptjax.BinomialData([3, 4, 9], trials=25)).shape
        (3,)
        """
        data, after = self.data, self._read_next(next_data, "next_data")
        own_widths, widths = (x.family.approximate(x.columns)[1] for x in (data, after))
        require_rows(widths != 0, "next_data", after.columns[0], "an exact value has no density")
        found = np.zeros(len(data))
        if (rows := np.flatnonzero(after.informative & data.informative & (own_widths > 0))).size:
            family = Repeated(data.family, after.family, len(data.columns))
            columns = (*data.columns, *after.columns)
            both = UnitData(family, columns, data.frequencies, covariates=data.covariates)
            together = replace(self, data=both.take(rows))._scorer()
            found[rows] = self._on_rows(rows)._scorer().log_forecast(together)
        if (rows := np.flatnonzero(after.informative & (own_widths == 0))).size:
            found[rows] = after.take(rows).log_likelihood(data.raw_estimates[rows])
        if (rows := np.flatnonzero(after.informative & ~data.informative)).size:
            new = UnitData(after.family, after.columns, 0.0, covariates=data.covariates)
            found[rows] = replace(self, data=new.take(rows))._scorer().log_predictive()[:, 0]
        return found

    def _read_next(self, data: UnitData, name: str) -> UnitData:
        self._require_alike(data)
        rows, own = self._in_own_order(data, name), self.data
        return own.family.adopt(UnitData(rows.family, rows.columns, covariates=own.covariates))

    def _in_own_order(self, data: UnitData, name: str) -> UnitData:
        if len(data) == 1:
            return data.take(np.zeros(len(self.data), int))
        if len(data) != len(self.data):
            raise InputError(
                f"{name} has {len(data):,} rows: it must have one for each of the fit's "
                f"{len(self.data):,} units, with NaN where there is no observation"
            )
        own = self.data.index
        if own is None or data.index is None or own.equals(data.index):
            return data
        is_reordered = own.is_unique and own.isin(data.index).all()
        return data.take(data.index.get_indexer(own)) if is_reordered else data
