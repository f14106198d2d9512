"""The result of `shrink`."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ptjax.checks import (
    InputError,
    interval_probabilities,
    require_one_of,
)
from ptjax.empirical_bayes import effects, leave_one_out, ranks, saving
from ptjax.empirical_bayes.decisions import Decisions, q_values
from ptjax.empirical_bayes.forecasts import Forecasts
from ptjax.empirical_bayes.kernel_cells import KernelCells
from ptjax.empirical_bayes.population_methods import PopulationMethods
from ptjax.likelihoods.data import UnitData
from ptjax.likelihoods.moderated import Moderated
from ptjax.populations.dependence import ROLES
from ptjax.results.draws import SUMMARY_COLUMNS, as_dataset, describe_draws

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

_DRAWS_FOR_RANKS = 2048


@dataclass(frozen=True, repr=False, eq=False)
class ShrinkFit(Decisions, Forecasts, PopulationMethods):
    """Draws of the population P, from which each unit's posterior follows. It holds NumPy arrays.

    Attributes:
        data: The units that were fitted.
        cells: The population's cells, and how mass lies inside each.
        masses: Draws of P(cell), (chains, draws, cells). An atom at the null value comes first.
        hyperparameters: Draws (chains, draws). The default prior has "concentration", and the
            "location" and "scale": the mean and sd of a row with average precision and covariates,
            on the logit scale for proportions and the log scale for rates. A null value adds
            "null_share", and a pooled factor its sds. For the population's own mean and sd, see
            `population_summary`.
        diagnostics: R-hat, ESS and divergences.
        compression_error: A bound on how far compressing the rows moved any posterior mean, in
            posterior sds; 0 if they were not compressed.
        prior, hyper: The prior and the draws of its hyperparameters, as the kernels take them.
        in_sample: False if `data` are new units, from `for_new_units`.
    """

    @property
    def covariates(self) -> str | None:
        """The formula that the fit was given, if any."""
        read = self._predictors.covariates
        return None if read is None else read.formula

    def summary(self, level: float = 0.9, rows: ArrayLike | None = None) -> "pd.DataFrame":
        """A row for each row of the data in order, or for the `rows`: labels, positions or a mask.

        It keeps the index of pandas input.

        The columns are the `raw` estimate, the posterior `mean` and `sd`, and the `lower` and
        `upper` ends of an equal-tailed interval. All are Rao–Blackwellised: each unit's posterior
        given P is integrated exactly, and then averaged over the draws of P.

        With a null value there are also `lfdr` = P(θ = null), `lfsr` = min(P(θ ≤ null),
        P(θ ≥ null)), and the false discovery and false sign rates of the list that ends at this
        unit: `q_value` and `s_value`, which are left out if you choose `rows`. Data with `df` add
        `shrunken_se`, which is E[1 / σ²] to the power -1/2.
        """
        import pandas as pd

        if rows is not None:
            index = self._positions(rows)
            table = self._on_rows(index).summary(level)
            table = table if self.data.index is not None else table.set_axis(index)
            return table.drop(columns=["q_value", "s_value"], errors="ignore")
        null = self.cells.null
        found = self._scorer().posterior(
            interval_probabilities(level), [] if null is None else [float(null)]
        )
        columns = {"raw": self.data.raw_estimates, "mean": found.mean, "sd": found.sd}
        columns |= {"lower": found.quantiles[:, 0], "upper": found.quantiles[:, 1]}
        if null is not None:
            below, above = found.below[:, 0], found.above[:, 0]
            columns |= {"lfdr": (1 - below - above).clip(0), "lfsr": 1 - np.maximum(below, above)}
            columns["q_value"] = q_values(columns["lfdr"], self.data.frequencies)
            columns["s_value"] = q_values(columns["lfsr"], self.data.frequencies)
        if isinstance(family := self.data.family.measured, Moderated):
            columns["shrunken_se"] = family.shrunken_errors(self.data.columns)
        return pd.DataFrame(columns, self.data.index)

    def coefficients(self, level: float = 0.9, of: str = "location") -> "pd.DataFrame":
        """A row for each term of the location m(x): its `mean`, `sd`, `lower` and `upper`.

        They are on the link scale. The intercept is the mean of a unit of average precision whose
        covariates are 0. A pooled factor has a row for each level. The precision's curves are
        orthogonal polynomials of sd 1. With ``of="scale"`` the terms are those of log s(x),
        and with ``of="null"`` those of the log odds of being null.
        """
        import pandas as pd

        require_one_of("of", of, ROLES)
        if not isinstance(self.cells, KernelCells):
            raise InputError("this fit's tree has no location or scale: fit it with covariates")
        by_role = dict(
            zip(ROLES, effects.coefficient_draws(self.cells, self._mixtures()), strict=False)
        )
        if (named := by_role.get(of)) is None:
            raise InputError("the null's share has terms only in a fit with null and covariates")
        rows = [describe_draws(x, level) for x in named.values()]
        return pd.DataFrame(rows, pd.Index(named, name="term"), SUMMARY_COLUMNS)

    def for_new_units(self, data: UnitData, table: Any = None) -> "ShrinkFit":
        """The same draws of P applied to new units, with no refit. `table` has their covariates.

        Each new unit is conditioned on the fitted data and on its own row, but not on the others.
        """
        return replace(self, data=self._read_new(data, table), in_sample=False)

    def predict(self, data: UnitData, level: float = 0.9, table: Any = None) -> "pd.DataFrame":
        """The `summary` of new units: short for ``for_new_units(data, table).summary(level)``."""
        return self.for_new_units(data, table).summary(level)

    def unit_cdf(self, grid: ArrayLike, rows: ArrayLike | None = None) -> NDArray:
        """P(θ ≤ x) for the `rows` (by default, all) at each grid point, (rows, len(grid))."""
        chosen = self.data.take(self._positions(rows))
        points = self._read_grid(grid, len(chosen))
        return 1 - replace(self, data=chosen)._scorer().posterior((), points.tolist()).above

    def ranks(self, level: float = 0.9, seed: int = 0) -> "pd.DataFrame":
        """Each row's `mean` rank among all units, with its interval; 1 is the smallest value.

        Up to 2,000 units are ranked within joint draws. Beyond that, a value's rank is taken as the
        expected number of units below it, which is within about √units / 2 places.
        """
        import pandas as pd

        self._require_in_sample("ranks")
        probabilities, counts = interval_probabilities(level), self.data.frequencies
        if counts.sum() > ranks.UNITS_RANKED_JOINTLY:
            found = ranks.ensemble_ranks(self._scorer(), counts, probabilities)
        else:
            units = self.data.take(np.repeat(np.arange(len(counts)), counts.astype(int)))
            scorer = replace(self.thinned(_DRAWS_FOR_RANKS), data=units)._scorer()
            values = scorer.draw(seed, np.arange(len(units)))
            found = ranks.joint_ranks(values, probabilities)[np.cumsum(counts).astype(int) - 1]
        found[counts == 0] = np.nan
        return pd.DataFrame(found, self.data.index, ["mean", "lower", "upper"])

    def sample_units(self, rows: ArrayLike | None = None, seed: int = 0) -> NDArray:
        """Joint draws of the units' values, (chains, draws, rows), one for each draw of P.

        `rows` are labels, positions or a mask. A row of a frequency table gives one of its units.
        """
        self._require_in_sample("joint draws")
        index = self._positions(rows)
        self._require_room(len(index), "rows")
        return self._by_chain(self._scorer().draw(seed, index))

    def sample_new_observations(
        self, like: UnitData | None = None, seed: int = 0, table: Any = None
    ) -> NDArray:
        """Observations of new units, (chains, draws, rows), one for each row of `like`.

        Only the design of `like` is used: its trials, exposures or standard errors, and its
        covariates in `table`. It defaults to the fitted data. A row that says nothing gives NaN.
        """
        own = like is None and table is None
        fit = self if own else self.for_new_units(self.data if like is None else like, table)
        self._require_room(len(fit.data), "new units")
        return self._by_chain(fit._scorer().observe_like(seed))

    def log_predictive(self, data: UnitData, table: Any = None) -> NDArray:
        """The log probability, or density, of each new row given the fitted data."""
        return self.for_new_units(data, table)._scorer().log_predictive()[:, 0]

    def loo(self) -> "pd.DataFrame":
        """Leave-one-out: each row's `log_predictive` density given all the other units.

        It is -log E[1 / p(row | P)], with the unit's own value integrated out. `efficiency` is the
        share of the draws that is effective for it. Where that would be under a half, as for an
        outlier, a stated tree is integrated out too, and the default is fitted again without the
        row, for the 8 worst rows.
        """
        import pandas as pd

        found = self._scorer().log_predictive()
        if isinstance(self.cells, KernelCells):
            found = leave_one_out.with_refits(found, self.data, self.cells)
        elif not self._is_shifted:
            few = self.thinned(leave_one_out.NUM_DRAWS)
            draws = np.concatenate(few.masses), np.concatenate(few.hyper)
            found = leave_one_out.given_other_cells(
                found, self.data, self.prior, self.cells, *draws
            )
        return pd.DataFrame(found, self.data.index, ["log_predictive", "efficiency"])

    def plot(self, kind: str = "overview", level: float | None = None, **options: Any) -> "Figure":
        """Draw the fit, and return the matplotlib figure.

        Args:
            kind: "overview", "population", "cdf", "shrinkage", "forest", "funnel", "caterpillar",
                "covariate", "check", "precision_check", "units" or "pairs".
            level: Of the bands and intervals; 0.9 by default.
            options: Those of the function of that name in `ptjax.empirical_bayes.plots`.
        """
        from ptjax.empirical_bayes.plots import KINDS

        require_one_of("kind", kind, KINDS)
        if level is not None and kind in ("units", "pairs"):
            raise InputError(f"a {kind!r} plot has no intervals: leave level out")
        return KINDS[kind](self, **options, **({} if level is None else {"level": level}))

    def to_dataset(self, units: ArrayLike | None = None, seed: int = 0) -> "xr.Dataset":
        """The draws, for ArviZ: cell masses, hyperparameters, and `theta` for the rows `units`."""
        vectors, labels = {}, {}
        if isinstance(self.cells, KernelCells):
            named = effects.coefficient_draws(self.cells, self._mixtures())[0]
            vectors["coefficients"] = "term", self._by_chain(np.column_stack([*named.values()]))
            labels["term"] = list(named)
        if units is not None:
            vectors["theta"] = "unit", self.sample_units(units, seed)
            labels["unit"] = self._positions(units).tolist()
        return as_dataset(self.masses, self.hyperparameters, **vectors).assign_coords(labels)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to a file that `ptjax.load` reads."""
        saving.save_fields(vars(self), path)

    def __repr__(self) -> str:
        chains, draws, cells = self.masses.shape
        units = f"{self.data.frequencies.sum():,.0f} {self.data.family.name} units"
        lines = [
            f"Pólya tree fit {'to' if self.in_sample else 'applied to'} {units}: "
            f"{cells} cells, {chains} chains of {draws:,} draws.",
            str(self.diagnostics),
        ]
        with suppress(InputError):  # A saved fit may lack the user's base.
            lines += self._population_lines() if self.in_sample else []
        if missing := self.data.num_missing:
            lines.append(f"Rows with a missing value: {missing:,}. They get the population's mean.")
        if "null_share" in self.hyperparameters:
            lines.append(
                f"Null share: {effects.interval_text(self.hyperparameters['null_share'])}."
            )
        lines += effects.describe_errors(self.data.family.measured)
        for name, chances in self.hyperparameters.items():
            if name.startswith("chance of "):
                lines.append(
                    f"Relative {name} being in the table: {effects.interval_text(chances)}."
                )
        if isinstance(self.cells, KernelCells):
            lines += effects.describe(self.cells, self.data.family, self._mixtures())
        return "\n".join(lines)


def restore(header: dict[str, Any], arrays: dict[str, NDArray], **code: Any) -> ShrinkFit:
    """Called by `ptjax.load`."""
    return ShrinkFit(**saving.read_fields(header, arrays, code))
