"""The methods of a `ShrinkFit` about the population and its new units."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ptjax.checks import (
    InputError,
    as_probabilities,
    interval_probabilities,
    require_count,
    require_ordered_limits,
)
from ptjax.empirical_bayes import tables
from ptjax.empirical_bayes.fit_base import FitBase
from ptjax.empirical_bayes.kernel_cells import KernelCells, pooling_kinds
from ptjax.likelihoods.data import UnitData
from ptjax.likelihoods.support import Support
from ptjax.results.draws import MAX_RETURNED_VALUES, SUMMARY_COLUMNS, band_table, describe_draws
from ptjax.results.printing import interval_line

if TYPE_CHECKING:
    import pandas as pd

_DRAWS_FOR_MOMENTS = 4096


class PopulationMethods(FitBase):
    def population_summary(self, level: float = 0.9) -> "pd.DataFrame":
        """The population in numbers: the `mean`, `sd`, `lower` and `upper` of four quantities.

        The rows "mean" and "sd" are those of θ across the table's units. "pooled" weights each
        row's mean by 1 / (its error² + its population's variance), as a random-effects
        meta-analysis does; for ratios it is a geometric mean. "new unit" is the value of one more
        unit, so its ends are the prediction interval.

        >>> import ptjax
        >>> fit = ptjax.shrink(ptjax.NormalData([0.1, 0.5, 0.3, -0.2, 0.9], 0.2))
        >>> fit.population_summary().index.tolist()
        ['mean', 'sd', 'pooled', 'new unit']
        """
        import pandas as pd

        named = self._population_draws()
        rows = {name: describe_draws(draws, level) for name, draws in named.items()}
        spread = np.sqrt(np.mean(named["sd"] ** 2) + named["mean"].var())
        ends = self.new_unit_quantiles(interval_probabilities(level))
        rows["new unit"] = [named["mean"].mean(), spread, *ends]
        return pd.DataFrame(rows, SUMMARY_COLUMNS).T

    def population_share(
        self, above: float = -np.inf, below: float = np.inf, level: float = 0.9
    ) -> "pd.Series":
        """The `mean`, `sd`, `lower` and `upper` of the share of units with above < θ < below."""
        import pandas as pd

        require_ordered_limits(above, below)
        low, high = np.moveaxis(self.population_cdf([above, np.nextafter(below, above)]), -1, 0)
        return pd.Series(describe_draws((high - low).clip(0), level), SUMMARY_COLUMNS)

    def heterogeneity(self, level: float = 0.9) -> "pd.Series":
        """The `mean`, `sd`, `lower` and `upper` of I² = τ² / (τ² + s²), from 0 to 1.

        τ² is the variance across units on the link scale, with what covariates explain, and s² is
        Higgins and Thompson's typical squared error.
        """
        import pandas as pd

        return pd.Series(describe_draws(self._i_squared(), level), SUMMARY_COLUMNS)

    def selection_steps(self, level: float = 0.9) -> "pd.DataFrame":
        """A row for each step of the filter: its `units`, and its chance of being in the table.

        The `mean`, `sd`, `lower` and `upper` of that are relative to the largest stated chance.

        >>> import ptjax
        >>> data = ptjax.NormalData([0.41, 0.52, 0.65, 0.44, 0.1, 0.8], 0.2)
        >>> fit = ptjax.shrink(data, selection=ptjax.SignificanceFilter(z=[1.96]))
        >>> fit.selection_steps()["units"].to_dict()
        {'z < 1.96': 1, 'z > 1.96': 5}
        """
        import pandas as pd

        if (steps := getattr(self.prior, "steps", None)) is None:
            raise InputError("this fit has no filter: give shrink a selection")
        chances = steps.chances(self.prior.split(np.concatenate(self.hyper, dtype=float))[2])
        index = pd.Index(steps.selection.names, name="step")
        table = pd.DataFrame([describe_draws(x, level) for x in chances.T], index, SUMMARY_COLUMNS)
        return table.assign(units=steps.counts.astype(int))[["units", *SUMMARY_COLUMNS]]

    def for_rows_like(self, like: UnitData | None = None, table: Any = None) -> Self:
        """The fit whose `population` and kin describe units of one kind, not the whole table.

        Args:
            like: Rows with the precision that you ask about. By default it is the table's.
            table: Their covariates, if the fit has any.

        >>> import ptjax
        >>> fit = ptjax.shrink(ptjax.BinomialData([0, 1, 9, 31, 48], trials=[5, 9, 40, 99, 150]))
        >>> fit.for_rows_like(ptjax.BinomialData(0, 5)).new_unit_quantiles([0.05, 0.95]).shape
        (2,)
        """
        if like is None and table is None:
            raise InputError("say which kind of row: give like, table or both")
        if like is None:
            from ptjax.tables.frames import as_frame

            blank = np.full(len(as_frame(table)), np.nan)
            like = UnitData(self.data.family, (blank,) * len(self.data.columns))
        like = self._read_new(like, table)
        if not isinstance(self.cells, KernelCells):
            return self
        return replace(self, cells=self.cells.for_rows_like(like))

    def population_cdf(self, grid: ArrayLike) -> NDArray:
        """Draws of P(θ ≤ x) across units, (chains, draws, len(grid)).

        Their mean is the CDF of a new unit. Where the population varies between rows, this and its
        kin describe the mixture over the fitted rows: see `for_rows_like`.
        """
        return self._by_chain(self._scorer().curve(self._read_grid(grid), density=False))

    def population_pdf(self, grid: ArrayLike) -> NDArray:
        """Draws of the density across units, (chains, draws, len(grid)), without any atom.

        Their mean is the density of a new unit.
        """
        return self._by_chain(self._scorer().curve(self._read_grid(grid), density=True))

    def population(self, grid: ArrayLike | None = None, level: float = 0.9) -> "pd.DataFrame":
        """The population's `pdf` and `cdf` at each `x`, with pointwise bands.

        The default grid has 400 points, and spans the middle 99% of a new unit's distribution.
        """
        if grid is None:
            low, high = self.new_unit_quantiles([0.005, 0.995])
            grid = np.linspace(low, high, 400)
        x = self._read_grid(grid)
        return band_table(x, level, pdf=self.population_pdf(x), cdf=self.population_cdf(x))

    def new_unit_quantiles(self, probabilities: ArrayLike) -> NDArray:
        """Quantiles of the predictive distribution of a new unit's value."""
        levels = as_probabilities("probabilities", probabilities).ravel()
        return self._scorer().new_unit(levels.tolist())

    def sample_new_units(self, count: int = 1, seed: int = 0) -> NDArray:
        """The values of `count` new units from each draw of P, (chains, draws, count)."""
        require_count("count", count, 1, MAX_RETURNED_VALUES)
        self._require_room(count, "new units")
        return self._by_chain(self._scorer().draw_new(seed, count))

    def _population_lines(self) -> list[str]:
        titles = "Mean across units", "Sd across units", "Pooled effect", "I²"
        draws = (*self._population_draws().values(), self._i_squared())
        numbers = (dict(zip(SUMMARY_COLUMNS, describe_draws(x, 0.9), strict=True)) for x in draws)
        return [interval_line(title, x, 0.9) for title, x in zip(titles, numbers, strict=True)]

    def _population_draws(self) -> dict[str, NDArray]:
        few, family = self.thinned(_DRAWS_FOR_MOMENTS), self.data.family
        (mean, sd), on_link = few._scorer().moments(on_link=False), family.normal_on_link
        if isinstance(few.cells, KernelCells):
            kinds = pooling_kinds(few.cells, few._mixtures(), few.data)
            few = replace(few, cells=replace(few.cells, kinds=kinds))
        pooled = few._scorer().moments(on_link=on_link)[0]
        return {
            "mean": mean,
            "sd": sd,
            "pooled": family.support.from_link(pooled) if on_link else pooled,
        }

    def _i_squared(self) -> NDArray:
        rows = tables.informative_rows(self.data)
        family = self.data.family.measured
        # Stated bounds change the link, but not the scale on which estimates are measured.
        on_link = family.support != Support.REAL
        errors = (self.data.family if on_link else family).approximate(
            rows.columns[: len(self.data.columns)]
        )[1]
        counts, errors = rows.weights[errors > 0], errors[errors > 0]
        typical = np.sum(errors**2)
        if counts.sum() > 1:
            weights = (errors.min() / errors) ** 2
            # Each unit's weight times that of all the others.
            pairs = (counts * weights) @ np.maximum(counts @ weights - weights, 1e-300)
            typical = errors.min() ** 2 * (counts.sum() - 1) * (counts @ weights) / pairs
        variance = self.thinned(_DRAWS_FOR_MOMENTS)._scorer().moments(on_link=on_link)[1] ** 2
        return variance / (variance + typical)
